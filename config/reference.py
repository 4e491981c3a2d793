"""Each key's default and meaning, from its field. `python -m joyride.config.reference` prints docs/settings.md.

The meaning is the docstring under the field. If that ends in `Default: ...`, this stands for the field's own default.
"""

import ast
import functools
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from ..algorithms import registry
from ..core.algorithm import Algorithm
from ..core.errors import InputError, closest, listing
from ..core.fields import Section
from ..core.schedules import Schedule
from .other_tools import counterpart
from .schema import SECTIONS, Config

_TOPICS = {
    "env": "Environments",
    "net": "The network",
    "algo": "Every algorithm",
    "replay": "Replay",
    "bonus": "A reward bonus",
    "drq": "DrQ",
    "learner": "The learner",
    "eval": "Evaluation",
    "log": "Logs",
    "checkpoint": "Checkpoints",
    "layout": "Layout",
}
_PAGE_HEAD = """\
# Settings

<!-- Generated from the fields' docstrings: python -m joyride.config.reference > docs/settings.md -->

Set a key with `--set KEY=VALUE` or in a config file. A preset overrides the defaults below. `joyride settings [WORD]`
prints them, and [Giving settings](training.md#giving-settings) explains config files, schedules and keyword tables.
"""


class Setting(NamedTuple):
    key: str
    default: str
    meaning: str
    topic: str


def settings() -> list[Setting]:
    """All built-in settings. A key that several algorithms declare is listed for each."""
    found = list(_declared(Config, "", "The run"))
    for name, section in SECTIONS.items():
        found += _declared(section, f"{name}.", _TOPICS[name])
        if section is Algorithm:
            found += _of_built_in_algorithms()
    return found


def search(word: str) -> list[Setting]:
    """The settings that mention the word, or that another library calls so. An import path gives an algorithm's own."""
    if ":" in word:
        return _of_algorithm(word)
    known = settings()
    other = counterpart(word)
    found = []
    for each in known:
        if other and other.key == each.key:
            found.append(each._replace(meaning=f"{each.meaning} {other.note}"))
        elif word.lower() in f"{each.key} {each.meaning}".lower():
            found.append(each)
    if not found:
        near = closest(word, [name for each in known for name in (each.key, each.key.rpartition(".")[2])])
        raise InputError(f"no setting mentions {word!r}" + (f"; did you mean {near!r}?" if near else ""))
    return found


def as_text(found: list[Setting], width: int) -> str:
    paragraphs = []
    for topic, rows in itertools.groupby(found, lambda each: each.topic):
        lines = [topic]
        for row in rows:
            heading = f"{row.key} (default: {row.default})" if row.default else row.key
            lines += textwrap.wrap(heading, width, initial_indent="  ", subsequent_indent="    ")
            lines += textwrap.wrap(row.meaning, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs).replace("`", "")


def page() -> str:
    lines = [_PAGE_HEAD]
    for topic, rows in itertools.groupby(settings(), lambda each: each.topic):
        lines += [f"## {topic}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{row.key}` | {row.default} | {row.meaning} |" for row in rows]
        lines.append("")
    return "\n".join(lines)


def _of_algorithm(name: str) -> list[Setting]:
    """The settings that an algorithm has beyond those of every algorithm, or declares anew."""
    classes = _own_classes(registry.find(name))
    by_key = {each.key: each for owner in classes for each in _declared(owner, "algo.", name)}
    return list(by_key.values())


def _of_built_in_algorithms() -> Iterator[Setting]:
    """Each class's settings stand under the names of the algorithms that inherit them."""
    users: dict[type[Algorithm], list[str]] = {}
    for name in registry.BUILT_IN:
        for owner in _own_classes(registry.find(name)):
            users.setdefault(owner, []).append(name.upper())
    for owner, names in users.items():
        yield from _declared(owner, "algo.", listing(names))


def _own_classes(algorithm: type[Algorithm]) -> list[type[Algorithm]]:
    """The class and its bases below `Algorithm`, the most general first."""
    return [base for base in reversed(algorithm.__mro__) if issubclass(base, Algorithm) and base is not Algorithm]


def _declared(section: type[Section], prefix: str, topic: str) -> Iterator[Setting]:
    """The class's own fields. One that only adds a condition to its base's is left to the base."""
    for name in inspect.get_annotations(section):
        field = section.model_fields.get(name)
        if field is None or (section is Config and name in SECTIONS):
            continue
        bases = [base for base in section.__mro__[1:] if issubclass(base, Section) and name in base.model_fields]
        descriptions = [_description(owner, name) for owner in (section, *bases)]
        if bases and not descriptions[0] and bases[0].model_fields[name].default == field.default:
            continue
        meaning, _, default = next(filter(None, descriptions), "").partition(" Default: ")
        yield Setting(prefix + name, default or _default(field), meaning, topic)


def _description(section: type[Section], name: str) -> str:
    """The docstring under a field, or else its `Field(description=...)`, as one line.

    Pydantic's `use_attribute_docstrings` would read the source in every process, as the class is made.
    """
    description = _docstrings(section).get(name) or section.model_fields[name].description or ""
    return " ".join(description.split())


@functools.cache
def _docstrings(section: type[Section]) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(section))).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = text
    return docstrings


def _default(field: FieldInfo) -> str:
    if field.default_factory:
        return "none" if field.default_factory is dict else ""
    return "" if field.is_required() else _shown(field.default)


def _shown(value: Any) -> str:
    match value:
        case None | ():
            return "none"
        case bool():
            return "on" if value else "off"
        case str():
            return f"`{value}`"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:g}"
        case tuple():
            return ", ".join(map(_shown, value))
        case Schedule(points=()):
            span = f" over {value.over_steps:,} steps" if value.over_steps else ""
            return f"{value.start:g} to {value.end:g}{span}"
        case Schedule():
            return _shown(value.model_dump())
    return str(value)


if __name__ == "__main__":
    print(page(), end="")
