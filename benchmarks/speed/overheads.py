"""Times `--help`, the start of a run, and an actor beside the bare emulator.

python -m benchmarks.speed.overheads    # on an idle machine

A start is timed up to the first log line, with `algo.rollout_steps=1`.
"""

import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.peers.sides import config_of, progress, running
from benchmarks.speed.floor import bare_emulation, least_seconds
from joyride.config.schema import Config
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_actor

JOYRIDE = Path(sys.executable).with_name("joyride")
REPEATS = 5


def help_seconds() -> float:
    return least_seconds(lambda: subprocess.run([JOYRIDE, "--help"], check=True, capture_output=True), 1)


def start_seconds(preset: str) -> float:
    """Until a first round, of one step in each environment, has been collected and logged."""
    with tempfile.TemporaryDirectory() as folder:
        short = ["--set", "algo.rollout_steps=1", "--set", "log.every_steps=1"]
        command, started = [JOYRIDE, "train", "pong", "--preset", preset, "--run-dir", folder], time.perf_counter()
        with running(*command, *short) as process:
            next(progress(Path(folder, "metrics.jsonl"), process))
            return time.perf_counter() - started


def actor_speedup(peer: Callable[[Config, int], Callable[[], object]]) -> float:
    """The actor acts at random, and makes 84×84 frames and compressed chunks of them."""
    config = config_of("pong", "dqn", {"algo.epsilon": 1})
    actor = build_actor(config, EnvironmentMaker(config.env))
    actor.restore({0: Journal()})
    weights, theirs = Weights(0, export_weights(actor.agent)), peer(config, config.round_steps)
    acting = emulating = 0.0
    for index in range(32):  # in short turns, since a shared machine's speed drifts
        acting += least_seconds(functools.partial(actor.collect, index, weights), 1)
        emulating += least_seconds(theirs, 1)
    return emulating / acting


def envpool_steps(config: Config, steps: int) -> Callable[[], object]:
    """On one thread. It too makes stacks of 84×84 frames, but no chunks."""
    import envpool

    pool = envpool.make("Pong-v5", env_type="gymnasium", num_envs=config.env.count, num_threads=1)
    pool.reset()
    actions = np.random.default_rng(0).integers(pool.action_space.n, size=(steps // config.env.count, config.env.count))
    return lambda: list(map(pool.step, actions))


def main() -> None:
    figures: dict[str, Callable[[], float]] = {
        "Seconds for `joyride --help`": help_seconds,
        "Seconds to the first step, `ppo-fast`": lambda: start_seconds("ppo-fast"),
        "Seconds to the first step, `dqn-fast`": lambda: start_seconds("dqn-fast"),
        "An actor's share of the bare emulator's rate": lambda: actor_speedup(bare_emulation),
        "Its rate over EnvPool's on one thread": lambda: actor_speedup(envpool_steps),
    }
    for name, measure in figures.items():
        values = sorted(measure() for _ in range(REPEATS))
        print(f"| {name} | {statistics.median(values):.2f} | {values[0]:.2f} to {values[-1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
