"""Each switch changes the weights. That a run with it learns does not show this, since one without it learns too."""

import functools

import numpy as np
import pytest

from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, train

ROUNDS = SMALL_IMAGES | {"env.count": 4, "env.group_size": 4, "algo.rollout_steps": 8, "algo.lr": 0.01}
ROUNDS |= {"env.stack": 2, "net.hidden": 16, "net.init": "torch"}  # where a later layer changes no earlier one's start
Q = ROUNDS | {"replay.capacity": 500, "replay.warmup_steps": 32, "algo.steps_per_update": 16}
Q |= {"algo.epsilon": 0.4, "algo.target_every_steps": 100}
PRIORITIZED = Q | {"replay.prioritized": True}
C51 = Q | {"algo.distributional": True}
ON_POLICY_ICM = {"algo.bonus": "icm", "bonus.batch_size": 8, "bonus.steps_per_update": 32}
VTRACE = ROUNDS | {"algo.vtrace": True, "algo.policy_lag": 1, "algo.optimizer": "adam"}
# A preset, the settings of the run to compare with, and a switch.
SWITCHES = [
    ("dqn", Q | {"algo.lr": 0.1}, {"algo.loss": "huber"}),
    ("dqn", Q, {"algo.double": True}),
    ("dqn", Q, {"algo.dueling": True}),
    ("dqn", Q, {"algo.n_step": 3}),
    ("dqn", Q, {"algo.distributional": True}),
    ("dqn", C51, {"algo.value_max": 2}),
    ("dqn", Q, {"algo.noisy": True}),
    ("dqn", Q | {"algo.noisy": True}, {"algo.noisy_sigma": 1}),
    ("dqn", Q, {"algo.per_actor_epsilon": 7}),
    ("dqn", Q, {"algo.target_every_steps": 30}),
    ("dqn", Q, {"replay.prioritized": True}),
    ("dqn", PRIORITIZED, {"replay.actor_priorities": True}),
    ("dqn", PRIORITIZED, {"replay.normalize": "memory"}),
    ("dqn", Q, {"drq.enabled": True}),
    ("dqn", Q, {"algo.bonus": "icm", "bonus.weight": 1, "bonus.normalize": False}),
    ("dqn", Q, {"algo.normalize_rewards": True}),
    ("ppo", ROUNDS, {"algo.clip": 0.01}),
    ("ppo", ROUNDS, {"algo.clip_value": False}),
    ("ppo", ROUNDS, {"algo.normalize_advantages": False}),
    ("ppo", ROUNDS, {"algo.normalize_rewards": True, "algo.clamp_rewards": True}),  # or Catch's 1 would stay 1
    ("ppo", ROUNDS, {"algo.policy_lag": 1}),
    ("ppo", ROUNDS, {"net.normalize_pixels": True}),
    ("ppo", ROUNDS, {"net.scale_pixels": False}),
    ("ppo", ROUNDS, {"net.shared": False}),
    ("ppo", ROUNDS, {"drq.enabled": True}),
    ("ppo", ROUNDS | {"drq.enabled": True}, {"drq.mode": "drac"}),
    ("ppo", ROUNDS, ON_POLICY_ICM | {"bonus.weight": 1, "bonus.normalize": False}),
    ("a2c", VTRACE, {"algo.vtrace": False}),
    ("a2c", VTRACE, {"algo.vtrace_rho": 0.5}),
    ("a2c", VTRACE, {"algo.vtrace_c": 0.5}),
    ("pqn", ROUNDS, {"algo.q_lambda": 0}),
    ("pqn", ROUNDS, {"net.layer_norm": False}),
]


@pytest.fixture(scope="module")
def hidden_layer(tmp_path_factory):
    @functools.cache
    def trained(preset, *given):
        folder = tmp_path_factory.mktemp("run")
        train(folder, "tests.toys:Catch", preset, dict(given), steps=256)
        return Model.load(folder).weights.arrays["hidden.0.weight"]

    return lambda preset, given: trained(preset, *given.items())


@pytest.mark.parametrize(
    ("preset", "base", "switch"), SWITCHES, ids=[f"{preset}-{next(iter(switch))}" for preset, _, switch in SWITCHES]
)
def test_a_switch_changes_a_layer_that_both_runs_have_by_more_than_rounding(hidden_layer, preset, base, switch):
    assert np.abs(hidden_layer(preset, base | switch) - hidden_layer(preset, base)).max() > 1e-4
