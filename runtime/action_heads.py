"""Which heads a new run gets for actions of several parts, where the user does not say."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..envs.catalog import Entry
from ..storage.model_file import Model


def default_heads(entry: Entry, given: Mapping[str, Any]) -> dict[str, object]:
    """Like a preset's settings, this is no part of the command, and an algorithm without the option drops it."""
    space = entry.raw_spaces["action"] if entry.raw_spaces else None
    if space is None or space["type"] == "box" or not space["shape"]:
        return {}
    if given.get("init_from"):
        with contextlib.suppress(InputError):  # reported where the weights are loaded
            return {"env.action_heads": Model.load(Path(str(given["init_from"]))).config.env.action_heads}
    return {"env.action_heads": "separate"}
