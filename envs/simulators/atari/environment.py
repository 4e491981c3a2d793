"""Atari games on the bare emulator, which is as fast as ale-py's vector environment and can be snapshotted."""

import numpy as np
from ale_py import Action

from ....core.experience import State
from ....core.seeds import draw_seed
from ....core.spaces import Array
from ...config import EnvConfig
from ...environment import Step, logged_info
from ...resizing import ScreenResizer
from .emulator import Emulator

FRAMES_PER_SECOND = 60


class Atari:
    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        self._config = config
        self._rng = rng
        self._emulator = Emulator(config.id, draw_seed(rng), config.mode, config.difficulty)
        self.ale = self._emulator.ale
        self._pools = config.max_pool and config.has_images
        minimal = self.ale.getMinimalActionSet()
        self.actions = self._emulator.actions(config.full_action_set)
        self._fires_on_reset = config.fire_on_reset and Action.FIRE in minimal
        self._fires_on_life_loss = config.fire_on_life_loss and Action.FIRE in minimal
        self._last_action = Action.NOOP
        self._frames = 0
        self._screen, self._previous_screen = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._resized = ScreenResizer(config)

    def reset(self) -> Array:
        self._restart()
        for _ in range(self._rng.integers(1, self._config.noop_max + 1) if self._config.noop_max else 0):
            self._step_frame(Action.NOOP)
        if self._fires_on_reset:
            for _ in range(self._config.frame_skip):
                self._step_frame(Action.FIRE)
        if self.ale.game_over():  # the episode ended during the no-ops
            self._restart()
        return self._observe(pooled=False)

    def step(self, action: int) -> Step:
        return self._step(self.actions[action])

    def _step(self, chosen: Action) -> Step:
        config = self._config
        ale = self.ale
        lives = ale.lives()
        reward = 0
        pooled = False
        for frame in range(config.frame_skip):
            if self._pools and frame > 0 and frame == config.frame_skip - 1:
                ale.getScreenGrayscale(self._previous_screen)
                pooled = True
            sticks = config.sticky > 0 and self._rng.random() < config.sticky
            reward += self._step_frame(self._last_action if sticks else chosen)
            terminated = ale.game_over()
            truncated = not terminated and self._frames >= config.max_episode_frames
            if terminated or truncated:
                break
        # Some games show 0 lives for a few frames before they end, which is one loss and not two.
        has_lost_life = 0 < ale.lives() < lives
        if has_lost_life and self._fires_on_life_loss and not (terminated or truncated):
            fired = self._step(Action.FIRE)
            return fired._replace(reward=reward + fired.reward, life_lost=config.life_loss)
        life_lost = config.life_loss and has_lost_life
        info = None
        if terminated or truncated:
            info = logged_info(self.info(), config.info_keys)
        return Step(self._observe(pooled), float(reward), terminated, truncated, life_lost, info=info)

    def info(self) -> dict[str, int]:
        return {"lives": self.ale.lives(), "episode_frame_number": self._frames}

    def state_dict(self) -> State:
        return {
            "emulator": self._emulator.state_dict(),
            "rng": self._rng.bit_generator.state,
            "last_action": self._last_action.value,
            "frames": self._frames,
        }

    def restore(self, state: State) -> bool:
        self._emulator.restore(state["emulator"])
        self._rng.bit_generator.state = state["rng"]
        self._last_action = Action(state["last_action"])
        self._frames = state["frames"]
        return True

    def close(self) -> None:
        """Does nothing: the emulator holds only memory."""

    def _restart(self) -> None:
        self._emulator.reset()
        self._last_action = Action.NOOP
        self._frames = 0

    def _step_frame(self, action: Action) -> int:
        self._last_action = action
        self._frames += 1
        return self._emulator.act(action)

    def _observe(self, pooled: bool) -> Array:
        if not self._config.has_images:
            return self.ale.getRAM().astype(np.float32)
        self.ale.getScreenGrayscale(self._screen)
        if pooled:
            np.maximum(self._screen, self._previous_screen, out=self._screen)
        return self._resized(self._screen)[None]


class RecordedAtari(Atari):
    """An Atari environment that keeps its RGB screens.

    Screens are max-pooled whenever the agent's frames are, since many games draw sprites on alternate frames.
    """

    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        super().__init__(config, rng)
        self.action_names = [action.name for action in self.actions]
        self.per_second = FRAMES_PER_SECOND / config.frame_skip
        self.screens: list[Array] = []

    def reset(self) -> Array:
        frame = super().reset()
        self.screens.append(self.ale.getScreenRGB())
        return frame

    def step(self, action: int) -> Step:
        step = super().step(action)
        screen = self.ale.getScreenRGB()
        pooled = self._config.max_pool and self._config.frame_skip > 1
        self.screens.append(np.maximum(self._screen_before, screen) if pooled else screen)
        return step

    def _step_frame(self, action: Action) -> int:
        self._screen_before = self.ale.getScreenRGB()
        return super()._step_frame(action)
