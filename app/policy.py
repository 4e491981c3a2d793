"""A trained policy, for use in the user's own loop."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ..actors.inference import EpisodeInference, Greedy, Inputs
from ..core import seeds
from ..core.errors import InputError
from ..core.protocols import ActingPolicy, PolicyContext
from ..core.sections import EvalConfig
from ..core.spaces import Array
from ..envs.adapter import Adapter
from ..networks.torch_state import TorchStream
from ..networks.weights import load_weights
from ..runtime.model_file import Model
from ..runtime.roles import build_network


def greedy_policy(model: Model, network: nn.Module) -> ActingPolicy:
    context = PolicyContext(model.spaces, np.random.default_rng(0), range(1), 1, EvalConfig(greedy=True, epsilon=0))
    return Greedy(model.config.algo.policy(network, context))


class Policy:
    """A trained policy that acts as it did in its run's evaluation. Get one from `joyride.load`."""

    def __init__(self, model: Model) -> None:
        self._config, self._spaces = model.config, model.spaces
        self._adapter = Adapter(model.config.env, model.raw_spaces)
        self._network = build_network(model.config, model.spaces)
        load_weights(self._network, model.weights.arrays)
        self._greedy = greedy_policy(model, self._network)
        self._at = model.config.progress_at(model.weights.version)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Clears the frame stack and policy state; call it when an episode starts. A seed also reseeds sampling."""
        if seed is not None:
            rng = seeds.generator(seed, seeds.Stream.EVALUATION_ACTIONS)
            self._context = PolicyContext(self._spaces, rng, range(1), 1, self._config.eval)
            self._stream = TorchStream(rng)
        self._inference = EpisodeInference(
            lambda: self._config.algo.policy(self._network, self._context), self._spaces, self._at, self._stream
        )
        self._policy = self._inference.policy
        self._frames: list[Array] = []
        self._first, self._previous_action = True, self._spaces.zero_actions(1)

    def act(self, obs: Any, *, greedy: bool = False) -> Any:
        """The action for one observation as the environment gives it, or for a ready stack of Atari frames."""
        inputs = Inputs(self._stacked(obs)[None], np.array([self._first]), self._previous_action, None, 0)
        self._inference.policy = self._greedy if greedy else self._policy
        with torch.inference_mode():
            self._first, self._previous_action = False, self._inference(inputs).actions
        return self._adapter.action(self._previous_action[0])

    def _stacked(self, observation: Any) -> Array:
        env = self._config.env
        takes_stacks = env.kind == "atari" and env.has_images
        if takes_stacks and np.shape(observation) == (env.stack, *env.size):
            if np.asarray(observation).dtype != np.uint8:
                raise InputError("a stack of frames should be uint8, from 0 to 255")
            return np.array(observation)[:, None]
        try:
            frame = self._adapter.frame(observation)
        except (ValueError, TypeError, LookupError) as error:
            also = f" (or give a stack of shape {(env.stack, *env.size)})" if takes_stacks else ""
            raise InputError(f"not an observation of {env.id}: {error}{also}") from None
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * env.stack
        return np.stack(self._frames)
