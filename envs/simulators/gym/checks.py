"""Plays a few short episodes to learn whether an environment repeats itself."""

import contextlib
import itertools
import time
from collections.abc import Callable

import numpy as np

from ....core.spaces import Spaces
from ...environment import EnvironmentFailure, random_action
from .environment import GymEnvironment

# Long episodes show randomness that ignores the seed, and many short ones what is carried over from the last episode.
_EPISODE_STEPS = (50, 50, *[3] * 80)
_SECONDS = 0.5  # for the first pass, after which a slow environment gets no further step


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
