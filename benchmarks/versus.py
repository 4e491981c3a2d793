"""Times Joyride and its fastest peer in turn with the same hyperparameters. `make bench` runs it, on an idle machine.

Each is a process of its own that appends its steps and updates to a file. This one reads the file and keeps the time.
"""

import argparse
import contextlib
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
from typing import Any, NamedTuple

from benchmarks.floor import floor
from joyride.app import request
from joyride.config import layers
from joyride.config.schema import Config
from joyride.core.machine import usable_cpus
from joyride.envs.catalog import look_up

GAMES = ("pong", "breakout", "space_invaders", "enduro", "battle_zone")
SB3 = ("DummyVecEnv", "SubprocVecEnv", "AtariVectorEnv")  # Stable-Baselines3, by how it steps its environments
RL_GAMES = ("rl_games", "rl_games-compiled")  # on EnvPool, and only for PPO
OWN = "Joyride"  # as a peer it runs without `--set`, which shows what a setting gains
# Importing Joyride has set this for its own threads. A peer keeps OpenMP's default.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "GOMP_SPINCOUNT"}


class Trial(NamedTuple):
    marks: range  # steps at which both sides end a round; the clock runs from the first to the last
    settings: dict[str, float]


TRIALS = {
    "ppo": Trial(range(1024, 4097, 1024), {}),
    "a2c": Trial(range(1600, 6401, 800), {}),
    # With a low ε an untrained network repeats one action, and the still screens would favour Joyride's kernels.
    "dqn": Trial(range(1280, 2049, 256), {"replay.warmup_steps": 1024, "algo.epsilon": 0.5}),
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


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def timed(command: list[str | Path], path: Path, first: int, last: int) -> Rates:
    seen = {}
    with running(*command) as process:
        for row in progress(path, process):
            seen[row["agent_steps"]] = time.perf_counter(), row["updates"]
            if row["agent_steps"] >= last:
                break
    seconds, updates = (after - before for before, after in zip(seen[first], seen[last], strict=True))
    return Rates((last - first) / seconds, updates / seconds)


def run(config: Config, side: str, first: int, last: int) -> Rates:
    """`side` is Joyride, or a peer's arrangement."""
    with tempfile.TemporaryDirectory() as name:
        file, log = Path(name, "config.toml"), Path(name, "run", "metrics.jsonl")
        file.write_text(layers.to_toml(config))
        log.parent.mkdir()
        arguments = ["benchmarks.sb3_run" if side in SB3 else "benchmarks.rl_games_run", file, log, side, usable_cpus()]
        if side == OWN:
            arguments = ["joyride", "train", config.env.id, "--config", file, "--run-dir", log.parent]
        rates = timed([sys.executable, "-m", *map(str, arguments)], log, first, last)
    print(f"{config.preset}, {config.env.id}, {side}, to step {last}: {rates.steps:.0f} steps/s", file=sys.stderr)
    return rates


def config_of(game: str, preset: str, settings: dict[str, Any]) -> Config:
    return request.new_config(
        look_up(game), game, request.user_layers([], settings, {"preset": preset, "device": "cpu"})
    )


def compare(config: Config, plain: Config, marks: range, peer: str, repeats: int) -> tuple[float, list[str]]:
    """The median ratio, and the cells of a row."""
    first, last, pairs = marks[0], marks[-1], []
    for repeat in range(repeats):
        if repeat % 2 == 0:  # they take turns to go first, so that a drift in the machine's speed favours neither
            ours = run(config, OWN, first, last)
            theirs = run(plain, peer, first, last)
        else:
            theirs = run(plain, peer, first, last)
            ours = run(config, OWN, first, last)
        pairs.append((ours, theirs))
    if any(abs(ours.updates / ours.steps * theirs.steps / theirs.updates - 1) > 0.01 for ours, theirs in pairs):
        raise RuntimeError(f"the two sides made different numbers of updates a step: {pairs}")
    rates = [f"{statistics.median(each.steps for each in side):,.0f}" for side in zip(*pairs, strict=True)]
    ratio = statistics.median(ratios := sorted(ours.steps / theirs.steps for ours, theirs in pairs))
    return ratio, [*rates, f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", f"{floor(config):,.0f}"]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", "--game", nargs="+", default=GAMES)
    parser.add_argument("--presets", nargs="+", choices=TRIALS, default=list(TRIALS))
    peers = {"choices": (*SB3, *RL_GAMES, OWN), "help": "the fastest on the first game is the peer"}
    parser.add_argument("--arrangements", nargs="+", default=SB3 + RL_GAMES, **peers)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="for Joyride alone, as init_from=MODEL")
    options = parser.parse_args()
    print_row("Preset", "Game", "Peer", "Joyride's steps a second", "The peer's", "Ratio", "Limit")
    print_row(*["---"] * 7)
    for preset in options.presets:
        marks, given = TRIALS[preset]
        given = given | {"log.every_steps": marks.step}
        changed = given | dict(each.split("=", 1) for each in options.set)
        configs = [(config_of(game, preset, changed), config_of(game, preset, given)) for game in options.games]
        if not (sides := [side for side in options.arrangements if side not in RL_GAMES or preset == "ppo"]):
            parser.error(f"rl_games has no {preset}; add an arrangement of Stable-Baselines3")
        peer, ratios = sides[0], []
        if len(sides) > 1:
            peer = max(sides, key=lambda side: run(configs[0][1], side, marks[0], marks[len(marks) // 2]))
        for config, plain in configs:
            ratio, cells = compare(config, plain, marks, peer, options.repeats)
            ratios.append(ratio)
            print_row(f"`{preset}`", config.env.id, peer, *cells)
        print_row(f"`{preset}`", "geometric mean", peer, "", "", f"{statistics.geometric_mean(ratios):.2f}", "")


if __name__ == "__main__":
    main()
