"""Every algorithm and switch is seen to learn."""

import pytest
import torch

import joyride
from joyride.networks.weights import build_network, load_weights
from joyride.runtime.model_file import Model
from tests.making import SMALL_IMAGES, lines, train

CATCH_Q = SMALL_IMAGES | {
    "algo.lr": 2e-3,
    "algo.steps_per_update": 8,
    "algo.target_every_steps": 200,
    "algo.epsilon": {"start": 1, "end": 0.01, "over_steps": 2000},
    "replay.capacity": 5000,
    "replay.warmup_steps": 500,
}
C51 = {"algo.distributional": True, "algo.value_min": -1, "algo.value_max": 1, "algo.atoms": 11}
SWITCHES = {
    "plain": {},
    "huber": {"algo.loss": "huber"},
    "double": {"algo.double": True},
    "dueling": {"algo.dueling": True},
    "n-step": {"algo.n_step": 3},
    "prioritized": {"replay.prioritized": True},
    "actor priorities": {"replay.prioritized": True, "replay.actor_priorities": True, "replay.normalize": "memory"},
    "c51": C51,
    "noisy": {"algo.noisy": True, "algo.epsilon": 0},
    "ladder": {"algo.epsilon_ladder": 7, "algo.epsilon": 0.4},
}


def mean_after(folder, env, preset, given, steps):
    train(folder, f"tests.envs:{env}", preset, given, steps=steps)
    return joyride.evaluate(folder, episodes=60)["mean"]


def learns(folder, env, preset, given, steps, score=0.8):
    """It trains in up to five parts of that many steps, since how many it takes differs between processors."""
    return any(mean_after(folder, env, preset, given, part * steps) >= score for part in range(1, 6))


def learns_catch(folder, preset, given):
    """Random play scores -0.6."""
    return learns(folder, "Catch", preset, given, 4000)


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        (None, {}),
        pytest.param(None, {"algo.policy_lag": 1}, marks=pytest.mark.slow),
        pytest.param("a2c", {"algo.lr": 3e-3, "net.hidden": [64, 64], "net.shared": False}, marks=pytest.mark.slow),
    ],
)
def test_on_policy_algorithms_learn_cartpole(tmp_path, preset, given):
    assert train(tmp_path, "CartPole-v1", preset, given, steps=150_000, stop_at_score=200).score_last20 >= 200


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("ppo-fast", {"algo.rollout_steps": 8, "algo.minibatch_size": 64, "algo.lr": 2e-3}),
        ("ppo", {"algo.rollout_steps": 16, "algo.minibatch_size": 64, "algo.lr": 2e-3}),
        ("a2c", {"algo.lr": 3e-3, "algo.optimizer": "adam", "algo.gae_lambda": 0.9, "env.count": 8}),
    ],
)
def test_on_policy_algorithms_learn_a_picture_game(tmp_path, preset, given):
    assert learns_catch(tmp_path, preset, SMALL_IMAGES | given | {"eval.greedy": True})


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_q_learning_switch_learns_a_picture_game(tmp_path, switch):
    assert learns_catch(tmp_path, "dqn", CATCH_Q | SWITCHES[switch])


def test_rainbow_learns_a_picture_game(tmp_path):
    assert learns_catch(tmp_path, "rainbow", CATCH_Q | C51 | {"algo.epsilon": 0})


@pytest.mark.slow
def test_q_learning_learns_with_drq_and_icm(tmp_path):
    assert learns_catch(
        tmp_path, "dqn", CATCH_Q | {"env.size": 20, "drq.enabled": True, "drq.pad": 1, "icm.enabled": True}
    )


def test_without_updates_nothing_is_learned(tmp_path):
    assert not learns_catch(tmp_path, "dqn", CATCH_Q | {"algo.steps_per_update": 1e6})


@pytest.mark.parametrize("preset", ["a2c", "dqn"])
@pytest.mark.parametrize(("env", "bootstraps"), [("Endless", True), ("LimitAsDeath", False)])
def test_a_time_limited_task_learns_its_endless_value_and_not_when_the_limit_is_a_death(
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
    train(tmp_path, f"tests.envs:{env}", preset, given | {"env.max_episode_frames": 3}, steps=4000)
    model = Model.load(tmp_path)
    network = build_network(model.config, model.spaces)
    load_weights(network, model.weights)
    output = network(torch.ones(1, 1, 1))
    value = (output[1] if preset == "a2c" else output).max().item()
    assert value == pytest.approx(1 / (1 - 0.8), abs=0.2) if bootstraps else value < 3


QUICK = {"env.size": 10, "env.stack": 1, "net.encoder": "small", "net.hidden": 64, "net.normalize_vectors": True}
ON_POLICY_QUICK = {"algo.lr": 3e-3, "algo.rollout_steps": 8, "eval.greedy": True}
MIRROR_RECIPES = {
    "ppo": QUICK | ON_POLICY_QUICK | {"algo.minibatch_size": 64, "algo.clip": 0.2},
    "a2c": QUICK | ON_POLICY_QUICK | {"algo.optimizer": "adam", "env.count": 4, "algo.normalize_advantages": True},
    "dqn": CATCH_Q | QUICK,
}


@pytest.mark.parametrize("preset", MIRROR_RECIPES)
def test_a_task_that_needs_both_a_picture_and_a_vector_is_learned(tmp_path, preset):
    assert learns(tmp_path, "Mirror", preset, MIRROR_RECIPES[preset], 4000, score=0.9)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["MirrorWithoutVector", "MirrorWithoutPicture"])
def test_that_task_is_not_learned_from_either_alone(tmp_path, env):
    # Without the vector, the first move shows what the controls do, but then only one move is left.
    assert mean_after(tmp_path, env, "dqn", MIRROR_RECIPES["dqn"], 12_000) < 0.7


@pytest.mark.parametrize(("preset", "deviation"), [("ppo", "learned"), ("a2c", "state")])
def test_box_actions_are_learned(tmp_path, preset, deviation):
    given = {key: value for key, value in MIRROR_RECIPES[preset].items() if key != "net.normalize_vectors"}
    given |= {"net.deviation": deviation, "algo.lr": 1e-3}
    assert learns(tmp_path, "SlidingCatch", preset, given, 4000)


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("impala", {"algo.lr": 2e-3, "algo.rollout_steps": 8, "eval.greedy": True}),
        (
            "apex",
            {k: v for k, v in CATCH_Q.items() if "target" not in k and "epsilon" not in k}
            | {"algo.minibatch_size": 32, "algo.target_every_updates": 25},
        ),
    ],
)
def test_free_pacing_learns_from_old_policies(tmp_path, preset, given):
    given |= SMALL_IMAGES | {"env.count": 16, "env.group_size": 4, "algo.batch_envs": 4}
    assert learns(tmp_path, "QuickCatch", preset, given, 3000)
    assert lines(tmp_path / "metrics.jsonl")[-1]["policy_lag"] >= 3  # the other three groups' rounds come between
