"""The learner of the Q-learning family: batches from replay in, updated weights and priorities out."""

import contextlib
import copy
import math
import time
from fractions import Fraction

import numpy as np

from joyride.agents.networks import export_weights, load_weights
from joyride.agents.q_network import QNetwork
from joyride.agents.td_errors import td_losses
from joyride.core import seeds
from joyride.core.config import Config
from joyride.core.experience import State, Weights
from joyride.core.spaces import Spaces
from joyride.core.transitions import Sample, Source
from joyride.learner.descent import Descent, Diverged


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
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = config
        self.clock = UpdateClock(config)
        self.descent = Descent(config, spaces)
        assert isinstance(self.descent.network, QNetwork)
        self.online = self.descent.network
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.busy_seconds = 0.0  # spent on updates, and not waiting for batches

    def learn(self, source: Source, updates: range) -> None:
        config = self._config
        beta = config.replay.beta.at(self.clock.step_of(updates.start), config.steps)
        samples = source.samples(updates, config.algo.minibatch_size, beta)
        with self.descent.device.computing(), contextlib.closing(samples):
            for offset, sample in enumerate(samples):
                started = time.perf_counter()
                self._update(updates[offset], sample, source, observe=offset == 0)
                self.busy_seconds += time.perf_counter() - started

    def state_dict(self) -> State:
        return self.descent.state_dict() | {"target": export_weights(self.target, 0).arrays}

    def load_state_dict(self, state: State) -> None:
        self.descent.load_state_dict(state)
        load_weights(self.target, Weights(0, state["target"]))

    def _update(self, update: int, sample: Sample, source: Source, observe: bool) -> None:
        config, device = self._config, self.descent.device
        batch = {name: device.upload(array) for name, array in vars(sample.transitions).items()}
        if observe:
            self.online.inputs.observe(batch["observations"][:, -1])
        if self.descent.updates == 0:  # the target starts from the first pixel statistics and any initial model
            self.target.load_state_dict(self.online.state_dict())
        if config.algo.noisy:
            rng = seeds.generator(config.seed, seeds.Stream.LEARNER_NOISE, update)
            self.online.set_noise(rng)
            self.target.set_noise(rng)
        with device.autocast():
            td = td_losses(self.online, self.target, config.algo, **batch)
        loss = (device.upload(sample.weights) * td.losses).mean()
        terms = {"loss": loss, "q_value": td.q_values.mean(), "td_error": td.priorities.mean()}
        self.descent.step(terms, self.clock.step_of(update))
        if self.clock.refreshes_target(update):
            self.target.load_state_dict(self.online.state_dict())
        if config.replay.prioritized:
            priorities = td.priorities.cpu().numpy()
            if not np.isfinite(priorities).all():
                raise Diverged("loss", self.descent.updates)
            source.update_priorities(sample, priorities)
