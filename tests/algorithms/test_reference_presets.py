"""The figures of the four reference experiments."""

import math

import pytest
import torch
from torch import nn

from joyride.envs.catalog import EnvironmentMaker
from joyride.learner.curiosity import CuriosityNetwork
from joyride.learner.replay_learner import UpdateClock
from joyride.networks.weights import build_network
from tests.making import config_for

DUELING = {"algo.dueling": True}
NATURE = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64
PARL = (4 * 25 + 1) * 32 + (32 * 25 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64


def network_of(preset, given=None, env="pong", initialize=False):
    config = config_for(env, preset, given)
    return build_network(config, EnvironmentMaker(config.env).spaces, initialize)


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
    config = config_for("pong", "dqn-parl")
    algo, clock = config.algo, UpdateClock(config)
    for count in (0, 250_000, 899_999, 966_666, 966_668, 5_000_000):
        assert algo.epsilon.at(count, config.steps) == pytest.approx(max(1 - count / 1e6, 0.1))
        rate = algo.lr.at_update(count, clock.step_of(count), config.steps)
        assert rate == pytest.approx(max(3e-4 * (1 - count / 1e6), 1e-5))
    assert [update + 1 for update in range(6000) if clock.refreshes_target(update)] == [2500, 5000]
    assert (config.steps - config.replay.warmup_steps, clock.step_of(0)) == (10_000_000, 50_004)
    assert (config.eval.every_steps, config.eval.episodes, config.eval.epsilon, config.eval.seed) == (100_000, 3, 0, 6)


def test_chainerrls_target_period_is_in_steps_and_beta_spans_the_run():
    config = config_for("pong", "rainbow-chainerrl", {"steps": "2M"})
    clock = UpdateClock(config)
    assert [clock.step_of(update) for update in range(8000) if clock.refreshes_target(update)] == [32_000, 48_000]
    assert [config.replay.beta.at(step, config.steps) for step in (0, 10**6, 2 * 10**6)] == [0.4, 0.7, 1]
    assert (config.algo.lr.at(0, 1), config.algo.optimizer_eps, config.algo.epsilon.highest) == (1e-4, 1.5e-4, 0)
    assert (config.replay.normalize, config.replay.warmup_steps, config.algo.n_step) == ("memory", 20_000, 3)


def test_the_protocols_of_the_two_a2cs():
    rlpyt, yarlp = config_for("pong", "a2c-rlpyt"), config_for("pong", "a2c-yarlp")
    assert (rlpyt.steps / rlpyt.eval.every_steps, rlpyt.round_steps, rlpyt.algo.lr.at(10**7, 1)) == (100, 160, 3e-4)
    assert (rlpyt.env.max_episode_frames, rlpyt.eval.max_episode_frames / 4) == (400_000, 27_000)
    assert (rlpyt.env.life_loss, rlpyt.env.fire_on_reset, rlpyt.env.resize) == (False, False, "linear")
    assert (rlpyt.checkpoint.every_steps, rlpyt.checkpoint.keep) == (rlpyt.eval.every_steps, 3)
    assert (yarlp.round_steps, yarlp.algo.lr.at(10**7, 1), yarlp.algo.gae_lambda) == (80, 5e-4, 0.98)
    assert (yarlp.log.every_steps, yarlp.checkpoint.every_steps, yarlp.eval.best_by) == (10_000, 50_000, "training")


def test_the_driving_studys_ppo():
    config = config_for("Pendulum-v1", "ppo-icm")
    policy, _ = network_of("ppo-icm", env="Pendulum-v1")(torch.rand(2, 1, 3))
    assert policy.log_deviation.exp().flatten().tolist() == pytest.approx([0.5, 0.5])
    assert not policy.log_deviation.requires_grad
    assert CuriosityNetwork(config, EnvironmentMaker(config.env).spaces).state[-1].out_features == 6
    assert (config.net.hidden, config.icm.batch_size, config.icm.capacity) == ((128, 128), 256, 100_000)
    assert config_for("tests.envs:SlidingCatch", "ppo-drq").drq.pad == 2
    assert config_for("Pendulum-v1").preset == "ppo-continuous"
