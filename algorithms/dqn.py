"""DQN (Mnih et al. 2015). Each part of Rainbow (Hessel et al. 2018) and of Ape-X (Horgan et al. 2018) is a switch.

QR-DQN and IQN are the same algorithm with heads of their own.
"""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence, Set
from typing import Annotated, Any, Literal, NoReturn, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..core.algorithm import TransitionSpec
from ..core.errors import InputError
from ..core.fields import Condition, Count, Fraction, NonNegative, Positive, Real
from ..core.protocols import (
    LearnerContext,
    Observation,
    PolicyContext,
    Progress,
    Tensors,
    TimeStep,
    TransitionBatch,
    Update,
    ValuePrediction,
)
from ..core.schedules import FractionSchedule, highest, lowest
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.distributions import of_actions
from ..networks.noisy import draw_noise, set_noise
from ..networks.normalization import RewardScaler
from ..networks.observations import masked
from .custom_loss import CustomLoss, require_one_per_transition
from .extensible import Extensible, Learner
from .policies import EpsilonGreedy
from .q_learning import QLearning, default_epsilon
from .q_network import NO_LEVELS, C51Priority, CategoricalHead, Head, Levels, QNetwork, ScalarHead, output_at
from .value_losses import mean_terms, soft_policy

_NOISY = Condition("with algo.noisy on", lambda algo: algo.noisy)
_MUNCHAUSEN = Condition("with algo.munchausen on", lambda algo: algo.munchausen)
_GREEDY_TARGET = Condition("with algo.munchausen off, whose target picks no action", lambda algo: not algo.munchausen)
_C51 = Condition("with algo.distributional on", lambda algo: algo.distributional)
_NOT_C51 = Condition("with algo.distributional off", lambda algo: not algo.distributional)
_PRIORITIZED = Condition("with replay.prioritized on", lambda replay: replay.prioritized, "replay")
_ATARI_SUPPORT = (-10.0, 10.0)  # for clipped rewards
_SUPPORT_MARGIN = 2  # a normalised n-step return is about 1, and more for a policy that is improving


class BaseDQN(QLearning, Extensible):
    """Q-learning from n-step transitions in replay. A subclass gives it a head."""

    noisy: bool = False
    """Explore with factorised noise in all layers after the encoder."""
    noisy_sigma: Annotated[Positive, _NOISY] = 0.5
    """The initial scale of the noise."""
    epsilon: FractionSchedule = Field(default_factory=default_epsilon)
    """The chance of a random action. A schedule.
    Default: 1 to 0.01 over 1M steps; 0 with `algo.noisy`; 0.4 with `algo.per_actor_epsilon`"""
    double: Annotated[bool, _GREEDY_TARGET] = False
    munchausen: bool = False
    """Use Munchausen's soft Q-learning, which adds the bonus α τ log π(action) to the return. Not with C51."""
    munchausen_alpha: Annotated[Fraction, _MUNCHAUSEN] = 0.9
    """The weight α of Munchausen's bonus."""
    munchausen_temperature: Annotated[Positive, _MUNCHAUSEN] = 0.03
    """The temperature τ of Munchausen's policy, π = softmax(Q / τ)."""
    munchausen_clip: Annotated[NonNegative, _MUNCHAUSEN] = 1.0
    """In Munchausen's bonus, τ log π is at least minus this."""
    priority_clip: Annotated[Positive | None, _PRIORITIZED] = None
    """A larger error counts as this in a priority."""
    priority_offset: Annotated[NonNegative, _PRIORITIZED] = 0.0
    """This is added to every priority, which puts a floor under the importance weights."""

    @abc.abstractmethod
    def head(self) -> Head: ...

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        return QNetwork(net, spaces, self.head(), self.dueling, self.noisy_sigma if self.noisy else None)

    def experience(self) -> TransitionSpec:
        return TransitionSpec(
            self.minibatch_size, self.steps_per_update, self.n_step, static_target=self.has_static_target
        )

    def policy(self, network: QNetwork, context: PolicyContext) -> "NoisyEpsilonGreedy":
        if not isinstance(network, QNetwork):
            raise InputError(f"the network of {self.name} should be a joyride.QNetwork, or a subclass of it")
        return NoisyEpsilonGreedy(network, self, context)

    def targets(self, batch: TransitionBatch, learner: Learner) -> Tensors:
        """return + discount × Q(s', a'), for the best allowed action a'."""
        online, target, levels = learner.network, learner.target, learner.noise
        observation, next_observation = batch.observation, batch.next_observation
        head: Head = online.head
        if self.double:  # the online network chooses a' (van Hasselt et al. 2016)
            next_output = output_at(target, next_observation, levels.target)
            next_q_values = head.q_values(output_at(online, next_observation, levels.policy))
        else:
            next_output, next_q_values = head.output_and_q_values(target, next_observation, levels)
        next_q_values = masked(next_q_values, next_observation)
        if self.munchausen:
            q_values = masked(head.q_values(output_at(target, observation, levels.policy)), observation)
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

    def losses(self, batch: TransitionBatch, targets: Tensors, learner: Learner) -> Tensors:
        """One value for each transition, before its importance weight. `td_error` becomes its priority."""
        head: Head = learner.network.head
        levels = learner.noise.prediction
        output = learner.output() if learner.output else output_at(learner.network, batch.observation, levels)
        prediction = of_actions(output, batch.actions)
        shapes = {"q_values": batch.returns.shape, "probabilities": prediction.shape}
        logged = {name: targets[name] for name in (*head.logged, "munchausen_bonus") if name in targets}
        self._check_targets(targets, {head.target: shapes.get(head.target)}, logged)
        losses, errors = head.loss(prediction, targets[head.target], levels)
        return {"loss": losses, "q_value": head.q_values(prediction.detach()), "td_error": errors, **logged}

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        target = context.target_network()
        assert isinstance(target, QNetwork)
        noisy_layers = [*network.noisy_layers, *target.noisy_layers]
        compiled_terms = context.compiled(self.terms)
        custom_loss = CustomLoss(self, network, context) if self.custom_loss else None
        learner = self._set_up(network, context, target)
        schedules_at = self._schedules()
        copies = context.drq.copies

        def loss(
            batch: TransitionBatch,
            shifted: Sequence[Observation],
            levels: Levels,
            schedules: dict[str, float],
            agent_steps: int,
        ) -> tuple[Tensors, Tensor]:
            now = learner._replace(schedules=schedules, noise=levels)
            observations = shifted[:copies] or [batch.observation]
            next_observations = shifted[copies:] or [batch.next_observation]
            if custom_loss:
                terms = custom_loss.q_terms(self.terms, now, batch, observations, next_observations, agent_steps)
            else:
                terms = compiled_terms(now, batch, observations, next_observations)
            return terms | {"loss": batch.weights * terms["loss"]}, self._priorities(terms)

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            if self.noisy:
                set_noise(noisy_layers, draw_noise(noisy_layers, context.rng))
            shifted = []
            if context.drq.enabled:
                shifted = context.augmented([batch.observation] * copies + [batch.next_observation] * copies)
            levels = network.head.update_levels(context)
            agent_steps = at.agent_steps if custom_loss else 0  # each new whole number would need a new graph
            _, priorities = context.step(loss, batch, shifted, levels, schedules_at(at), agent_steps)
            self.update_target_if_due(context, at)
            self.after_update(network, context, at)
            return priorities

        return update

    def terms(
        self,
        learner: Learner,
        batch: TransitionBatch,
        observations: Sequence[Observation],
        next_observations: Sequence[Observation],
    ) -> Tensors:
        """DrQ (Kostrikov et al. 2020) averages the target over shifted copies of s', and the loss over those of s."""
        each = []
        for observation, next_observation in zip(itertools.cycle(observations), next_observations):
            copy = dataclasses.replace(batch, observation=observation, next_observation=next_observation)
            with torch.no_grad():
                each.append(self.targets(copy, learner))
            if not isinstance(each[-1], dict):
                self._check_targets(each[-1], {})
        targets = mean_terms(each)

        each = []
        for observation, next_observation in zip(observations, next_observations, strict=False):
            copy = dataclasses.replace(batch, observation=observation, next_observation=next_observation)
            each.append(self._checked_losses(copy, targets, learner))
        terms = mean_terms(each)
        require_one_per_transition(terms, batch, self.name)
        return terms

    def priorities(self, network: QNetwork, batch: TransitionBatch) -> Tensor:
        """As in Ape-X, the actor's network stands in for the target network."""
        set_noise(network.noisy_layers, None)
        absent: Any = _OnlyOnLearners()
        learner = Learner(network, network, absent, absent, absent, NO_LEVELS)
        return self._priorities(self.terms(learner, batch, [batch.observation], [batch.next_observation]))

    def _priorities(self, terms: Tensors) -> Tensor:
        errors = terms.get("td_error", terms["loss"]).detach().abs()
        if self.priority_clip is not None:
            errors = errors.clamp(max=self.priority_clip)
        return errors + self.priority_offset if self.priority_offset else errors

    def value_prediction(
        self, step: TimeStep, outputs: Tensors, actions: Tensor, kept: Callable[[str], nn.Module]
    ) -> ValuePrediction | None:
        """Munchausen's Q-values hold their own action's bonus, and the bonus and entropy of each later step."""
        if not self.munchausen:
            return super().value_prediction(step, outputs, actions, kept)
        policy, log_policy = soft_policy(outputs["q_values"], self.munchausen_temperature)
        bonuses = self.munchausen_alpha * log_policy.clamp(min=-self.munchausen_clip)
        later_bonus = (policy * (bonuses - log_policy)).sum(1).mean()
        return ValuePrediction(of_actions(outputs["q_values"] - bonuses, actions), float(later_bonus))

    @property
    def has_static_target(self) -> bool:
        """Whether the target network is asked only about s', and gives what follows from its weights alone."""
        is_changed = self._overrides("network", "head", "setup", "targets", "losses", "after_update", "learner")
        return not (self.noisy or self.munchausen or self.custom_loss or is_changed)

    def options(self) -> set[str]:
        options = super().options() | {"drq.enabled", "drq.copies", "replay.actor_priorities"}
        if self.noisy:
            options.add("eval.noisy")
        return options


class _OnlyOnLearners:
    def __getattr__(self, name: str) -> NoReturn:
        raise InputError(
            "actors compute priorities with targets and losses, but have no kept modules, schedules or context; "
            "set replay.actor_priorities=false"
        )

    __getitem__ = __getattr__


class DQN(BaseDQN):
    default_preset = "dqn-fast"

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
    c51_priority: Annotated[C51Priority, _C51] = "cross_entropy"
    """C51's `td_error`, and so its priority: `cross_entropy`, or `kl` for the KL divergence, which nears 0."""

    def head(self) -> Head:
        if self.distributional:
            return CategoricalHead(self.atoms, self.value_min, self.value_max, self.c51_priority)
        return ScalarHead(self.loss)

    def options(self) -> set[str]:
        return super().options() | {"algo.custom_loss"}

    def unclipped_defaults(self, chosen: Set[str]) -> dict[str, object]:
        """C51's rewards are normalised, so that their size is known, unless the user gives a support in their units."""
        if not self.distributional:
            return {}
        if {"algo.value_min", "algo.value_max"} & chosen:
            return {"algo.normalize_rewards": False}
        if highest(self.gamma) == 1 or ("algo.normalize_rewards" in chosen and not self.normalize_rewards):
            raise InputError(
                "C51's support cannot follow from rewards that are neither clipped nor normalised, or with algo.gamma "
                "= 1; set algo.value_min and algo.value_max to the range of the discounted return"
            )
        least_return = sum(lowest(self.gamma) ** step for step in range(round(lowest(self.n_step))))  # of rewards of 1
        limit = max(round(_SUPPORT_MARGIN / (1 - highest(self.gamma)) / least_return), RewardScaler.LIMIT)
        return {"algo.normalize_rewards": True, "algo.value_min": -limit, "algo.value_max": limit}

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        return self


class NoisyEpsilonGreedy(EpsilonGreedy):
    """Draws fresh noise for each step, if the network has noisy layers."""

    def __init__(self, network: QNetwork, algo: QLearning, context: PolicyContext) -> None:
        def q_values(observation: Observation) -> Tensor:
            return network.head.q_values(network(observation))

        super().__init__(q_values, functools.partial(algo.epsilons, context), context)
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
        q_values = network.head.q_values(output_at(network, step.observation, noise.get("levels")))
        return {"action": masked(q_values, step.observation).argmax(1)}, state
