"""Times the learner alone, on random frames: an update, and the agent steps a second that it keeps up with."""

import argparse
import json
import statistics
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import torch

from joyride.config import presets
from joyride.config.layers import Layer
from joyride.config.schema import Config
from joyride.core.experience import Rollout
from joyride.core.machine import keep_freed_memory
from joyride.core.spaces import Spaces
from joyride.envs.catalog import look_up
from joyride.learner.context import Context
from joyride.learner.rollout_learner import RolloutLearner
from joyride.replay.records.transitions import Priorities, Sample, Transitions
from joyride.runtime.roles import build_learner

ACTIONS = 6
VARIANTS: dict[str, dict[str, Any]] = {
    "graphs": {},
    "eager": {"learner.graphs": False},
    "compiled": {"learner.compile": True},
    "bfloat16": {"learner.bfloat16": True},
    "both": {"learner.compile": True, "learner.bfloat16": True},
}


class RandomSource:
    """One batch, again and again."""

    def __init__(self, spaces: Spaces, size: int, delay: int) -> None:
        rng = np.random.default_rng(0)
        before, after = rng.integers(256, size=(2, size, spaces.stack, *spaces.frame_shape), dtype=np.uint8)
        returns, discounts, weights = rng.random((3, size), np.float32)
        transitions = Transitions(before, rng.integers(ACTIONS, size=size), returns, discounts, after)
        self._sample = Sample(transitions, weights, np.empty(0))
        self._delay = delay
        self._pending: deque[Priorities] = deque()

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample, None, None]:
        for _ in updates:
            # As in replay, a batch waits for the priorities of an earlier one.
            if len(self._pending) >= self._delay and callable(priorities := self._pending.popleft()):
                priorities()
            yield self._sample

    def update_priorities(self, sample: Sample, priorities: Priorities) -> None:
        self._pending.append(priorities)


def random_rollout(spaces: Spaces, steps: int, envs: int) -> Rollout:
    rng, count = np.random.default_rng(0), (steps + spaces.stack) * envs
    frames = rng.integers(256, size=(count, *spaces.frame_shape), dtype=np.uint8)
    indices = rng.integers(count, size=(2, steps, envs, spaces.stack), dtype=np.int32)
    log_probs, (values, rewards) = (
        np.full((steps, envs), -np.log(ACTIONS), np.float32),
        rng.random((2, steps, envs), np.float32),
    )
    actions, ends = rng.integers(ACTIONS, size=(steps, envs)), rng.random((2, steps, envs)) < 0.02
    first, previous_actions, previous_rewards = (np.roll(each, 1, axis=0) for each in (ends[1], actions, rewards))
    inputs, extras = (first, previous_actions, previous_rewards), {"log_probs": log_probs, "values": values}
    return Rollout(frames, *indices, actions, rewards, *ends, *inputs, extras, np.arange(envs))


def config_of(preset: str, given: dict[str, Any]) -> Config:
    return presets.new_config(
        [Layer("benchmark", {"env.id": "pong", **look_up("pong").implied, "preset": preset} | given)]
    )


def rounds_of(config: Config) -> tuple[Context, Callable[[int], dict[str, float]]]:
    """A learner's context, and a function that has the learner learn from a round and returns the metrics."""
    spaces = Spaces((1, *config.env.size), config.env.stack, ACTIONS)
    learner = build_learner(config, spaces)
    if isinstance(learner, RolloutLearner):
        rollout = random_rollout(spaces, config.algo.rollout_steps, config.round_envs)
        return learner.context, lambda index: learner.learn([rollout], index)
    replay = config.algo.replay_spec
    source = RandomSource(spaces, replay.batch_size, config.replay.priority_delay_updates)
    count = round(config.round_steps / replay.steps_per_update)

    def learn(index: int) -> dict[str, float]:
        learner.learn(source, range(index * count, (index + 1) * count))
        return learner.context.take_metrics()

    return learner.context, learn


def speed(config: Config, rounds: int, warm_up: int = 3) -> dict[str, float]:
    """Of the median round, with its weights fetched from the device as for a broadcast."""
    torch.compiler.reset()
    context, learn = rounds_of(config)
    seconds = []
    for index in range(warm_up + rounds):
        started = time.perf_counter()
        learn(index)
        context.weights(index)
        seconds.append(time.perf_counter() - started)
    median, updates = statistics.median(seconds[warm_up:]), context.updates / len(seconds)
    return {"steps_per_second": round(config.round_steps / median), "update_ms": round(1e3 * median / updates, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["ppo", "a2c", "dqn", "rainbow"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    keep_freed_memory()
    for preset in options.presets:
        configs = {
            name: config_of(preset, VARIANTS[name] | {"layout.device": options.device}) for name in options.variants
        }
        speeds = {name: speed(config, options.rounds) for name, config in configs.items()}
        print(f"{preset}:", json.dumps(speeds), flush=True)


if __name__ == "__main__":
    main()
