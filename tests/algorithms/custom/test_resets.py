"""Whole runs that reset, anneal, freeze and have several learning rates."""

import numpy as np
import pytest
import torch
from torch import nn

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


class ResettingPPO(joyride.PPO):
    def after_update(self, network, context, at):
        context.log(is_due=at.is_due(64))


def test_no_period_has_ended_in_the_first_round(tmp_path):
    """A reset there would wipe out the weights of --init-from."""
    given = {"algo.name": f"{__name__}:ResettingPPO", "env.count": 4, "algo.rollout_steps": 8, "log.every_steps": 1}
    train(tmp_path, "CartPole-v1", None, given, steps=160)
    assert [line["is_due"] for line in lines(tmp_path / "metrics.jsonl")] == [0, 0, 1, 0, 1]


class Meddling(joyride.PPO):
    """Changes its modules between steps, and not in place."""

    change: str = ""

    def setup(self, network, context):
        context.keep("own", nn.Module()).weight = nn.Buffer(torch.ones(()))
        context.kept["own"].factor = 1.0

    def losses(self, batch, targets, learner):
        terms = super().losses(batch, targets, learner)
        own = learner.kept["own"]
        return terms | {"loss": terms["loss"] + own.weight * own.factor * terms["entropy"]}

    def after_update(self, network, context, at):
        match at.index == 1 and self.change:
            case "data":
                network.value_head.weight.data = 0.5 * network.value_head.weight.data
            case "buffer":
                context.kept["own"].weight = 9 * context.kept["own"].weight
            case "factor":
                context.kept["own"].factor = 9.0
            case "requires_grad":
                network.value_head.requires_grad_(False)
            case "layer":
                network.value_head = nn.Linear(network.width, 1)


MEDDLING = {"algo.name": f"{__name__}:Meddling", "env.count": 4, "algo.rollout_steps": 8, "algo.lr": 2**-10}
MEDDLING |= {"algo.epochs": 3, "algo.entropy_weight": 0, "algo.clip": 0.25, "net.hidden": 8, "net.kernels": False}


@pytest.mark.parametrize("change", ["data", "buffer", "factor", "requires_grad"])
def test_a_gpu_follows_a_change_that_its_graph_would_miss(tmp_path, capsys, change):
    given = MEDDLING | {"algo.change": change}
    expected = train(tmp_path / "cpu", "CartPole-v1", None, given, steps=96, device="cpu")
    with simulated_gpu() as gpu:
        result = train(tmp_path / "gpu", "CartPole-v1", None, given, steps=96, device="cuda")
    assert result.weights_sha256 == expected.weights_sha256
    assert gpu.counts.replays.total() == 4
    assert "runs without a CUDA graph" in capsys.readouterr().err


def test_a_new_layer_that_no_optimiser_would_train_is_refused(tmp_path):
    with pytest.raises(joyride.InputError, match=r"replaced value_head\.weight.*context\.reset"):
        train(tmp_path, "CartPole-v1", None, MEDDLING | {"algo.change": "layer"}, steps=96)


class Halving(torch.optim.SGD):
    """As Lookahead does, it gives the weights new memory now and then."""

    calls = 0

    def step(self):
        super().step()
        self.calls += 1
        for parameter in self.param_groups[0]["params"] if self.calls == 5 else ():
            parameter.data = parameter.data / 2


def test_a_cpus_graph_follows_an_optimiser_that_moves_the_weights(tmp_path):
    given = MEDDLING | {"algo.name": "ppo", "algo.optimizer": f"{__name__}:Halving"}
    plain = train(tmp_path / "plain", "CartPole-v1", None, given | {"learner.graphs": False}, steps=96)
    assert train(tmp_path / "graphs", "CartPole-v1", None, given, steps=96).weights_sha256 == plain.weights_sha256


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
