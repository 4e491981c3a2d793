"""Records one episode as video frames."""

from collections.abc import Iterator

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.experience import Episode
from ..core.protocols import PolicyOutput, Tensors
from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker
from ..envs.serial_batch import SerialBatch
from ..networks.observations import FORBIDDEN
from ..networks.torch_state import acting
from .group import Group
from .inference import Inference, Inputs
from .panel import ActionScores, with_panel

_SMALLEST_HEIGHT = 210  # Atari's


class Recording:
    def __init__(self, environments: EnvironmentMaker, max_frames: int | None, rng: np.random.Generator) -> None:
        environment, self._recorded = environments.make_recorded(rng, max_frames)
        batch = SerialBatch([environment], single_episode=True)
        self._group = Group(environments.config, environments.spaces, range(1), batch)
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
