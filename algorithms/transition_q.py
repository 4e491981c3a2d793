"""Q-learning from n-step transitions. DQN, QR-DQN and IQN differ only in their network's output and in their loss."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ..core.algorithm import Algorithm, TransitionSpec
from ..core.fields import Fraction, NonNegative, Only, Positive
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
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.distributions import of_actions
from ..networks.initialization import with_init
from ..networks.noisy import NoisyLinear, draw_noise, set_noise
from ..networks.observations import masked
from ..networks.torso import Torso
from .policies import EpsilonGreedy
from .q_learning import QLearning
from .value_losses import mean_terms, soft_policy

_NOISY = Only("with algo.noisy on", lambda algo: algo.noisy)
_MUNCHAUSEN = Only("with algo.munchausen on", lambda algo: algo.munchausen)
_GREEDY_TARGET = Only("with algo.munchausen off, whose target picks no action", lambda algo: not algo.munchausen)


class Levels(NamedTuple):
    """The quantile levels [B, N] of each pass of an update. With None, the network takes its own."""

    prediction: Tensor | None = None
    target: Tensor | None = None
    policy: Tensor | None = None  # for the Q-values that choose between actions


OWN_LEVELS = Levels()
# The terms of an update, from its batch, the copies of s and of s', the levels and the run's agent steps.
Loss: TypeAlias = Callable[[TransitionBatch, Sequence[Observation], Sequence[Observation], Levels, int], Tensors]


class ActionValueNetwork(Torso):
    """A torso with heads that give `size` numbers for each action. They may be dueling, and noisy."""

    def __init__(self, net: NetConfig, spaces: Spaces, algo: "TransitionQLearning", size: int) -> None:
        def linear(inputs: int, outputs: int) -> nn.Linear:
            return with_init(
                NoisyLinear(inputs, outputs, algo.noisy_sigma) if algo.noisy else nn.Linear(inputs, outputs)
            )

        super().__init__(net, spaces, linear)
        self.action_head = linear(self.width, spaces.action_count * size)
        self.value_head = linear(self.width, size) if algo.dueling else None
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def heads(self, action_features: Tensor, value_features: Tensor) -> Tensor:
        """[B, actions, size]."""
        output: Tensor = self.action_head(action_features).float().unflatten(1, (self.spaces.action_count, -1))
        if self.value_head is not None:
            output = self.value_head(value_features).float()[:, None] + output - output.mean(1, keepdim=True)
        return output

    def q_values(self, output: Tensor) -> Tensor:
        """The expected returns in an output of the network."""
        raise NotImplementedError

    def policy_levels(self, rng: np.random.Generator, rows: int) -> Tensor | None:
        """The quantile levels to act on, for a network that takes them."""
        return None


class NoisyEpsilonGreedy(EpsilonGreedy):
    """Draws fresh noise for each step, if the network has noisy layers."""

    def __init__(self, network: ActionValueNetwork, algo: QLearning, context: PolicyContext) -> None:
        epsilons = functools.partial(algo.epsilons, context)
        super().__init__(lambda observation: network.q_values(network(observation)), epsilons, context)
        self._network = network
        self._is_noisy = context.evaluation is None or context.evaluation.noisy

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        if not self._is_noisy:  # another policy may have left noise in the network
            set_noise(self._network.noisy_layers, None)
        return super().outputs(step, state)

    def noise(self) -> Tensors:
        network, rng = self._network, self.context.rng
        noise = {"weights": draw_noise(network.noisy_layers, rng)} if self._is_noisy and network.noisy_layers else {}
        levels = network.policy_levels(rng, len(self.context.envs))
        return noise if levels is None else noise | {"levels": levels}

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        network = self._network
        set_noise(network.noisy_layers, noise.get("weights"))
        q_values = network.q_values(_output(network, step.observation, noise.get("levels")))
        return {"action": masked(q_values, step.observation).argmax(1)}, state


class _NoiseSettings(Algorithm):
    """A base of its own, which puts these fields before `epsilon`, whose default depends on them."""

    noisy: bool = False
    """Explore with factorised noise in all layers after the encoder."""
    noisy_sigma: Annotated[Positive, _NOISY] = 0.5
    """The initial scale of the noise."""


class TransitionQLearning(QLearning, _NoiseSettings):
    double: Annotated[bool, _GREEDY_TARGET] = False
    munchausen: bool = False
    """Use Munchausen's soft Q-learning, which adds the bonus α τ log π(action) to the return. Not with C51."""
    munchausen_alpha: Annotated[Fraction, _MUNCHAUSEN] = 0.9
    """The weight α of Munchausen's bonus."""
    munchausen_temperature: Annotated[Positive, _MUNCHAUSEN] = 0.03
    """The temperature τ of Munchausen's policy, π = softmax(Q / τ)."""
    munchausen_clip: Annotated[NonNegative, _MUNCHAUSEN] = 1.0
    """In Munchausen's bonus, τ log π is at least minus this."""

    @abc.abstractmethod
    def td_loss(self, online: Any, prediction: Tensor, target: Tensor, levels: Tensor | None) -> Tensors:
        """`loss`, `q_value` and `td_error`, which is the priority, from the output for the actions taken."""

    def experience(self) -> TransitionSpec:
        return TransitionSpec(self.minibatch_size, self.steps_per_update, self.n_step, static_target=self.is_static)

    @property
    def is_static(self) -> bool:
        """Whether the target network is asked only about s', and gives what follows from its weights alone."""
        return not (self.noisy or self.munchausen or self.custom_loss)

    def policy(self, network: ActionValueNetwork, context: PolicyContext) -> NoisyEpsilonGreedy:
        return NoisyEpsilonGreedy(network, self, context)

    def draw_levels(self, context: LearnerContext) -> Levels:
        return OWN_LEVELS

    def next_outputs(self, online: Any, target: nn.Module, after: Observation, levels: Levels) -> tuple[Tensor, Tensor]:
        """The target network's output for s', and the Q-values that choose the next action.

        Those are the target network's too, or with double Q-learning (van Hasselt et al. 2016) the online one's.
        """
        output = target(after)
        return output, online.q_values(online(after) if self.double else output)

    def backup(self, online: Any, returns: Tensor, discounts: Tensor, next_value: Tensor) -> Tensors:
        """The `target`, from the next state's value [B] or its quantiles [B, N], and any terms to log."""
        if next_value.ndim == 2:
            returns, discounts = returns[:, None], discounts[:, None]
        return {"target": returns + discounts * next_value}

    @torch.no_grad()
    def td_target(
        self,
        online: ActionValueNetwork,
        target: nn.Module,
        batch: TransitionBatch,
        before: Observation,
        after: Observation,
        levels: Levels,
    ) -> Tensors:
        """return + discount × Q(s', a'), for the best allowed action a'.

        Munchausen (Vieillard et al. 2020) takes π = softmax(Q / τ), adds α × τ log π(a|s), clipped, to the return, and
        replaces Q(s', a') by the mean under π of Q(s', ·) - τ log π(·|s').
        """
        output, q_values = self.next_outputs(online, target, after, levels)
        q_values = masked(q_values, after)
        if not self.munchausen:
            return self.backup(online, batch.returns, batch.discounts, of_actions(output, q_values.argmax(-1)))
        q_before = masked(online.q_values(_output(target, before, levels.policy)), before)
        _, log_policy = soft_policy(q_before, self.munchausen_temperature)
        bonus = self.munchausen_alpha * of_actions(log_policy, batch.actions).clamp(min=-self.munchausen_clip)
        policy, log_policy = soft_policy(q_values, self.munchausen_temperature)
        if output.ndim == 3:
            policy, log_policy = policy[:, :, None], log_policy[:, :, None]
        next_value = (policy * (output - log_policy)).sum(1)
        return self.backup(online, batch.returns + bonus, batch.discounts, next_value) | {"munchausen_bonus": bonus}

    def terms(
        self,
        online: ActionValueNetwork,
        target: nn.Module,
        batch: TransitionBatch,
        befores: Sequence[Observation],
        afters: Sequence[Observation],
        levels: Levels = OWN_LEVELS,
        predict: Callable[[], Tensor] | None = None,  # a custom loss's pass over the one of `befores`
    ) -> Tensors:
        """DrQ (Kostrikov et al. 2020) averages the target over shifted copies of s', and the loss over those of s."""
        pairs = [(befores[i % len(befores)], after) for i, after in enumerate(afters)]
        targets = mean_terms([self.td_target(online, target, batch, before, after, levels) for before, after in pairs])
        td_target = targets.pop("target")
        outputs = (predict() if predict else _output(online, before, levels.prediction) for before in befores)
        each = [self.td_loss(online, of_actions(x, batch.actions), td_target, levels.prediction) for x in outputs]
        return mean_terms(each) | targets

    def batch_loss(self, network: Any, target: Any, context: LearnerContext) -> Loss:
        terms = context.compiled(self.terms)
        return lambda batch, befores, afters, levels, _: terms(network, target, batch, befores, afters, levels)

    def learner(self, network: ActionValueNetwork, context: LearnerContext) -> Update:
        target = context.target_network()
        assert isinstance(target, ActionValueNetwork)
        batch_loss = self.batch_loss(network, target, context)
        noisy_layers = [*network.noisy_layers, *target.noisy_layers]

        def terms_and_priorities(
            batch: TransitionBatch, shifted: Sequence[Observation], levels: Levels, agent_steps: int
        ) -> tuple[Tensors, Tensor]:
            befores = shifted[: len(shifted) // 2] or [batch.observation]
            afters = shifted[len(shifted) // 2 :] or [batch.next_observation]
            terms = batch_loss(batch, befores, afters, levels, agent_steps)
            priorities = terms.get("td_error", terms["loss"]).detach().abs()
            return terms | {"loss": batch.weights * terms["loss"]}, priorities

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            if self.noisy:
                set_noise(noisy_layers, draw_noise(noisy_layers, context.rng))
            shifted = []
            if context.drq.enabled:
                copies = context.drq.copies
                shifted = context.augmented([batch.observation] * copies + [batch.next_observation] * copies)
            steps = at.agent_steps if self.custom_loss else 0  # each new whole number would need a new graph
            _, priorities = context.step(terms_and_priorities, batch, shifted, self.draw_levels(context), steps)
            self.refresh_target(context, at)
            return priorities

        return update

    def priorities(self, network: ActionValueNetwork, batch: TransitionBatch) -> Tensor:
        """As in Ape-X, the actor's network stands in for the target network."""
        set_noise(network.noisy_layers, None)
        return self.terms(network, network, batch, [batch.observation], [batch.next_observation])["td_error"]

    def options(self) -> set[str]:
        options = {"drq.enabled", "drq.copies", "replay.actor_priorities"}
        return super().options() | options | ({"eval.noisy"} if self.noisy else set())


def _output(network: nn.Module, observation: Observation, levels: Tensor | None) -> Tensor:
    return network(observation) if levels is None else network(observation, levels)  # type: ignore[no-any-return]
