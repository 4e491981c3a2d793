"""Records one episode as video frames."""

from collections.abc import Iterator
from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action

from ..core.errors import InputError
from ..core.experience import Episode
from ..core.protocols import PolicyOutput, Tensors
from ..core.sections import EnvConfig
from ..core.spaces import Array
from ..envs.atari import Atari
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import Environment, Step
from ..envs.gym_environment import GymEnvironment, wrap_errors
from ..envs.serial_batch import SerialBatch
from ..networks.observations import FORBIDDEN
from ..networks.torch_state import acting
from .group import Group
from .inference import Inference, Inputs
from .panel import ActionScores, with_panel

_ATARI_FRAMES_PER_SECOND = 60
_DEFAULT_FPS = 15
_SMALLEST_HEIGHT = 210  # Atari's


class _RecordedAtari(Atari):
    """An Atari environment that keeps its RGB screens.

    Screens are max-pooled whenever the agent's frames are, since many games draw sprites on alternate frames.
    """

    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        super().__init__(config, rng)
        self.action_names = [action.name for action in self.actions]
        self.per_second = _ATARI_FRAMES_PER_SECOND / config.frame_skip

    def reset(self) -> Array:
        frame = super().reset()
        self.screens = [*getattr(self, "screens", []), self.ale.getScreenRGB()]
        return frame

    def step(self, action: int) -> Step:
        step, screen = super().step(action), self.ale.getScreenRGB()
        pooled = self._config.max_pool and self._config.frame_skip > 1
        self.screens.append(np.maximum(self._screen_before, screen) if pooled else screen)
        return step

    def _step_frame(self, action: Action) -> int:
        self._screen_before = self.ale.getScreenRGB()
        return super()._step_frame(action)


class _RecordedGym(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that keeps each rendered frame, or else the first image of each observation."""

    def __init__(self, env: gymnasium.Env[Any, Any], environments: EnvironmentMaker, name: str) -> None:
        super().__init__(env)
        self._name, self._adapter = name, environments.adapter
        self.action_names = environments.adapter.action.names()
        self.per_second = float(env.metadata.get("render_fps") or _DEFAULT_FPS)
        self.screens: list[Array] = []

    def reset(self, **options: Any) -> Any:
        return self._capture(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._capture(self.env.step(action))

    def _capture(self, result: Any) -> Any:
        try:
            images: list[Any] = [self.env.render()] if self.env.render_mode == "rgb_array" else []
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot record {self._name}: {error}") from None
        if not (images := images or self._adapter.images(result[0])):
            raise InputError(f"cannot record {self._name}: it shows no image, and takes no render_mode='rgb_array'")
        image = np.asarray(images[0])
        is_unit = image.dtype.kind == "f" and image.max() <= 1  # as MinAtar renders
        image = np.array(image * 255 if is_unit else image, np.uint8)
        self.screens.append(image[:, :, :3] if image.shape[2] >= 3 else image[:, :, -1:].repeat(3, 2))
        return result


class Recording:
    def __init__(self, environments: EnvironmentMaker, max_frames: int | None, rng: np.random.Generator) -> None:
        env = environments.config.model_copy(update={"max_episode_frames": max_frames} if max_frames else {})
        self._recorded: _RecordedAtari | _RecordedGym
        if env.kind == "atari":
            self._recorded = atari = _RecordedAtari(env, rng)
            environment: Environment = atari
        else:
            with wrap_errors(env.id):
                self._recorded = recorded = _RecordedGym(environments.make_rendering(), environments, env.id)
            environment = GymEnvironment(env, lambda: recorded, environments.adapter, rng)
        self._group = Group(env, environments.spaces, range(1), SerialBatch([environment], single_episode=True))
        self.per_second = self._recorded.per_second
        self.episode: Episode | None = None  # once it has ended
        self.steps = 0

    def frames(self, inference: Inference, explained: bool, max_steps: int | None, zoom: int) -> Iterator[Array]:
        """The video frames: one before each step, and the final screen. `explained` adds the policy's outputs."""
        scores: list[ActionScores] = []

        def act(inputs: Inputs) -> PolicyOutput:
            state, output = inference.state, inference(inputs)
            if explained:
                with acting():
                    outputs = inference.policy.outputs(inference.time_step(inputs), state)[0]
                scores.append(action_scores(outputs, output))
            return output

        def frame() -> Array:
            screen = self._recorded.screens.pop(0)
            scale = max(1, zoom * _SMALLEST_HEIGHT // len(screen))
            screen = cv2.resize(screen, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
            return with_panel(screen, self._recorded.action_names, scores) if scores else screen

        while self.episode is None and self.steps != max_steps:
            self.episode = next(iter(self._group.collect(act, 1)[1]), None)
            self.steps += 1
            yield frame()
        yield frame()

    def close(self) -> None:
        self._group.close()


def action_scores(outputs: Tensors, chosen: PolicyOutput) -> ActionScores:
    """The scores to display, from whichever of `q_values`, `log_probs` and a Box's action the policy outputs."""
    row = {name: output[0].numpy() for name, output in outputs.items()}
    value = float(row["value"]) if "value" in row else float(row["q_values"].max()) if "q_values" in row else None
    index = None if np.ndim(chosen.actions[0]) else int(chosen.actions[0])
    if "q_values" in row:
        allowed = row["q_values"][is_allowed := row["q_values"] > FORBIDDEN]
        shares = ((row["q_values"] - allowed.min()) / (np.ptp(allowed) or 1)).clip(0)
        return ActionScores("Q-value", np.where(is_allowed, row["q_values"], -np.inf), shares, index, value)
    if "log_probs" in row:
        return ActionScores("probability", np.exp(row["log_probs"]), np.exp(row["log_probs"]), index, value)
    if "action_mean" in row:
        return ActionScores("mean, -1 to 1", row["action_mean"], (row["action_mean"].clip(-1, 1) + 1) / 2, None, value)
    if row["action"].dtype.kind == "f":
        return ActionScores("greedy, -1 to 1", row["action"], (row["action"].clip(-1, 1) + 1) / 2, None, value)
    raise InputError("to be explained, a policy needs an output named q_values or log_probs, or Box actions")
