"""Shortens the names of a sweep's runs to fit a terminal's line."""

import re
from collections.abc import Sequence

_BEFORE_A_PART = re.compile(r"-(?=[a-z_][\w.]*=|seed\d+$)")


def shortened(names: Sequence[str], room: int) -> tuple[str, dict[str, str]]:
    """A line that says what was left out, and each name in at most `room` characters.

    What all names share goes first, then the keys of the grid, and last the middle of what is left.
    """
    if all(len(name) <= room for name in names):
        return "", {name: name for name in names}
    parts = {name: _BEFORE_A_PART.split(name) for name in names}
    shared = [part for part in parts[names[0]][:-1] if all(part in each for each in parts.values())]
    parts = {name: [part for part in each if part not in shared] for name, each in parts.items()}
    heading = " ".join(shared)
    keys = list({part.partition("=")[0]: None for each in parts.values() for part in each if "=" in part})
    if keys and any(len(" ".join(each)) > room for each in parts.values()):
        parts = {name: _values(each, keys) for name, each in parts.items()}
        heading = f"{heading} by {', '.join(keys)}".strip()
    return heading, {name: _cut(" ".join(each), room) for name, each in parts.items()}


def _values(parts: Sequence[str], keys: Sequence[str]) -> list[str]:
    values = dict(part.split("=", 1) for part in parts if "=" in part)
    plain = [part for part in parts if "=" not in part]
    return [*plain[:-1], *(values.get(key, "-") for key in keys), *plain[-1:]]


def _cut(text: str, room: int) -> str:
    head = (room - 1) // 2
    return text if len(text) <= room else f"{text[:head]}…{text[head + 1 - room :]}"
