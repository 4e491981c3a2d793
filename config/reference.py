"""Each key's default and meaning, read from the tables of docs/settings.md, which the wheel holds too."""

import re
from importlib import resources
from typing import NamedTuple

_ROW = re.compile(r"\| `([a-z0-9_.]+)` \|(.*?)\|(.*)\|")


class Setting(NamedTuple):
    key: str
    default: str
    meaning: str
    topic: str  # the heading above its table, and any "For ..." line between them


def settings() -> list[Setting]:
    found, heading, scope = [], "", ""
    for line in resources.files("joyride").joinpath("docs/settings.md").read_text("utf-8").splitlines():
        if line.startswith("## "):
            heading, scope = line.removeprefix("## "), ""
        elif line.startswith("For "):
            scope = ", for " + re.split("[.:]", _plain(line).removeprefix("For "))[0]
        elif row := _ROW.fullmatch(line):
            found.append(Setting(row[1], _plain(row[2]), _plain(row[3]), heading + scope))
    return found


def _plain(markdown: str) -> str:
    text = re.sub(r"\[([^][]+)\]\([^()]+\)", r"\1", markdown.strip())
    return re.sub(r"\*([\w ]+)\*", r"\1", text).replace("`", "").replace(r"\|", "|")
