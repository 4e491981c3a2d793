"""The flat `section.key` names of settings: which exist, what they were called, and when each has an effect."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ..algorithms.registry import Unimported
from ..core.algorithm import Algorithm
from ..core.errors import InputError, closest, unknown
from ..core.fields import Condition, Keywords
from .other_tools import counterpart
from .schema import SECTIONS, Config

TABLES = [
    f"{name}.{key}"
    for name, section in (SECTIONS | {"algo": Algorithm}).items()
    for key, field in section.model_fields.items()
    if field.annotation == Keywords.__origin__  # type: ignore[attr-defined]
]
_NOT_HYPERPARAMETERS = (
    "steps",
    "stop_at_score",
    "stop_after_seconds",
    "env.info_keys",
    "layout.",
    "eval.",
    "log.",
    "checkpoint.",
    "learner.threads",
    "learner.deterministic",
    "learner.compile",
    "learner.graphs",
    "net.kernels",
)
# Earlier names of settings and of their values. They still work, in commands and in stored files.
RENAMED_KEYS = {
    "net.deviation": "net.std",
    "net.deviation_start": "net.std_start",
    "net.deviation_floor": "net.std_floor",
    "algo.epsilon_ladder": "algo.per_actor_epsilon",
    "eval.max_episode_frames": "eval.env.max_episode_frames",
    "icm.bonus_weight": "bonus.weight",
    "icm.normalized_weight": "bonus.weight",
    "icm.features": "algo.bonus_kwargs.features",
    "icm.forward_weight": "algo.bonus_kwargs.forward_weight",
}
RENAMED_SECTIONS = {"icm": "bonus"}
_RENAMED_VALUES = {
    "env.kind": {"picture": "image"},
    "algo.pacing": {"lockstep": "synchronous", "free": "asynchronous"},
}
# These names said two things at once.
_IMPLIED = {
    "icm.bonus_weight": {"bonus.normalize": False},
    "icm.normalized_weight": {"bonus.normalize": True, "bonus.balance": False},
}


def current_settings(key: str, value: Any) -> dict[str, Any]:
    """What `key = value` says, in today's names."""
    if key == "icm.bonus_weight" and value is None:
        return {"bonus.normalize": True}
    if key == "icm.enabled":
        return {"algo.bonus": "icm" if _is_on(key, value) else None}
    section, dot, name = key.partition(".")
    moved = RENAMED_SECTIONS.get(section, section) + dot + name
    if key in _RENAMED_VALUES and isinstance(value, str):
        value = _RENAMED_VALUES[key].get(value, value)
    return {RENAMED_KEYS.get(key, moved): value} | _IMPLIED.get(key, {})


def _is_on(key: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InputError(f"{key} = {value!r:.80}: should be true or false") from None


@functools.cache
def table_of(key: str) -> str | None:
    """The keyword table that the key is, or is in."""
    return next((table for table in TABLES if is_within(key, table)), None)


def is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A setting as flat keys. An empty table stays a value, which replaces the entries from earlier layers."""
    if key.startswith("eval.env."):
        yield from ((f"eval.{inner}", item) for inner, item in entries(key.removeprefix("eval."), value))
        return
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


@functools.cache
def fields_of(algorithm: type[Algorithm]) -> dict[str, FieldInfo]:
    """Every key of a run with that algorithm."""
    top = {name: field for name, field in Config.model_fields.items() if name not in SECTIONS}
    return top | {
        f"{name}.{key}": field
        for name, section in (SECTIONS | {"algo": algorithm}).items()
        for key, field in section.model_fields.items()
    }


def is_hyperparameter(key: str) -> bool:
    """Whether the setting decides what is learned, so that a resume may not change it."""
    return not key.startswith(_NOT_HYPERPARAMETERS)


def unmet_condition(config: Config, key: str) -> Condition | None:
    """The reason why a setting has no effect in this config, if there is one."""
    key = table_of(key) or key
    field = fields_of(type(config.algo)).get(key)
    if field is None:
        return None
    section, _, name = key.partition(".")
    conditions = [each for each in field.metadata if isinstance(each, Condition)]
    for condition in conditions:
        if condition.section == "algo" and isinstance(config.algo, Unimported):
            holds = name in getattr(config, section).model_fields_set  # only active settings are stored
        else:
            holds = condition.holds(getattr(config, condition.section or section))
        if not holds:
            return condition
    return None


def unknown_key(key: str, value: Any, known: Iterable[str]) -> str:
    known = list(known)
    parts = key.split(".")
    if other := next(filter(None, map(counterpart, parts)), None):
        in_section = f"{parts[0]}.{other.key.rpartition('.')[2]}"  # as for bonus.learning_rate
        meant = in_section if in_section in known else other.key
        if meant not in known:
            return f"unknown key {key!r}; Joyride calls that {meant!r}, which this algorithm does not have"
        return f"unknown key {key!r}; did you mean {meant!r}? {other.note}".rstrip()
    if isinstance(value, Mapping) and "." not in key:
        return unknown("section", key, SECTIONS)
    if (outer := ".".join(parts[:2])) in known:
        return f"unknown key {key!r}; {outer} is set as a whole, as in {outer}={{{parts[2]} = ...}}"
    if near := _closest_key(outer, known):
        return f"unknown key {key!r}; did you mean {'.'.join([near, *parts[2:]]) if table_of(near) else near!r}?"
    return f"unknown key {key!r}; `joyride settings` lists all keys"


def _closest_key(key: str, known: Sequence[str]) -> str | None:
    """Compares names without their sections, which would make all keys of one look alike."""
    section, _, name = key.rpartition(".")
    by_name: dict[str, str] = {}
    for other in sorted(known, key=lambda other: not other.startswith(f"{section}.")):
        by_name.setdefault(other.rpartition(".")[2], other)
        by_name.setdefault(other.replace(".", "_"), other)
    return by_name.get(closest(name, by_name) or "")
