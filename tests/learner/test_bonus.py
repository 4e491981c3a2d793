"""The scale of a reward bonus, and what ICM achieves."""

import copy

import gymnasium
import numpy as np
import pytest
import torch

from joyride.runtime.roles import _build_bonus, build_learner
from joyride.storage.run_folder import RunFolder
from tests.making import SMALL_Q, config_for, lines, spaces_of, train

ICM = {"algo.bonus": "icm"}


def bonus_of(settings, preset="ppo"):
    config = config_for("CartPole-v1", preset, ICM | {"layout.device": "cpu"} | settings)
    spaces = spaces_of(config)
    return _build_bonus(config, spaces, build_learner(config, spaces).context)


def bonuses(bonus, *errors, rewards=None, terminated=None):
    zeros = [0.0] * len(errors)
    return bonus.scaled(*map(torch.tensor, (errors, rewards or zeros, terminated or zeros)), len(errors)).tolist()


@pytest.mark.parametrize(
    ("rewards", "terminated", "task_return"),
    [
        ([0.0, 0.0], [0, 0], 0.5),
        ([-3.0, -3.0], [0, 0], 300),
        ([0.0, 5000.0], [0, 0], 250_000),
        ([0.0, 5000.0], [0, 1], 2500 / 0.51),
        ([0.0, 5000.0], [1, 1], 2500),
        ([2.0, 2.0], [0, 1], 2 / 0.51),
    ],
)
def test_a_balanced_bonus_has_a_mean_of_0_and_the_scale_of_the_return(rewards, terminated, task_return):
    unit = 2 * 0.01 * task_return
    actual = bonuses(bonus_of({}), 1.0, 7.0, rewards=rewards, terminated=terminated)
    assert actual == pytest.approx([-3 / 5 * unit, 3 / 5 * unit], rel=1e-4)


def test_a_checkpoint_keeps_the_scale_of_the_return():
    first, restored = bonus_of({}), bonus_of({})
    bonuses(first, 1.0, 7.0, rewards=[50.0, 0.0])
    restored.load_state_dict(copy.deepcopy(first.state_dict()))
    assert bonuses(restored, 1.0, 7.0) == bonuses(first, 1.0, 7.0)


@pytest.mark.parametrize("unit", [0.01, 1000.0])
def test_errors_are_divided_by_the_root_mean_square_of_all_so_far_also_after_a_checkpoint(unit):
    first, restored = (bonus_of({"bonus.weight": 2, "bonus.balance": False}) for _ in range(2))
    assert bonuses(first, unit, 7 * unit) == pytest.approx([2 / 5, 14 / 5], rel=1e-4)
    restored.load_state_dict(copy.deepcopy(first.state_dict()))
    assert bonuses(restored, 2 * unit) == pytest.approx([4 / 18**0.5], rel=1e-4)  # (1 + 49 + 4) / 3 = 18


def test_without_normalising_the_weight_multiplies_the_plain_error():
    assert bonuses(bonus_of({"bonus.normalize": False, "bonus.weight": 10}), 1.0, 7.0) == pytest.approx([10, 70])


@pytest.mark.parametrize(
    ("preset", "given", "draws"),
    [
        ("a2c", {"algo.rollout_steps": 4, "bonus.steps_per_update": 16, "bonus.batch_size": 8}, 192),
        ("dqn", SMALL_Q, 4 * 32),
    ],
)
def test_the_statistics_count_each_bonus_once_and_nothing_else(tmp_path, preset, given, draws):
    train(tmp_path, "CartPole-v1", preset, ICM | given | {"env.count": 2}, steps=192)
    assert 0 < lines(tmp_path / "metrics.jsonl")[-1]["icm_bonus"] < 4
    state = RunFolder(tmp_path).checkpoints().newest().state()
    assert state["training"]["learner"]["bonus"]["scaler"]["count"] == draws


@pytest.mark.slow
def test_the_default_bonus_gets_ppo_up_the_mountain(tmp_path):
    """Without it, every episode scores -200."""
    train(tmp_path, "MountainCar-v0", None, ICM, steps=60_000, seed=1)
    assert sum(episode["score"] > -200 for episode in lines(tmp_path / "episodes.jsonl")) > 20


class Corridor(gymnasium.Env):
    """Pays 1 at its end. Noise in the observation keeps ICM surprised for as long as an episode lasts."""

    observation_space = gymnasium.spaces.Box(0, 1, (3,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action else -1))
        self.steps += 1
        return self._observation(), float(self.place == 5), self.place == 5, self.steps == 30, {}

    def _observation(self):
        return np.float32([self.place / 5, *self.np_random.random(2)])


@pytest.mark.slow
def test_the_default_bonus_does_not_keep_ppo_from_a_goal(tmp_path):
    assert train(tmp_path, f"{__name__}:Corridor", None, ICM, steps=12_000, seed=1).score_last20 > 0.8
