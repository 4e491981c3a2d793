"""Counts the verdicts on runs that are sick on purpose, on healthy runs, and on published curves.

    python -m benchmarks.learning.health train --seed 1 [CASE ...]
    python -m benchmarks.learning.health count --seed 1
    python -m benchmarks.learning.health curves
    python -m benchmarks.learning.health joystick --seed 1

`train` skips the runs that it has already. `count` judges their logs again by today's rules, so a threshold can be
tuned without training. A sick run counts if it ends with its verdict. A run with sound settings is healthy if it
ends at its task's score in LEARNED_SCORES, and counts if it never has any verdict. The others are counted apart.

`curves` judges the mean and the worst seed of each published curve, and those in benchmarks/curves/, as runs of the
nearest preset. They start from the game's random score, and are interpolated without noise.

`joystick` trains an unchanged preset on a game that ignores the agent's actions, until `below_published` can be judged.
"""

import argparse
import contextlib
import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import joyride
from benchmarks.learning.baselines import CURVES, QUEUE
from benchmarks.learning.health_runs import HEALTHY, LEARNED_SCORES, OTHER_TASKS, SICK, Case
from benchmarks.peers.sides import config_of
from joyride.core.reference_scores import reference_scores
from joyride.envs.simulators.atari.environment import Atari
from joyride.monitor.health.judge import Judge
from joyride.monitor.published import all_curves
from joyride.monitor.status import RunInfo
from joyride.storage.run_folder import RunFolder
from joyride.storage.run_info import run_info
from joyride.storage.saved_logs import Log

CASES = SICK | HEALTHY | OTHER_TASKS
_PRESETS = {"dqn-dueling-per": "dqn", "c51": "rainbow-chainerrl", "rainbow-lite": "rainbow"}
_LINE_STEPS = 50_000
_MOST_STEPS = 10_000_000  # the budget of the presets
_JOYSTICK_STEPS = 202_000  # of all presets and games, `ppo` on Seaquest is judged soonest, from 200k
_COUNTS = {
    "sick": "sick runs end with their verdict",
    "healthy": "healthy runs never have one",
    "short": "runs with sound settings that end short of their score never have one",
}


class Curve(NamedTuple):
    name: str
    game: str
    preset: str
    sticky: float
    points: list[tuple[float, float]]


def train(case: Case, seed: int, folder: Path) -> None:
    settings = {"eval.every_steps": 0, "learner.threads": 1} | case.settings
    with contextlib.suppress(joyride.RunError):  # status.json has it
        joyride.train(
            case.env, case.preset, settings=settings, steps=case.steps, seed=seed, run_dir=folder, actors=0, quiet=True
        )


def train_with_broken_joystick(seed: int, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    step = Atari.step

    def step_at_random(game: Atari, action: int) -> object:
        return step(game, int(rng.integers(len(game.actions))))

    def stop_when_judged(event: joyride.Event) -> None:
        if event.agent_steps >= _JOYSTICK_STEPS:
            event.stop()

    settings = {"env.sticky": 0, "learner.threads": 1, "layout.env_workers": 0}  # the patch holds in this process only
    with mock.patch.object(Atari, "step", step_at_random):
        joyride.train(
            "seaquest", "ppo", settings=settings, seed=seed, run_dir=folder, actors=0, callback=stop_when_judged
        )


def judged(info: RunInfo, lines: Iterable[Mapping[str, float]]) -> tuple[dict[str, list[int]], set[str]]:
    """The steps at which each verdict appeared, and the verdicts at the end."""
    judge = Judge(info)
    appeared = defaultdict(list)
    standing: set[str] = set()
    for line in lines:
        judge.add(line)
        codes = {verdict.code for verdict in judge.verdicts}
        for code in codes - standing:
            appeared[code].append(int(line["agent_steps"]))
        standing = codes
    return dict(appeared), standing


def judged_run(folder: Path) -> tuple[dict[str, list[int]], set[str]]:
    lines = Log(folder / "metrics.jsonl").rows()
    appeared, at_end = judged(run_info(RunFolder(folder).read_config()), lines)
    status = json.loads((folder / "status.json").read_text())
    if status["state"] == "failed":  # no line holds a NaN
        at_end |= {verdict["code"] for verdict in status["health"]}
    return appeared, at_end


def count(folders: Mapping[str, Path]) -> None:
    counted = defaultdict(list)
    for name, folder in folders.items():
        appeared, at_end = judged_run(folder)
        score = json.loads((folder / "status.json").read_text())["score_last20"]
        case = CASES[name]
        if case.verdict:
            kind = "sick"
        else:
            kind = "healthy" if score is not None and score >= LEARNED_SCORES[case.env] else "short"
        is_counted = case.verdict in at_end if case.verdict else not appeared
        counted[kind].append(is_counted)
        mark = "" if is_counted or kind == "short" else "WRONG"
        print(f"{mark:6}{kind:8}{name:22}score {score or 0:<9.4g}{appeared}, at the end {sorted(at_end)}")
    for kind, words in _COUNTS.items():
        print(f"{sum(counted[kind])} of {len(counted[kind])} {words}")


def published_curves() -> Iterator[Curve]:
    for curve in all_curves():
        if curve.source.episodes == "training" and len(curve.steps) > 1 and curve.game in reference_scores():
            algorithm = curve.algorithm.removesuffix("-resnet")
            preset = _PRESETS.get(algorithm, algorithm)
            seeds = {"mean": curve.mean} | ({"worst seed": curve.lowest} if (curve.seeds or 1) > 1 else {})
            for label, scores in seeds.items():
                points = [point for point in zip(curve.steps, scores, strict=True) if point[0] <= _MOST_STEPS]
                yield Curve(f"{curve.name}, {label}", curve.game, preset, curve.sticky, points)


def own_curves() -> Iterator[Curve]:
    for baseline in QUEUE:
        file = CURVES / f"{baseline.name}.csv"
        if file.exists() and not baseline.is_evaluated:
            rows = csv.DictReader(line for line in file.read_text().splitlines() if not line.startswith("#"))
            points = [(float(row["agent_steps"]), float(row["score"])) for row in rows]
            yield Curve(baseline.name, baseline.env, baseline.preset, 0.0, points)


def curve_verdicts(curve: Curve) -> dict[str, list[int]]:
    random, _ = reference_scores()[curve.game]
    steps, scores = np.array([(0, random), *curve.points]).T
    lines = []
    for step in [*range(2000, 10_001, 2000), *range(_LINE_STEPS, int(steps[-1]) + 1, _LINE_STEPS)]:
        score = float(np.interp(step, steps, scores))
        lines.append({"agent_steps": step, "updates": step, "score": score, "score_last20": score, "length": 1000})
    return judged(run_info(config_of(curve.game, curve.preset, {"env.sticky": curve.sticky})), lines)[0]


def count_curves() -> None:
    curves = [*published_curves(), *own_curves()]
    flagged = [(curve, verdicts) for curve in curves if (verdicts := curve_verdicts(curve))]
    for curve, verdicts in flagged:
        print(f"{curve.game}, {curve.name}: {verdicts}")
    print(f"{len(curves) - len(flagged)} of {len(curves)} curves never have a verdict")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["train", "count", "curves", "joystick"])
    parser.add_argument("cases", metavar="CASE", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=Path, default=Path("runs/health"))
    options = parser.parse_intermixed_args()
    folders = {name: options.runs / f"{name}-seed{options.seed}" for name in options.cases or CASES}
    if options.command == "train":
        for name, folder in folders.items():
            if not folder.exists():
                train(CASES[name], options.seed, folder)
    elif options.command == "count":
        count({name: folder for name, folder in folders.items() if (folder / "status.json").exists()})
    elif options.command == "curves":
        count_curves()
    else:
        train_with_broken_joystick(options.seed, options.runs / f"joystick-seed{options.seed}")


if __name__ == "__main__":
    main()
