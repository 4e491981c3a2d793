"""A trained policy, for use in the user's own loop."""

from typing import Any

import numpy as np
import torch

from ..algorithms.policies import evaluation_policy
from ..config.schema import EvalConfig
from ..core import seeds
from ..core.errors import InputError
from ..core.spaces import Array
from ..envs.adapter import Adapter
from ..networks.weights import build_network, load_weights
from ..runtime.model_file import Model


class Policy:
    """Acts as its run's evaluation does. Get one from `joyride.load`."""

    def __init__(self, model: Model) -> None:
        self._config = model.config
        self._adapter = Adapter(model.config.env, model.raw_spaces)
        self._network = build_network(model.config, model.spaces)
        load_weights(self._network, model.weights)
        greedy = model.config.model_copy(update={"eval": EvalConfig(greedy=True, epsilon=0)})
        self._decide_greedily = evaluation_policy(self._network, greedy, np.random.default_rng(0))
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Forgets the stacked frames; call it when an episode starts. A seed also restarts the random choices."""
        self._frames: list[Array] = []
        if seed is not None:
            rng = seeds.generator(seed, seeds.Stream.EVALUATION_ACTIONS)
            self._decide = evaluation_policy(self._network, self._config, rng)

    def act(self, obs: Any, *, greedy: bool = False) -> Any:
        """The action for one observation as the environment gives it, or for a ready stack of Atari frames."""
        with torch.inference_mode():
            decide = self._decide_greedily if greedy else self._decide
            return self._adapter.action(decide(self._stacked(obs)[None], 0).actions[0])

    def _stacked(self, observation: Any) -> Array:
        env = self._config.env
        if env.kind == "atari" and np.shape(observation) == (env.stack, *env.size):
            if np.asarray(observation).dtype != np.uint8:
                raise InputError("a stack of frames should be uint8, from 0 to 255")
            return np.array(observation)[:, None]
        try:
            frame = self._adapter.frame(observation)
        except (ValueError, TypeError, LookupError) as error:
            also = f" (or give a stack of shape {(env.stack, *env.size)})" if env.kind == "atari" else ""
            raise InputError(f"not an observation of {env.id}: {error}{also}") from None
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * env.stack
        return np.stack(self._frames)
