"""Times Joyride and Stable-Baselines3 in turn with the same hyperparameters. `make bench` runs it, on an idle machine.

Each is a process of its own that appends its steps and updates to a file. This one reads the file and keeps the time.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.floor import floor
from joyride.app import request
from joyride.config import layers
from joyride.core.machine import usable_cpus
from joyride.envs.catalog import look_up

ARRANGEMENTS = ("DummyVecEnv", "SubprocVecEnv", "AtariVectorEnv")


class Trial(NamedTuple):
    marks: range  # steps at which both sides end a round; the clock runs from the first to the last
    settings: dict[str, float]


TRIALS = {
    "ppo": Trial(range(1024, 5121, 1024), {}),
    "a2c": Trial(range(800, 8001, 800), {}),
    "dqn": Trial(range(1280, 2305, 256), {"replay.warmup_steps": 1024, "algo.epsilon": 0.01}),
}


class Rates(NamedTuple):
    steps: float
    updates: float


def progress(path: Path, process: subprocess.Popen[bytes]) -> Iterator[dict[str, int]]:
    """Yields each line as it is written."""
    read = 0
    while process.poll() is None:
        time.sleep(0.02)
        lines = path.read_text().split("\n")[read:-1] if path.exists() else []
        read += len(lines)
        yield from map(json.loads, lines)
    raise RuntimeError(f"{process.args} ended early, with status {process.returncode}")


def timed(command: list[str | Path], path: Path, first: int, last: int) -> Rates:
    seen = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            for row in progress(path, process):
                seen[row["agent_steps"]] = time.perf_counter(), row["updates"]
                if row["agent_steps"] >= last:
                    break
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    seconds, updates = (after - before for before, after in zip(seen[first], seen[last], strict=True))
    return Rates((last - first) / seconds, updates / seconds)


def run(game: str, toml: str, side: str, first: int, last: int) -> Rates:
    """`side` is Joyride, or an arrangement of Stable-Baselines3."""
    with tempfile.TemporaryDirectory() as name:
        config, log = Path(name, "config.toml"), Path(name, "run", "metrics.jsonl")
        config.write_text(toml)
        log.parent.mkdir()
        arguments = ["-m", "benchmarks.sb3_run", config, log, side, str(usable_cpus())]
        if side == "Joyride":
            arguments = ["-m", "joyride", "train", game, "--config", config, "--run-dir", log.parent]
        return timed([sys.executable, *arguments], log, first, last)


def compare(game: str, preset: str, repeats: int, arrangements: list[str]) -> list[str]:
    marks, given = TRIALS[preset]
    given = given | {"log.every_steps": marks.step}
    config = request.new_config(
        look_up(game), game, request.user_layers([], given, {"preset": preset, "device": "cpu"})
    )
    toml = layers.to_toml(config)

    def measure(side: str, last: int) -> Rates:
        rates = run(game, toml, side, marks[0], last)
        print(f"{preset}, {side}, to step {last}: {rates.steps:.0f} steps/s", file=sys.stderr)
        return rates

    peer = arrangements[0]
    if len(arrangements) > 1:
        peer = max(arrangements, key=lambda side: measure(side, marks[len(marks) // 2]))
    pairs = [(measure("Joyride", marks[-1]), measure(peer, marks[-1])) for _ in range(repeats)]
    if any(abs(ours.updates / ours.steps * theirs.steps / theirs.updates - 1) > 0.01 for ours, theirs in pairs):
        raise RuntimeError(f"the two sides made different numbers of updates a step: {pairs}")
    medians = [Rates(*map(statistics.median, zip(*side, strict=True))) for side in zip(*pairs, strict=True)]
    ratios = sorted(ours.steps / theirs.steps for ours, theirs in pairs)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    rates = [f"{side.steps:,.0f} ({side.updates:.1f})" for side in medians]
    return [f"`{preset}`", *rates, peer, spread, f"{floor(config):,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="pong")
    parser.add_argument("--presets", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--arrangements", nargs="+", choices=ARRANGEMENTS, default=list(ARRANGEMENTS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rows = [compare(options.game, preset, options.repeats, options.arrangements) for preset in options.presets]
    print("Steps (and updates) a second\n")
    for row in [["Preset", "Joyride", "Stable-Baselines3", "Its arrangement", "Ratio", "Floor"], ["---"] * 6, *rows]:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
