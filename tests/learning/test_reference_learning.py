"""Each reference preset learns an image task with its own network, preprocessing and optimiser."""

import pytest

import joyride
from tests import toys
from tests.making import lines, train

pytestmark = pytest.mark.slow

# Only budgets and periods are scaled down.
SHORT_Q = {"replay.capacity": 5000, "replay.warmup_steps": 400}
PARL = SHORT_Q | {"algo.target_every_updates": 20, "algo.epsilon": {"start": 1, "end": 0.1, "over_steps": 600}}
SHORT_PPO = {"algo.rollout_steps": 32}
RUNS = {
    "a2c-rlpyt": ("QuickCatch", "a2c-rlpyt", {"algo.random_env_steps": 10}, 30_000),
    "a2c-yarlp": ("QuickCatch", "a2c-yarlp", {}, 200_000),
    "dqn-parl": ("QuickCatch", "dqn-parl", PARL, 3000),
    "dqn-parl double dueling": ("QuickCatch", "dqn-parl", PARL | {"algo.double": True, "algo.dueling": True}, 3000),
    "rainbow-chainerrl": ("QuickCatch", "rainbow-chainerrl", SHORT_Q | {"algo.target_every_steps": 100}, 5000),
    "ppo-continuous": ("SlidingCatch", "ppo-continuous", SHORT_PPO, 5000),
    "ppo-icm": ("SlidingCatch", "ppo-icm", SHORT_PPO, 5000),
    "ppo-drq": ("SlidingCatch", "ppo-drq", SHORT_PPO, 5000),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_learns(tmp_path, name):
    """A random policy averages -1/3. The final model's greedy actions have to catch nine in ten."""
    env, preset, given, budget = RUNS[name]
    result = train(tmp_path, f"tests.toys:{env}", preset, given | {"env.observation": "image"}, steps=budget)
    mean = greedy_mean(joyride.load(tmp_path / "final.safetensors"), getattr(toys, env)())
    print(f"{name}: {mean:.2f} after {result.agent_steps:,} steps")
    assert mean >= 0.8


def greedy_mean(policy, env, episodes=100):
    total = 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        policy.reset()
        while not over:
            observation, reward, over, _, _ = env.step(policy.act(observation, greedy=True))
            total += reward
    return total / episodes


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ppo_continuous_learns_pendulum(tmp_path, seed):
    """By the best model, since one large update can undo the last weights for a while."""
    train(tmp_path, "Pendulum-v1", settings={"eval.every_steps": "50k"}, seed=seed, steps="200k")
    assert joyride.evaluate(tmp_path / "best.safetensors", episodes=50)["mean"] >= -250


def test_ppo_continuous_trains_on_car_racings_images_with_icm_and_drq(tmp_path):
    given = {"algo.bonus": "icm", "drq.enabled": True, "env.count": 2, "algo.rollout_steps": 128, "algo.epochs": 1}
    train(tmp_path, "CarRacing-v3", None, given, steps=256)
    (row,) = lines(tmp_path / "metrics.jsonl")
    assert min(row["icm_bonus"], row["grad_norm"], abs(row["augmented_loss"])) > 0


def test_ppo_mujoco_balances_the_inverted_pendulum(tmp_path):
    """A random policy lasts about 6 steps."""
    pytest.importorskip("mujoco")
    assert train(tmp_path, "InvertedPendulum-v5", "ppo-mujoco", steps=20_000).score_last20 > 50
