"""Times what a run adds to a step of 1,024 native CartPoles: all but the simulator, the policy and the update.

python -m benchmarks.speed.batched

The policy stays untrained, so an episode ends every 22 steps or so, and each is scored and logged.
"""

import contextlib
import statistics
import tempfile
import time
from collections import Counter
from unittest import mock

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import joyride
from joyride.actors.inference import Inference
from joyride.learner.context import Context
from joyride.runtime.run import Run

ROUNDS = 15
ENVS = 1024
ROLLOUT_STEPS = 64
SETTINGS = {
    "env.vectorized": True,
    "env.count": ENVS,
    "algo.rollout_steps": ROLLOUT_STEPS,
    "algo.epochs": 1,
    "algo.minibatch_size": 8192,
    "algo.lr": 1e-9,
    "eval.every_steps": 0,
    "log.clips": False,
    "learner.threads": 1,
}
CASES = {
    "Reset one by one": {},
    "Behind a wrapper, with skipped steps": {"env.wrappers": ["gymnasium.vector:VectorWrapper"]},
}
PARTS = {
    "The simulator": (CartPoleVectorEnv, "step"),
    "The policy": (Inference, "__call__"),
    "The update": (Context, "update"),
}


def microseconds(settings: dict[str, object]) -> list[float]:
    """The median round's CPU time for a step: Joyride's own, and that of each part."""
    seconds = Counter()
    rounds = []

    def timed(owner: type, name: str) -> mock._patch:
        method = getattr(owner, name)

        def timed_method(*arguments: object) -> object:
            if owner is Run:
                seconds.clear()
            started = time.process_time()
            result = method(*arguments)
            seconds[owner] += time.process_time() - started
            if owner is Run:
                parts = [seconds[part] for part, _ in PARTS.values()]
                rounds.append([seconds[Run] - sum(parts), *parts])
            return result

        return mock.patch.object(owner, name, timed_method)

    round_steps = ENVS * ROLLOUT_STEPS
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for owner, name in (*PARTS.values(), (Run, "_take_round")):
            stack.enter_context(timed(owner, name))
        given = SETTINGS | settings
        joyride.train("CartPole-v1", steps=ROUNDS * round_steps, actors=0, run_dir=folder, settings=given, quiet=True)
    return [statistics.median(part) * 1e6 / round_steps for part in zip(*rounds, strict=True)]


def main() -> None:
    print("| CartPoles | Joyride, µs a step |", *(f"{name} |" for name in PARTS))
    for name, settings in CASES.items():
        print(f"| {name} |", *(f"{part:.2f} |" for part in microseconds(settings)), flush=True)


if __name__ == "__main__":
    main()
