"""The figures of the four reference experiments."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from joyride.algorithms.icm import ICM
from joyride.envs.simulators.atari.environment import Atari
from joyride.runtime.roles import build_network
from tests.learner.target_refreshes import schedule_of, target_refreshes
from tests.making import config_for, spaces_of

DUELING = {"algo.dueling": True}
NATURE = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
PARL = (4 * 25 + 1) * 32 + (32 * 25 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64


def network_of(preset, given=None, env="pong", initialize=False):
    config = config_for(env, preset, given)
    return build_network(config, spaces_of(config), initialize)


@pytest.mark.parametrize(
    ("preset", "given", "size", "features", "parameters"),
    [
        ("a2c-rlpyt", {}, (104, 80), 6912, (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + 6913 * 512 + 513 * 7),
        ("a2c-yarlp", {}, (84, 84), 7744, NATURE + 2 * 7745 * 512 + 513 * 7),
        ("dqn-parl", {}, (84, 84), 6400, PARL + 6401 * 6),
        ("dqn-parl", {"algo.double": True}, (84, 84), 6400, PARL + 6401 * 6),
        ("dqn-parl", DUELING, (84, 84), 6400, PARL + 2 * 6401 * 512 + 513 * 7),
        ("rainbow-chainerrl", {}, (84, 84), 3136, NATURE + 2 * (3137 * 1024 + 513 * 7 * 51)),
    ],
)
def test_feature_sizes_and_parameter_counts(preset, given, size, features, parameters):
    network = network_of(preset, given)
    assert network.encode(torch.zeros(1, 4, 1, *size, dtype=torch.uint8)).shape == (1, features)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


def test_same_padding_puts_the_odd_pixel_after_as_tensorflow_does():
    given = {"net.convolutions": [{"channels": 1, "kernel": 4, "stride": 2, "padding": "same"}], "env.size": 3}
    network = network_of("a2c-yarlp", given | {"env.stack": 1})
    convolution = next(layer for layer in network.encoder if isinstance(layer, nn.Conv2d))
    nn.init.ones_(convolution.weight), nn.init.zeros_(convolution.bias)
    # Padded to 6 by 1 before and 2 after, the windows cover rows and columns 0 to 2, and 1 to 2.
    assert network.encoder(torch.arange(9.0).view(1, 1, 3, 3)).tolist() == [[36, 27, 33, 24]]


def test_initial_scales():
    yarlp, parl = network_of("a2c-yarlp", initialize=True), network_of("dqn-parl", initialize=True)
    assert yarlp.hidden[0].weight.abs().max().item() == pytest.approx(math.sqrt(6 / (7744 + 512)), rel=1e-3)
    assert yarlp.policy_head.weight.abs().max().item() == pytest.approx(0.01 * math.sqrt(6 / 518), rel=0.02)
    assert yarlp.value_head.weight.abs().max().item() == pytest.approx(math.sqrt(6 / 513), rel=0.02)
    assert parl.action_head.weight.std().item() == pytest.approx(math.sqrt(2 / 6400), rel=0.02)
    assert parl.encoder[3].weight.std().item() == pytest.approx(math.sqrt(2 / 800), rel=0.02)


def test_parls_schedules_count_steps_and_updates_as_its_own_do():
    config = config_for("CartPole-v1", "dqn-parl")
    algo, schedule = config.algo, schedule_of(config)
    for count in (0, 250_000, 899_999, 966_666, 966_668, 5_000_000):
        assert algo.epsilon.at(count, config.steps) == pytest.approx(max(1 - count / 1e6, 0.1))
        rate = algo.lr.at_update(count, schedule.progress(count).agent_steps, config.steps)
        assert rate == pytest.approx(max(3e-4 * (1 - count / 1e6), 1e-5))
    assert [at.index + 1 for at in target_refreshes(config, 6000)] == [2500, 5000]
    assert (config.steps - config.replay.warmup_steps, schedule.progress(0).agent_steps) == (10_000_000, 50_004)


def test_chainerrls_target_period_is_in_steps_and_beta_spans_the_run():
    config = config_for("CartPole-v1", "rainbow-chainerrl", {"steps": "2M"})
    assert [at.agent_steps for at in target_refreshes(config, 8000)] == [32_000, 48_000]
    assert [config.replay.beta.at(step, config.steps) for step in (0, 10**6, 2 * 10**6)] == [0.4, 0.7, 1]
    assert config.algo.epsilon.highest == 0


def test_the_driving_studys_ppo():
    config = config_for("Pendulum-v1", "ppo-icm")
    policy, _ = network_of("ppo-icm", env="Pendulum-v1")(torch.rand(2, 1, 3))
    assert policy.log_std.exp().flatten().tolist() == pytest.approx([0.5, 0.5])
    assert not policy.log_std.requires_grad
    assert ICM(config.net, spaces_of(config), **config.algo.bonus_kwargs).state[-1].out_features == 6
    assert (config.bonus.batch_size, config.bonus.capacity) == (256, 100_000)
    assert config_for("tests.toys:SlidingCatch", "ppo-drq").drq.pad == 2
    assert config_for("Pendulum-v1").preset == "ppo-continuous"


@pytest.mark.parametrize(
    ("preset", "beta", "norm"), [("rainbow", 0.52, 10), ("der", 1, 10), ("rainbow-chainerrl", 1, 0)]
)
def test_each_rainbow_has_its_origins_last_beta_and_clipping(preset, beta, norm):
    config = config_for("pong", preset)
    assert (config.replay.beta.at(config.steps, config.steps), config.algo.max_grad_norm) == pytest.approx((beta, norm))


def test_chainerrls_convolutions_start_lecun_normal_and_its_noisy_layers_uniform():
    network = network_of("rainbow-chainerrl", {"net.hidden": 8}, initialize=True)
    assert network.encoder[2].weight.std().item() == pytest.approx(math.sqrt(1 / 512), rel=0.02)
    assert network.encoder[2].bias.tolist() == pytest.approx([0.1] * 64)
    assert network.hidden[0].weight.abs().max().item() == pytest.approx(math.sqrt(1 / 3136), rel=0.01)


def test_parls_greedy_evaluation_plays_every_life_of_breakout():
    config = config_for("breakout", "dqn-parl")
    game = Atari(config.env, np.random.default_rng(0))
    game.reset()
    steps = []
    while len(steps) < 1000 and not (steps and steps[-1].terminated):
        steps.append(game.step(0))  # NOOP, which never serves
    assert (steps[-1].terminated, sum(step.life_lost for step in steps)) == (True, 4)
