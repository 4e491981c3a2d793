"""Keyword tables: settings such as `env.kwargs`, whose entries are keyword arguments for the user's code."""

import ast
import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from .errors import InputError, unknown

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
        # Inside brackets, a `#` in the text cannot pass for a comment.
        return ast.literal_eval(f"({text})") if text else text
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if text.startswith(("[", "{")):
            raise ValueError("is not a list or table as TOML or Python writes it; text in one needs quotes") from None
        return text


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
