"""Needs only torch, NumPy, pydantic and tomli-w, so that it runs on a bare GPU machine."""

import numpy as np
import pytest
import torch

from joyride.core import recipes
from joyride.core.experience import Rollout
from joyride.core.settings import Layer
from joyride.core.spaces import Spaces
from joyride.core.transitions import Sample, Transitions
from joyride.learner.on_policy import OnPolicyLearner
from joyride.learner.q_learning import QLearner

SPACES = Spaces((1, 42, 42), 4, 3)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class RandomSource:
    def samples(self, updates, batch_size, beta):
        for update in updates:
            rng = np.random.default_rng(update)
            before, after = rng.integers(256, size=(2, batch_size, 4, 1, 42, 42), dtype=np.uint8)
            returns, discounts, weights = rng.random((3, batch_size), np.float32)
            yield Sample(
                Transitions(before, rng.integers(3, size=batch_size), returns, discounts, after), weights, None
            )

    def update_priorities(self, sample, priorities):
        assert priorities.dtype == np.float32


def learn(preset, device, bfloat16=False):
    given = {"env.id": "pong", "env.kind": "atari", "preset": preset, "env.count": 4, "algo.rollout_steps": 8}
    given |= {"net.hidden": 32, "layout.device": device, "learner.bfloat16": bfloat16, "learner.threads": 1}
    config = recipes.new_config([Layer("test", given)])
    if config.uses_replay:
        learner = QLearner(config, SPACES)
        learner.learn(RandomSource(), range(2))
        return learner.descent, learner.descent.metrics()
    rng, learner = np.random.default_rng(0), OnPolicyLearner(config, SPACES)
    frames = rng.integers(256, size=(40, 1, 42, 42), dtype=np.uint8)
    indices, floats = rng.integers(40, size=(2, 8, 4, 4), dtype=np.int32), -rng.random((3, 8, 4), np.float32)
    rollout = Rollout(
        frames, *indices, rng.integers(3, size=(8, 4)), *floats, *(rng.random((2, 8, 4)) < 0.1), np.arange(4)
    )
    return learner.descent, learner.learn(rollout, 0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("preset", ["ppo-fast", "a2c", "rainbow"])
def test_bfloat16_is_close_to_float32_and_trains_every_parameter(preset, device):
    descent, metrics = learn(preset, device, bfloat16=True)
    exact = learn(preset, device)[1]["loss"]
    assert metrics["loss"] != exact
    assert metrics["loss"] == pytest.approx(exact, rel=0.05)
    assert all(parameter.grad.any() and parameter.dtype == torch.float32 for parameter in descent.network.parameters())


@needs_gpu
@pytest.mark.parametrize("preset", ["ppo-fast", "a2c", "rainbow"])
def test_cuda_repeats_itself_agrees_with_the_cpu_and_its_state_moves_there(preset):
    (descent, metrics), (on_cpu, expected) = learn(preset, "cuda"), learn(preset, "cpu")
    assert next(descent.network.parameters()).is_cuda
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=0.01)
    assert descent.weights(0).sha256() == learn(preset, "cuda")[0].weights(0).sha256()
    on_cpu.load_state_dict(descent.state_dict())
    assert on_cpu.weights(0).sha256() == descent.weights(0).sha256()
