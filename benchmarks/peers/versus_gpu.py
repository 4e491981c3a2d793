"""The table of `versus --device cuda`: each layout of Joyride and each arrangement of its peers, on the same card.

Each row is 10 seconds of Pong, after the start and the warm-up. It gives the steps a second, their ratio to the fastest
peer's, and their share of the emulators' ceiling, which is measured first. `--seconds`, `--repeats` and `--games`
measure more, and `--layouts` and `--arrangements` choose among the sides.

rl_games runs on EnvPool: eager, compiled, and compiled with CUDA graphs. It does not normalise pixels.
Stable-Baselines3 runs on ale-py's AtariVectorEnv and on EnvPool. The peers get every core, TF32 and cuDNN's autotuning.
"""

import statistics
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu.steps import write_json
from benchmarks.peers.sides import RL_GAMES, SB3, Rates, Side, Task, in_turns, print_row, require_same_updates, run
from benchmarks.speed import ceiling

LAYOUTS = {
    "cpu-actors": {"layout.actor_device": "cpu"},
    "gpu-actor": {"layout.actor_device": "cuda"},
    "gpu-ray-actor": {"layout.actor_device": "cuda", "layout.actors": 1},  # acts while the learner learns
}
ARRANGEMENTS = ("AtariVectorEnv", "EnvPool", *RL_GAMES)  # the other two step in Python, and have to be asked for
SECONDS = 10.0
_NEVER = 10**9


class Trial(NamedTuple):
    marks: range  # the first is past the warm-up, the captures and the compiling
    peers: Sequence[str] = ()
    settings: Mapping[str, Any] = {}


# A whole warm-up would outlast the window. Stable-Baselines3 is given a constant ε, and at 1 no network would act.
TRIALS = {
    "ppo-gpu": Trial(range(16_384, _NEVER, 4096), RL_GAMES),
    "ppo": Trial(range(4096, _NEVER, 2048), RL_GAMES + SB3),
    "a2c": Trial(range(4000, _NEVER, 2000), SB3),
    "dqn": Trial(range(3072, _NEVER, 1024), SB3, {"replay.warmup_steps": 2048, "algo.epsilon": 0.5}),
    "rainbow": Trial(range(1536, _NEVER, 512), (), {"replay.warmup_steps": 1024}),
    "btr": Trial(range(4096, _NEVER, 2048), (), {"replay.warmup_steps": 2048, "algo.epsilon": 0.5}),
}
_TINY = {"env.count": 2, "algo.rollout_steps": 8}
_TINY_PPO = _TINY | {"algo.minibatch_size": 8, "algo.epochs": 1}
_TINY_REPLAY = _TINY | {"algo.minibatch_size": 2, "algo.steps_per_update": 16, "replay.warmup_steps": 16}
REHEARSED = {"ppo-gpu": _TINY_PPO, "ppo": _TINY_PPO, "a2c": _TINY} | dict.fromkeys(
    ["dqn", "rainbow", "btr"], _TINY_REPLAY
)


@dataclass
class Row:
    side: Side
    runs: list[Rates] = field(default_factory=list)
    error: str | None = None

    @property
    def steps_per_second(self) -> float:
        return statistics.median(each.steps for each in self.runs)


def task_of(game: str, preset: str, seconds: float, rehearse: bool) -> Task:
    marks, _, given = TRIALS[preset]
    given = {**given, "eval.every_steps": 0, "env.sticky": 0}  # as the peers have neither
    if rehearse:
        return Task(game, preset, "cpu", given | REHEARSED[preset], range(48, 81, 16))
    return Task(game, preset, "cuda", given, marks, seconds)


def sides_of(task: Task, layouts: Sequence[str], arrangements: Sequence[str], own: Mapping[str, Any]) -> list[Side]:
    sides = []
    for name in layouts:
        layout = LAYOUTS[name]
        if "layout.actors" in layout and not task.config.acts_while_learning:
            continue
        if task.device == "cpu" and layout["layout.actor_device"] == "cuda":  # a rehearsal, with the same processes
            layout = {"layout.actors": 0, **layout, "layout.actor_device": "cpu"}
        sides.append(Side(name, {**layout, **own}))
    return sides + [Side(name) for name in arrangements if name in TRIALS[task.preset].peers]


def figures_of(rows: Sequence[Row], most: float) -> dict[str, dict[str, Any]]:
    """By side. A ratio is to the fastest peer, and `most` is the ceiling."""
    best = max((row.steps_per_second for row in rows if row.side.is_peer and row.runs), default=None)
    figures: dict[str, dict[str, Any]] = {}
    for row in rows:
        own = figures[row.side.name] = {}
        if missing := row.side.missing_packages:
            own["not_installed"] = missing
        if row.error:
            own["error"] = row.error
        if row.runs:
            own["steps_per_second"] = round(row.steps_per_second)
            own["ratio"] = best and round(row.steps_per_second / best, 2)
            own["share_of_ceiling"] = round(row.steps_per_second / most, 3)
            own["runs"] = [round(each.steps) for each in row.runs]
    return figures


class Table:
    """Goes on past a side that fails, and rewrites its file after each run."""

    def __init__(self, path: Path, rehearsal: bool) -> None:
        self._path = path
        self._ceiling_seconds = 0.1 if rehearsal else ceiling.SECONDS
        self._results: dict[str, Any] = {"rehearsal": rehearsal, "games": {}}
        self.failed: list[str] = []

    def start(self, games: Sequence[str]) -> None:
        for game in games:
            most = ceiling.ceiling(game, self._ceiling_seconds)
            self._results["games"][game] = {"ceiling": most, "presets": {}}
            write_json(self._path, self._results)
            print("{}: {cores} cores emulate {steps:,} steps a second, or {bare_steps:,} bare".format(game, **most))
        print()
        print_row("Preset", "Game", "Side", "Steps a second", "Times the fastest peer", "Share of the ceiling")
        print_row(*["---"] * 6)

    def add(self, task: Task, sides: Sequence[Side], repeats: int) -> None:
        game, rows = self._results["games"][task.game], {side.name: Row(side) for side in sides}
        figures = {}
        for side in in_turns(sides, repeats):
            if not (side.missing_packages or rows[side.name].error):
                self._run(task, rows[side.name], [each for row in rows.values() for each in row.runs])
            figures = game["presets"][task.preset] = figures_of(list(rows.values()), game["ceiling"]["steps"])
            write_json(self._path, self._results)
        for name, own in figures.items():
            print_row(f"`{task.preset}`", task.game, _label(name), *_cells(own))

    def _run(self, task: Task, row: Row, earlier: Sequence[Rates]) -> None:
        try:
            rates = run(task, row.side)
            if earlier:
                require_same_updates(earlier[0], rates)
            row.runs.append(rates)
        except RuntimeError as error:
            row.error = str(error)
            self.failed.append(f"{task.preset} as {row.side.name}")
            print(error, file=sys.stderr)


def _label(name: str) -> str:
    if name in LAYOUTS:
        return f"Joyride, {name}"
    return f"Stable-Baselines3, {name}" if name in SB3 else name


def _cells(own: Mapping[str, Any]) -> list[str]:
    if "not_installed" in own:
        return [f"not run: {' and '.join(own['not_installed'])} not installed", "", ""]
    if "error" in own:
        return ["failed", "", ""]
    ratio = f"{own['ratio']:.2f}" if own["ratio"] else "no peer ran"
    return [f"{own['steps_per_second']:,}", ratio, f"{own['share_of_ceiling']:.0%}"]
