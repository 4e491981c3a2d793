"""A trained policy, for use in the user's own loop."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..actors.inference import EpisodeInference, Greedy, Inputs
from ..core import seeds
from ..core.errors import InputError
from ..core.experience import State
from ..core.protocols import ActingPolicy, PolicyContext, Tensors
from ..core.sections import EvalConfig
from ..core.spaces import Array
from ..envs.spaces.actions import BoxActions
from ..envs.spaces.adapter import Adapter
from ..envs.spaces.masks import MaskSource, find_mask
from ..envs.spaces.raw_spaces import parts_of
from ..networks.torch_state import TorchStream, acting
from ..networks.weights import load_weights
from ..runtime.roles import build_agent
from ..storage.model_file import Model


def greedy_policy(model: Model, network: nn.Module) -> ActingPolicy:
    context = PolicyContext(model.spaces, np.random.default_rng(0), range(1), 1, EvalConfig(greedy=True, epsilon=0))
    return Greedy(model.config.algo.policy(network, context))


class Policy:
    """A trained policy that acts as it did in its run's evaluation. Get one from `joyride.load`."""

    def __init__(self, model: Model) -> None:
        self._config = model.config
        self._spaces = model.spaces
        self._adapter = Adapter(model.config.env, model.raw_spaces)
        agent = build_agent(model.config, model.spaces)
        load_weights(agent, model.weights.arrays)
        self._network = agent.network
        self._greedy = greedy_policy(model, self._network)
        self._at = model.config.progress_at(model.weights.version)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Clears the frame stacks and policy state; call it when an episode starts. A seed also reseeds sampling."""
        if seed is not None:
            self._rng = seeds.generator(seed, seeds.Stream.EVALUATION_ACTIONS)
            self._stream = TorchStream(self._rng.spawn(1)[0])
        self._last: tuple[Inputs, Tensors] | None = None  # with the state before that step

    def act(self, obs: Any, *, greedy: bool = False, action_mask: Any = None, reward: Any = None) -> Any:
        """The action for one observation as the environment gives it, or for a ready stack of Atari frames.

        `reward` came with the observation. Only a policy that reads rewards needs it, and not at an episode's start.
        """
        actions = self._act([obs], [action_mask], np.zeros(1, bool), greedy, None if reward is None else [reward])
        self._rows: int | slice = 0
        return actions[0]

    def act_batch(
        self, obs: Any, *, first: Any = None, greedy: bool = False, action_mask: Any = None, reward: Any = None
    ) -> Array:
        """The actions for a vector environment's observations, or for a list of observations.

        Each row has its own frame stack and state. `first` is true for the rows whose episode starts here.
        """
        try:
            rows = _split(obs, self._adapter.raw_spaces["observation"])
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"not a batch of observations of {self._config.env.id}: {error!r}") from None
        if not rows:
            raise InputError("the batch holds no observation")
        starts = np.zeros(len(rows), bool) if first is None else np.array(first)
        if starts.shape != (len(rows),) or not np.isin(starts, (0, 1)).all():
            raise InputError(f"first should be true or false for each of the {len(rows)} rows, but is {first!r:.80}")
        masks = [None] * len(rows) if action_mask is None else action_mask
        if not hasattr(masks, "__len__") or len(masks) != len(rows):
            raise InputError(f"action_mask should hold a mask for each of the {len(rows)} rows")
        actions = self._act(rows, masks, starts.astype(bool), greedy, reward)
        self._rows = slice(None)
        return np.array(actions)

    def outputs(self) -> dict[str, Array]:
        """What the network gave for the last `act` or `act_batch`, by name. docs/models.md lists the names."""
        if self._last is None:
            raise InputError(
                "outputs() are those of the last act() or act_batch(), and there has been none since reset"
            )
        inputs, state = self._last
        with acting():
            tensors, _ = self._inference.policy.outputs(self._inference.time_step(inputs), state)
        outputs = {name: tensor.numpy().copy() for name, tensor in tensors.items() if name != "action"}
        if "log_probs" in outputs:
            outputs["probabilities"] = np.exp(outputs["log_probs"])
        if "q_values" in outputs:
            outputs.setdefault("value", outputs["q_values"].max(1))
        if isinstance(box := self._adapter.action, BoxActions) and outputs.keys() >= {"action_mean", "action_log_std"}:
            outputs["action_mean"] = box.centre + box.radius * outputs["action_mean"]
            outputs["action_deviation"] = box.radius * np.exp(outputs.pop("action_log_std"))
        return {name: output[self._rows] for name, output in outputs.items()}

    def _act(self, rows: Sequence[Any], masks: Sequence[Any], first: Array, greedy: bool, rewards: Any) -> list[Any]:
        frames = [self._frames(row, mask) for row, mask in zip(rows, masks, strict=True)]
        if self._last is None:
            self._begin(len(rows))
            first = np.ones(len(rows), bool)
            stacks = np.empty((len(rows), self._spaces.stack, *self._spaces.frame_shape), self._spaces.frame_dtype)
        elif len(stacks := self._last[0].observations.copy()) != len(rows):
            raise InputError(
                f"the policy holds the frames of {len(stacks)} rows, and got {len(rows)}; call reset() first"
            )
        for stack, new, starts in zip(stacks, frames, first, strict=True):
            stack[:] = new if starts else np.concatenate([stack[len(new) :], new])
        self._previous_actions[first] = 0
        inputs = Inputs(stacks, first, self._previous_actions, self._rewards(rewards, first), 0)
        state = {name: part.clone() for name, part in self._inference.state.items()}
        self._inference.policy = self._greedy if greedy else self._policy
        with torch.inference_mode():
            self._previous_actions: Array = np.array(self._inference(inputs).actions)
        self._last = inputs, state
        return list(map(self._adapter.action, self._previous_actions))

    def _rewards(self, given: Any, first: Array) -> Array | None:
        """As training showed them to the policy."""
        if given is None:
            return np.zeros(len(first), np.float32) if first.all() else None
        rewards = np.asarray(given)
        if rewards.shape != first.shape or rewards.dtype.kind not in "biuf" or not np.isfinite(rewards).all():
            raise InputError(f"reward should be one finite number for each observation, but is {given!r:.80}")
        return np.where(first, 0, rewards.clip(-1, 1) if self._config.env.clips_after_wrappers else rewards).astype(
            np.float32
        )

    def _begin(self, count: int) -> None:
        context = PolicyContext(self._spaces, self._rng, range(count), count, self._config.eval)
        self._inference = EpisodeInference(
            lambda: self._config.algo.policy(self._network, context), self._spaces, self._at, self._stream, count
        )
        self._policy = self._inference.policy
        self._previous_actions = self._spaces.zero_actions(count)

    def _frames(self, observation: Any, action_mask: Any) -> Array:
        """[1, *frame_shape], or a whole stack."""
        env = self._config.env
        mask = (
            find_mask(observation)
            if action_mask is None
            else MaskSource("the argument action_mask", lambda: action_mask)
        )
        if env.action_mask and mask is None:
            raise InputError("this policy was trained with env.action_mask, so it needs the argument action_mask")
        if not env.action_mask and action_mask is not None:
            raise InputError("this policy was trained without env.action_mask, so it takes no action_mask")
        takes_stacks = env.has_standard_preprocessing and self._spaces.frame_shape == (1, *env.size)
        if takes_stacks and np.shape(observation) == (env.stack, *env.size):
            if np.asarray(observation).dtype != np.uint8:
                raise InputError("a stack of frames should be uint8, from 0 to 255")
            return np.array(observation)[:, None]
        try:
            return self._adapter.frame(observation, mask)[None]
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            also = f" (or give a stack of shape {(env.stack, *env.size)})" if takes_stacks else ""
            hint = "act takes one observation, and act_batch several"
            raise InputError(f"not an observation of {env.id}: {error}{also}; {hint}") from None


def _split(batch: Any, space: State) -> list[Any]:
    """A batch's rows. A vector environment batches each part of a Dict or Tuple by itself."""
    if space["type"] != "parts" or not isinstance(batch, Mapping | tuple):
        return list(batch)
    columns = {key: _split(batch[key], part) for key, part in parts_of(space)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
