"""Published learning curves, and which of them belong beside a run. data/NOTICE.md has their credits and licences."""

import csv
import functools
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np

from ..core.reference_scores import has_reference
from ..core.spaces import Array
from .status import RunInfo, ScoreKind

FRAME_SKIP = 4  # of every source
_STICKY = 0.25
_ATARI100K = {"source": "atari100k", "sticky": "false", "agent_steps": "100000"}


@dataclass(frozen=True)
class Source:
    name: str
    credit: str
    episodes: ScoreKind
    life_loss: bool | None = None
    noop_starts: bool | None = None
    note: str = ""
    notes: Mapping[str, str] = field(default_factory=dict)  # by algorithm


@dataclass(frozen=True)
class Family:
    """The presets for which some published algorithms speak."""

    algorithms: Sequence[str]
    standard: str | None = None
    related: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    alert_from_steps: int = 0
    alert_slowdown: int = 2


@dataclass(frozen=True, eq=False)
class PublishedCurve:
    source: Source
    algorithm: str
    game: str
    sticky: float
    seeds: int | None
    steps: Array
    mean: Array
    lowest: Array  # the worst seed, or the mean where the source has no separate seeds
    highest: Array

    @property
    def name(self) -> str:
        return f"{self.source.name} {self.algorithm}"


def family_of(info: RunInfo) -> Family | None:
    """None for another algorithm than the preset's, and for another mode of the game."""
    if info.changed is None or "algo.name" in info.changed or not has_reference(info.env):
        return None
    for family in (Family(**each) for each in _catalog()["families"]):
        if info.preset in (family.standard, *family.related) and all(
            info.settings.get(key) == value for key, value in family.settings.items()
        ):
            return family
    return None


def curves_for(info: RunInfo) -> list[PublishedCurve]:
    """The curves of the run's family on its game: those with its sticky actions, or failing that the others."""
    if not (family := family_of(info)):
        return []
    on_game = [curve for curve in all_curves() if curve.game == info.env.id]
    curves = [curve for curve in on_game if curve.algorithm in family.algorithms]
    if info.settings.get("net.encoder") == "resnet":
        curves = [curve for curve in on_game if curve.algorithm == f"{family.algorithms[0]}-resnet"] or curves
    return [curve for curve in curves if curve.sticky == info.env.sticky] or curves


@functools.cache
def all_curves() -> list[PublishedCurve]:
    sources = {key: Source(**values) for key, values in _catalog()["sources"].items()}
    points = defaultdict(list)
    for row in [*_rows("curves.csv"), *(row | _ATARI100K for row in _rows("atari100k.csv"))]:
        key = row["source"], row["algorithm"], row["game"], row["sticky"], row["seeds"]
        points[key].append([row["agent_steps"], row["mean"], row["low"] or row["mean"], row["high"] or row["mean"]])
    return [
        PublishedCurve(
            sources[source],
            algorithm,
            game,
            _STICKY * (sticky == "true"),
            int(seeds) if seeds else None,
            *np.array(rows, float).T,
        )
        for (source, algorithm, game, sticky, seeds), rows in points.items()
    ]


@functools.cache
def _catalog() -> dict[str, Any]:
    return tomllib.loads(_read("published.toml"))


def _rows(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(_read(name).splitlines())


def _read(name: str) -> str:
    return (resources.files("joyride.monitor") / "data" / name).read_text("utf-8")
