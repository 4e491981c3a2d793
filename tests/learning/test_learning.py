"""Every algorithm and switch learns: the final model of one run, at a fixed budget, reaches the score.

Another processor's rounding sends a seed down another path, so a budget has to be enough for any seed.
"""

from typing import NamedTuple

import pytest
import torch

import joyride
from joyride.networks.weights import load_weights
from joyride.runtime.roles import build_agent
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, lines, train


class Task(NamedTuple):
    env: str
    preset: str
    given: dict
    steps: int

    def final_score(self, folder, seed=0):
        is_ours = self.env != "CartPole-v1"
        env = f"tests.toys:{self.env}" if is_ours else self.env
        train(folder, env, self.preset, self.given, steps=self.steps, seed=seed)
        return joyride.evaluate(folder / "final.safetensors", episodes=60 if is_ours else 10, allow_import=True)["mean"]

    def with_settings(self, given):
        return self._replace(given=self.given | given)


def each(tasks, slow=()):
    marks = dict.fromkeys(slow, pytest.mark.slow)
    return pytest.mark.parametrize("task", [pytest.param(tasks[n], id=n, marks=marks.get(n, ())) for n in tasks])


def annealed(lr):
    """So that a run ends on a settled policy."""
    return {"algo.lr": {"start": lr, "end": lr / 10}}


GREEDY = {"eval.greedy": True}
PPO_CARTPOLE = Task("CartPole-v1", "ppo-vector", GREEDY | annealed(1e-3), 20_000)
STEADY_A2C = {"net.hidden": [64, 64], "net.shared": False, "net.activation": "tanh", "algo.optimizer": "adam"}
STEADY_A2C |= {"algo.rollout_steps": 16, "algo.gae_lambda": 0.9, "algo.gamma": 0.98}
STEADY_A2C |= {"algo.normalize_advantages": True, "algo.normalize_rewards": True}
CARTPOLE = {
    "ppo": PPO_CARTPOLE,
    "ppo with a lag": PPO_CARTPOLE.with_settings({"algo.policy_lag": 1})._replace(steps=40_000),
    "a2c": Task("CartPole-v1", "a2c", GREEDY | annealed(2e-3) | STEADY_A2C, 80_000),
}


@each(CARTPOLE, slow=["ppo with a lag", "a2c"])
def test_actor_critics_learn_cartpole(tmp_path, task):
    assert task.final_score(tmp_path) >= 200  # a random policy lasts 22 steps


PPO = SMALL_IMAGES | GREEDY | annealed(3e-3) | {"algo.rollout_steps": 8, "algo.minibatch_size": 64, "algo.clip": 0.2}
A2C = SMALL_IMAGES | GREEDY | annealed(3e-3) | {"algo.optimizer": "adam", "algo.gae_lambda": 0.9, "env.count": 8}
A2C |= {"algo.normalize_advantages": True, "algo.entropy_weight": 0.05}
PPO |= {"algo.entropy_weight": 0.05}
Q_REPLAY = SMALL_IMAGES | annealed(2e-3) | {"algo.steps_per_update": 8, "replay.capacity": 5000}
Q_REPLAY |= {"replay.warmup_steps": 500, "algo.minibatch_size": 64, "algo.gamma": 0.9, "net.init": "orthogonal"}
Q_REPLAY |= {"net.layer_norm": True, "env.count": 16, "env.group_size": 16, "algo.rollout_steps": 8}
Q = Q_REPLAY | {"algo.target_every_steps": 200, "algo.epsilon": {"start": 1, "end": 0.2, "over_steps": 2000}}
DQN_CATCH = Task("Catch", "dqn", Q, 5000)
C51 = {"algo.distributional": True, "algo.value_min": -1, "algo.value_max": 1, "algo.atoms": 11}
Q_SWITCHES = {
    "huber": {"algo.loss": "huber"},
    "double": {"algo.double": True},
    "dueling": {"algo.dueling": True},
    "n-step": {"algo.n_step": 3},
    "prioritized": {"replay.prioritized": True},
    "actor priorities": {"replay.prioritized": True, "replay.actor_priorities": True, "replay.normalize": "memory"},
    "c51": C51,
    "per-actor epsilon": {"algo.per_actor_epsilon": 7, "algo.epsilon": 0.4},
    "drq and icm": {"env.size": 20, "drq.enabled": True, "drq.pad": 1, "algo.bonus": "icm"},
}
PQN = {"env.stack": 1, "env.count": 16, "env.group_size": 16, "algo.rollout_steps": 8, "algo.minibatch_size": 32}
PQN |= {"net.hidden": 64, "algo.exploration_fraction": 0.5} | annealed(1e-3)
CATCH = {
    "ppo-fast": Task("Catch", "ppo-fast", PPO, 6000),
    "ppo": Task("Catch", "ppo", PPO, 6000),
    "a2c": Task("Catch", "a2c", A2C, 8000),
    "pqn-gpu": Task("Catch", "pqn-gpu", PQN | {"env.size": 36}, 16_000),
    "hadamax": Task("Catch", "hadamax", PQN | {"env.size": 10}, 8000),
    "dqn": DQN_CATCH,
    **{f"dqn, {name}": DQN_CATCH.with_settings(switch) for name, switch in Q_SWITCHES.items()},
    # These two explore by their noise alone, which takes longer.
    "dqn, noisy": Task("Catch", "dqn", Q | {"algo.noisy": True, "algo.noisy_sigma": 0.25, "algo.epsilon": 0}, 10_000),
    "rainbow": Task("Catch", "rainbow", Q | {"algo.epsilon": 0}, 6000),
}


@each(CATCH, slow=CATCH.keys() - {"ppo-fast", "a2c", "dqn", "rainbow"})  # Rainbow has most of the switches on
def test_an_image_task_is_learned(tmp_path, task):
    """A random policy scores -0.6. test_switches.py shows that each switch has an effect."""
    assert task.final_score(tmp_path) >= 0.8


def test_without_updates_nothing_is_learned(tmp_path):
    assert DQN_CATCH.with_settings({"algo.steps_per_update": 1e6}).final_score(tmp_path) < 0


@pytest.mark.parametrize("preset", ["a2c", "dqn"])
@pytest.mark.parametrize(("env", "bootstraps"), [("Endless", True), ("LimitAsDeath", False)])
def test_a_time_limited_task_learns_its_endless_value_and_not_when_the_limit_is_a_termination(
    tmp_path, preset, env, bootstraps
):
    given = {"algo.gamma": 0.8, "algo.lr": 0.01, "algo.optimizer": "adam", "net.hidden": 16, "env.count": 4}
    if preset == "dqn":
        given |= {
            "replay.warmup_steps": 100,
            "algo.target_every_steps": 50,
            "algo.n_step": 2,
            "algo.steps_per_update": 8,
        }
    train(tmp_path, f"tests.toys:{env}", preset, given | {"env.max_episode_frames": 3}, steps=4000)
    model = Model.load(tmp_path)
    load_weights(agent := build_agent(model.config, model.spaces), model.weights.arrays)
    network = agent.network
    output = network(torch.ones(1, 1, 1))
    value = (output[1] if preset == "a2c" else output).max().item()
    assert value == pytest.approx(1 / (1 - 0.8), abs=0.2) if bootstraps else value < 3


NORMALIZED = {"net.normalize_vectors": True}
MIRROR = {
    "ppo": Task("Mirror", "ppo", PPO | NORMALIZED, 8000),
    "a2c": Task("Mirror", "a2c", A2C | NORMALIZED, 12_000),
    "dqn": Task("Mirror", "dqn", Q | NORMALIZED, 6000),
}


@each(MIRROR, slow=["a2c"])
def test_a_task_that_needs_both_an_image_and_a_vector_is_learned(tmp_path, task):
    assert task.final_score(tmp_path) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("env", ["MirrorWithoutVector", "MirrorWithoutPicture"])
def test_that_task_is_not_learned_from_either_alone_at_the_same_budget(tmp_path, env):
    # Without the vector, the first move shows what the controls do, but then only one move is left.
    assert MIRROR["dqn"]._replace(env=env).final_score(tmp_path) < 0.7


BOX = {
    "ppo, learned std": Task("SlidingCatch", "ppo", PPO | annealed(2e-3) | {"algo.entropy_weight": 0.01}, 6000),
    "a2c, std of the state": Task(
        "SlidingCatch", "a2c", A2C | annealed(2e-3) | {"algo.entropy_weight": 0.01, "net.std": "state"}, 8000
    ),
}


@each(BOX)
def test_box_actions_are_learned(tmp_path, task):
    assert task.final_score(tmp_path) >= 0.8


FOUR_GROUPS = SMALL_IMAGES | {"env.count": 16, "env.group_size": 4, "algo.batch_envs": 4}
ASYNCHRONOUS = {
    "impala": Task("QuickCatch", "impala", FOUR_GROUPS | GREEDY | annealed(2e-3) | {"algo.rollout_steps": 8}, 8000),
    "apex": Task(
        "QuickCatch",
        "apex",
        Q_REPLAY | FOUR_GROUPS | {"algo.target_every_updates": 25},
        5000,
    ),
}


@each(ASYNCHRONOUS)
@pytest.mark.slow
def test_asynchronous_runs_learn_from_old_policies(tmp_path, task):
    assert task.final_score(tmp_path) >= 0.8
    assert lines(tmp_path / "metrics.jsonl")[-1]["policy_lag"] >= 3  # the other three groups' rounds come between
