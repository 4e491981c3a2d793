"""Action masks as arrays: bool [B, action_count], true where an action is allowed."""

import numpy as np

from .spaces import Array, Spaces


def masks_of(frames: Array, spaces: Spaces) -> Array:
    """The masks that frames [B, *frame_shape] end with."""
    return np.asarray(frames.reshape(len(frames), -1)[:, -spaces.action_count :] != 0)


def allows(masks: Array, actions: Array, spaces: Spaces) -> Array:
    """Whether each row's action is allowed, in all its parts."""
    columns = np.reshape(actions, (len(masks), -1)) + np.cumsum([0, *spaces.action_parts[:-1]])
    return np.asarray(np.take_along_axis(masks, columns, 1).all(1))


def random_allowed(rng: np.random.Generator, masks: Array, spaces: Spaces) -> Array:
    """For each row, a uniform draw from the actions that it allows."""
    draws = np.where(masks, rng.random(masks.shape), -1)
    if not spaces.action_parts:
        return np.asarray(draws.argmax(1))
    return np.stack([part.argmax(1) for part in np.split(draws, np.cumsum(spaces.action_parts[:-1]), 1)], 1)
