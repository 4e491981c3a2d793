"""The building blocks of settings: sections, numbers such as 500k, and keyword tables such as `env.kwargs`."""

import ast
import copy
import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from .errors import InputError, unknown

_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?) ?([kmb]?)")


def parse_count(value: object) -> int:
    """Reads 2000000, 2e6, 2M, 500k and 2_000_000."""
    match = _COUNT.fullmatch(str(value).strip().lower().replace("_", ""))
    number = Decimal(match[1]) * _MULTIPLIERS[match[2]] if match else None
    if number is None or number != number.to_integral_value():
        raise ValueError("should be a whole number, such as 8, 500k, 2M or 2e6")
    if abs(number) >= 2**63:
        raise ValueError("is too large")
    return int(number)


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_boolean)]
NonNegative = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]


class Section(BaseModel):
    """A field's name is its key, and the docstring under it is what users read; see `config/reference.py`.

    Keys are stored, so a renamed field needs a line in `config/keys.py`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


@dataclass(frozen=True)
class Condition:
    """Marks a setting that has an effect only under a condition. Giving it otherwise is an error."""

    when: str
    holds: Callable[[Any], bool]
    section: str | None = None  # the one that `holds` is given; by default the setting's own


def option(key: str, which: str) -> Condition:
    """Marks a setting that has an effect only if the algorithm lists it among its options."""
    return Condition(f"to algorithms {which}", lambda algo: key in algo.options(), "algo")


def listed(value: Any) -> Any:
    """A list may be written `a,b`, and a list of one without brackets."""
    if isinstance(value, str):
        if has_grouped_digits(value):
            raise ValueError("is ambiguous; write a number without commas")
        parts = [part.strip() for part in _inside(value.strip(), "[]").split(",")]
        return [_inside(part, "''", '""') for part in parts if part]
    return value if isinstance(value, list | tuple) else [value]


def has_grouped_digits(text: str) -> bool:
    """Whether a comma is surely part of a number, as in 1,024, where commas separate values."""
    return bool(re.search(r"(?<![\w.])\d{1,3},0\d\d(?![\w.])", text))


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


_WORDS: dict[str, object] = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WORDS |= {"inf": math.inf, "-inf": -math.inf, ".inf": math.inf, "-.inf": -math.inf}


class Unquoted(str):
    """Text from YAML or `--set` that had no quotes. Other settings parse it by their type, but a keyword has none."""


def plain_data(value: Any) -> Any:
    """The value as it is read back from a stored config, so that a resume passes what the first run did."""
    if isinstance(value, Unquoted):
        value = _literal(str(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("a table's keys should be text")
        return {key: plain_data(item) for key, item in value.items()}
    if type(value) not in (bool, int, float, str, type(None)):
        raise ValueError(
            f"a value of type {type(value).__name__} cannot be stored with the run; "
            "use numbers, text, booleans, None, and lists and tables of them"
        )
    if value != value:
        raise ValueError("should not be NaN")
    return value


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        node = ast.parse(text, mode="eval").body
        value = ast.literal_eval(node)
        is_literal = ast.get_source_segment(text, node) == text  # as `1 # one` is not
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        is_literal = False
    if not is_literal:
        if text.startswith(("[", "{")):
            raise ValueError("is not a list or table as TOML or Python writes it; text in one needs quotes")
        return text
    if isinstance(value, tuple) and not text.startswith("("):
        raise ValueError("is ambiguous; write a number without commas, a list in brackets, and text in quotes")
    if isinstance(value, str):
        raise ValueError("is not quoted as TOML quotes text")
    return value


Keywords = Annotated[dict[str, Annotated[Any, BeforeValidator(plain_data)]], Field(default_factory=dict)]


def with_keywords(function: Callable[..., Any], keywords: Mapping[str, Any], table: str) -> Callable[..., Any]:
    """The function with a copy of the table's entries bound. An entry that it does not take is an error."""
    if not keywords:
        return function
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
    if not takes_any and (extra := [name for name in keywords if name not in names]):
        owner = getattr(function, "__qualname__", repr(function))
        raise InputError(f"{table}.{extra[0]}: {unknown(f'argument of {owner}:', extra[0], names)}")
    return functools.partial(function, **copy.deepcopy(dict(keywords)))
