"""Builds a config from layers of flat `section.key` settings, and writes one back."""

import functools
import json
import pprint
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w
from pydantic import ValidationError

from ..algorithms import registry
from ..core.algorithm import Algorithm
from ..core.errors import InputError, listing, unknown
from ..core.schedules import RateSchedule, Schedule
from ..core.sections import Convolution
from ..envs.config import Wrapper, about_evaluation
from .keys import (
    RENAMED_SECTIONS,
    TABLES,
    current_settings,
    entries,
    fields_of,
    is_hyperparameter,
    merged_values,
    overlapping,
    table_of,
    unknown_key,
    unmet_condition,
)
from .other_tools import counterpart
from .schema import SECTIONS, Config

TOML_NONE = {"none": True}  # TOML has no null
# The settings of `env` that evaluation cannot have of its own.
_OF_THE_AGENT = ("kind", "actions", "observation", "stack", "size", "action_mask", "action_heads", "action_range")
_OF_TRAINING = ("count", "group_size", "clip_rewards", "life_loss")
_SECTION_NAMES = {*SECTIONS, *RENAMED_SECTIONS}


@dataclass(frozen=True)
class Layer:
    """Settings from one place. What the user gave must have an effect; a preset's inactive settings are dropped."""

    origin: str
    values: Mapping[str, Any]
    from_user: bool = True

    @staticmethod
    def of(origin: str, tree: Mapping[str, Any], from_user: bool = True) -> "Layer":
        """Takes sections as nested tables, as dotted keys, or as a mix of both."""
        values: dict[str, Any] = {}
        for name, content in tree.items():
            if name in _SECTION_NAMES and not isinstance(content, Mapping | None):
                hint = f"; did you mean 'algo.{name}'?" if name in Algorithm.model_fields else ""
                raise InputError(f"{origin}: {name} is a section; set its keys, as in {name}.KEY{hint}")
            for key, value in _flat_settings(name, content):
                # Which `algo` keys exist is known only once all layers are.
                if (table_of(key) or key) not in fields_of(Algorithm) and not key.startswith("algo."):
                    raise InputError(f"{origin}: {unknown_key(key, value, built_in_keys())}")
                if table_of(key) and "" in key.split("."):
                    raise InputError(f"{origin}: {key!r} lacks a name, as in {table_of(key)}.NAME")
                is_implied_twice = key == "bonus.normalize" and values.get(key) is value  # by its two earlier names
                if overlapping(key, values) and not is_implied_twice:
                    raise InputError(f"{origin}: duplicate key {key}")
                values[key] = value
        return Layer(origin, values, from_user)

    def without(self, keys: Collection[str]) -> "Layer":
        kept = {key: value for key, value in self.values.items() if (table_of(key) or key) not in keys}
        return Layer(self.origin, kept, self.from_user)


def _flat_settings(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    """What a top-level entry holds, as flat keys in today's names."""
    if name in _SECTION_NAMES:
        given = {f"{name}.{key}": value for key, value in (content or {}).items()}
    else:
        given = {str(name): content}
    for given_key, given_value in given.items():
        for key, value in current_settings(given_key, given_value).items():
            yield from entries(key, value)


def built_in_keys() -> list[str]:
    return list({key: None for name in registry.BUILT_IN for key in fields_of(registry.find(name))})


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    return merged_values(layer.values for layer in layers)


def build(layers: Sequence[Layer], import_algorithm: bool = True) -> Config:
    """The config that the layers describe; later layers win. Without `import_algorithm`, the settings of an algorithm
    outside the package stay plain data."""
    source = {key: layer for layer in layers for key in layer.values}
    values = merged(layers)
    of_evaluation = {key: values.pop(key) for key in list(values) if table_of(key) == "eval.env"}
    algorithm = registry.find(values.get("algo.name"), import_algorithm)
    foreign = [key for key in values if (table_of(key) or key) not in fields_of(algorithm)]
    if algorithm is not registry.Unimported:
        for key in foreign:
            if source[key].from_user or not (registry.owners(key) or ":" in values["algo.name"]):
                raise InputError(f"{source[key].origin}: {_foreign_key(key, values[key], algorithm)}")
            del values[key]
    config = _validated(algorithm, values, source)
    for key in values:
        if (unmet := unmet_condition(config, key)) and source[key].from_user:
            raise InputError(f"{source[key].origin}: {key} would be ignored: it applies only {unmet.when}")
    # Built again without the inactive settings, so that a config equals what is read back from its file.
    config = _validated(algorithm, {key: values[key] for key in values if not unmet_condition(config, key)}, source)
    _require_storable(config)
    given = [layer for key, value in of_evaluation.items() for layer in _as_env_layer(key, value, source[key])]
    return _with_evaluation_env(config, given, import_algorithm) if given else config


def _as_env_layer(key: str, value: Any, source: Layer) -> Iterator[Layer]:
    """What `eval.env.KEY` says, as `env.KEY`. Nothing if it only takes back what earlier layers have said."""
    if key == "eval.env" and value != {}:
        raise InputError(f"{source.origin}: eval.env is a table; set its keys, as in eval.env.sticky")
    if key == "eval.env" or (key == "eval.env.max_episode_frames" and value is None):
        return
    name = key.split(".")[2]
    if name in _OF_THE_AGENT:
        raise InputError(f"{source.origin}: {key} cannot be set: the agent has to observe and act as it was trained to")
    if name in _OF_TRAINING:
        raise InputError(f"{source.origin}: {key} would be ignored: env.{name} matters only in training")
    with about_evaluation([name]):
        yield Layer.of(source.origin, {key.removeprefix("eval."): value}, source.from_user)


def _with_evaluation_env(config: Config, given: Sequence[Layer], import_algorithm: bool) -> Config:
    """`eval.env` is checked and read as the `env` of a run like this one."""
    with about_evaluation():
        other = build([Layer("the run", to_values(config), from_user=False), *given], import_algorithm)
    if other.env.id != config.env.id and len(config.env.tasks + other.env.tasks) > 2:
        raise InputError("eval.env.id is for one task; `joyride eval --env` plays others with a trained model")
    keys = merged(given)
    values = Layer.of("config", {"env": other.env.model_dump(mode="json")}).values
    kept = {key: value for key, value in values.items() if overlapping(key, keys) and not unmet_condition(other, key)}
    return config.model_copy(update={"eval": config.eval.model_copy(update=nested(kept))})


def evaluation_conditions(values: Mapping[str, Any]) -> str:
    """The `eval.env` among flat settings, as in `sticky=0.25, kwargs.num_levels=0`."""
    return ", ".join(
        f"{key.removeprefix('eval.env.')}={value if isinstance(value, str) else json.dumps(value, default=str)}"
        for key, value in values.items()
        if key.startswith("eval.env.")
    )


def _require_storable(config: Config) -> None:
    """Refuses what config.toml cannot hold, since a resume would get something else."""
    for section in SECTIONS:
        for name, value in getattr(config, section).model_dump().items():
            if replaced(value, TOML_NONE, None) != value:
                raise InputError(f"{section}.{name}: a table of only none = true cannot be stored, as it means None")


def to_values(config: Config) -> dict[str, Any]:
    """The settings that have an effect, as plain data. A None that was given stays, since it may override a value."""
    values = Layer.of("config", config.model_dump(mode="json")).values
    given = Layer.of("config", config.model_dump(mode="json", exclude_unset=True)).values
    return {
        key: value
        for key, value in values.items()
        if (value is not None or key in given) and key not in TABLES and not unmet_condition(config, key)
    }


def to_toml(config: Config) -> str:
    return tomli_w.dumps(replaced(nested(to_values(config)), None, TOML_NONE))


def replaced(tree: Any, old: object, new: object) -> Any:
    """Plain data with `new` for each `old`, at any depth."""
    if tree == old and repr(tree) == repr(old):  # 1 equals True
        return new
    if isinstance(tree, dict):
        return {key: replaced(value, old, new) for key, value in tree.items()}
    return type(tree)(replaced(item, old, new) for item in tree) if isinstance(tree, list | tuple) else tree


def hyperparameter_differences(stored: Config, asked: Config) -> list[str]:
    """What `asked` changes of the settings that decide what is learned."""
    before, after = to_values(stored), to_values(asked)
    differences = []
    for key in filter(is_hyperparameter, after | before):
        old, new = _shown(key, before), _shown(key, after)
        differs = old != new if table_of(key) else before.get(key) != after.get(key)
        if differs:
            differences.append(f"{key} is {old}, not {new}")
    return differences


def spanning_schedules(config: Config) -> list[str]:
    """The keys of the schedules that last as long as the run."""
    values = {key: value for key, value in to_values(config).items() if not table_of(key)}
    schedules = {key: value for key, value in values.items() if isinstance(value, dict) and "start" in value}
    return [
        key
        for key, value in schedules.items()
        if value["start"] != value.get("end") and not value.keys() & {"over_steps", "over_updates", "every_steps"}
    ]


def _shown(key: str, values: Mapping[str, Any]) -> str:
    """The user's code can tell a keyword that is None from one that is left out, and 1 from 1.0 and True."""
    return "unset" if table_of(key) and key not in values else pprint.pformat(values.get(key), width=sys.maxsize)


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *outer, name = key.split(".")
        functools.reduce(lambda table, part: table.setdefault(part, {}), outer, tree)[name] = value
    return tree


def _validated(algorithm: type[Algorithm], values: Mapping[str, Any], source: Mapping[str, Layer]) -> Config:
    tree = nested(values)
    try:
        tree["algo"] = algorithm.model_validate(tree["algo"])
    except ValidationError as error:
        raise InputError(_explain(error, ["algo"], source)) from None
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, [], source)) from None


def _foreign_key(key: str, value: Any, algorithm: type[Algorithm]) -> str:
    if owners := registry.owners(key):
        other = counterpart(key.removeprefix("algo."))
        hint = f"; did you mean {other.key!r}? {other.note}" if other and other.key in fields_of(algorithm) else ""
        return f"{key} would be ignored: it applies only to {listing(owners)}{hint}".rstrip()
    return unknown_key(key, value, fields_of(algorithm))


def _explain(error: ValidationError, within: Sequence[str], source: Mapping[str, Layer]) -> str:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    location = [*within, *map(str, first["loc"])] if first["loc"] else []
    key = ".".join(location[: 2 if location and location[0] in SECTIONS else 1])
    if key in TABLES and len(location) > 2:
        entry = f"{key}.{location[2]}"
        origins = {source[name].origin for name in overlapping(entry, source)}
        return f"{', '.join(sorted(origins))}: {entry}: {problem}"
    if key not in source:
        origins = {layer.origin for name, layer in source.items() if layer.from_user and name in problem}
        return ": ".join(filter(None, [", ".join(sorted(origins)), key, problem]))
    if first["type"] == "extra_forbidden":
        kind = {"net.convolutions": Convolution, "env.wrappers": Wrapper, "algo.lr": RateSchedule}.get(key, Schedule)
        problem = unknown("part", location[-1], kind.model_fields)  # type: ignore[attr-defined]
    elif location[-1] == "shape":
        problem = f"shape {problem}"
    elif key in ("net.convolutions", "env.wrappers") and len(location) > 3:
        problem = f"{location[3]}: {problem}"
    return f"{source[key].origin}: {key} = {source[key].values[key]!r:.80}: {problem}"
