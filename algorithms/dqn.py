"""DQN (Mnih et al. 2015). Each part of Rainbow (Hessel et al. 2018) and of Ape-X (Horgan et al. 2018) is a switch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..core.algorithm import Algorithm, TransitionSpec
from ..core.numbers import Count, Positive, Real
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
from ..core.section import Only
from ..core.sections import EnvConfig, NetConfig
from ..core.spaces import Array, Spaces
from ..networks.initialization import with_init
from ..networks.noisy import NoisyLinear, resample_noise
from ..networks.observations import masked
from ..networks.torso import Torso
from .custom_loss import CustomLoss, QBatch, SharedPass
from .policies import EpsilonGreedy
from .q_learning import QLearning
from .value_losses import categorical_loss, categorical_projection, clamped_mass, mean_terms

_C51 = Only("with algo.distributional on", lambda algo: algo.distributional)
_NOT_C51 = Only("with algo.distributional off", lambda algo: not algo.distributional)
_NOISY = Only("with algo.noisy on", lambda algo: algo.noisy)
_ATARI_SUPPORT = (-10.0, 10.0)  # for clipped rewards


class QNetwork(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces, algo: "DQN") -> None:
        def linear(inputs: int, outputs: int) -> nn.Linear:
            return with_init(
                NoisyLinear(inputs, outputs, algo.noisy_sigma) if algo.noisy else nn.Linear(inputs, outputs)
            )

        super().__init__(net, spaces, linear)
        atoms = algo.atoms if algo.distributional else 1
        self.action_head = linear(self.width, spaces.action_count * atoms)
        self.value_head = linear(self.width, atoms) if algo.dueling else None
        self.support = nn.Buffer(torch.linspace(algo.value_min, algo.value_max, atoms), persistent=False)
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def forward(self, observation: Observation | Tensor) -> Tensor:
        """Q-values [B, actions], or with C51 log-probabilities [B, actions, atoms]."""
        action_features, value_features = self.towers(observation)
        output: Tensor = self.action_head(action_features).float().unflatten(1, (self.spaces.action_count, -1))
        if self.value_head is not None:
            output = self.value_head(value_features).float()[:, None] + output - output.mean(1, keepdim=True)
        return output.log_softmax(-1) if len(self.support) > 1 else output.squeeze(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return (output.exp() * self.support).sum(-1) if len(self.support) > 1 else output


class NoisyEpsilonGreedy(EpsilonGreedy):
    """Draws fresh noise for each step, if the network has noisy layers."""

    def __init__(self, network: QNetwork, algo: "DQN", context: PolicyContext) -> None:
        epsilons = functools.partial(algo.epsilons, context)
        super().__init__(lambda observation: network.q_values(network(observation)), epsilons, context)
        self._layers = network.noisy_layers
        self._is_noisy = context.evaluation is None or context.evaluation.noisy

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        if not self._is_noisy:  # another policy may have left noise in the network
            resample_noise(self._layers, None)
        return super().outputs(step, state)

    def greedy_actions(self, step: TimeStep, state: Tensors) -> tuple[Array, Tensors]:
        if self._is_noisy:
            resample_noise(self._layers, self.context.rng)
        return super().greedy_actions(step, state)


class _NoiseSettings(Algorithm):
    """A base of its own, which puts these fields before `epsilon`, whose default depends on them."""

    noisy: bool = False
    noisy_sigma: Annotated[Positive, _NOISY] = 0.5


class DQN(QLearning, _NoiseSettings):
    loss: Annotated[Literal["huber", "squared"], _NOT_C51] = "huber"
    distributional: bool = False
    atoms: Annotated[Count, Field(ge=2, le=1024), _C51] = 51
    value_min: Annotated[Real, _C51] = _ATARI_SUPPORT[0]
    value_max: Annotated[Real, _C51] = _ATARI_SUPPORT[1]

    def experience(self) -> TransitionSpec:
        is_static = not (self.noisy or self.custom_loss)
        return TransitionSpec(self.minibatch_size, self.steps_per_update, self.n_step, static_target=is_static)

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        return QNetwork(net, spaces, self)

    def policy(self, network: QNetwork, context: PolicyContext) -> NoisyEpsilonGreedy:
        return NoisyEpsilonGreedy(network, self, context)

    @torch.no_grad()
    def td_target(self, online: QNetwork, target: nn.Module, batch: TransitionBatch, after: Observation) -> Tensors:
        """return + discount × Q_target(s', a'), or with C51 that distribution, projected onto the support.

        a' is the target network's best allowed action, or with double Q-learning (van Hasselt et al. 2016) the online
        one's.
        """
        output = target(after)
        best = masked(online.q_values(online(after) if self.double else output), after).argmax(-1)
        next_value = output[torch.arange(len(best), device=best.device), best]
        if not self.distributional:
            return {"target": batch.returns + batch.discounts * next_value}
        mass = next_value.exp(), batch.returns[:, None] + batch.discounts[:, None] * online.support, online.support
        return {"target": categorical_projection(*mass), "clamped_mass": clamped_mass(*mass)}

    def td_loss(self, online: QNetwork, actions: Tensor, output: Tensor, target: Tensor) -> Tensors:
        """The error, which is the priority, is the size of the TD error, or with C51 the KL divergence."""
        prediction = output[torch.arange(len(actions), device=actions.device), actions]
        q_values = online.q_values(prediction.detach())
        if self.distributional:
            losses, errors = categorical_loss(prediction, target)
        else:
            distance = nn.functional.huber_loss if self.loss == "huber" else nn.functional.mse_loss
            losses, errors = distance(prediction, target, reduction="none"), (target - q_values).abs()
        return {"loss": losses, "q_value": q_values, "td_error": errors}

    def terms(
        self,
        online: QNetwork,
        target: nn.Module,
        batch: TransitionBatch,
        befores: Sequence[Observation],
        afters: Sequence[Observation],
        shared: SharedPass | None = None,  # a custom loss's pass over the one of `befores`
    ) -> Tensors:
        """DrQ (Kostrikov et al. 2020) averages the target over shifted copies of s', and the loss over those of s."""
        targets = mean_terms([self.td_target(online, target, batch, after) for after in afters])
        td_target = targets.pop("target")
        outputs = (shared.output() if shared else online(before) for before in befores)
        return mean_terms([self.td_loss(online, batch.actions, output, td_target) for output in outputs]) | targets

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        target = context.target_network()
        assert isinstance(target, QNetwork)
        custom_loss = CustomLoss(self, network, context) if self.custom_loss else None
        default_terms = context.compiled(self.terms)

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            if self.noisy:
                resample_noise([*network.noisy_layers, *target.noisy_layers], context.rng)
            befores, afters = [batch.observation], [batch.next_observation]
            if context.drq.enabled:
                shifted = context.augmented(befores * (copies := context.drq.copies) + afters * copies)
                befores, afters = shifted[:copies], shifted[copies:]

            if custom_loss is None:
                terms = default_terms(network, target, batch, befores, afters)
            else:
                each = []
                for before, after in zip(befores, afters, strict=True):
                    shared = SharedPass(network, before, custom_loss.latest_features)
                    default = functools.partial(self.terms, network, target, batch, [before], afters, shared)
                    each.append(custom_loss(QBatch.of(batch, shared, target, after, at, default)))
                terms = mean_terms(each)
            priorities = terms.get("td_error", terms["loss"]).detach().abs()
            context.minimize(terms | {"loss": batch.weights * terms["loss"]})
            self.refresh_target(context, at)
            return priorities

        return update

    def priorities(self, network: QNetwork, batch: TransitionBatch) -> Tensor:
        """As in Ape-X, the actor's network stands in for the target network."""
        resample_noise(network.noisy_layers, None)
        return self.terms(network, network, batch, [batch.observation], [batch.next_observation])["td_error"]

    def options(self) -> set[str]:
        options = {"algo.custom_loss", "drq.enabled", "drq.copies", "replay.actor_priorities"}
        return super().options() | options | ({"eval.noisy"} if self.noisy else set())

    def warnings(self, env: EnvConfig) -> Iterator[str]:
        is_scaled = env.clip_rewards or self.normalize_rewards
        if self.distributional and not is_scaled and (self.value_min, self.value_max) == _ATARI_SUPPORT:
            yield (
                "C51's support of -10 to 10 is meant for clipped rewards, and larger returns are clamped to it; set "
                "algo.value_min and algo.value_max to the range of the discounted return, and watch clamped_mass"
            )

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        return self
