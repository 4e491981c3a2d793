"""A custom environment: joyride train examples.chase:Chase --config examples/chase.toml"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

SIDE, SPRITE, STRIDE, TIME_LIMIT = 32, 4, 4, 12
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
Image = NDArray[np.uint8]


class Chase(gymnasium.Env[Image, np.int64]):
    """Steer the red square onto the green one, for a reward of 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Image, dict[str, Any]]:
        # All randomness comes from this seed, which is what lets a run resume bit for bit.
        super().reset(seed=seed)
        self.hunter, self.prey = self.np_random.integers(SIDE - SPRITE + 1, size=(2, 2))
        self.steps = 0
        return self._image(), {}

    def step(self, action: np.int64) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        self.hunter = (self.hunter + STRIDE * MOVES[action]).clip(0, SIDE - SPRITE)
        self.steps += 1
        caught = bool(np.abs(self.hunter - self.prey).max() < SPRITE)
        return self._image(), float(caught), caught, self.steps == TIME_LIMIT, {}

    def _image(self) -> Image:
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        for channel, (row, column) in enumerate([self.hunter, self.prey]):
            image[row : row + SPRITE, column : column + SPRITE, channel] = 255
        return image
