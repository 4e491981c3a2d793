"""Reads settings from TOML and YAML files, and from `KEY=VALUE` arguments."""

import codecs
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError
from ..core.keywords import Unquoted
from .keys import ALIASES
from .layers import TOML_NONE, Layer, replaced
from .tables import entries, merged_values

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_VALUES = 20_000  # YAML aliases let a short file stand for billions of values


class UnreadableFile(InputError):
    """A file that gives no keys and values at all."""


def read_file(path: Path, from_user: bool = True) -> Layer:
    parse = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml}.get(path.suffix.lower())
    try:
        if parse is None:
            raise ValueError("a config file ends in .toml, .yaml or .yml")
        tree = parse(_read_text(path))
        if not isinstance(tree, dict):
            raise ValueError("expected keys and values at the top level")
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise UnreadableFile(f"{path}: nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UnreadableFile(f"{path}: {' '.join(str(error).split())}") from None
    return Layer.of(str(path), tree, from_user)


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in assignments:
        given, equals, text = (part.strip() for part in assignment.partition("="))
        key = ALIASES.get(given, given)
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        values = merged_values([values, dict(entries(key, read_value(text)))])
    return values


def read_value(text: str) -> Any:
    """TOML where it reads as that, and otherwise text, which the setting's own type then parses."""
    try:
        return replaced(tomllib.loads(f"value = {text}")["value"], TOML_NONE, None)
    except (ValueError, RecursionError):
        return None if text.lower() in ("none", "null") else Unquoted(text)


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError("larger than 1 MB, so not a config file")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")  # comes with text pasted from the web


def _parse_toml(text: str) -> Any:
    lines = text.split("\n")
    # tomllib takes quadratic time over a dotted key.
    if any(re.split("[=#,]", line, maxsplit=1)[0].count(".") > MAX_DEPTH for line in lines):
        raise RecursionError
    try:
        return replaced(tomllib.loads(text), TOML_NONE, None)
    except tomllib.TOMLDecodeError as error:
        if capitalized := _lowercase_booleans(text):
            return _parse_toml(capitalized)
        where = re.search(r"at line (\d+)", str(error))
        line = lines[int(where[1]) - 1] if where else text.rstrip().rpartition("\n")[2]
        problem = re.sub("Cannot overwrite a value", "duplicate key", str(error))
        raise ValueError(f"{problem}: {line.strip():.80}") from None


def _lowercase_booleans(text: str) -> str | None:
    """Python's `True` is not TOML, but can mean only one thing."""
    pattern = r"(?m)^([^#=\n]+=[ \t]*)(True|TRUE|False|FALSE)(?=[ \t]*(#|$))"
    fixed, count = re.subn(pattern, lambda match: match[1] + match[2].lower(), text)
    return fixed if count else None


def _parse_yaml(text: str) -> Any:
    """Scalars stay text for the settings' own types to parse, as YAML 1.1 misreads `1e-4`, `010` and `1:30`."""
    values_left = MAX_VALUES

    def convert(node: yaml.Node, path: tuple[str, ...]) -> Any:
        nonlocal values_left
        values_left -= 1
        if len(path) > MAX_DEPTH or values_left < 0:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value if node.style else Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*path, "item")) for item in node.value]
        table: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(convert(key_node, path))
            if key in table:
                raise ValueError(f"duplicate key {'.'.join((*path, key))} (line {key_node.start_mark.line + 1})")
            table[key] = convert(value_node, (*path, key))
        return table

    root = yaml.compose(text, yaml.SafeLoader)
    return (convert(root, ()) if root else None) or {}
