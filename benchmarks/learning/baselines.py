"""The queue of long runs that hold the standard presets against published scores.

`run` works through the queue on one core at the lowest priority. Stop it at any time; it goes on where it stopped.
Each run stays on the commit that it was started from. `curves` writes what the runs have reached so far.

To use more cores, start `run` once for each, with `--only` and different runs. It skips a run whose curve is in
benchmarks/curves/: to repeat one, delete that file and anything of its name in runs/baselines/.

A point of a curve is the mean score of the training episodes that ended in the last tenth of the steps before it, or
of the last 10 if that is more. Rainbow's points are means over the 250,000 steps before them, as Dopamine's are.

Putting all environments in one group changes only the random draws. The recorded runs of `ppo` and `a2c-yarlp`, and
seeds 1 and 2 in der-kl/, had MKL use its code for Intel's processors, which changes only rounding. So does the second
learner thread that Rainbow had on Q*bert from step 645,248 on.
"""

import argparse
import contextlib
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import frozen
from benchmarks.peers.sides import config_of
from joyride.config.files import read_assignments
from joyride.monitor.published import all_curves

RUNS = frozen.ROOT / "runs" / "baselines"
CURVES = frozen.ROOT / "benchmarks" / "curves"
_POINTS = [100_000, 200_000, 250_000, 400_000, *range(500_000, 10_000_001, 500_000)]
_DOPAMINE_WINDOW = 250_000
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Baseline:
    preset: str
    env: str
    until: int  # the run stops here, and keeps the preset's budget, which its schedules follow
    settings: tuple[str, ...] = ()
    is_evaluated: bool = False  # `until` is the whole budget, and the score is that of the evaluation after it
    suffix: str = ""  # tells it from another run of the preset and game
    folder: str = ""  # within that of the curves
    window: int | None = None  # the steps that a point averages over, where the published curve fixes them

    @property
    def name(self) -> str:
        return f"{self.preset}-{self.env}{self.suffix}"

    @property
    def curve_file(self) -> Path:
        return CURVES / self.folder / f"{self.name}.csv"

    @property
    def is_sticky(self) -> bool:
        return bool(config_of(self.env, self.preset, read_assignments(self.settings)).env.sticky)

    @property
    def arguments(self) -> list[str]:
        sets = [part for setting in (*self.settings, "learner.threads=1") for part in ("--set", setting)]
        return ["train", self.env, "--preset", self.preset, "--actors", "0", "--device", "cpu", *sets]


# By folder of curves: what their preset had when they were recorded, where it has changed since.
AS_RECORDED = {"der-kl": {"algo.c51_priority": "kl", "env.resize": "area"}}
_DER_KL = tuple(f"{key}={value}" for key, value in AS_RECORDED["der-kl"].items())
_DOPAMINES_EPSILON = "algo.epsilon=[[0,1],[1600,1],[3600,0.01]]"
_UNEVALUATED = "eval.every_steps=0"

# One core steps all the environments, which is fastest with all in one group.
QUEUE = [
    *(
        Baseline(
            "dqn-fast",
            game,
            250_000,
            ("env.group_size=8", _UNEVALUATED, f"net.init={init}", f"seed={seed}"),
            suffix=f"-{init}-seed{seed}",
            folder="initializations",
        )
        for seed in (0, 1)
        for game in ("pong", "breakout")
        for init in ("torch", "orthogonal")
    ),
    *(
        Baseline("der", game, 100_000, _DER_KL, is_evaluated=True, folder="der-kl")
        for game in ("road_runner", "freeway", "kung_fu_master")
    ),
    # More seeds, where the first fell short.
    *(
        Baseline(
            "der", game, 100_000, (*_DER_KL, f"seed={seed}"), is_evaluated=True, suffix=f"-seed{seed}", folder="der-kl"
        )
        for seed in (1, 2)
        for game in ("road_runner", "kung_fu_master")
    ),
    # With the replay of the published DQNs. A warm-up cannot be longer than that.
    Baseline("dqn", "pong", 2_000_000, ("replay.capacity=10k", "replay.warmup_steps=10k"), suffix="-small-replay"),
    Baseline("a2c-rlpyt", "pong", 6_000_000, ("env.group_size=32", _UNEVALUATED)),
    Baseline("pqn", "breakout", 3_000_000, ("env.group_size=8",)),
    Baseline("dqn", "pong", 2_000_000),
    # As yarlp declares it, and then as yarlp computes it.
    Baseline(
        "a2c-yarlp",
        "breakout",
        3_000_000,
        ("env.group_size=16", "algo.gae_lambda=0.98", "net.scale_pixels=true"),
        suffix="-declared",
    ),
    Baseline("a2c-yarlp", "breakout", 10_000_000, ("env.group_size=16",)),
    Baseline("ppo", "breakout", 10_000_000, ("env.group_size=8", _UNEVALUATED)),
    *(
        Baseline("rainbow", game, 1_000_000, ("env.sticky=0.25", _UNEVALUATED), window=_DOPAMINE_WINDOW)
        for game in ("breakout", "qbert")
    ),
    # These have no curve yet.
    *(
        Baseline(
            "der",
            "road_runner",
            100_000,
            (*settings, f"seed={seed}"),
            is_evaluated=True,
            suffix=f"-{name}-seed{seed}",
            folder="der",
        )
        for seed in (0, 1, 2)
        for name, settings in {"epsilon": [_DOPAMINES_EPSILON], "preset": []}.items()
    ),
]


def recorded_curves() -> list[Path]:
    return sorted(file for file in CURVES.rglob("*.csv") if file.parent.name != "peers")


def status_of(folder: Path) -> dict[str, Any]:
    file = folder / "status.json"
    return json.loads(file.read_text()) if file.exists() else {"agent_steps": 0, "state": "waiting"}


def is_done(baseline: Baseline, runs: Path) -> bool:
    """A run that was killed still says `running`, and its last steps are in no checkpoint."""
    status = status_of(runs / baseline.name)
    if baseline.is_evaluated and not final_evaluation(baseline, runs):
        return False
    return status["agent_steps"] >= baseline.until and status["state"] in ("finished", "interrupted")


def is_on_record(baseline: Baseline) -> bool:
    """Whether its whole curve is in the repository."""
    file = baseline.curve_file
    return file.exists() and f"\n{baseline.until}," in file.read_text()


def final_evaluation(baseline: Baseline, runs: Path) -> dict[int, tuple[float, int]]:
    """As a curve of one point, or of none before it is over."""
    evaluations = _lines(runs / baseline.name / "evaluations.jsonl")
    final = [each for each in evaluations if each["agent_steps"] >= baseline.until]
    return {baseline.until: (final[0]["mean"], len(final[0]["scores"]))} if final else {}


def _lines(file: Path) -> list[dict[str, Any]]:
    text = file.read_text() if file.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # the last may be half written


def train(baseline: Baseline, runs: Path, environment: Mapping[str, str]) -> bool:
    """Trains up to `baseline.until`, and says whether it got there."""
    folder = runs / baseline.name
    command = [sys.executable, "-P", "-m", "joyride", *baseline.arguments, "--run-dir", str(folder)]
    with (
        (runs / f"{baseline.name}.log").open("ab") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True) as process,
    ):
        try:
            with contextlib.suppress(OSError):  # Linux shares the cores between sessions first, and only then by `nice`
                Path(f"/proc/{process.pid}/autogroup").write_text(str(os.nice(0)))
            while not _has_ended(process):
                status = status_of(folder)
                is_its_own = any(each["pid"] == process.pid for each in status.get("processes", []))
                is_there = status["agent_steps"] >= baseline.until and not baseline.is_evaluated
                if is_its_own and is_there and status["phase"] == "training":
                    break
        finally:
            process.terminate()  # which saves a checkpoint
    return is_done(baseline, runs)


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(_POLL_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


def run_queue(queue: Sequence[Baseline]) -> int:
    os.nice(19)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    RUNS.mkdir(parents=True, exist_ok=True)
    for baseline in queue:
        if is_done(baseline, RUNS) or is_on_record(baseline):
            print(f"{baseline.name} is done; to repeat it, delete its files from {CURVES} and {RUNS}", flush=True)
            continue
        if not (commit := RUNS / f"{baseline.name}.commit").exists():
            commit.write_text(frozen.full_hash("HEAD"))
        print(f"training {baseline.name} with commit {commit.read_text():.7}", flush=True)
        # On a busy machine, torch's threads wait for each other even to copy weights.
        if not train(baseline, RUNS, frozen.environment(commit.read_text()) | {"OMP_NUM_THREADS": "1"}):
            print(f"{baseline.name} stopped early; see {RUNS / baseline.name}.log", file=sys.stderr)
            return 1
    return 0


def reduced(
    episodes: Sequence[Mapping[str, float]], agent_steps: int, window: int | None = None
) -> dict[int, tuple[float, int]]:
    """The mean score and the number of episodes at each point."""
    points = range(window, agent_steps + 1, window) if window else [each for each in _POINTS if each <= agent_steps]
    curve = {}
    for point in points:
        before = [episode for episode in episodes if episode["agent_steps"] <= point]
        recent = [episode for episode in before if episode["agent_steps"] > point - (window or point / 10)]
        if len(recent) < 10 and not window:
            recent = before[-10:]
        if recent:
            curve[point] = statistics.fmean(episode["score"] for episode in recent), len(recent)
    return curve


def write_curves() -> None:
    for baseline in QUEUE:
        if not (file := RUNS / baseline.name / "episodes.jsonl").exists():
            continue
        if baseline.is_evaluated:
            curve = final_evaluation(baseline, RUNS)
        else:
            reached = min(status_of(file.parent)["agent_steps"], baseline.until)
            curve = reduced(_lines(file), reached, baseline.window)
        lines = [
            f"# commit {(RUNS / f'{baseline.name}.commit').read_text()}",
            f"# joyride {shlex.join(baseline.arguments)}",
            *(["# the evaluation after training"] if baseline.is_evaluated else []),
            *([f"# means over the {baseline.window:,} steps before each point"] if baseline.window else []),
            "agent_steps,score,episodes",
            *(f"{point},{score:.1f},{count}" for point, (score, count) in curve.items()),
        ]
        baseline.curve_file.parent.mkdir(parents=True, exist_ok=True)
        baseline.curve_file.write_text("\n".join(lines) + "\n")
        kind = baseline.env, baseline.is_sticky, baseline.preset.partition("-")[0]
        for point, (score, _) in curve.items():
            beside = [
                f"{theirs.name} {mean:g}"
                for theirs in all_curves()
                if (theirs.game, bool(theirs.sticky), theirs.algorithm.partition("-")[0]) == kind
                for mean in theirs.mean[theirs.steps == point]
            ]
            print(f"{baseline.name:<36}{point:>11,}{score:>8.1f}   {', '.join(beside)}".rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["run", "curves"])
    by_name = {baseline.name: baseline for baseline in QUEUE}
    parser.add_argument(
        "--only", nargs="+", choices=by_name, default=by_name, help="the runs to train; give each core its own"
    )
    options = parser.parse_args()
    queue = [by_name[name] for name in options.only]
    sys.exit(run_queue(queue) if options.action == "run" else write_curves())


if __name__ == "__main__":
    main()
