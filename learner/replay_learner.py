"""The learner of the Q-learning family: batches from replay in, updated weights and priorities out."""

import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from torch import Tensor

from ..algorithms.custom_loss import CustomLoss, QBatch
from ..algorithms.value_losses import Batch, mean_of, td_losses
from ..config.schema import Config
from ..core import seeds
from ..core.experience import State, Weights
from ..core.spaces import Array, Spaces
from ..core.transitions import Sample, Source
from ..networks.q_network import QNetwork
from ..networks.weights import export_weights, load_weights
from .augmentation import draw_shifts
from .context import Descent, Diverged
from .curiosity import Curiosity
from .lookahead import Lookahead


class UpdateClock:
    """Ties each update to the agent step at which it falls due, so the replay ratio and the target period hold for
    any number of environments, on any hardware, and across resumes."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._steps_per_update = Fraction(str(config.algo.steps_per_update))

    def due_in(self, round_index: int) -> range:
        steps = (round_index * self._config.round_steps, (round_index + 1) * self._config.round_steps)
        first, last = (max(0, step - self._config.replay.warmup_steps) // self._steps_per_update for step in steps)
        return range(first, last)

    def step_of(self, update: int) -> int:
        return self._config.replay.warmup_steps + math.floor((update + 1) * self._steps_per_update)

    def refreshes_target(self, update: int) -> bool:
        algo = self._config.algo
        if algo.target_every_updates:
            return (update + 1) % algo.target_every_updates == 0
        return self.step_of(update) // algo.target_every_steps > self.step_of(update - 1) // algo.target_every_steps


class QLearner:
    def __init__(self, config: Config, spaces: Spaces, rank: int = 0) -> None:
        self._config = config
        self._custom_loss = CustomLoss(config.algo.custom_loss) if config.algo.custom_loss else None
        self.clock = UpdateClock(config)
        self.descent = Descent(config, spaces, rank)
        assert isinstance(self.descent.network, QNetwork)
        self.online = self.descent.network
        self.target = copy.deepcopy(self.online).requires_grad_(False).eval()
        self._curiosity = Curiosity(config, spaces, self.descent) if config.icm.enabled else None
        self._td_losses = self.descent.device.compiled(td_losses)
        # With one thread either way, looking ahead changes no bit.
        self._looks_ahead = config.can_look_ahead and config.learner.threads == 1 and not self.descent.device.is_cuda
        self.busy_seconds = 0.0  # spent on updates, and not waiting for batches

    def learn(self, source: Source, updates: range) -> None:
        config = self._config
        beta = config.replay.beta.at(self.clock.step_of(updates.start), config.steps)
        samples = source.samples(updates, config.algo.minibatch_size, beta)
        ahead = Lookahead(samples, self._target_output)
        with self.descent.learning(), contextlib.closing(ahead):
            for offset, (sample, target_output) in enumerate(ahead):
                started, update = time.perf_counter(), updates[offset]
                terms = self._forward(update, sample, target_output, source, observe=offset == 0)
                refreshes_target = self.clock.refreshes_target(update)
                if self._looks_ahead and not refreshes_target:
                    ahead.start_next()
                self.descent.step(terms, self.clock.step_of(update), len(sample.weights))
                if refreshes_target:
                    self.target.load_state_dict(self.online.state_dict())
                self.busy_seconds += time.perf_counter() - started

    def state_dict(self) -> State:
        curiosity = {"curiosity": self._curiosity.state_dict()} if self._curiosity else {}
        return self.descent.state_dict() | {"target": export_weights(self.target, 0).arrays} | curiosity

    def load_state_dict(self, state: State) -> None:
        self.descent.load_state_dict(state)
        load_weights(self.target, Weights(0, state["target"]))
        if self._curiosity:
            self._curiosity.load_state_dict(state["curiosity"])

    def _target_output(self, sample: Sample) -> Tensor:
        with self.descent.device.autocast():
            return self.target(self.descent.device.upload(sample.transitions.next_observations))  # type: ignore[no-any-return]

    def _forward(
        self, update: int, sample: Sample, target_output: Tensor | None, source: Source, observe: bool
    ) -> dict[str, Tensor]:
        """Sends the sample's priorities, and returns the means of its loss terms."""
        config, device, team, count = self._config, self.descent.device, self.descent.team, len(sample.weights)
        columns = *vars(sample.transitions).values(), sample.weights
        *uploaded, weights = device.upload_all([column[team.rows(count)] for column in columns])
        batch = self._prepared(sample, Batch(*uploaded), observe)
        if self.descent.updates == 0:  # the target starts from the first statistics and any initial model
            self.target.load_state_dict(self.online.state_dict())
        if config.algo.noisy:
            rng = seeds.generator(config.seed, seeds.Stream.LEARNER_NOISE, update)
            self.online.set_noise(rng)
            self.target.set_noise(rng)
        with device.autocast():
            terms = self._losses(batch, target_output, count, self.clock.step_of(update))
        weighted = terms | {"loss": weights * terms["loss"]}
        if config.replay.prioritized:
            errors = device.download(team.joined(terms.get("td_error", terms["loss"]), count).abs())
            source.update_priorities(sample, functools.partial(_finite, errors, self.descent.updates + 1))
        return {name: term.mean() for name, term in weighted.items()}

    def _prepared(self, sample: Sample, batch: Batch, observe: bool) -> Batch:
        """This learner's rows, with the curiosity bonus in their returns, and those normalised."""
        device, team, count = self.descent.device, self.descent.team, len(sample.weights)
        if observe:
            frames = device.upload(sample.transitions.observations[:, -1])
            self.online.observe(frames)
            if self._curiosity:
                self._curiosity.network.observe(frames)
        if self._curiosity:
            bonuses = self._curiosity.update(batch.observations, batch.actions, batch.next_observations, count)
            self.descent.record({"icm_bonus": bonuses.mean()}, count)
            batch = batch._replace(returns=batch.returns + bonuses)
        if self.online.rewards is not None:
            self.online.rewards.observe(team.joined(batch.returns, count)[:, None])
            batch = batch._replace(returns=self.online.rewards(batch.returns))
        return batch

    def _losses(self, batch: Batch, target_output: Tensor | None, count: int, agent_steps: int) -> dict[str, Tensor]:
        """Each term has a value for each transition."""
        config = self._config
        copies = config.drq.copies if config.drq.enabled else 1
        drawn: Sequence[Tensor | None] = [None, None]
        if config.drq.enabled:
            drawn = draw_shifts(config, self.descent, 2 * copies, count)
        shifts, next_shifts = drawn[:copies], drawn[copies:]

        def standard(shifts: Sequence[Tensor | None]) -> dict[str, Tensor]:
            target = self.target if target_output is None else lambda *_: target_output
            td = self._td_losses(self.online, target, config.algo, batch, shifts, next_shifts)
            return {"loss": td.losses, "q_value": td.q_values, "td_error": td.priorities}

        if self._custom_loss is None:
            return standard(shifts)
        each = []
        for shift, next_shift in zip(shifts, next_shifts, strict=True):
            online = functools.partial(self.online, shifts=shift)
            target = functools.partial(self.target, shifts=next_shift)
            each.append(
                self._custom_loss(QBatch(online, target, *batch, agent_steps, functools.partial(standard, [shift])))
            )
        return {name: mean_of([terms[name] for terms in each]) for name in each[0]}


def _finite(errors: Callable[[], Array], updates: int) -> Array:
    if not np.isfinite(arrived := errors()).all():
        raise Diverged("loss", updates)
    return arrived
