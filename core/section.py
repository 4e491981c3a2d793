"""The building blocks of settings: a section, conditions on its keys, and parsers of their values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from .errors import unknown


class Section(BaseModel):
    """A field's name is its key. Keys are stored, so a renamed field needs a line in `config/renamed.py`."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


@dataclass(frozen=True)
class Only:
    """Marks a setting that has an effect only under a condition. Giving it otherwise is an error."""

    when: str
    holds: Callable[[Any], bool]
    section: str | None = None  # the one that `holds` is given; by default the setting's own


def option(key: str, which: str) -> Only:
    """Marks a setting that has an effect only if the algorithm lists it among its options."""
    return Only(f"to algorithms {which}", lambda algo: key in algo.options(), "algo")


def listed(value: Any) -> Any:
    """A list may be written `a,b`, and a list of one without brackets."""
    if isinstance(value, str):
        parts = [part.strip() for part in _inside(value.strip(), "[]").split(",")]
        return [_inside(part, "''", '""') for part in parts if part]
    return value if isinstance(value, list | tuple) else [value]


def _inside(text: str, *pairs: str) -> str:
    """The text without a pair of marks around the whole of it. `[::1]:50051` has none."""
    return text[1:-1] if len(text) > 1 and text[0] + text[-1] in pairs else text


def import_path(value: str) -> str:
    module, _, member = value.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *member.split(".")]):
        raise ValueError("should be an import path, such as my_file:name for `name` in my_file.py")
    return value


def name_or_path(what: str, built_in: Sequence[str], example: str) -> AfterValidator:
    def check(value: str) -> str:
        if ":" not in value and value not in built_in:
            raise ValueError(f"{unknown(what, value, built_in)} Any other is named by its import path, as {example}")
        return value if value in built_in else import_path(value)

    return AfterValidator(check)
