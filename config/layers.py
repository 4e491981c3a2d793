"""The config as flat `section.key` settings: layering them, checking them and writing them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ..core.errors import InputError, unknown
from ..core.schedules import RateSchedule, Schedule
from .schema import Config, Convolution, Only, Section

SECTIONS = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
FIELDS: dict[str, FieldInfo] = {name: field for name, field in Config.model_fields.items() if name not in SECTIONS} | {
    f"{name}.{key}": field for name, section in SECTIONS.items() for key, field in section.model_fields.items()
}
_NOT_RECIPE = (
    "steps",
    "stop_at_score",
    "layout.",
    "eval.",
    "log.",
    "checkpoint.",
    "learner.threads",
    "learner.deterministic",
    "learner.compile",
)


@dataclass(frozen=True)
class Layer:
    """Settings from one place. What the user gave must have an effect; a preset's idle settings are dropped."""

    origin: str
    values: Mapping[str, Any]
    from_user: bool = True

    @staticmethod
    def of(origin: str, tree: Mapping[str, Any], from_user: bool = True) -> "Layer":
        """Takes sections as nested tables, as dotted keys, or as a mix of both."""
        values: dict[str, Any] = {}
        for name, content in tree.items():
            if name in SECTIONS and not isinstance(content, Mapping | None):
                raise InputError(f"{origin}: {name} is a section; set its keys, as in {name}.KEY")
            pairs = {f"{name}.{k}": v for k, v in (content or {}).items()} if name in SECTIONS else {name: content}
            for key, value in pairs.items():
                if key not in FIELDS:
                    raise InputError(f"{origin}: {_unknown_key(str(key), value)}")
                if key in values:
                    raise InputError(f"{origin}: duplicate key {key}")
                values[key] = value
        return Layer(origin, values, from_user)


def _unknown_key(key: str, value: Any) -> str:
    if isinstance(value, Mapping) and "." not in key:
        return unknown("section", key, SECTIONS)
    in_another_section = [known for known in FIELDS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    return unknown("key", key, in_another_section or FIELDS)


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    return {key: value for layer in layers for key, value in layer.values.items()}


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree


def build(layers: Sequence[Layer]) -> Config:
    """The config that the layers describe; later layers win."""
    source = {key: layer for layer in layers for key in layer.values}
    values = merged(layers)
    try:
        config = Config.model_validate(_nested(values))
    except ValidationError as error:
        raise InputError(_explain(error, source)) from None
    for key, layer in source.items():
        if (unmet := _unmet_condition(config, key)) and layer.from_user:
            raise InputError(f"{layer.origin}: {key} would be ignored: it applies only {unmet.when}")
    # Built again without the idle settings, so that a config equals what is read back from its file.
    return Config.model_validate(_nested({key: values[key] for key in values if not _unmet_condition(config, key)}))


def _explain(error: ValidationError, source: Mapping[str, Layer]) -> str:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    location = [str(part) for part in first["loc"]]
    key = ".".join(location[: 2 if location and location[0] in SECTIONS else 1])
    if key not in source:
        origins = {layer.origin for name, layer in source.items() if layer.from_user and name in problem}
        return ": ".join(filter(None, [", ".join(sorted(origins)), key, problem]))
    if first["type"] == "extra_forbidden":
        kind = {"net.convolutions": Convolution, "algo.lr": RateSchedule}.get(key, Schedule)
        problem = unknown("part", location[-1], kind.model_fields)  # type: ignore[attr-defined]
    elif key == "net.convolutions" and len(location) > 3:
        problem = f"{location[3]}: {problem}"
    return f"{source[key].origin}: {key} = {source[key].values[key]!r:.80}: {problem}"


def _unmet_condition(config: Config, key: str) -> Only | None:
    return next((only for only in FIELDS[key].metadata if isinstance(only, Only) and not only.holds(config)), None)


def to_values(config: Config) -> dict[str, Any]:
    """The settings that have an effect, as plain data."""
    values = Layer.of("config", config.model_dump(mode="json")).values
    return {key: value for key, value in values.items() if value is not None and not _unmet_condition(config, key)}


def to_toml(config: Config) -> str:
    return tomli_w.dumps(_nested(to_values(config)))


def is_recipe(key: str) -> bool:
    return not key.startswith(_NOT_RECIPE)


def recipe_differences(stored: Config, asked: Config) -> list[str]:
    """What `asked` changes of the settings that decide what is learned."""
    before, after = to_values(stored), to_values(asked)
    return [
        f"{key} is {before.get(key)!r}, not {after.get(key)!r}"
        for key in after | before
        if is_recipe(key) and after.get(key) != before.get(key)
    ]
