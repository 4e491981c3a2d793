"""A saved model plays as it did in its run, and a folder gives the right one."""

import enum

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation

import joyride
from tests.envs import Counter
from tests.making import train

TINY = {"env.count": 2, "algo.rollout_steps": 16}
ROUND = 32


class Projection(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.directions = [torch.randn(shape[0], 32)]

    def forward(self, inputs):
        return (inputs @ self.directions[0] * 50).sin() * 1000


class UnseededProjection(Projection):
    def __init__(self, shape):
        super().__init__(shape)
        self.directions = [torch.tensor(np.random.default_rng().normal(size=(shape[0], 32))).float()]


class Colour(enum.Enum):
    RED = 0


class Keyed(Counter):
    keys = ((0, (1, "a")), (np.int64(2), (3, "b")))

    def __init__(self):
        self.observation_space = gymnasium.spaces.Dict({key: gymnasium.spaces.Discrete(2) for key in self.keys})

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.keys, 1), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class KeyedByColour(Keyed):
    keys = (Colour.RED,)


def normalized():
    return gymnasium.wrappers.TimeLimit(NormalizeObservation(Counter()), 9)


def frozen():
    env = NormalizeObservation(Counter())
    env.update_running_mean = False
    return env


def test_a_model_keeps_the_constants_that_its_encoder_drew(tmp_path):
    run = tmp_path / "run"
    train(run, "CartPole-v1", "a2c", TINY, encoder=Projection, seed=1, steps=ROUND)
    observation = np.float32([0.1, 0.2, 0.1, 0.3])
    outputs = []
    for path in (run / "final.safetensors", next(run.glob("checkpoints/0*"))):
        policy = joyride.load(path, allow_import=True)
        policy.act(observation)
        outputs.append(policy.outputs()["value"])
    assert outputs[0] == outputs[1]
    with pytest.raises(joyride.InputError, match="--seed 1"):
        train(tmp_path / "next", "CartPole-v1", "a2c", TINY, encoder=Projection, init_from=run, steps=ROUND)


def test_an_encoder_whose_constants_no_other_process_could_draw_is_refused(tmp_path):
    with pytest.raises(joyride.InputError, match="register_buffer"):
        train(tmp_path, "CartPole-v1", "a2c", TINY, encoder=UnseededProjection, steps=ROUND)


@pytest.mark.parametrize(("env", "wrappers"), [(normalized, []), (Counter, [NormalizeObservation])])
def test_running_statistics_in_a_wrapper_are_refused(tmp_path, env, wrappers):
    with pytest.raises(joyride.InputError, match=r"NormalizeObservation.*net\.normalize_vectors"):
        train(tmp_path, env, "a2c", TINY | {"env.wrappers": wrappers}, steps=ROUND)


def test_frozen_statistics_are_taken(tmp_path):
    assert train(tmp_path, frozen, "a2c", TINY, steps=ROUND).agent_steps == ROUND


def test_a_loaded_policy_takes_tuples_and_numpy_numbers_as_keys(tmp_path):
    train(tmp_path, Keyed, "a2c", TINY, steps=ROUND)
    policy = joyride.load(tmp_path)
    assert policy.act(Keyed().reset()[0]) in (0, 1)
    policy.reset()
    assert policy.act_batch({key: [0, 1, 1] for key in Keyed.keys}).shape == (3,)


def test_a_key_that_no_file_can_hold_is_refused_before_training(tmp_path):
    with pytest.raises(joyride.InputError, match="a model file cannot hold"):
        train(tmp_path, KeyedByColour, "a2c", TINY, steps=ROUND)
