"""The defaults suit rewards, observations and actions of any size."""

import gymnasium
import numpy as np
import pytest
import torch

import joyride
from joyride import InputError
from joyride.config import layers
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.normalization import RewardScaler
from joyride.storage import migrate
from tests.making import SMALL_Q, config_for, train

AIM, CARTPOLE = f"{__name__}:Aim", f"{__name__}:large_cartpole"
OWN_PRESETS = ["ppo-fast", "ppo-gpu", "ppo-grid", "ppo-vector", "dqn-fast", "ppo-icm"]
HALF_BOUNDED = {"env.kwargs": {"low": 5, "high": 1e30, "best": 8}}
QUICK_PPO = {"algo.lr": {"start": 0.02, "end": 0}, "algo.rollout_steps": 32}  # only a bias can learn here


class Aim(gymnasium.Env):
    """One step, which pays `offset` less the distance from the best action."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, low=-1, high=1, best=0.5, offset=0):
        self.action_space = gymnasium.spaces.Box(low, high, (1,), np.float32)
        self.best, self.offset = best, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), self.offset - abs(float(action[0]) - self.best), True, False, {}


def large_cartpole():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 1e4 * reward)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    return gymnasium.wrappers.TransformObservation(env, lambda observation: 1000 * (observation + 1), space)


def greedy_action(folder):
    return joyride.load(folder, allow_import=True).act(np.float32([0]), greedy=True)[0]


@pytest.mark.parametrize("preset", OWN_PRESETS)
def test_joyrides_own_presets_normalise_vectors_and_unclipped_rewards(preset):
    config = config_for("CartPole-v1", preset)
    assert config.net.normalize_vectors
    assert config.algo.normalize_rewards
    assert not config_for("pong", preset).algo.normalize_rewards
    assert config_for("pong", preset, {"env.clip_rewards": False}).algo.normalize_rewards


@pytest.mark.parametrize("preset", ["ppo", "a2c", "dqn", "pqn"])
def test_published_presets_do_not(preset):
    config = config_for("CartPole-v1", preset)
    assert (config.net.normalize_vectors, config.algo.normalize_rewards) == (False, False)


@pytest.mark.parametrize("around_zero", [False, True])
@pytest.mark.parametrize("rewards", [[1000.0, 1000.5], [0.0] * 999 + [4.0, 5.0]], ids=["offset", "rare"])
def test_normalised_rewards_keep_their_ratios(rewards, around_zero):
    rewards, scaler = torch.tensor(rewards), RewardScaler(around_zero, clamps=False)
    scaler.fit(rewards, rewards)
    good, better = scaler(rewards)[-2:].tolist()
    assert good / better == pytest.approx(float(rewards[-2] / rewards[-1]), rel=1e-5)


def test_a_rare_reward_in_a_rollout_is_not_magnified():
    rewards, scaler = torch.tensor([0.0] * 99 + [50.0]), RewardScaler(around_zero=False, clamps=False)
    scaler.fit(rewards, rewards)
    assert scaler(rewards)[-1].item() == pytest.approx(1)


def test_ppo_mujoco_clamps_as_its_source_does():
    assert config_for("Pendulum-v1", "ppo-mujoco").algo.clamp_rewards
    rewards, scaler = torch.tensor([1000.0, 1000.5]), RewardScaler(around_zero=False, clamps=True)
    scaler.fit(rewards, rewards)
    assert scaler(rewards).tolist() == [10, 10]


@pytest.mark.parametrize(
    ("env", "preset", "given", "expected"),
    [
        ("pong", "rainbow", {}, (False, -10, 10)),
        ("CartPole-v1", "rainbow", {}, (True, -67, 67)),  # 2 / (1 - 0.99³)
        ("CartPole-v1", "rainbow", {"algo.n_step": [[0, 9], [5, 3]]}, (True, -67, 67)),
        ("CartPole-v1", "rainbow", {"algo.gamma": [[0, 0.5], [5, 0.99]]}, (True, -114, 114)),  # 2 × 100 / 1.75
        ("CartPole-v1", "rainbow", {"algo.gamma": 0}, (True, -10, 10)),
        ("CartPole-v1", "dqn-fast", {"algo.distributional": True, "algo.value_max": 100}, (False, -10, 100)),
    ],
)
def test_c51s_support_fits_the_rewards(env, preset, given, expected):
    algo = config_for(env, preset, given).algo
    assert (algo.normalize_rewards, algo.value_min, algo.value_max) == expected


@pytest.mark.parametrize("given", [{"algo.gamma": 1}, {"algo.normalize_rewards": False}])
def test_c51_is_refused_where_no_support_follows(given):
    with pytest.raises(InputError, match=r"set algo\.value_min and algo\.value_max"):
        config_for("CartPole-v1", "rainbow", given)


@pytest.mark.parametrize(("option", "given"), [("icm", {"algo.bonus": "icm"}), ("drq", {"drq.enabled": True})])
@pytest.mark.parametrize("env", ["pong", "tests.toys:SlidingCatch"])
def test_ppo_icm_and_ppo_drq_are_the_default_preset_with_their_option(env, option, given):
    named, default = config_for(env, f"ppo-{option}"), config_for(env, None, given)
    assert layers.to_values(named) | {"preset": default.preset} == layers.to_values(default)


def test_a2c_yarlp_has_the_settings_behind_its_breakout_curve():
    measured = {"algo.lr": {"start": 7e-4, "end": 0}, "algo.max_grad_norm": 1, "algo.gae_lambda": 1}
    measured |= {"net.scale_pixels": False}
    assert config_for("breakout", "a2c-yarlp") == config_for("breakout", "a2c-yarlp", measured)


def test_sac_is_refused_a_box_without_a_range(tmp_path):
    with pytest.raises(InputError, match=r"lacks a bound.*env\.action_range"):
        train(tmp_path / "run", AIM, "sac", HALF_BOUNDED, steps=32)
    assert not (tmp_path / "run").exists()


def test_the_action_range_scales_a_dimension_that_lacks_a_bound():
    config = config_for(AIM, "sac", HALF_BOUNDED | {"env.action_range": "0,20"})
    action = EnvironmentMaker(config.env).adapter.action
    assert [action([chosen])[0] for chosen in (-1, 0, 1)] == [5, 10, 20]


def test_an_earlier_run_keeps_its_actions_its_clamp_and_its_bonus():
    values = migrate.config({"env.observation": "auto"}, version=2)
    assert (values["env.action_range"], values["algo.clamp_rewards"], values["bonus.balance"]) == ([-1, 1], True, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "given", "steps"),
    [
        (None, {"env.kwargs": {"offset": 1000}} | QUICK_PPO, 8192),
        (None, HALF_BOUNDED | QUICK_PPO, 8192),
        (
            "sac",
            HALF_BOUNDED | SMALL_Q | {"env.action_range": "5,10", "algo.steps_per_update": 1, "algo.lr": 3e-3},
            1500,
        ),
    ],
)
def test_the_best_box_action_is_found(tmp_path, preset, given, steps):
    train(tmp_path, AIM, preset, given, steps=steps)
    assert greedy_action(tmp_path) == pytest.approx(given["env.kwargs"].get("best", 0.5), abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("preset", [None, "dqn-fast"])
def test_large_rewards_and_observations_are_learned_from(tmp_path, preset):
    assert train(tmp_path, CARTPOLE, preset, steps=30_000, seed=1).score_last20 > 100 * 1e4
