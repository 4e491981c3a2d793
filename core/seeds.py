"""A run's random generators, all derived from its seed.

Each generator is derived from (seed, purpose, position), where the position is, for example, an environment index or an
update. So there is little random state to save, and the order of work does not matter.
"""

import contextlib
import enum
import random
from collections.abc import Iterator

import numpy as np


class Stream(enum.IntEnum):
    """The purpose of a generator. The values are part of what a seed means: never reuse or change one."""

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
    BONUS_WEIGHTS = 11
    BONUS_BATCHES = 12
    USER_CODE = 13
    LEARNER_WEIGHTS = 14
    ACTOR_TORCH = 15
    RESETS = 16


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), *position)))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a library that keeps its own generator."""
    return int(rng.integers(2**31 - 1))


@contextlib.contextmanager
def globals_seeded(seed: int) -> Iterator[None]:
    """Seeds `random` and `np.random`, from which a user's environment or network may draw, and puts them back."""
    of_python = random.getstate()
    of_numpy = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
