"""The learner of an algorithm without replay: one call of its update for each round of rollouts."""

from collections.abc import Sequence

import numpy as np

from ..core.experience import PackedRollout, Rollout, State
from ..core.protocols import Progress
from ..core.spaces import Array, Spaces
from ..core.stopwatch import timing
from .context import Context
from .rewards import RolloutRewards
from .rollout_batch import DeviceRollout, SequenceRollout


class RolloutLearner:
    def __init__(self, context: Context, spaces: Spaces, rewards: RolloutRewards, budget: int, sequences: bool) -> None:
        self.context = context
        self._spaces = spaces
        self._rewards = rewards
        self._budget = budget
        self._make_batch = SequenceRollout if sequences else DeviceRollout

    def learn(self, rollouts: Sequence[Rollout | PackedRollout], round_index: int) -> dict[str, float]:
        """Returns the round's metrics."""
        with timing("transfer"):
            rollout = Rollout.concatenate(rollouts)
        return self._learn(rollout, round_index)

    follow = learn  # every rank is given the same rollouts

    def hold(self, rollouts: Sequence[Rollout | PackedRollout]) -> Rollout:
        """Keeps this rank's shard of a round for `learn_sharded`. Returns what the other ranks need of it."""
        self._held = Rollout.concatenate(rollouts)
        return self._held.without_frames()

    def learn_sharded(self, shards: Sequence[Rollout], round_index: int) -> dict[str, float]:
        """Takes what `hold` gave on each rank."""
        ranks = np.repeat(np.arange(len(shards)), [len(shard.envs) for shard in shards])
        rollout = Rollout.concatenate(shards).with_frames_of(self._held, ranks == self.context.parallel.rank)
        return self._learn(rollout, round_index, ranks)

    def _learn(self, rollout: Rollout, round_index: int, ranks: Array | None = None) -> dict[str, float]:
        context = self.context
        steps = rollout.rewards.size
        at = Progress(round_index * steps, self._budget, round_index, max(round_index - 1, 0) * steps)
        context.begin_round(at)
        with context.learning():
            batch = self._make_batch(rollout, round_index, self._spaces, context, ranks)
            batch.rewards = self._rewards.of(rollout, batch.frames.tensor, round_index)
            context.update(batch, at, lambda: batch.frames.rows)
            # Only now, so that the updates saw the inputs that the actors saw.
            batch.frames.update_input_statistics()
            return context.take_metrics()

    def state_dict(self) -> State:
        return self.context.state_dict() | self._rewards.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.context.load_state_dict(state)
        self._rewards.load_state_dict(state)
