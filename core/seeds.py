"""Every random stream of a run, derived from its seed.

A stream is named by its purpose and a position, such as (environment index,) or (update,). Naming the position
instead of advancing one generator leaves little random state to save, and makes the order of work irrelevant.
"""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """The numbers are part of what a seed means: never reuse or change one."""

    INITIAL_WEIGHTS = 0
    ENVIRONMENT = 1
    ACTIONS = 2
    EVALUATION_ENVIRONMENT = 3
    EVALUATION_ACTIONS = 4
    MINIBATCHES = 5
    REPLAY = 6
    LEARNER_NOISE = 7
    FINAL_EVALUATION_ENVIRONMENT = 8
    FINAL_EVALUATION_ACTIONS = 9
    AUGMENTATION = 10
    CURIOSITY_WEIGHTS = 11
    CURIOSITY_BATCHES = 12
    USER_CODE = 13
    LEARNER_WEIGHTS = 14
    ACTOR_TORCH = 15


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *position)))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a library that keeps its own generator."""
    return int(rng.integers(2**31 - 1))
