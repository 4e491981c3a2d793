"""Turns the functions and classes that the Python API is given into the names and settings that a run stores."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..config.keys import overlapping
from ..config.layers import Layer
from ..core import user_code
from ..core.errors import InputError

Code: TypeAlias = str | Callable[..., Any]


def with_environment(settings: Mapping[str, Any] | None, env: Code) -> tuple[str, dict[str, Any]]:
    """The environment's name, and the settings with the keywords of a partial."""
    name, keywords = user_code.path_and_keywords(env, "env")
    return name, _added(settings, {"env.kwargs": keywords} if keywords else {})


def with_custom_code(settings: Mapping[str, Any] | None, encoder: Code | None, loss: Code | None) -> dict[str, Any]:
    custom: dict[str, Any] = {}
    for key, table, what, code in (
        ("net.encoder", "net.encoder_kwargs", "encoder", encoder),
        ("algo.custom_loss", "algo.loss_kwargs", "loss", loss),
    ):
        if code is not None:
            custom[key], keywords = user_code.path_and_keywords(code, what)
            custom |= {table: keywords} if keywords else {}
    return _added(settings, custom)


def _added(settings: Mapping[str, Any] | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    given, added = Layer.of("--set", settings or {}).values, Layer.of("an argument", arguments).values
    if twice := [key for key in added if overlapping(key, given)]:
        raise InputError(f"{min(twice)} is given both as an argument and in settings")
    return {**given, **added}
