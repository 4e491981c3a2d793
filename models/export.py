"""`joyride export`: a model as an ONNX graph or a `torch.export` program. docs/models.md describes both."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from ..core.errors import InputError, RunError, import_extra
from ..core.files import output_file
from ..core.protocols import Tensors, TimeStep
from ..envs.spaces.actions import BoxActions
from ..envs.spaces.adapter import Adapter
from ..networks.torch_state import torch_defaults
from ..storage.model_file import Model
from .policy import greedy_context, plain_agent
from .preprocessing import Preprocessing

_EXAMPLE_ROWS = 2  # torch would take 1 for a constant


class _Greedy(nn.Module):
    """The greedy policy as a module: maps frames to the policy's outputs, with actions in the environment's space."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._spaces = model.spaces
        self.network = plain_agent(model).network
        self._policy = model.config.algo.policy(self.network, greedy_context(model))
        self._clips_rewards = model.config.env.clips_after_wrappers
        self._action = action = Adapter(model.config.env, model.raw_spaces).action
        self._dtype = getattr(torch, action.dtype.name)
        if isinstance(action, BoxActions):
            bounds = torch.tensor(np.stack([action.centre, action.radius, action.low, action.high]))
            # Rounded to float32, a bound of a wider type could lie outside the space.
            self.bounds = nn.Buffer(bounds.float() if np.can_cast(action.dtype, np.float32) else bounds)
        elif action.parts:
            self.starts = nn.Buffer(torch.tensor(action.starts))
        else:
            self.actions = nn.Buffer(torch.tensor(np.array(list(map(action, range(action.count))), np.int64)))

    def initial_policy_state(self, batch_size: int) -> Tensors:
        """What the caller carries from step to step. Where there is a state, the previous action is part of it."""
        state = self._policy.initial_state(batch_size)
        return state and state | {"previous_action": torch.from_numpy(self._spaces.zero_actions(batch_size))}

    def forward(self, parts: Tensors, state: Tensors) -> Tensors:
        """Each part of the observation has its stack joined along its first axis."""
        stacks = {part.name: parts[part.name].unflatten(1, (self._spaces.stack, -1)) for part in self._spaces.parts}
        observation = stacks | {name: parts[name] for name in parts.keys() & {"action_mask"}}
        if not state:
            first = torch.ones(next(iter(parts.values())).shape[0], dtype=torch.bool)
            return self._in_action_space(self._policy.outputs(TimeStep(observation, first, None, None), {})[0])
        first = parts["first"]
        state = dict(state)
        action = state.pop("previous_action")
        reward = parts["reward"]
        action = action * (~first).view(-1, *[1] * (action.ndim - 1))
        reward = torch.where(first, 0, reward.clamp(-1, 1) if self._clips_rewards else reward)
        outputs, state = self._policy.outputs(TimeStep(observation, first, action, reward), state)
        carried = state | {"previous_action": outputs["action"].clone()}
        return self._in_action_space(outputs) | {f"next_state/{name}": part for name, part in carried.items()}

    def _in_action_space(self, outputs: Tensors) -> Tensors:
        if self._spaces.action_parts:
            action = (outputs["action"] + self.starts).to(self._dtype)
            return outputs | {"action": action.reshape(-1, *self._action.shape)}
        if not self._spaces.continuous:
            return outputs | {"action": self.actions[outputs["action"]].to(self._dtype)}
        centre, radius, low, high = self.bounds
        action = torch.minimum(torch.maximum(centre + radius * outputs["action"], low), high)
        action = (action if self._dtype.is_floating_point else action.round()).to(self._dtype)
        centre = centre.float()
        radius = radius.float()
        scaled = {}
        for name, output in outputs.items():
            if name == "action_log_std":
                scaled["action_deviation"] = radius * output.exp()
            else:
                scaled[name] = centre + radius * output if name == "action_mean" else output
        return scaled | {"action": action.reshape(-1, *self._action.shape)}


class _Program(_Greedy):
    """Also does what `Policy.act` does before the network: it reads raw observations, and stacks them.

    All that it carries from step to step is packed into one tensor, so that a caller can restart a row by assigning it.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.preprocessing = Preprocessing(Adapter(model.config.env, model.raw_spaces), model.config.env)
        spaces = model.spaces
        self._policy_state = self.initial_policy_state(1)
        self._carried = dict(self._policy_state)
        for name, shape, dtype, _ in spaces.parts if spaces.stack > 1 else ():
            self._carried[name] = torch.from_numpy(np.zeros((1, spaces.stack - 1, *shape), dtype))
        if self._carried:
            self._carried["first"] = torch.ones(1, dtype=torch.bool)
            self.initial_state = nn.Buffer(self._packed(self._carried))

    def example_keywords(self, rows: int) -> Tensors:
        keywords = self.preprocessing.example_keywords(rows)
        keywords |= {"state": self.initial_state.repeat(rows, 1)} if self._carried else {}
        return keywords | ({"reward": torch.zeros(rows)} if self._policy_state else {})

    def forward(  # type: ignore[override]
        self,
        observation: Any,
        action_mask: Tensor | None = None,
        state: Tensor | None = None,
        reward: Tensor | None = None,
    ) -> Tensors:
        parts = self.preprocessing(observation, action_mask)
        if state is None:
            return super().forward(parts, {})
        columns = state.split([each.numel() for each in self._carried.values()], 1)
        carried = {
            name: column.reshape(-1, *like.shape[1:]).to(like.dtype)
            for (name, like), column in zip(self._carried.items(), columns, strict=True)
        }
        first = carried["first"]
        for part in self._spaces.parts if self._spaces.stack > 1 else ():
            frame = parts[part.name][:, None]
            earlier = torch.where(first.view(-1, *[1] * (frame.ndim - 1)), frame, carried[part.name])
            stack = torch.cat([earlier, frame], 1)
            parts[part.name] = stack.flatten(1, 2)
            carried[part.name] = stack[:, 1:]
        parts |= {"first": first, "reward": torch.zeros_like(state[:, 0]) if reward is None else reward}
        outputs = super().forward(parts, {name: carried[name] for name in self._policy_state})
        carried |= {name: outputs.pop(f"next_state/{name}") for name in self._policy_state}
        return outputs | {"state": self._packed(carried | {"first": torch.zeros_like(first)})}

    @staticmethod
    def _packed(parts: Tensors) -> Tensor:
        return torch.cat([part[..., None].flatten(1).float() for part in parts.values()], 1)


@torch_defaults()
def export_torch(model: Model, path: Path) -> None:
    module = _Program(model).eval().requires_grad_(False)
    observation = module.preprocessing.example_observation(_EXAMPLE_ROWS)
    keywords = module.example_keywords(_EXAMPLE_ROWS)
    with output_file(path) as partial, partial.open("wb") as file:
        try:
            program = _traced(module, observation, keywords)
            if "reward" in keywords and "reward" not in _read_inputs(program.graph):
                del keywords["reward"]
                program = _traced(module, observation, keywords)
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # with this machine's paths
            torch.export.save(program, file, extra_files={"joyride": _as_json(_description(model))})
        except OSError:
            raise
        except Exception as error:  # a user's network can fail in any way
            raise RunError(f"the network cannot be written as a torch.export program: {error}") from error


def _traced(module: _Program, observation: Any, keywords: Tensors) -> torch.export.ExportedProgram:
    batch = torch.export.Dim("batch")
    shapes = tree_map(lambda _: {0: batch}, {"observation": observation, **keywords})
    return torch.export.export(module, (observation,), keywords, dynamic_shapes=shapes)


def _read_inputs(graph: torch.fx.Graph) -> set[str]:
    """The names of the inputs on which an output depends."""
    needed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return {node.name for node in needed if node.op == "placeholder"}


def _description(model: Model) -> dict[str, Any]:
    return {"env": model.config.env.model_dump(mode="json"), "raw_spaces": model.raw_spaces, **model.origin}


def _as_json(described: dict[str, Any]) -> str:
    """Strict JSON, with null for an infinite bound."""
    return json.dumps(json.loads(json.dumps(described), parse_constant=lambda _: None))


def export_onnx(model: Model, path: Path) -> None:
    if path.suffix.lower() == ".safetensors":
        raise InputError(f"--onnx {path} is the name of a Joyride model; end it in .onnx")
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    spaces = model.spaces
    graph = _Greedy(model).eval()
    inputs = {}
    for name, shape, dtype, _ in spaces.parts:
        inputs[name] = torch.from_numpy(np.zeros((2, spaces.stack * shape[0], *shape[1:]), dtype))
    if spaces.masked:
        inputs["action_mask"] = torch.ones(2, spaces.action_count, dtype=torch.bool)
    if state := graph.initial_policy_state(2):
        inputs |= {"first": torch.zeros(2, dtype=torch.bool), "reward": torch.zeros(2)}
    arguments = {"parts": inputs, "state": state}
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph,
                kwargs=arguments,
                input_names=["picture" if name == "image" else name for name in inputs]
                + [f"state/{name}" for name in state],
                output_names=list(graph(**arguments)),
                dynamic_shapes={key: {name: {0: batch} for name in each} for key, each in arguments.items()},
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"the network cannot be written as ONNX: {error.__cause__ or error}") from None
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    described = _description(model)
    if state:
        _drop_unread_inputs(proto.graph)
        names = {each.name for each in proto.graph.input}
        described["initial_state"] = {
            name: part[0].tolist() for name, part in state.items() if f"state/{name}" in names
        }
    proto.metadata_props.add(key="joyride", value=_as_json(described))
    try:
        onnx.checker.check_model(proto)
    except onnx.checker.ValidationError as error:
        raise RunError(f"the network cannot be written as valid ONNX: {error}") from None
    with output_file(path) as partial:
        partial.write_bytes(proto.SerializeToString())


def _drop_unread_inputs(graph: Any) -> None:
    """So that a caller need not give a reward or carry an action that the policy does not read."""
    read = {name for node in graph.node for name in node.input}
    unread = {"first", "reward", "state/previous_action"} - read
    for values, names in ((graph.input, unread), (graph.output, {f"next_{name}" for name in unread})):
        for value in [value for value in values if value.name in names]:
            values.remove(value)
