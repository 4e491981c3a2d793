"""Runs a copy of the network on states that actors visited. On the CPU, so every device and layout measures alike."""

import copy
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from ...core.errors import warn
from ...core.experience import Weights
from ...core.protocols import PolicyContext, TimeStep
from ...core.rollout_summary import Visits
from ...core.seeds import globals_seeded
from ...core.spaces import Spaces
from ...networks.observations import named_parts
from ...networks.torch_state import acting, torch_seeded, uncompiled
from ...networks.weights import Agent, load_weights
from ..context import Context
from .dormancy import HiddenLayers, dormant_ratios

# One core may need as long for a probe of a large network as a GPU needs for thousands of steps.
_FREE_SECONDS = 3.0
_SHARE_OF_TIME = 0.01


class Probed(NamedTuple):
    dormancy: dict[str, float]
    values: list[float] | None = None
    bonus: float = 0.0  # that the values count for each later step


class Probe:
    def __init__(self, context: Context, spaces: Spaces, env_count: int, build_agent: Callable[[], Agent]) -> None:
        """`build_agent` has to leave out the CPU kernels, whose fused layers show no activations."""
        self._context = context
        self._spaces = spaces
        self._env_count = env_count
        self._agent = functools.cache(build_agent)
        self._has_warned = False
        self._started_at = time.monotonic()
        self._cpu_seconds = 0.0

    @property
    def is_affordable(self) -> bool:
        return self._cpu_seconds <= _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._started_at)

    def __call__(self, weights: Weights, visits: Visits) -> Probed:
        began = time.thread_time()
        try:
            with globals_seeded(0):
                return self._run(weights, visits)
        except Exception as error:  # a user's network may do anything, and the run does not need the result
            if not self._has_warned:
                warn(f"dormant_ratio and predicted_value are not logged, as probing the network raised {error!r}")
            self._has_warned = True
            return Probed({})
        finally:
            self._cpu_seconds += time.thread_time() - began

    def _run(self, weights: Weights, visits: Visits) -> Probed:
        algo = self._context.algo
        agent = self._agent()
        observations, first, previous_actions, previous_rewards, actions = map(torch.tensor, visits[:-1])
        step = TimeStep(named_parts(observations, self._spaces), first, previous_actions, previous_rewards)
        state = {name: torch.tensor(part) for name, part in visits.policy_state.items()}
        rng = np.random.default_rng(0)
        policy_context = PolicyContext(self._spaces, rng, range(len(first)), self._env_count, evaluation=None)
        with torch_seeded(rng), acting(), uncompiled():
            load_weights(agent, weights.arrays)
            policy = algo.policy(agent.network, policy_context)
            with HiddenLayers() as acted:
                outputs, _ = policy.outputs(step, state)
            with HiddenLayers() as valued:
                prediction = algo.value_prediction(step, outputs, actions, self._kept)
        dormancy = dormant_ratios(acted.layers + valued.layers)
        if prediction is None:
            return Probed(dormancy)
        return Probed(dormancy, prediction.values.reshape(len(first)).tolist(), prediction.bonus)

    def _kept(self, name: str) -> nn.Module:
        with self._context.device.computing():
            return copy.deepcopy(self._context.kept[name]).cpu().eval()
