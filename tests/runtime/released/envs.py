"""The environments of the released runs. Changing one invalidates those runs, so add another instead."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Dots(gymnasium.Env[Any, Any]):
    """Steer the red dot to the green one. The state is whole numbers, so an episode replays exactly on any CPU."""

    observation_space: spaces.Space[Any] = spaces.Box(0, 255, (9, 11, 3), np.uint8)
    action_space: spaces.Space[Any] = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers([8, 10], size=(2, 2))
        self.steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.agent = (self.agent + self._move(action)).clip(0, [7, 9])
        self.steps += 1
        distance = int(np.abs(self.agent - self.goal).sum())
        return self._observation(), 1 - distance / 8, distance < 2, self.steps == 13, {}

    def _move(self, action: Any) -> Any:
        return [(-1, 0), (1, 0), (0, -1), (0, 1)][action]

    def _observation(self) -> Any:
        image = np.zeros((9, 11, 3), np.uint8)
        for channel, (row, column) in enumerate([self.agent, self.goal]):
            image[row : row + 2, column : column + 2, channel] = 255
        image[self.steps % 9, :, 2] = 100
        return image


class MixedDots(Dots):
    observation_space = spaces.Dict({"camera": Dots.observation_space, "position": spaces.Box(0, 9, (2,))})

    def _observation(self) -> Any:
        return {"camera": super()._observation(), "position": self.agent.astype(np.float32)}


class MixedDotsWithBoxActions(MixedDots):
    action_space = spaces.Box(np.float32([-3, -1]), np.float32([3, 2]))

    def _move(self, action: Any) -> Any:
        return np.rint(action).astype(int)


class VectorDotsWithBoxActions(MixedDotsWithBoxActions):
    observation_space = spaces.Box(0, 1, (4,))

    def _observation(self) -> Any:
        return np.float32([*self.agent, *self.goal]) / 16
