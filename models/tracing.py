"""Replays a policy's pass over one observation as a trace, since Python's calls cost more than a small network's sums.

A trace runs the same operators, and so gives the same bits.
"""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..core.protocols import Draws, Progress, SplitPolicy, Tensors, TimeStep

_Pass: TypeAlias = Callable[[TimeStep, Tensors], tuple[Tensors, Tensors]]
_PLAIN_PASSES = 50  # so that a few steps do not wait for a trace


class Traces:
    """Those of one network, which must never change, and whose code must not branch on values."""

    def __init__(self) -> None:
        self._passes = 0
        self._traces: dict[tuple[str, bool], _Pass] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A trace cannot be copied, so a copy makes its own."""
        return Traces, ()

    def run(self, name: str, function: _Pass, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        self._passes += 1
        if self._passes <= _PLAIN_PASSES or step.first.shape[0] > 1:  # a batch's kernels do branch on values
            return function(step, state)
        key = name, step.previous_reward is None
        if key not in self._traces:
            self._traces[key] = _traced(function, step, state)
        return self._traces[key](step, state)


class TracedPolicy(SplitPolicy):
    def __init__(self, policy: SplitPolicy, traces: Traces) -> None:
        self._policy = policy
        self._traces = traces

    def initial_state(self, batch_size: int) -> Tensors:
        return self._policy.initial_state(batch_size)

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        return self._traces.run("outputs", self._policy.outputs, step, state)

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        return self._policy.draw(step, at)

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        if noise:
            return self._policy.forward(step, state, noise)
        return self._traces.run("forward", lambda step, state: self._policy.forward(step, state, {}), step, state)


def _traced(function: _Pass, step: TimeStep, state: Tensors) -> _Pass:
    outputs, _ = function(step, state)
    names = list(step.with_state(state))

    def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(names, tensors, strict=True))
        observation = {name: given[name] for name in step.observation}
        own = TimeStep(observation, given["first"], given.get("previous_action"), given.get("previous_reward"))
        outputs, after = function(own, {name: given[name] for name in state})
        return *outputs.values(), *(after[name] for name in state)

    example = tuple(step.with_state(state).values())
    with warnings.catch_warnings(action="ignore"), torch.jit.optimized_execution(False):  # which could change bits
        trace = torch.jit.trace(flat, example, check_trace=False)
        trace(*example)  # the first call fixes how it is run

    def replay(step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        results = iter(trace(*step.with_state(state).values()))
        return dict(zip(outputs, results, strict=False)), dict(zip(state, results, strict=True))

    return replay
