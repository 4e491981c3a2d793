"""The learner of an algorithm without replay: one call of its update for each round of rollouts."""

from collections.abc import Sequence

from ..core.experience import PackedRollout, Rollout, State
from ..core.protocols import Progress
from ..core.spaces import Spaces
from .context import Context
from .rewards import RolloutRewards
from .rollout_batch import DeviceRollout
from .sequence_rollout import SequenceRollout


class RolloutLearner:
    def __init__(self, context: Context, spaces: Spaces, rewards: RolloutRewards, budget: int, sequences: bool) -> None:
        self.context, self._spaces, self._rewards, self._budget = context, spaces, rewards, budget
        self._make_batch = SequenceRollout if sequences else DeviceRollout

    def learn(self, rollouts: Sequence[Rollout | PackedRollout], round_index: int) -> dict[str, float]:
        """Returns the round's metrics."""
        context, rollout = self.context, Rollout.concatenate(rollouts)
        steps = rollout.rewards.size
        with context.learning():
            batch = self._make_batch(rollout, round_index, self._spaces, context)
            batch.rewards = self._rewards.of(rollout, batch.frames, round_index)
            context.update(batch, Progress(round_index * steps, self._budget, round_index, (round_index - 1) * steps))
            # Only now, so that the updates saw the inputs that the actors saw.
            context.update_input_statistics(batch.frames)
            return context.take_metrics()

    follow = learn  # every rank is given the same rollouts

    def state_dict(self) -> State:
        return self.context.state_dict() | self._rewards.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.context.load_state_dict(state)
        self._rewards.load_state_dict(state)
