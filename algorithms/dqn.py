"""DQN (Mnih et al. 2015). Each part of Rainbow (Hessel et al. 2018) and of Ape-X (Horgan et al. 2018) is a switch.

A head says how a return is represented and learned. QR-DQN and IQN are the same algorithm with heads of their own.
"""

import abc
import functools
import itertools
from collections.abc import Callable, Sequence, Set
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..core.algorithm import Algorithm, TransitionSpec
from ..core.errors import InputError
from ..core.fields import Condition, Count, Fraction, NonNegative, Positive, PositiveCount, Real
from ..core.protocols import (
    LearnerContext,
    Observation,
    PolicyContext,
    Progress,
    Tensors,
    TimeStep,
    TransitionBatch,
    Update,
)
from ..core.schedules import FractionSchedule
from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces
from ..networks.distributions import of_actions
from ..networks.initialization import with_init
from ..networks.noisy import NoisyLinear, draw_noise, set_noise
from ..networks.normalization import RewardScaler
from ..networks.observations import masked
from ..networks.torso import Torso
from .custom_loss import CustomLoss
from .policies import EpsilonGreedy, default_epsilon, least_exploring_envs, per_actor_epsilons
from .value_losses import categorical_loss, categorical_projection, clamped_mass, mean_terms, soft_policy

BY_STEPS = Condition("where algo.target_every_updates is 0", lambda algo: not algo.target_every_updates)
_NOISY = Condition("with algo.noisy on", lambda algo: algo.noisy)
_MUNCHAUSEN = Condition("with algo.munchausen on", lambda algo: algo.munchausen)
_GREEDY_TARGET = Condition("with algo.munchausen off, whose target picks no action", lambda algo: not algo.munchausen)
_C51 = Condition("with algo.distributional on", lambda algo: algo.distributional)
_NOT_C51 = Condition("with algo.distributional off", lambda algo: not algo.distributional)
_ATARI_SUPPORT = (-10.0, 10.0)  # for clipped rewards
_SUPPORT_MARGIN = 2  # a normalised n-step return is about 1, and more for a policy that is improving


class Levels(NamedTuple):
    """The quantile levels [B, N] of each pass of an update. Only IQN draws any."""

    prediction: Tensor | None = None
    target: Tensor | None = None
    policy: Tensor | None = None  # for the Q-values that choose between actions


NO_LEVELS = Levels()


class Head(nn.Module, abc.ABC):
    """Makes a network's output from its `size` numbers for each action, and knows how to learn that output."""

    size: int

    @abc.abstractmethod
    def q_values(self, output: Tensor) -> Tensor:
        """The expected returns."""

    @abc.abstractmethod
    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        """The `target`, and any terms to log, from the output for the next state and action."""

    @abc.abstractmethod
    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The losses [B] of the output for the actions taken, and the errors that become their priorities."""

    def output_and_q_values(
        self, network: nn.Module, observation: Observation, levels: Levels
    ) -> tuple[Tensor, Tensor]:
        output = network(observation)
        return output, self.q_values(output)

    def update_levels(self, context: LearnerContext) -> Levels:
        return NO_LEVELS

    def policy_levels(self, rng: np.random.Generator, rows: int) -> Tensor | None:
        return None


class ScalarHead(Head):
    """Gives Q-values [B, actions]."""

    size = 1

    def __init__(self, loss: Literal["huber", "squared"]) -> None:
        super().__init__()
        self._distance = nn.functional.huber_loss if loss == "huber" else nn.functional.mse_loss

    def forward(self, values: Tensor) -> Tensor:
        return values.squeeze(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return output

    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        return {"target": returns + discounts * next_output}

    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._distance(prediction, target, reduction="none"), (target - prediction.detach()).abs()


class CategoricalHead(Head):
    """C51 (Bellemare et al. 2017). Gives log-probabilities [B, actions, atoms] of the returns in `support`."""

    def __init__(self, atoms: int, lowest: float, highest: float) -> None:
        super().__init__()
        self.size = atoms
        self.support = nn.Buffer(torch.linspace(lowest, highest, atoms), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return (output.exp() * self.support).sum(-1)

    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        probabilities = next_output.exp()
        atoms = returns[:, None] + discounts[:, None] * self.support
        return {
            "target": categorical_projection(probabilities, atoms, self.support),
            "clamped_mass": clamped_mass(probabilities, atoms, self.support),
        }

    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        return categorical_loss(prediction, target)


class QNetwork(Torso):
    """A torso and a head. The layers between them may be dueling, and all after the encoder noisy."""

    def __init__(self, net: NetConfig, spaces: Spaces, algo: "QLearning", head: Head) -> None:
        def linear(inputs: int, outputs: int) -> nn.Linear:
            layer = NoisyLinear(inputs, outputs, algo.noisy_sigma) if algo.noisy else nn.Linear(inputs, outputs)
            return with_init(layer)

        super().__init__(net, spaces, linear)
        self.action_head = linear(self.width, spaces.action_count * head.size)
        self.value_head = linear(self.width, head.size) if algo.dueling else None
        self.head = head
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def forward(self, observation: Observation | Tensor) -> Tensor:
        output: Tensor = self.head(self.last_layer(*self.towers(observation)))
        return output

    def last_layer(self, action_features: Tensor, value_features: Tensor) -> Tensor:
        """[B, actions, head.size]. Dueling (Wang et al. 2016) adds the state's value to centred advantages."""
        output: Tensor = self.action_head(action_features).float().unflatten(1, (self.spaces.action_count, -1))
        if self.value_head is not None:
            output = self.value_head(value_features).float()[:, None] + output - output.mean(1, keepdim=True)
        return output


class NoisyEpsilonGreedy(EpsilonGreedy):
    """Draws fresh noise for each step, if the network has noisy layers."""

    def __init__(self, network: QNetwork, algo: "QLearning", context: PolicyContext) -> None:
        def q_values(observation: Observation) -> Tensor:
            return network.head.q_values(network(observation))

        def epsilons(at: Progress) -> Array:
            return per_actor_epsilons(at.value(algo.epsilon), algo.per_actor_epsilon, context.envs, context.env_count)

        super().__init__(q_values, epsilons, context)
        self._network = network
        self._is_noisy = context.evaluation is None or context.evaluation.noisy

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        if not self._is_noisy:  # another policy may have left noise in the network
            set_noise(self._network.noisy_layers, None)
        return super().outputs(step, state)

    def noise(self) -> Tensors:
        noise = {}
        if self._is_noisy and self._network.noisy_layers:
            noise["weights"] = draw_noise(self._network.noisy_layers, self.context.rng)
        levels = self._network.head.policy_levels(self.context.rng, len(self.context.envs))
        if levels is not None:
            noise["levels"] = levels
        return noise

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        network = self._network
        set_noise(network.noisy_layers, noise.get("weights"))
        q_values = network.head.q_values(_output(network, step.observation, noise.get("levels")))
        return {"action": masked(q_values, step.observation).argmax(1)}, state


class QLearning(Algorithm):
    """Q-learning from n-step transitions in replay. A subclass gives it a network, with a head."""

    noisy: bool = False
    """Explore with factorised noise in all layers after the encoder."""
    noisy_sigma: Annotated[Positive, _NOISY] = 0.5
    """The initial scale of the noise."""
    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """The number of transitions in an update."""
    steps_per_update: Positive = 4.0
    """The number of steps between updates. 0.5 makes two updates a step."""
    n_step: Annotated[PositiveCount, Field(le=64)] = 1
    """The number of steps in a return."""
    double: Annotated[bool, _GREEDY_TARGET] = False
    """Use double Q-learning. Not with Munchausen."""
    dueling: bool = False
    """Use dueling streams for the state's value and the actions' advantages."""
    per_actor_epsilon: NonNegative = 0.0
    """Ape-X's α, usually 7: environment i of N explores with ε^(1 + α i / (N - 1))."""
    epsilon: FractionSchedule = Field(default_factory=default_epsilon)
    """The chance of a random action. A schedule.
    Default: 1 to 0.01 over 1M steps; 0 with `algo.noisy`; 0.4 with `algo.per_actor_epsilon`"""
    target_every_steps: Annotated[PositiveCount, BY_STEPS] = 1000
    """The number of steps between updates of the target network."""
    target_every_updates: Count = 0
    """Above 0, the target network follows after this many updates instead."""
    target_tau: Annotated[Positive, Field(le=1)] = 1.0
    """The target network moves this share of the way to the online one. For soft updates, take 0.005 with
    `algo.target_every_updates=1`."""
    munchausen: bool = False
    """Use Munchausen's soft Q-learning, which adds the bonus α τ log π(action) to the return. Not with C51."""
    munchausen_alpha: Annotated[Fraction, _MUNCHAUSEN] = 0.9
    """The weight α of Munchausen's bonus."""
    munchausen_temperature: Annotated[Positive, _MUNCHAUSEN] = 0.03
    """The temperature τ of Munchausen's policy, π = softmax(Q / τ)."""
    munchausen_clip: Annotated[NonNegative, _MUNCHAUSEN] = 1.0
    """In Munchausen's bonus, τ log π is at least minus this."""

    def experience(self) -> TransitionSpec:
        return TransitionSpec(
            self.minibatch_size, self.steps_per_update, self.n_step, static_target=self.has_static_target
        )

    def policy(self, network: QNetwork, context: PolicyContext) -> NoisyEpsilonGreedy:
        return NoisyEpsilonGreedy(network, self, context)

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        target = context.target_network()
        assert isinstance(target, QNetwork)
        noisy_layers = [*network.noisy_layers, *target.noisy_layers]
        compiled_terms = context.compiled(self.terms)
        custom_loss = CustomLoss(self, network, context) if self.custom_loss else None
        copies = context.drq.copies

        def loss(
            batch: TransitionBatch, shifted: Sequence[Observation], levels: Levels, agent_steps: int
        ) -> tuple[Tensors, Tensor]:
            observations = shifted[:copies] or [batch.observation]
            next_observations = shifted[copies:] or [batch.next_observation]
            if custom_loss:
                default = functools.partial(self.terms, network, target)
                terms = custom_loss.q_terms(default, target, batch, observations, next_observations, agent_steps)
            else:
                terms = compiled_terms(network, target, batch, observations, next_observations, levels)
            priorities = terms.get("td_error", terms["loss"]).detach().abs()
            return terms | {"loss": batch.weights * terms["loss"]}, priorities

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            if self.noisy:
                set_noise(noisy_layers, draw_noise(noisy_layers, context.rng))
            shifted = []
            if context.drq.enabled:
                shifted = context.augmented([batch.observation] * copies + [batch.next_observation] * copies)
            levels = network.head.update_levels(context)
            agent_steps = at.agent_steps if custom_loss else 0  # each new whole number would need a new graph
            _, priorities = context.step(loss, batch, shifted, levels, agent_steps)
            if is_target_due(at, self.target_every_updates, self.target_every_steps):
                context.update_target(self.target_tau)
            return priorities

        return update

    def terms(
        self,
        online: QNetwork,
        target: nn.Module,
        batch: TransitionBatch,
        observations: Sequence[Observation],
        next_observations: Sequence[Observation],
        levels: Levels = NO_LEVELS,
        predict: Callable[[], Tensor] | None = None,  # stands for the online pass, which a custom loss shares
    ) -> Tensors:
        """DrQ (Kostrikov et al. 2020) averages the target over shifted copies of s', and the loss over those of s."""
        backups = []
        for observation, next_observation in zip(itertools.cycle(observations), next_observations):
            backups.append(self.td_target(online, target, batch, observation, next_observation, levels))
        backup = mean_terms(backups)
        td_target = backup.pop("target")

        terms = []
        for observation in observations:
            output = predict() if predict else _output(online, observation, levels.prediction)
            prediction = of_actions(output, batch.actions)
            losses, errors = online.head.loss(prediction, td_target, levels.prediction)
            terms.append({"loss": losses, "q_value": online.head.q_values(prediction.detach()), "td_error": errors})
        return mean_terms(terms) | backup

    @torch.no_grad()
    def td_target(
        self,
        online: QNetwork,
        target: nn.Module,
        batch: TransitionBatch,
        observation: Observation,
        next_observation: Observation,
        levels: Levels,
    ) -> Tensors:
        """return + discount × Q(s', a'), for the best allowed action a'."""
        head = online.head
        if self.double:  # the online network chooses a' (van Hasselt et al. 2016)
            next_output = _output(target, next_observation, levels.target)
            next_q_values = head.q_values(_output(online, next_observation, levels.policy))
        else:
            next_output, next_q_values = head.output_and_q_values(target, next_observation, levels)
        next_q_values = masked(next_q_values, next_observation)
        if self.munchausen:
            q_values = masked(head.q_values(_output(target, observation, levels.policy)), observation)
            return self._munchausen_target(head, batch, q_values, next_output, next_q_values)
        return head.backup(batch.returns, batch.discounts, of_actions(next_output, next_q_values.argmax(-1)))

    def _munchausen_target(
        self, head: Head, batch: TransitionBatch, q_values: Tensor, next_output: Tensor, next_q_values: Tensor
    ) -> Tensors:
        """With π = softmax(Q / τ), adds α × τ log π(a|s), clipped, to the return, and replaces Q(s', a') by the mean
        under π of Q(s', ·) - τ log π(·|s') (Vieillard et al. 2020)."""
        _, log_policy = soft_policy(q_values, self.munchausen_temperature)
        bonus = self.munchausen_alpha * of_actions(log_policy, batch.actions).clamp(min=-self.munchausen_clip)
        next_policy, next_log_policy = soft_policy(next_q_values, self.munchausen_temperature)
        if next_output.ndim == 3:  # quantiles
            next_policy = next_policy[:, :, None]
            next_log_policy = next_log_policy[:, :, None]
        soft_value = (next_policy * (next_output - next_log_policy)).sum(1)
        return head.backup(batch.returns + bonus, batch.discounts, soft_value) | {"munchausen_bonus": bonus}

    def priorities(self, network: QNetwork, batch: TransitionBatch) -> Tensor:
        """As in Ape-X, the actor's network stands in for the target network."""
        set_noise(network.noisy_layers, None)
        return self.terms(network, network, batch, [batch.observation], [batch.next_observation])["td_error"]

    @property
    def has_static_target(self) -> bool:
        """Whether the target network is asked only about s', and gives what follows from its weights alone."""
        return not (self.noisy or self.munchausen or self.custom_loss)

    def options(self) -> set[str]:
        options = {"eval.epsilon", "env.action_mask", "drq.enabled", "drq.copies", "replay.actor_priorities"}
        if self.dueling:
            options |= {"net.shared", "net.stream_hidden"}
        if self.noisy:
            options.add("eval.noisy")
        return options

    def metrics(self, at: Progress) -> dict[str, float]:
        return {"epsilon": at.value(self.epsilon)}

    def scored_envs(self, env_count: int) -> range:
        return least_exploring_envs(self.per_actor_epsilon, env_count)


class DQN(QLearning):
    munchausen: Annotated[bool, _NOT_C51] = False
    loss: Annotated[Literal["huber", "squared"], _NOT_C51] = "huber"
    """The loss of the TD error: `huber` or `squared`. Not with C51."""
    distributional: bool = False
    """Learn a categorical distribution of the return (C51)."""
    atoms: Annotated[Count, Field(ge=2, le=1024), _C51] = 51
    """The number of atoms in C51's distribution."""
    value_min: Annotated[Real, _C51] = _ATARI_SUPPORT[0]
    """The return at C51's lowest atom. Default: -10; for unclipped rewards it follows from `algo.gamma`"""
    value_max: Annotated[Real, _C51] = _ATARI_SUPPORT[1]
    """The return at C51's highest atom. Default: 10; for unclipped rewards it follows from `algo.gamma`"""

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        if self.distributional:
            return QNetwork(net, spaces, self, CategoricalHead(self.atoms, self.value_min, self.value_max))
        return QNetwork(net, spaces, self, ScalarHead(self.loss))

    def options(self) -> set[str]:
        return super().options() | {"algo.custom_loss"}

    def unclipped_defaults(self, chosen: Set[str]) -> dict[str, object]:
        """C51's rewards are normalised, so that their size is known, unless the user gives a support in their units."""
        if not self.distributional:
            return {}
        if {"algo.value_min", "algo.value_max"} & chosen:
            return {"algo.normalize_rewards": False}
        discount = self.gamma**self.n_step
        if discount == 1 or ("algo.normalize_rewards" in chosen and not self.normalize_rewards):
            raise InputError(
                "C51's support cannot follow from rewards that are neither clipped nor normalised, or with algo.gamma "
                "= 1; set algo.value_min and algo.value_max to the range of the discounted return"
            )
        limit = max(round(_SUPPORT_MARGIN / (1 - discount)), RewardScaler.LIMIT)
        return {"algo.normalize_rewards": True, "algo.value_min": -limit, "algo.value_max": limit}

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        return self


def is_target_due(at: Progress, every_updates: int, every_steps: int) -> bool:
    """Whether the target network follows the online one after this update."""
    if every_updates:
        return (at.index + 1) % every_updates == 0
    return at.is_due(every_steps)


def _output(network: nn.Module, observation: Observation, levels: Tensor | None) -> Tensor:
    output: Tensor = network(observation) if levels is None else network(observation, levels)
    return output
