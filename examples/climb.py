"""Reward shaping from RAM: joyride train freeway --set env.wrappers=examples.climb:Climb"""

import gymnasium


class Climb(gymnasium.Wrapper):
    """Also pays Freeway's chicken for each pixel that it climbs."""

    def reset(self, **kwargs):
        result = self.env.reset(**kwargs)
        self.last = self.height()
        return result

    def step(self, action):
        frame, reward, *rest = self.env.step(action)
        climbed = 0 if reward else self.height() - self.last  # a crossing puts it back at the bottom
        self.last = self.height()
        return frame, reward + climbed / 20, *rest

    def height(self):
        return int(self.unwrapped.ale.getRAM()[14])
