"""Random steps, and the n-step transitions they should give, worked out slowly from whole stacks."""

from typing import NamedTuple

import numpy as np

from joyride.core.spaces import Array, Spaces
from joyride.replay.records.transitions import Transitions


class Step(NamedTuple):
    """The arguments of ChunkWriter.add."""

    frame: Array
    action: int
    reward: float
    next_frame: Array
    terminated: bool
    episode_over: bool


def play(rng: np.random.Generator, spaces: Spaces, count: int) -> list[Step]:
    """Incompressible frames, with lost lives, terminations and time limits. The last step ends an episode."""

    def new_frame() -> Array:
        return (256 * rng.random(spaces.frame_shape)).astype(spaces.frame_dtype)

    steps, frame = [], new_frame()
    for index in range(count):
        over = rng.random() < 0.04 or index == count - 1
        terminated = rng.random() < (0.5 if over else 0.05)
        steps.append(Step(frame, int(rng.integers(spaces.action_count)), rng.normal(), new_frame(), terminated, over))
        frame = new_frame() if over else steps[-1].next_frame
    return steps


def expected_rows(steps: list[Step], spaces: Spaces, n_step: int, gamma: float) -> list[tuple]:
    before, after, stack = [], [], []
    for step in steps:
        stack = stack or [step.frame] * spaces.stack
        before.append(np.stack(stack).tobytes())
        stack = [*stack[1:], step.next_frame]
        after.append(np.stack(stack).tobytes())
        if step.episode_over:
            stack = []
    rows = []
    for first, step in enumerate(steps):
        last = first
        while last < first + n_step - 1 and not (steps[last].terminated or steps[last].episode_over):
            last += 1
        n_step_return = sum(gamma ** (t - first) * steps[t].reward for t in range(first, last + 1))
        discount = 0 if steps[last].terminated else gamma ** (last - first + 1)
        rows.append((before[first], step.action, np.float32(n_step_return), np.float32(discount), after[last]))
    return rows


def rows_of(transitions: Transitions) -> list[tuple]:
    return [
        (observation.tobytes(), action, n_step_return, discount, next_observation.tobytes())
        for observation, action, n_step_return, discount, next_observation in zip(*transitions, strict=True)
    ]
