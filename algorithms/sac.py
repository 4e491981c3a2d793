"""Soft actor-critic (Haarnoja et al. 2018), with two critics and a learned temperature."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..core.algorithm import TransitionSpec
from ..core.fields import Condition, Count, Positive, PositiveCount, Real
from ..core.protocols import (
    Draws,
    LearnerContext,
    Observation,
    PolicyContext,
    PolicyOutput,
    Progress,
    SplitPolicy,
    Tensors,
    TimeStep,
    TransitionBatch,
    Update,
    ValuePrediction,
)
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.distributions import Gaussian, from_outputs
from ..networks.initialization import initialize, linear_with_init
from ..networks.torso import Torso, hidden_layers
from .extensible import Extensible, Learner

_LOG_STD_RANGE = (-20.0, 2.0)
_LEARNED = Condition("with algo.learn_temperature on", lambda algo: algo.learn_temperature)


def squashed_sample(gaussian: Gaussian, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The actions tanh(mean + std × noise), and their log-probabilities."""
    drawn = gaussian.mean + gaussian.log_std.exp() * noise
    # Both terms are in forms that keep their digits where the std is tiny or the tanh is saturated.
    log_density = -(noise.square() + math.log(math.tau)) / 2 - gaussian.log_std
    log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))
    return drawn.tanh(), (log_density - log_slope).sum(1)


class Actor(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        super().__init__(net, spaces)
        self.mean_head = linear_with_init(self.width, spaces.action_count)
        self.log_std_head = linear_with_init(self.width, spaces.action_count)

    def forward(self, observation: Observation | Tensor) -> Gaussian:
        """The distribution before the tanh."""
        features = super().forward(observation)
        mean = self.mean_head(features).float()
        log_std = self.log_std_head(features).float().clamp(*_LOG_STD_RANGE)
        return Gaussian(mean, log_std)


class Critic(Torso):
    """The action joins the encoder's features."""

    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        super().__init__(net.model_copy(update={"hidden": ()}), spaces)
        self.layers, width = hidden_layers(net, self.width + spaces.action_count, net.hidden, linear_with_init)
        self.value_head = linear_with_init(width, 1)
        initialize(self, net.init)

    def value(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.value_head(self.layers(torch.cat([features, actions], 1))).squeeze(1)  # type: ignore[no-any-return]


class Critics(nn.ModuleList):
    def forward(self, observation: Observation, actions: Tensor) -> Tensor:
        """Q-values [2, B]."""
        return torch.stack([each.value(each.encode(observation), actions) for each in self])  # type: ignore[operator]


class Temperature(nn.Module):
    undecayed = True

    def __init__(self, start: float, is_learned: bool) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.full((1,), math.log(start)), requires_grad=is_learned)
        self.is_setting = not is_learned  # so that initial weights leave it as it is


class SquashedSampling(SplitPolicy):
    def __init__(self, network: Actor, context: PolicyContext, random_steps: int) -> None:
        self._network = network
        self._context = context
        self._random_steps = random_steps

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        gaussian = self._network(step.observation)
        outputs = {
            "action": gaussian.mean.tanh(),
            "pre_tanh_mean": gaussian.mean,
            "pre_tanh_std": gaussian.log_std.exp(),
        }
        return outputs, state

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        rng = self._context.rng
        evaluation = self._context.evaluation
        if evaluation is None and at.agent_steps < self._random_steps:
            actions = rng.uniform(-1, 1, (len(step.first), self._context.spaces.action_count))
            return Draws(None, lambda _: PolicyOutput(actions))

        def choose(outputs: Tensors) -> PolicyOutput:
            gaussian = from_outputs(outputs)
            is_greedy = evaluation and evaluation.greedy
            pre_tanh = gaussian.mode().numpy() if is_greedy else gaussian.sample(rng)
            return PolicyOutput(np.tanh(pre_tanh))

        return Draws({}, choose)

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        return self._network(step.observation).outputs(), state


class SAC(Extensible):
    default_preset = "sac"
    takes_box_actions = True
    takes_discrete_actions = False
    obeys_net_std = False
    squashes_actions = True

    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """The number of transitions in an update."""
    steps_per_update: Positive = 1.0
    """The number of steps between updates."""
    target_tau: Annotated[Positive, Field(le=1)] = 0.005
    """After each update, the target critics move this share of the way to the online ones."""
    temperature: Positive = 1.0
    """The initial weight α of the entropy."""
    learn_temperature: bool = True
    """Adjust the temperature so that the entropy meets `algo.target_entropy`."""
    target_entropy: Annotated[Real | None, _LEARNED] = None
    """The entropy to aim for, with actions from -1 to 1. Default: minus the action's size"""
    random_steps: Count = 1000
    """Actions are uniformly random for this many first steps of the run."""

    def experience(self) -> TransitionSpec:
        return TransitionSpec(self.minibatch_size, self.steps_per_update)

    def network(self, net: NetConfig, spaces: Spaces) -> Actor:
        return Actor(net, spaces)

    def policy(self, network: Actor, context: PolicyContext) -> SquashedSampling:
        return SquashedSampling(network, context, self.random_steps)

    def critics(self, net: NetConfig, spaces: Spaces) -> nn.Module:
        """A module from an observation and actions to Q-values [critics, B]."""
        return Critics(Critic(net, spaces) for _ in range(2))

    def targets(self, batch: TransitionBatch, learner: Learner) -> Tensors:
        temperature = learner.kept["temperature"].log.exp()
        next_actions, next_log_probs = squashed_sample(learner.network(batch.next_observation), learner.noise[:, 0])
        soft_value = learner.target(batch.next_observation, next_actions).amin(0) - temperature * next_log_probs
        return {"q_values": batch.returns + batch.discounts * soft_value}

    def losses(self, batch: TransitionBatch, targets: Tensors, learner: Learner) -> Tensors:
        """Each of the three losses reaches only its own parameters, so one step on their sum is a step on each."""
        critics = learner.kept["critics"]
        log_temperature = learner.kept["temperature"].log
        temperature = log_temperature.detach().exp()
        q_values = critics(batch.observation, batch.actions)
        errors = targets["q_values"] - q_values
        value_loss = batch.weights * errors.square().sum(0) / 2

        actions, log_probs = squashed_sample(learner.network(batch.observation), learner.noise[:, 1])
        detached = {name: parameter.detach() for name, parameter in critics.named_parameters()}
        policy_values = torch.func.functional_call(critics, detached, (batch.observation, actions)).amin(0)
        policy_loss = temperature * log_probs - policy_values

        target_entropy = -actions.shape[1] if self.target_entropy is None else self.target_entropy
        temperature_loss = -log_temperature * (log_probs.detach() + target_entropy) * self.learn_temperature
        return {
            "loss": value_loss + policy_loss + temperature_loss,
            "value_loss": value_loss,
            "policy_loss": policy_loss,
            "entropy": -log_probs,
            "temperature": temperature,
            "q_value": q_values.mean(0),
            "td_error": errors.abs().mean(0),
        }

    def learner(self, network: Actor, context: LearnerContext) -> Update:
        critics = context.keep("critics", self.critics(context.net, context.spaces))
        context.keep("temperature", Temperature(self.temperature, self.learn_temperature))
        learner = self._set_up(network, context, context.target_network(critics))
        schedules_at = self._schedules()

        @context.compiled
        def terms(batch: TransitionBatch, noise: Tensor, schedules: dict[str, float]) -> Tensors:
            now = learner._replace(schedules=schedules, noise=noise)
            with torch.no_grad():
                targets = self.targets(batch, now)
            self._check_targets(targets, {"q_values": batch.returns.shape})
            return self._checked_losses(batch, targets, now)

        def update(batch: TransitionBatch, at: Progress) -> Any:
            noise = context.draw(lambda rng, rows: rng.standard_normal((rows, 2, batch.actions.shape[1]), np.float32))
            priorities = context.step(terms, batch, noise, schedules_at(at)).get("td_error")
            context.update_target(self.target_tau)
            self.after_update(network, context, at)
            return priorities

        return update

    def value_prediction(
        self, step: TimeStep, outputs: Tensors, actions: Tensor, kept: Callable[[str], nn.Module]
    ) -> ValuePrediction:
        gaussian = Gaussian(outputs["pre_tanh_mean"], outputs["pre_tanh_std"].log())
        values = kept("critics")(step.observation, actions).mean(0)
        _, log_probs = squashed_sample(gaussian, torch.randn_like(actions))
        temperature = kept("temperature").get_parameter("log").exp()
        return ValuePrediction(values, float(-temperature * log_probs.mean()))

    def options(self) -> set[str]:
        return {"eval.greedy"}
