"""Short trials of an environment: whether it repeats itself, and how long its steps take."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.spaces import Array, Spaces, masks_of, random_allowed
from .environment import Environment, EnvironmentFailure
from .gym_environment import GymEnvironment

# Long episodes show randomness that ignores the seed, and many short ones what is carried over from the last episode.
_EPISODE_STEPS = (50, 50, *[3] * 80)
_SECONDS = 0.5  # for the first pass, after which a slow environment gets no further step
_TIMED_STEPS = 50


def repeats_itself(make: Callable[[], GymEnvironment], spaces: Spaces) -> bool:
    """Runs the same episodes in two new environments, in opposite orders. A failure is left for training to report."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    episodes = []
    with contextlib.suppress(EnvironmentFailure):
        with contextlib.closing(make()) as environment:
            for steps in itertools.takewhile(lambda _: time.monotonic() < deadline, _EPISODE_STEPS):
                frame = environment.reset()
                before_the_end = environment.state_dict(complete=True)
                for _ in range(steps):
                    step = environment.step(random_action(rng, spaces, frame))
                    frame = step.frame
                    if step.terminated or step.truncated:
                        break
                    before_the_end = environment.state_dict(complete=True)
                    if time.monotonic() > deadline:
                        break
                episodes.append(before_the_end)
        with contextlib.closing(make()) as environment:
            return all(map(environment.restore, reversed(episodes)))
    return True


def step_seconds(environment: Environment, spaces: Spaces) -> float:
    """The median, since first steps may be slow."""
    rng, frame, seconds = np.random.default_rng(0), environment.reset(), list[float]()
    while len(seconds) < _TIMED_STEPS and sum(seconds) < _SECONDS:
        action, started = random_action(rng, spaces, frame), time.perf_counter()
        step = environment.step(action)
        seconds.append(time.perf_counter() - started)
        frame = environment.reset() if step.terminated or step.truncated else step.frame
    return statistics.median(seconds)


def random_action(rng: np.random.Generator, spaces: Spaces, frame: Array) -> Any:
    """For a trial step: one that the frame's mask allows."""
    if spaces.continuous:
        return rng.uniform(-1, 1, spaces.action_count).astype(np.float32).tolist()
    masks = masks_of(frame[None], spaces) if spaces.masked else np.ones((1, spaces.action_count), bool)
    return random_allowed(rng, masks, spaces)[0].tolist()
