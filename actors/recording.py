"""Plays one game for the camera."""

from collections.abc import Iterator
from typing import Any

import cv2
import gymnasium
import numpy as np
import torch
from ale_py import Action

from ..algorithms.policies import Decision, Policy
from ..config.schema import Config, EnvConfig
from ..core.errors import InputError
from ..core.experience import Episode
from ..core.spaces import Array
from ..envs.adapter import pictures_in
from ..envs.atari import Atari
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import Step
from ..envs.gym_environment import GymEnvironment, blamed_on
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import Categorical
from ..networks.weights import Network
from .group import Group
from .panel import Opinion, with_panel

_ATARI_FRAMES_PER_SECOND = 60
_USUAL_STEPS_PER_SECOND = 15
_SMALLEST_HEIGHT = 210  # Atari's


class _FilmedAtari(Atari):
    """A shot is the maximum of two screens where the agent's frames are, since many games draw sprites in turns."""

    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        super().__init__(config, rng)
        self.action_names = [action.name for action in self.actions]
        self.per_second = _ATARI_FRAMES_PER_SECOND / config.frame_skip

    def reset(self) -> Array:
        frame = super().reset()
        self.shots = [*getattr(self, "shots", []), self.ale.getScreenRGB()]
        return frame

    def step(self, action: int) -> Step:
        step, screen = super().step(action), self.ale.getScreenRGB()
        pooled = self._config.max_pool and self._config.frame_skip > 1
        self.shots.append(np.maximum(self._screen_before, screen) if pooled else screen)
        return step

    def _play_frame(self, action: Action) -> int:
        self._screen_before = self.ale.getScreenRGB()
        return super()._play_frame(action)


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes what the environment renders, or else the first picture that it shows the agent."""

    def __init__(self, env: gymnasium.Env[Any, Any], environments: EnvironmentMaker, name: str) -> None:
        super().__init__(env)
        self._name, self._space = name, environments.adapter.raw_spaces["observation"]
        spaces = environments.spaces
        self.action_names = [
            str(i if spaces.continuous else environments.adapter.action(i)) for i in range(spaces.action_count)
        ]
        self.per_second = float(env.metadata.get("render_fps") or _USUAL_STEPS_PER_SECOND)
        self.shots: list[Array] = []

    def reset(self, **options: Any) -> Any:
        return self._shoot(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._shoot(self.env.step(action))

    def _shoot(self, result: Any) -> Any:
        try:
            pictures: list[Any] = [self.env.render()] if self.env.render_mode == "rgb_array" else []
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot film {self._name}: {error}") from None
        if not (pictures := pictures or pictures_in(self._space, result[0])):
            raise InputError(f"cannot film {self._name}: it shows no picture, and takes no render_mode='rgb_array'")
        picture = np.array(pictures[0], np.uint8)
        self.shots.append(picture[:, :, :3] if picture.shape[2] >= 3 else picture[:, :, -1:].repeat(3, 2))
        return result


class Film:
    def __init__(self, config: Config, environments: EnvironmentMaker, rng: np.random.Generator) -> None:
        env = config.env.model_copy(
            update={"max_episode_frames": config.eval.max_episode_frames or config.env.max_episode_frames}
        )
        self._camera: _FilmedAtari | _Camera
        if config.env.kind == "atari":
            self._camera = game = _FilmedAtari(env, rng)
            self._group = Group(env, range(1), [game])
        else:
            with blamed_on(env.id):
                self._camera = camera = _Camera(environments.make_rendering(), environments, env.id)
            self._group = Group(env, range(1), [GymEnvironment(env, lambda: camera, environments.adapter, rng)])
        self.per_second = self._camera.per_second
        self.episode: Episode | None = None  # once the game has ended
        self.steps = 0

    def pictures(
        self, policy: Policy, explained_by: Network | None, max_steps: int | None, zoom: int
    ) -> Iterator[Array]:
        """One before each step, and the last screen. With a network, what it makes of each is shown beside it."""
        opinions: list[Opinion] = []

        def decide(observations: Array, steps: int) -> Decision:
            decision = policy(observations, steps)
            if explained_by is not None:
                opinions.append(_opinion(explained_by, observations, decision))
            return decision

        def picture() -> Array:
            shot = self._camera.shots.pop(0)
            scale = max(1, zoom * _SMALLEST_HEIGHT // len(shot))
            shot = cv2.resize(shot, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
            return with_panel(shot, self._camera.action_names, opinions) if opinions else shot

        while self.episode is None and self.steps != max_steps:
            with torch.inference_mode():
                self.episode = next(iter(self._group.play(decide, 1)[1]), None)
            self.steps += 1
            yield picture()
        yield picture()

    def close(self) -> None:
        self._group.close()


def _opinion(network: Network, observations: Array, decision: Decision) -> Opinion:
    output = network(torch.from_numpy(observations))
    if not isinstance(network, ActorCritic):
        q_values = network.q_values(output)[0].numpy()
        shares = (q_values - q_values.min()) / (np.ptp(q_values) or 1)
        return Opinion("Q-value", q_values, shares, int(decision.actions[0]), float(q_values.max()))
    policy, values = output
    if isinstance(policy, Categorical):
        chances = policy.log_probs[0].exp().numpy()
        return Opinion("probability", chances, chances, int(decision.actions[0]), float(values[0]))
    means = policy.mean[0].numpy()
    return Opinion("mean, -1 to 1", means, (means.clip(-1, 1) + 1) / 2, None, float(values[0]))
