"""The command `settings`."""

import itertools
import shutil
import textwrap
from typing import Annotated

import typer

from ..config import reference
from ..config.other_tools import counterpart
from ..core.errors import InputError, closest


def settings(
    word: Annotated[str, typer.Argument(help="Only the settings whose key or meaning has this word.")] = "",
) -> None:
    """List the settings, with their defaults and meanings."""
    known, other, width = reference.settings(), counterpart(word), min(shutil.get_terminal_size().columns, 120)
    found = [
        each
        for each in known
        if word.lower() in f"{each.key} {each.meaning}".lower() or (other and other.key == each.key)
    ]
    if not found:
        near = closest(word, [name for each in known for name in (each.key, each.key.rpartition(".")[2])])
        raise InputError(f"no setting mentions {word!r}" + (f"; did you mean {near!r}?" if near else ""))
    paragraphs = []
    for topic, rows in itertools.groupby(found, lambda each: each.topic):
        lines = [topic]
        for row in rows:
            default = f" (default: {row.default})" if row.default else ""
            note = f" {other.note}" if other and other.key == row.key else ""
            lines.append(textwrap.fill(row.key + default, width, initial_indent="  ", subsequent_indent="    "))
            lines.append(textwrap.fill(row.meaning + note, width, initial_indent=" " * 6, subsequent_indent=" " * 6))
        paragraphs.append("\n".join(lines))
    print("\n\n".join(paragraphs))
