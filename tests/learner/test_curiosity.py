"""The scale of ICM's bonus, and the runs from before it was normalised."""

import copy

import pytest
import torch

from joyride.runtime.roles import _build_curiosity, build_learner
from joyride.runtime.run_folder import RunFolder
from tests.making import SMALL_Q, config_for, lines, spaces_of, train

ICM = {"icm.enabled": True}


def curiosity_of(settings, preset="ppo"):
    config = config_for("CartPole-v1", preset, ICM | {"layout.device": "cpu"} | settings)
    spaces = spaces_of(config)
    return _build_curiosity(config, spaces, build_learner(config, spaces).context)


def bonuses(curiosity, *errors):
    return curiosity.bonuses(torch.tensor(errors), len(errors)).tolist()


@pytest.mark.parametrize("unit", [0.01, 1000.0])
def test_errors_are_divided_by_the_root_mean_square_of_all_so_far_also_after_a_checkpoint(unit):
    first, restored = (curiosity_of({"icm.weight": 2}) for _ in range(2))
    assert bonuses(first, unit, 7 * unit) == pytest.approx([2 / 5, 14 / 5], rel=1e-4)
    restored.load_state_dict(copy.deepcopy(first.state_dict()))
    assert bonuses(restored, 2 * unit) == pytest.approx([4 / 18**0.5], rel=1e-4)  # (1 + 49 + 4) / 3 = 18


@pytest.mark.parametrize(("preset", "given", "weight"), [("ppo", {"icm.bonus_weight": 10}, 10), ("ppo-icm", {}, 0.01)])
def test_a_bonus_weight_multiplies_the_plain_error(preset, given, weight):
    assert bonuses(curiosity_of(given, preset), 1.0, 7.0) == pytest.approx([weight, 7 * weight])


@pytest.mark.parametrize(
    ("preset", "given", "draws"),
    [
        ("a2c", {"algo.rollout_steps": 4, "icm.steps_per_update": 16, "icm.batch_size": 8}, 192),
        ("dqn", SMALL_Q, 4 * 32),
    ],
)
def test_the_statistics_count_each_bonus_once_and_nothing_else(tmp_path, preset, given, draws):
    train(tmp_path, "CartPole-v1", preset, ICM | given | {"env.count": 2}, steps=192)
    assert 0.1 < lines(tmp_path / "metrics.jsonl")[-1]["icm_bonus"] < 2
    state = RunFolder(tmp_path).checkpoints().newest().state()
    assert state["training"]["learner"]["curiosity"]["scaler"]["count"] == draws


@pytest.mark.slow
def test_the_default_bonus_gets_ppo_up_the_mountain(tmp_path):
    """Without it, every episode scores -200."""
    train(tmp_path, "MountainCar-v0", "ppo-continuous", ICM, steps=60_000, seed=1)
    assert sum(episode["score"] > -200 for episode in lines(tmp_path / "episodes.jsonl")) > 20
