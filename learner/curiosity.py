"""The intrinsic curiosity module (Pathak et al. 2017): a bonus for transitions whose outcome was hard to predict."""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
import zstandard
from torch import Tensor, nn

from ..core.experience import Rollout, State
from ..core.schedules import highest
from ..core.sections import IcmConfig, NetConfig
from ..core.spaces import Array, Spaces
from ..networks.distributions import categorical, one_hot
from ..networks.normalization import RewardScaler, RunningMeanStd
from ..networks.torso import Torso
from ..networks.weights import export_weights, load_weights
from .context import Context
from .metrics import Means
from .optimizers import Optimizers


class _Round(NamedTuple):
    data: bytes  # frames compressed one by one, so that a sample decompresses only those it needs
    bounds: Array  # frame i is data[bounds[i] : bounds[i + 1]]
    stacks: Array  # [transitions, 2, stack]: the frames before and after
    actions: Array


class CuriosityBuffer:
    """A first-in first-out buffer of complete rounds."""

    def __init__(self, spaces: Spaces, rounds: int) -> None:
        self._spaces = spaces
        self._rounds: deque[_Round] = deque(maxlen=rounds)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def add(self, rollout: Rollout, actions: Array) -> None:
        """`actions` has a row for each of the rollout's transitions."""
        frames = [self._compressor.compress(frame.tobytes()) for frame in rollout.frames]
        index = np.stack([rollout.index, rollout.next_index], 2).reshape(-1, 2, self._spaces.stack)
        bounds = np.cumsum([0, *map(len, frames)])
        self._rounds.append(_Round(b"".join(frames), bounds, index.astype(np.int32), actions.copy()))

    def sample(self, rng: np.random.Generator, count: int, rows: slice) -> tuple[Array, Array, Array]:
        """The observations, actions and next observations in `rows` of `count` uniform draws."""
        draws = rng.integers([len(self._rounds), len(self._rounds[0].actions)], size=(count, 2))[rows].tolist()
        stacks = np.empty((2, len(draws), self._spaces.stack, *self._spaces.frame_shape), self._spaces.frame_dtype)
        actions = []
        for row, (age, transition) in enumerate(draws):
            stored = self._rounds[age]
            index = stored.stacks[transition].tolist()
            frames = {number: self._frame(stored, number) for number in {*index[0], *index[1]}}
            stacks[:, row] = [[frames[number] for number in stack] for stack in index]
            actions.append(stored.actions[transition])
        return stacks[0], np.stack(actions), stacks[1]

    def state_dict(self) -> State:
        return {"rounds": [[each.data, each.bounds, each.stacks, each.actions] for each in self._rounds]}

    def load_state_dict(self, state: State) -> None:
        self._rounds = deque((_Round(*saved) for saved in state["rounds"]), self._rounds.maxlen)

    def _frame(self, stored: _Round, number: int) -> Array:
        plain = self._decompressor.decompress(stored.data[stored.bounds[number] : stored.bounds[number + 1]])
        return np.frombuffer(plain, self._spaces.frame_dtype).reshape(self._spaces.frame_shape)


_WIDTH = 256
_RETURNS_PER_HORIZON = 2  # at 1 PPO may never climb MountainCar's hill, and at 3 it may dawdle before a goal
_LEAST_SHARE = 0.01  # of a typical reward, so that curiosity lasts where rewards are very rare
_LONGEST_HORIZON = 1000  # steps, for a γ at or near 1


class CuriosityNetwork(Torso):
    """An encoder φ of its own, an inverse model (φ(s), φ(s')) → a, and a forward model (φ(s), a) → φ(s')."""

    def __init__(self, net: NetConfig, spaces: Spaces, features: int) -> None:
        super().__init__(net.model_copy(update={"hidden": (), "stream_hidden": ()}), spaces)
        self.state = _two_layers(self.width, features)
        self.inverse_model = _two_layers(2 * features, spaces.action_count)
        self.forward_model = _two_layers(features + spaces.action_count, features)

    def losses(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse model's loss, and the forward model's: ½ |predicted φ(s') - φ(s')|². Both [B]."""
        state, next_state = (self.state(self.encode(each)).float() for each in (observations, next_observations))
        guess = self.inverse_model(torch.cat([state, next_state], 1)).float()
        if self.spaces.continuous:
            taken = actions
            inverse_losses = (guess - taken).square().sum(1) / 2
        else:
            taken = one_hot(actions, self.spaces)
            inverse_losses = -(categorical(guess, self.spaces.action_parts).log_probs * taken).sum(1)
        predicted = self.forward_model(torch.cat([state, taken], 1)).float()
        return inverse_losses, (predicted - next_state).square().sum(1) / 2


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ELU(), nn.Linear(_WIDTH, outputs))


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


class Curiosity:
    """Its methods take this rank's shard of a batch. It is no part of the published weights: actors never run it."""

    def __init__(self, config: IcmConfig, network: CuriosityNetwork, context: Context) -> None:
        self.config = config
        self._context = context
        with context.device.computing():
            self.network = network.to(context.device.torch).train()
        adam = torch.optim.Adam(self.network.parameters(), config.lr, fused=True)
        self._optimizer = Optimizers(dict(self.network.named_parameters()), [adam], config.lr)
        if context.uses_graphs:
            self._optimizer.make_capturable()
            context.watch(self.network)
        # The root mean square and not the std, which is near 0 where all transitions are about as hard to predict.
        self._scaler = RewardScaler(around_zero=True, clamps=True).to(context.device.torch)
        self._unit = BonusUnit(highest(context.algo.gamma)).to(context.device.torch)

    @torch.no_grad()
    def errors(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> Tensor:
        """The forward model's losses."""
        with self._context.device.autocast():
            return self.network.losses(observations, actions, next_observations)[1]

    def bonuses(self, errors: Tensor, rewards: Tensor, terminated: Tensor, batch_size: int) -> Tensor:
        """The errors have no natural scale, so by default they are divided by their running root mean square.

        A balanced bonus has a mean of 0, so that a longer episode earns no more of it, and is in the task's units.
        """
        if not self.config.normalize:
            return self.config.weight * errors
        gather = self._context.parallel.all_gather
        all_errors = gather(errors, batch_size)
        self._scaler.update(all_errors[:, None])
        surprises = self._scaler.forward(errors)
        if not self.config.balance:
            return self.config.weight * surprises
        unit = self._unit.forward(gather(rewards, batch_size), gather(terminated.float(), batch_size))
        return self.config.weight * unit * (surprises - self._scaler.forward(all_errors).mean())

    def train(self, observations: Tensor, actions: Tensor, next_observations: Tensor, batch_size: int) -> Tensor:
        """One step on (1 - β) inverse loss + β forward loss. Returns the errors from before the step."""
        errors, means = self._context.call(self._step, observations, actions, next_observations, batch_size)
        self._context.metrics.add_means(means, batch_size)
        return errors

    def state_dict(self) -> State:
        statistics = {name: export_weights(module) for name, module in self._statistics.items()}
        return {"network": export_weights(self.network), **self._optimizer.state_dict(), **statistics}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, state["network"])
        self._optimizer.load_state_dict(state)
        for name, module in self._statistics.items():
            load_weights(module, state[name])

    @property
    def _statistics(self) -> dict[str, RunningMeanStd]:
        """Those in use, by their stored names."""
        if not self.config.normalize:
            return {}
        return {"scaler": self._scaler, "unit": self._unit} if self.config.balance else {"scaler": self._scaler}

    def _step(
        self, observations: Tensor, actions: Tensor, next_observations: Tensor, batch_size: int
    ) -> tuple[Tensor, Means]:
        with self._context.device.autocast():
            inverse_losses, forward_losses = self.network.losses(observations, actions, next_observations)
        inverse = inverse_losses.mean()
        forward = forward_losses.mean()
        beta = self.config.forward_weight
        self._context.backward(self._optimizer, (1 - beta) * inverse + beta * forward, batch_size)
        self._optimizer.step(self.config.lr)
        return forward_losses.detach(), Means.of({"icm_inverse_loss": inverse, "icm_forward_loss": forward})
