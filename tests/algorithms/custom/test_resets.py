"""Whole runs that reset, anneal, freeze and have several learning rates."""

import numpy as np
import pytest

import joyride
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, lines, resume, train
from tests.simulated_gpu.simulation import simulated_gpu

CYCLE = {"shape": "exponential", "over_steps": 50, "every_steps": 100}
SMALL = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.minibatch_size": 8, "algo.lr": 2**-10}
SMALL |= {"replay.capacity": 1000, "replay.warmup_steps": 64, "algo.steps_per_update": 8, "net.hidden": 8}
SMALL |= {"algo.gamma": {"start": 0.5, "end": 0.9, **CYCLE}}
EXAMPLE = {"algo.name": "examples.resets:ResettingDQN"}
DQN = SMALL | EXAMPLE | {"algo.reset_every_steps": 100, "algo.n_step": {"start": 5, "end": 1, **CYCLE}}
IMAGES = SMALL_IMAGES | DQN | {"net.freeze": "encoder.0", "algo.epsilon": 0.5}


class ResettingSAC(joyride.SAC):
    def setup(self, network, context):
        context.set_lr("critics", joyride.Schedule(start=2**-8, end=0, over_steps=512))

    def after_update(self, network, context, at):
        if at.is_due(100):
            context.reset(network, "critics.0", "temperature")


CASES = {
    "dqn": ("tests.toys:QuickCatch", IMAGES),
    "sac": ("Pendulum-v1", SMALL | {"algo.name": f"{__name__}:ResettingSAC"}),
}


def run(folder, case, given=None, steps=256, **flags):
    env, settings = CASES[case]
    return train(folder, env, None, settings | (given or {}), steps=steps, **flags)


@pytest.mark.parametrize("case", CASES)
def test_a_resume_ends_on_the_same_weights(tmp_path, case):
    run(tmp_path / "parts", case)
    assert (
        resume(tmp_path / "parts", steps=384).weights_sha256 == run(tmp_path / "whole", case, steps=384).weights_sha256
    )


@pytest.mark.parametrize("case", CASES)
def test_one_graph_serves_across_resets_and_gives_the_cpus_bits(tmp_path, case):
    expected = run(tmp_path / "cpu", case, {"net.kernels": False}, device="cpu")
    with simulated_gpu() as gpu:
        result = run(tmp_path / "gpu", case, {"net.kernels": False}, device="cuda")
    assert (gpu.counts.captures.total(), gpu.counts.replays.total()) == (1, result.updates - 2)
    assert result.weights_sha256 == expected.weights_sha256


@pytest.mark.slow
def test_remote_actors_change_no_bit_and_two_learners_only_rounding(tmp_path):
    given = {"algo.optimizer": "sgd", "replay.prioritized": True, "replay.actor_priorities": True}
    alone = run(tmp_path / "alone", "dqn", given)
    assert run(tmp_path / "remote", "dqn", given, actors=1).weights_sha256 == alone.weights_sha256
    run(tmp_path / "two", "dqn", given, actors=1, learners=2)
    one, two = (Model.load(tmp_path / name / "final.safetensors").weights.arrays for name in ("alone", "two"))
    for name, array in one.items():
        np.testing.assert_allclose(two[name], array, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_the_example_forgets_at_a_reset_and_learns_again(tmp_path):
    given = SMALL_IMAGES | EXAMPLE | {"replay.warmup_steps": 200, "algo.minibatch_size": 32, "algo.lr": 2e-3}
    given |= {"algo.reset_every_steps": 3000, "algo.steps_per_update": 4, "algo.epsilon": [[0, 1], [1500, 0]]}
    train(tmp_path, "tests.toys:QuickCatch", None, given, steps=4608)
    episodes = lines(tmp_path / "episodes.jsonl")
    before, just_after, later = (
        np.mean([each["score"] for each in episodes if start < each["agent_steps"] <= start + 128])
        for start in (2816, 3200, 4480)  # actors get the new weights a round late
    )
    assert just_after < 0.8 < 0.9 < min(before, later)
