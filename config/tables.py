"""Keyword tables among the flat keys. Each entry is a key of its own, as `env.kwargs.size`, also in a nested table."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..core.algorithm import Algorithm
from ..core.keywords import Keywords
from .schema import SECTIONS

TABLES = [
    f"{name}.{key}"
    for name, section in (SECTIONS | {"algo": Algorithm}).items()
    for key, field in section.model_fields.items()
    if field.annotation == Keywords.__origin__  # type: ignore[attr-defined]
]


def table_of(key: str) -> str | None:
    """The keyword table that the key is, or is in."""
    return next((table for table in TABLES if is_within(key, table)), None)


def is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A setting as flat keys. An empty table stays a value, which replaces the entries from earlier layers."""
    is_table = table_of(key) and isinstance(value, Mapping) and value
    # Below a keyword's name, a dot is part of the user's own key.
    if is_table and all(isinstance(name, str) and (key in TABLES or (name and "." not in name)) for name in value):
        for name, item in value.items():
            yield from entries(f"{key}.{name}", item)
    else:
        yield key, {} if key in TABLES and value is None else value


def overlapping(key: str, values: Mapping[str, Any]) -> list[str]:
    """The keys among `values` that a value for `key` replaces."""
    if not table_of(key):
        return [key] if key in values else []
    return [other for other in values if is_within(key, other) or is_within(other, key)]


def merged_values(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Later layers win, entry by entry."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            for other in set(overlapping(key, values)) - {key}:
                del values[other]
            values[key] = value
    return values
