"""Measures the diagnostics' share of a run's CPU time, in one process and on one thread.

python -m benchmarks.speed.diagnostics [NAME...]

It times the calls themselves, since two runs differ by more than they cost. Start-up is left out. Probes are most
frequent in the first steps, so a longer run pays less.
"""

import contextlib
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import joyride
from joyride.actors import actor
from joyride.learner.diagnostics.diagnostics import Diagnostics
from joyride.runtime.run import Run

SETTINGS = {"learner.threads": 1, "eval.every_steps": 0}
RUNS = {
    "pong-ppo": ("pong", "ppo", 32_000, {}),
    "pong-ppo-fast": ("pong", "ppo-fast", 64_000, {}),
    "pong-a2c": ("pong", "a2c", 64_000, {}),
    "pong-dqn": ("pong", "dqn", 16_000, {"replay.warmup_steps": 1000}),
    "cartpole-ppo": ("CartPole-v1", "ppo-vector", 100_000, {}),
    "cartpole-a2c": ("CartPole-v1", "a2c", 100_000, {"net.hidden": 64}),
    "cartpole-dqn": ("CartPole-v1", "dqn", 32_000, {"net.hidden": 64, "replay.warmup_steps": 1000}),
}
PARTS = [(actor, "summary_of"), (Diagnostics, "add"), (Diagnostics, "line")]


def cpu_seconds(env: str, preset: str, steps: int, settings: dict[str, Any]) -> Counter[str]:
    """Of training, and of each part."""
    seconds = Counter[str]()

    def timed(function: Callable[..., Any], clock: Callable[[], float]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = clock()
            result = function(*arguments)
            seconds[function.__name__] += clock() - started
            return result

        return call

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Run, "train", timed(Run.train, time.process_time)))
        for owner, name in PARTS:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name), time.thread_time)))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        joyride.train(env, preset, steps=steps, settings=SETTINGS | settings, actors=0, run_dir=folder, quiet=True)
    return seconds


def main() -> None:
    for name in sys.argv[1:] or RUNS:
        seconds = cpu_seconds(*RUNS[name])
        shares = {part: seconds[part] / seconds["train"] for _, part in PARTS}
        parts = ", ".join(f"{part} {share:.2%}" for part, share in shares.items())
        print(f"{name}: {sum(shares.values()):.2%} of {seconds['train']:.1f} s ({parts})", flush=True)


if __name__ == "__main__":
    main()
