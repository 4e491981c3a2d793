"""Reads settings from TOML and YAML files, and from `KEY=VALUE` arguments."""

import datetime
import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError
from ..core.fields import Unquoted
from .keys import current_settings, entries, merged_values
from .layers import TOML_NONE, Layer, replaced

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_ALIASED_VALUES = 20_000  # YAML aliases let a short file stand for billions of values
_ENDLESS_KEY = re.compile(r"""^[ \t[]*+(?:[\w"'-]++ *\. *){1000}""", re.MULTILINE)  # tomllib takes quadratic time
_PLAIN = "!plain:"  # starts the tag of a YAML scalar that has neither quotes nor a tag of its own
_NULL = "tag:yaml.org,2002:null"
_KEY_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:merge")


class UnreadableFile(InputError):
    """A file that gives no keys and values at all."""


def read_file(path: Path, from_user: bool = True) -> Layer:
    parse = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml}.get(path.suffix.lower())
    try:
        if parse is None:
            raise ValueError("a config file ends in .toml, .yaml or .yml")
        tree = parse(_read_text(path, MAX_BYTES if from_user else None))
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
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        for setting in current_settings(key, read_value(text)).items():
            values = merged_values([values, dict(entries(*setting))])
    return values


def read_value(text: str) -> Any:
    """TOML where it reads as that, and otherwise text, which the setting's own type then parses."""
    try:
        # If a `#` in the text starts a comment, the second entry is missing.
        value, _ = tomllib.loads(f"table = {{value = {text}, end = 0}}")["table"].values()
    except (ValueError, RecursionError):
        return None if text.lower() in ("none", "null") else Unquoted(text)
    return Unquoted(text) if isinstance(value, datetime.date | datetime.time) else replaced(value, TOML_NONE, None)


def _read_text(path: Path, max_bytes: int | None) -> str:
    with path.open("rb") as file:
        data = file.read(max_bytes)
        if file.read(1):
            raise ValueError("larger than 1 MB, so not a config file")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def _parse_toml(text: str) -> Any:
    if _ENDLESS_KEY.search(text):
        raise RecursionError
    try:
        return replaced(tomllib.loads(text), TOML_NONE, None)
    except tomllib.TOMLDecodeError as error:
        where = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(where[1]) - 1] if where else text.rstrip().rpartition("\n")[2]
        problem = str(error).replace("Cannot overwrite a value", "duplicate key")
        raise ValueError(f"{problem}: {line.strip():.80}{_advice(line)}") from None


def _advice(refused: str) -> str:
    """For what looks right in a text that the parser refused."""
    if "\N{NO-BREAK SPACE}" in refused:
        return "; it has a no-break space, as text from the web often does: type a plain space there"
    if "\r" in refused.replace("\r\n", "").rstrip():
        return "; its lines end in a bare CR: save the file with LF or CRLF"
    if re.search(r"=\s*(True|TRUE|False|FALSE)\b", refused):
        return "; TOML writes true and false in lower case"
    return ""


class _YamlLoader(yaml.SafeLoader):
    """Leaves plain scalars for the settings' own types to parse, as YAML 1.1 misreads `1e-4`, `010` and `1:30`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        is_plain = kind is yaml.ScalarNode and implicit[0]
        return _PLAIN + tag if is_plain and tag != _NULL else tag


_YamlLoader.add_multi_constructor(_PLAIN, lambda _loader, _tag, node: Unquoted(node.value))


def _parse_yaml(text: str) -> Any:
    # To YAML it is a letter, so the key would silently leave its table, or the value become text.
    if pasted := re.search(r"^[ -]*(?:[\w.]+: *)?\N{NO-BREAK SPACE}", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise ValueError(f"line {line} cannot be read{_advice(pasted[0])}")
    loader = _YamlLoader(text)
    if (root := loader.get_single_node()) is None:
        return {}
    for count, (path, node) in enumerate(_nodes_of(root, ())):
        if count > len(text) + MAX_ALIASED_VALUES:
            raise ValueError(f"its aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            _resolve_keys(node, path)
    try:
        return loader.construct_document(root) or {}
    except (LookupError, AttributeError):  # how PyYAML fails on `!!bool maybe`
        raise ValueError("a value does not fit its tag") from None


def _nodes_of(node: yaml.Node, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], yaml.Node]]:
    """Every value with its path, once for each alias that leads to it."""
    if len(path) > MAX_DEPTH:
        raise RecursionError
    yield path, node
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _nodes_of(item, (*path, "item"))
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _nodes_of(value, (*path, key.value))


def _resolve_keys(table: yaml.MappingNode, path: tuple[str, ...]) -> None:
    """Gives keys the type that YAML gives them, which has to be text. PyYAML would keep the last of two duplicates."""
    seen = set()
    for key, _ in table.value:
        key.tag = key.tag.removeprefix(_PLAIN)
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode) or key.tag not in _KEY_TAGS:
            raise ValueError(f"a table's keys should be text, but one in line {line} is not; put it in quotes")
        if key.value in seen:
            raise ValueError(f"duplicate key {'.'.join((*path, key.value))} (line {line})")
        seen.add(key.value)
