"""A trained policy, for use in the user's own loop."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..actors.acting_network import GraphPolicy
from ..actors.inference import EpisodeInference, Greedy, Inputs
from ..config.schema import Config
from ..core import seeds
from ..core.errors import InputError
from ..core.experience import State, Weights
from ..core.files import output_file
from ..core.protocols import ActingPolicy, PolicyContext, Tensors
from ..core.sections import EvalConfig
from ..core.spaces import Array
from ..envs.spaces.actions import BoxActions
from ..envs.spaces.adapter import Adapter
from ..envs.spaces.masks import MaskSource, find_mask
from ..envs.spaces.raw_spaces import choices, parts_of
from ..networks.cpu_graphs import CpuGraphs, is_small
from ..networks.normalization import RunningMeanStd
from ..networks.observations import named_parts
from ..networks.torch_state import TorchStream, acting, torch_defaults, torch_threads
from ..networks.torso import modules_outside_custom_encoders, update_input_statistics
from ..networks.weights import Agent, export_weights, load_weights
from ..runtime.feature_order import feature_order
from ..runtime.roles import build_agent
from ..storage.model_file import Model
from ..storage.provenance import installed_versions
from ..storage.run_folder import RunFolder


@torch_defaults()
def plain_agent(model: Model) -> Agent:
    """As one would write it with torch alone, without what makes a run's network faster."""
    agent = build_agent(model.config, model.spaces, kernels=False)
    load_weights(agent, model.weights.arrays)
    feature_order(model.config, model.spaces).convert(agent.network)
    for tensor in (*agent.network.parameters(), *agent.network.buffers()):
        tensor.data = tensor.data.contiguous()  # pruning takes flat views
    for module in modules_outside_custom_encoders(agent.network).values():
        if isinstance(module, nn.ReLU):
            module.inplace = False  # which would overwrite what a hook has kept
    return agent


def greedy_context(model: Model) -> PolicyContext:
    return PolicyContext(model.spaces, np.random.default_rng(0), range(1), 1, EvalConfig(greedy=True, epsilon=0))


class Policy:
    """Acts as it did in its run's evaluation. `joyride.load` and `joyride.new_policy` give one."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._config = model.config
        self._spaces = model.spaces
        self._adapter = Adapter(model.config.env, model.raw_spaces)
        agent = build_agent(model.config, model.spaces)
        load_weights(agent, model.weights.arrays)
        # As its run had it, to the last bit, until the user asks for `network`.
        self._network = agent.network.requires_grad_(False)
        self._is_editable = False
        self._statistics: dict[RunningMeanStd, bytes] = {}
        self._graphs: CpuGraphs | None = None
        if model.config.may_use_cpu_graphs:  # a large network's kernels for a batch branch on values
            self._graphs = CpuGraphs() if is_small([agent.network], model.spaces) else CpuGraphs(most_rows=1)
        self._greedy = Greedy(self._new_policy(greedy_context(model)))
        self._at = model.config.progress_at(model.weights.version)
        self.reset(seed=0)

    @property
    def network(self) -> nn.Module:
        """The torch module that acts, in eval mode. `act` and `save` follow any change to its weights."""
        if not self._is_editable:
            self._network = network = plain_agent(self._model).network
            self._is_editable = True
            self._statistics = {layer: b"" for layer in network.modules() if isinstance(layer, RunningMeanStd)}
            self._graphs = None
            self._greedy = Greedy(self._new_policy(greedy_context(self._model)))
            if self._last:
                self._policy = self._new_policy(self._context)
        return self._network

    @property
    def agent_steps(self) -> int:
        """The step of its run at which the model was saved."""
        return self._model.agent_steps

    @property
    def score(self) -> float | dict[str, float] | None:
        """The mean score that its run measured, by task if there are several. None once the weights have changed."""
        score = self._current_model().score
        return None if score is None else score.mean

    @property
    def versions(self) -> dict[str, str]:
        """Of Joyride, torch, the simulator and the other packages that made the weights."""
        return dict(self._current_model().versions)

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
        frames = self._frames(obs, action_mask)[None]
        actions = self._act(frames, np.zeros(1, bool), greedy, None if reward is None else [reward])
        self._rows: int | slice = 0
        return self._adapter.action(actions[0])

    def act_batch(
        self, obs: Any, *, first: Any = None, greedy: bool = False, action_mask: Any = None, reward: Any = None
    ) -> Array:
        """The actions for a vector environment's observations, or for a list of observations.

        Each row has its own frame stack and state. `first` is true for the rows whose episode starts here.
        """
        frames = self._batch_frames(obs, action_mask)
        actions = self._act(frames, _starts(first, len(frames)), greedy, reward)
        self._rows = slice(None)
        return self._adapter.action.array(actions)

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

    def inputs(self, obs: Any, *, first: Any = None, action_mask: Any = None) -> Tensors:
        """What `network` takes for a batch of observations, given as to `act_batch`.

        The rows are steps that follow each other, and `first` is true where an episode starts. Only a policy with a
        frame stack or a state needs it.
        """
        frames = self._batch_frames(obs, action_mask)
        starts = _starts(first, len(frames))
        starts[0] = True
        state = self._greedy.initial_state(1)
        if first is None and len(frames) > 1 and (state or frames.shape[1] < self._spaces.stack):
            raise InputError(
                "this policy also sees earlier steps, so it needs the argument first: true for each row that starts an "
                "episode, and false for each that follows the row before it"
            )
        stacks = np.empty((len(frames), self._spaces.stack, *frames.shape[2:]), frames.dtype)
        for row, new in enumerate(frames):
            stacks[row] = new if starts[row] else _pushed(new[None], stacks[None, row - 1], starts[None, row])
        self._follow_statistics()
        parts = named_parts(torch.from_numpy(stacks), self._spaces)
        return parts | state | {"first": torch.from_numpy(starts)} if state else parts

    def update_statistics(self, obs: Any) -> None:
        """Adds a batch of observations to the running mean and variance by which the network normalises, if it does."""
        frames = self._batch_frames(obs, action_mask=None, needs_masks=False)
        update_input_statistics(self.network, torch.from_numpy(frames[:, -1]))

    def save(self, path: str | Path) -> None:
        """Writes a model file of the network's weights as they are now."""
        path = Path(path)
        if path.suffix != ".safetensors":
            raise InputError(f"{path}: a model file's name ends in .safetensors")
        place = path.parent.resolve() / path.name
        if any(RunFolder(folder).owns(place) for folder in place.parents):
            raise InputError(f"{path} belongs to a run, which would lose its own model; save under another name")
        data = replace(self._current_model(), order=feature_order(self._config, self._spaces)).to_bytes()
        with output_file(path) as partial:
            partial.write_bytes(data)

    def _current_model(self) -> Model:
        """By way of a new network, which shows that the weights will load, and gives them their stored dtypes."""
        model = self._model
        if not self._is_editable:
            return model
        agent = plain_agent(model)
        try:
            agent.network.load_state_dict(_effective_state(self.network, agent.network.state_dict()))
        except RuntimeError as error:
            raise InputError(
                f"a model file holds weights for the layers that its settings describe, and those have changed: {error}"
            ) from None
        arrays = feature_order(model.config, model.spaces).from_torch(export_weights(agent))
        weights = Weights(model.weights.version, arrays)
        if weights.sha256() == model.weights.sha256():
            return model
        return replace(model, weights=weights, score=None, versions=installed_versions(model.versions))

    def _follow_statistics(self) -> None:
        """A normalising layer derives its scale from its statistics, and does not notice an edit in place."""
        for layer, before in self._statistics.items():
            if (now := layer.mean.numpy().tobytes() + layer.variance.numpy().tobytes()) != before:
                layer.refresh()
                self._statistics[layer] = now

    def _act(self, frames: Array, first: Array, greedy: bool, rewards: Any) -> Array:
        count = len(frames)
        if self._last is None:
            self._begin(count)
            first = np.ones(count, bool)
            before = frames.repeat(self._spaces.stack // frames.shape[1], 1)
        elif len(before := self._last[0].observations) != count:
            raise InputError(f"the policy holds the frames of {len(before)} rows, and got {count}; call reset() first")
        self._follow_statistics()
        self._previous_actions[first] = 0
        inputs = Inputs(_pushed(frames, before, first), first, self._previous_actions, self._rewards(rewards, first), 0)
        state = {name: part.clone() for name, part in self._inference.state.items()}
        self._inference.policy = self._greedy if greedy else self._policy
        self._previous_actions: Array = np.array(self._inference(inputs).actions)
        self._last = inputs, state
        return self._previous_actions

    def _rewards(self, given: Any, first: Array) -> Array | None:
        """As training showed them to the policy."""
        if given is None:
            return np.zeros(len(first), np.float32) if all(first) else None
        rewards = np.asarray(given)
        if rewards.shape != first.shape or rewards.dtype.kind not in "biuf" or not np.isfinite(rewards).all():
            raise InputError(f"reward should be one finite number for each observation, but is {given!r:.80}")
        return np.where(first, 0, rewards.clip(-1, 1) if self._config.env.clips_after_wrappers else rewards).astype(
            np.float32
        )

    def _begin(self, count: int) -> None:
        self._context: PolicyContext = PolicyContext(self._spaces, self._rng, range(count), count, self._config.eval)
        self._inference = EpisodeInference(
            lambda: self._new_policy(self._context), self._spaces, self._at, self._stream, count
        )
        self._policy = self._inference.policy
        self._previous_actions = self._spaces.zero_actions(count)

    def _new_policy(self, context: PolicyContext) -> ActingPolicy:
        policy = self._config.algo.policy(self._network, context)
        return GraphPolicy(policy, self._graphs, name="policy") if self._graphs else policy

    def _batch_frames(self, obs: Any, action_mask: Any, needs_masks: bool = True) -> Array:
        """[B, 1, *frame_shape], or whole stacks."""
        if self._adapter.reads_rows and action_mask is None and isinstance(obs, np.ndarray) and obs.ndim and len(obs):
            with contextlib.suppress(ValueError):  # which is put in words below
                return self._adapter.frames(obs)[:, None]
        try:
            rows = _split(obs, self._adapter.raw_spaces["observation"])
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"not a batch of observations of {self._config.env.id}: {error!r}") from None
        if not rows:
            raise InputError("the batch holds no observation")
        if self._spaces.masked and not needs_masks:
            action_mask = np.ones((len(rows), sum(choices(self._adapter.raw_spaces["action"]))), bool)
        masks = [None] * len(rows) if action_mask is None else action_mask
        if not hasattr(masks, "__len__") or len(masks) != len(rows):
            raise InputError(f"action_mask should hold a mask for each of the {len(rows)} rows")
        return np.stack(list(map(self._frames, rows, masks)))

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
        if takes_stacks and np.shape(observation) in ((env.stack, *env.size), (1, *env.size)):
            if np.asarray(observation).dtype != np.uint8:
                raise InputError("a stack of frames should be uint8, from 0 to 255")
            return np.array(observation)[:, None]
        try:
            adapter = self._adapter
            return adapter.frames([observation]) if adapter.reads_rows else adapter.frame(observation, mask)[None]
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            also = f" (or give a stack of shape {(env.stack, *env.size)})" if takes_stacks else ""
            hint = "act takes one observation, and act_batch several"
            raise InputError(f"not an observation of {env.id}: {error}{also}; {hint}") from None


def untrained_policy(config: Config, adapter: Adapter) -> Policy:
    with torch_threads(config.learner.threads):
        weights = Weights(0, export_weights(build_agent(config, adapter.spaces, initialize=True)))
    return Policy(Model(config, adapter.spaces, adapter.raw_spaces, weights, versions=installed_versions([])))


def _pushed(new: Array, stacks: Array, starts: Array) -> Array:
    """The next stacks. A row of `new` is one frame, which fills the stack at an episode's start, or a whole stack."""
    if new.shape[1] == stacks.shape[1]:
        return new
    pushed = np.concatenate([stacks[:, 1:], new], 1)
    pushed[starts] = new[starts]
    return pushed


def _starts(first: Any, count: int) -> Array:
    if first is None:
        return np.zeros(count, bool)
    starts = np.array(first)
    if starts.shape != (count,) or not (starts.dtype == bool or np.isin(starts, (0, 1)).all()):
        raise InputError(f"first should be true or false for each of the {count} rows, but is {first!r:.80}")
    return starts.astype(bool)


def _effective_state(network: nn.Module, stored: Collection[str]) -> Tensors:
    """Its state dict. Each `stored` tensor that has since been pruned or parametrised is as its layer uses it."""
    state = network.state_dict()
    for name in set(stored) - state.keys():
        path, dot, key = name.rpartition(".")
        parametrized = [each for each in state if each.startswith(f"{path}{dot}parametrizations.{key}.")]
        if parametrized:
            state = {each: tensor for each, tensor in state.items() if each not in parametrized}
            state[name] = getattr(network.get_submodule(path), key)
        elif state.keys() >= {f"{name}_orig", f"{name}_mask"}:
            state[name] = state.pop(f"{name}_orig") * state.pop(f"{name}_mask")
    return state


def _split(batch: Any, space: State) -> list[Any]:
    """A batch's rows. A vector environment batches each part of a Dict or Tuple by itself."""
    if space["type"] != "parts" or not isinstance(batch, Mapping | tuple):
        return list(batch)
    columns = {key: _split(batch[key], part) for key, part in parts_of(space)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
