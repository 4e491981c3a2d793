"""Runs and trains the module that `algo.bonus` names, and gives its bonus the size of the task's rewards."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ..core import user_code
from ..core.errors import InputError
from ..core.experience import State
from ..core.protocols import Tensors
from ..core.schedules import highest
from ..core.sections import BonusConfig, bonus_prefix
from ..core.spaces import Spaces
from ..networks.bonus import Bonus
from ..networks.normalization import RewardScaler, RunningMeanStd
from ..networks.observations import named_parts
from ..networks.weights import export_weights, load_weights
from .context import Context
from .metrics import Means
from .optimizers import Optimizers

Transitions: TypeAlias = tuple[Tensor, Tensor, Tensor]  # stacks of frames, actions, and the next stacks

_RETURNS_PER_HORIZON = 2  # at 1 PPO may never climb MountainCar's hill, and at 3 it may dawdle before a goal
_LEAST_SHARE = 0.01  # of a typical reward, so that the bonus lasts where rewards are very rare
_LONGEST_HORIZON = 1000  # steps, for a γ at or near 1


class BonusUnit(RunningMeanStd):
    """The bonus that, earned at every step of the discount's horizon, is worth twice the task's own return."""

    def __init__(self, gamma: float) -> None:
        super().__init__((2,))
        self._decay = max(1 - gamma, 1 / _LONGEST_HORIZON)

    def forward(self, rewards: Tensor, terminated: Tensor) -> Tensor:
        """Merges in a batch. Until there has been a reward, a typical one counts as 1."""
        self.update(torch.stack([rewards.abs().float(), terminated], 1))
        mean_reward, termination_rate = self.mean
        mean_return = mean_reward / (self._decay + termination_rate)
        typical_reward = self.variance[0] / mean_reward + mean_reward  # E[r²] / E[|r|], on which zeros have no effect
        unit = (_RETURNS_PER_HORIZON * self._decay * mean_return).maximum(_LEAST_SHARE * typical_reward)
        return torch.where(mean_reward > 0, unit, _LEAST_SHARE)


class BonusLearner:
    """A `batch_size` is that of all ranks together. The module is no part of the published weights."""

    def __init__(self, config: BonusConfig, module: Bonus, context: Context, spaces: Spaces) -> None:
        self.config = config
        self._context = context
        self._spaces = spaces
        self._name = f"the bonus {context.algo.bonus}"
        self._prefix = bonus_prefix(context.algo.bonus)
        context.metrics.must_be_finite.add(f"{self._prefix}bonus")
        with context.device.computing():
            self.module = module.to(context.device.torch).train()
        self.has_update = type(module).update is not Bonus.update
        self._attributes = _plain_attributes(module)  # until they were seen not to change
        self._optimizer = None
        if parameters := {name: each for name, each in module.named_parameters() if each.requires_grad}:
            adam = torch.optim.Adam(parameters.values(), config.lr, fused=True)
            self._optimizer = Optimizers(parameters, [adam], config.lr)
        if self._optimizer and context.uses_graphs:
            self._optimizer.make_capturable()
            context.watch(module)
        # The root mean square and not the std, which is near 0 where all transitions get about the same.
        self._scaler = RewardScaler(around_zero=True, clamps=True).to(context.device.torch)
        self._unit = BonusUnit(highest(context.algo.gamma)).to(context.device.torch)

    @property
    def is_trained(self) -> bool:
        return self._optimizer is not None

    @torch.no_grad()
    def unscaled(self, shard: Iterable[Transitions], batch_size: int) -> Tensor:
        """The module's bonuses, for this rank's shard in parts."""
        results = [self._forward(part) for part in shard]
        bonuses = torch.cat([bonus for bonus, _ in results])
        if not self.is_trained and (names := list(results[0][1])):  # otherwise training logs them
            means = {name: sum(terms[name] * len(part) for part, terms in results) / len(bonuses) for name in names}
            self._context.metrics.add_means(Means.of(means), batch_size)  # type: ignore[arg-type]
        return bonuses

    def train(self, shard: Transitions, batch_size: int) -> Tensor:
        """One optimiser step. Returns the unscaled bonuses from before it."""
        bonuses, means = self._context.call(self._step, shard, batch_size)
        self._context.metrics.add_means(means, batch_size)
        return bonuses

    @torch.no_grad()
    def update(self, transitions: Transitions) -> None:
        """Takes those of all ranks."""
        with self._context.device.autocast(), user_code.wrap_errors(self._name):
            self.module.update(*self._arguments(transitions))

    def scaled(self, bonuses: Tensor, rewards: Tensor, terminated: Tensor, batch_size: int) -> Tensor:
        """A bonus has no natural scale, so by default it is divided by its running root mean square.

        A balanced bonus has a mean of 0, so that a longer episode earns no more of it, and is in the task's units.
        """
        self._refuse_unsaved_state()
        weight: float | Tensor = self.config.weight
        if self.config.normalize:
            gather = self._context.parallel.all_gather
            of_all_ranks = gather(bonuses, batch_size)
            self._scaler.update(of_all_ranks[:, None])
            bonuses = self._scaler.forward(bonuses)
            if self.config.balance:
                unit = self._unit.forward(gather(rewards, batch_size), gather(terminated.float(), batch_size))
                weight = weight * unit
                bonuses = bonuses - self._scaler.forward(of_all_ranks).mean()
        bonuses = weight * bonuses
        self._context.metrics.add_means(Means.of({f"{self._prefix}bonus": bonuses.abs().mean()}), batch_size)
        return bonuses

    def state_dict(self) -> State:
        statistics = {name: export_weights(module) for name, module in self._statistics.items()}
        optimizer = self._optimizer.state_dict() if self._optimizer else {}
        return {"network": export_weights(self.module), **optimizer, **statistics}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.module, state["network"])
        if self._optimizer:
            self._optimizer.load_state_dict(state)
        for name, module in self._statistics.items():
            load_weights(module, state[name])

    @property
    def _statistics(self) -> dict[str, RunningMeanStd]:
        """Those in use, by their stored names."""
        if not self.config.normalize:
            return {}
        return {"scaler": self._scaler, "unit": self._unit} if self.config.balance else {"scaler": self._scaler}

    def _arguments(self, transitions: Transitions) -> tuple[Tensors, Tensor, Tensors]:
        before, actions, after = transitions
        return named_parts(before, self._spaces), actions, named_parts(after, self._spaces)

    def _forward(self, transitions: Transitions) -> tuple[Tensor, Tensors]:
        """The bonuses, and the mean of each other term under its logged name."""
        with self._context.device.autocast(), user_code.wrap_errors(self._name):
            result = self.module(*self._arguments(transitions))
        terms = dict(result) if isinstance(result, Mapping) else {"bonus": result}
        if "bonus" not in terms or not all(isinstance(term, Tensor) for term in terms.values()):
            raise InputError(f"{self._name} should return a tensor, or a dict of tensors with one named 'bonus'")
        bonuses = terms.pop("bonus")
        if bonuses.shape != (count := len(transitions[1]),):
            raise InputError(f"{self._name} has the shape {list(bonuses.shape)} for {count} transitions, not [{count}]")
        if self.is_trained and "loss" not in terms:
            raise InputError(
                f"{self._name} has parameters, but returns no term 'loss' to train them. "
                "To keep them as they are, call requires_grad_(False)"
            )
        if "loss" in terms and not self.is_trained:
            raise InputError(
                f"{self._name} returns a loss, but has no parameters; a list of layers is an nn.ModuleList"
            )
        means = {f"{self._prefix}{name}": term.float().mean() if term.ndim else term for name, term in terms.items()}
        return bonuses.detach().float(), means

    def _step(self, shard: Transitions, batch_size: int) -> tuple[Tensor, Means]:
        assert self._optimizer is not None
        bonuses, means = self._forward(shard)
        loss = means[f"{self._prefix}loss"]
        if not loss.requires_grad:
            raise InputError(f"the loss of {self._name} has no gradient")
        self._context.backward(self._optimizer, loss, batch_size)
        self._optimizer.step(self.config.lr)
        return bonuses, Means.of(means)

    def _refuse_unsaved_state(self) -> None:
        """Once, after the module's first batch."""
        if before := self._attributes:
            after = _plain_attributes(self.module)
            if changed := [name for name in before if before[name] != after.get(name)]:
                raise InputError(
                    f"{self._name} changes its attribute {changed[0]!r}, which no checkpoint would hold. "
                    f"Keep it in a tensor of a fixed size, as in self.{changed[0]} = nn.Buffer(torch.zeros(1000))"
                )
        self._attributes = {}


def _plain_attributes(module: nn.Module) -> dict[str, Any]:
    """The data that the module holds outside its parameters and buffers, in a form that can be compared."""
    found: dict[str, Any] = {}
    for name in vars(module).keys() - vars(nn.Module()).keys():
        match value := getattr(module, name):
            case Tensor():
                found[name] = id(value), value._version
            case np.ndarray():
                found[name] = value.tobytes()
            case int() | float() | dict() | set() | list() | deque():
                found[name] = repr(value)
    return found
