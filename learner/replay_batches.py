"""From samples of replay to the batches that an algorithm is given: this rank's shard, on the device."""

import numpy as np
import torch
from torch import Tensor

from ..core.protocols import Observation, SequenceBatch, TimeStep, TransitionBatch
from ..core.spaces import Array, Spaces
from ..networks.observations import named_parts
from ..replay.records.sequences import SequenceLayout, SequenceReader, stack_indices
from ..replay.records.trajectories import ReturnSettings
from ..replay.records.transitions import Sample, Sequences, Transitions
from .bonus import BonusLearner
from .context import Context
from .rollout_frames import stacks


class TransitionBatches:
    def __init__(self, context: Context, spaces: Spaces, bonus: BonusLearner | None) -> None:
        self._context = context
        self._spaces = spaces
        self._bonus = bonus
        self.returns = ReturnSettings.of(context.algo)
        self.reader = self.returns.reader(spaces)

    def frames(self, sample: Sample[Transitions]) -> Array:
        """Some of the sample's frames, for the input statistics."""
        return sample.records.observations[:, -1]

    def next_observation(self, sample: Sample[Transitions]) -> Observation:
        return named_parts(self._context.device.upload(sample.records.next_observations), self._spaces)

    def batch(self, sample: Sample[Transitions], next_observation: Observation | None) -> TransitionBatch:
        """With any bonus in its returns, and those normalised."""
        context = self._context
        count = len(sample.weights)
        shard = [*sample.records, sample.weights[context.parallel.shard(count)]]
        before, actions, returns, discounts, after, weights = context.device.upload_all(shard)
        if bonus := self._bonus:
            own = before, actions, after
            unscaled = bonus.train(own, count) if bonus.is_trained else bonus.unscaled([own], count)
            if bonus.has_update:
                gather = context.parallel.all_gather
                bonus.update((gather(before, count), gather(actions, count), gather(after, count)))
            returns = returns + bonus.scaled(unscaled, returns, discounts == 0, count)
        observation = named_parts(before, self._spaces)
        returns = _normalized(context, returns, count)
        next_observation = next_observation or named_parts(after, self._spaces)
        return TransitionBatch(observation, actions, returns, discounts, next_observation, weights)


class SequenceBatches:
    def __init__(self, context: Context, layout: SequenceLayout) -> None:
        self._context = context
        self._layout = layout
        self.reader = SequenceReader(layout)

    def frames(self, sample: Sample[Sequences]) -> Array:
        return sample.records.frames[:, -1]

    def batch(self, sample: Sample[Sequences], _: Observation | None) -> SequenceBatch:
        context = self._context
        spaces = self._layout.spaces
        burn_in = self._layout.burn_in
        shard = context.parallel.shard(len(sample.weights))
        frames, rows, states = sample.records
        columns = {name: rows[name].copy() for name in rows.dtype.names or ()}
        if not spaces.continuous:
            columns |= {name: columns[name].astype(np.int64) for name in ("action", "previous_action")}
        offsets = frames.shape[1] * np.arange(len(frames))[:, None, None]
        columns["index"] = offsets + stack_indices(rows["first"], spaces.stack)
        columns["discount"] = np.float32(context.gamma) * ~rows["terminated"]
        state = {name: states[name].copy() for name in states.dtype.names or ()}
        arrays = [frames.reshape(-1, *spaces.frame_shape), sample.weights[shard], *columns.values(), *state.values()]
        pixels, weights, *uploaded = context.device.upload_all(arrays)
        of = dict(zip(columns, uploaded, strict=False))

        def time_step(times: slice) -> TimeStep:
            names = "index", "first", "previous_action", "previous_reward"
            index, *rest = (of[name][:, times].flatten(0, 1) for name in names)
            return TimeStep(named_parts(stacks(pixels, index), spaces), *rest)

        learned = slice(burn_in, -1)
        return SequenceBatch(
            policy_state=dict(zip(state, uploaded[len(columns) :], strict=True)),
            burn_in=time_step(slice(burn_in)) if burn_in else None,
            steps=time_step(slice(burn_in, None)),
            actions=of["action"][:, learned],
            rewards=_normalized(context, of["reward"][:, learned], len(sample.weights)),
            discounts=of["discount"][:, learned],
            is_step=of["is_step"][:, learned],
            weights=weights,
        )


@torch.no_grad()
def _normalized(context: Context, rewards: Tensor, batch_size: int) -> Tensor:
    if scaler := context.agent.reward_scaler:
        if context.fits_statistics:
            of_all_ranks = context.parallel.all_gather(rewards, batch_size)
            scaler.fit(of_all_ranks, of_all_ranks)
        return scaler(rewards)  # type: ignore[no-any-return]
    return rewards
