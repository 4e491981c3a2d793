"""The examples that build on a built-in algorithm."""

from statistics import NormalDist

import numpy as np
import pytest
import torch

import joyride
from examples.rnd import RND
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_learner, build_network
from tests.making import SMALL_Q, config_for, group_of, inference_of, lines, q_learner, spaces_of, train

WITH_RND = {"algo.name": "examples.rnd:RND"}
WITH_HL_GAUSS = {"algo.name": "examples.hl_gauss:HLGauss"}


def test_rnds_targets_agree_with_a_slow_oracle(monkeypatch):
    given = WITH_RND | {"env.count": 2, "env.max_episode_frames": 14, "algo.normalize_rewards": False}
    given |= {"algo.gae_lambda": 1, "algo.gamma": 0.5, "net.kernels": False}
    given |= {"algo.intrinsic_gamma": 0.9, "algo.intrinsic_weight": 0.5}
    config = config_for("CartPole-v1", None, given | {"algo.epochs": 1, "net.normalize_vectors": False})
    learner = build_learner(config, spaces_of(config))
    network, novelty = learner.context.network, learner.context.kept["novelty"]
    rollout, _ = group_of(config).collect(inference_of(config, network, 2), 40)
    assert rollout.terminated.any()
    assert (rollout.episode_over & ~rollout.terminated).any()
    with torch.no_grad():
        after = {"vector": torch.tensor(rollout.frames[rollout.next_index]).flatten(0, 1)}
        errors = novelty(after).view(40, 2).numpy()
        next_values = network.values(after).view(40, 2, 2).numpy()
    seen = {}
    monkeypatch.setattr(RND, "targets", lambda *each, targets=RND.targets: seen.update(targets(*each)) or seen)
    learner.learn([rollout], 0)

    scale = np.std([sum(0.9 ** (t - k) * errors[k] for k in range(t + 1)) for t in range(40)])
    for t, b in np.ndindex(40, 2):
        intrinsic = sum(0.9 ** (k - t) * errors[k, b] / scale for k in range(t, 40))
        intrinsic += 0.9 ** (40 - t) * next_values[-1, b, 1]
        end = next((k for k in range(t, 40) if rollout.episode_over[k, b]), 39)
        extrinsic = sum(0.5 ** (k - t) for k in range(t, end + 1))
        extrinsic += 0 if rollout.terminated[end, b] else 0.5 ** (end + 1 - t) * next_values[end, b, 0]
        assert seen["returns"][t, b] == pytest.approx([extrinsic, intrinsic], abs=1e-4)
        advantages = [extrinsic, intrinsic] - rollout.extras["values"][t, b]
        assert seen["advantages"][t, b] == pytest.approx(advantages @ [1, 0.5], abs=1e-4)


@pytest.mark.parametrize(
    ("env", "given"),
    [
        ("tests.envs.choosing:Doors", {"env.action_mask": True}),
        ("Pendulum-v1", {"net.recurrent": "lstm", "net.recurrent_size": 8}),
    ],
)
def test_rnd_keeps_masks_memory_and_box_actions(tmp_path, env, given):
    """Doors raises at a forbidden action."""
    rounds = {"env.count": 4, "algo.rollout_steps": 16, "algo.epochs": 4, "algo.lr": 3e-3, "net.kernels": False}
    train(tmp_path, env, None, WITH_RND | rounds | given | {"log.every_steps": 1}, steps=384)
    rows = lines(tmp_path / "metrics.jsonl")
    assert rows[-1]["novelty"] < rows[1]["novelty"] / 2


def test_a_state_that_ends_episodes_loses_its_novelty_too(tmp_path):
    """Otherwise RND would pay for falling into a hole for ever."""
    given = WITH_RND | {"env.kwargs.is_slippery": False, "env.kwargs.desc": ["SF", "HG"], "env.count": 4}
    given |= {"algo.rollout_steps": 16, "algo.epochs": 8, "algo.lr": 1e-3, "net.kernels": False}
    config = config_for("FrozenLake-v1", None, given)
    learner = build_learner(config, spaces_of(config))
    rollout, _ = group_of(config).collect(inference_of(config, learner.context.network, 4), 16)
    for round_index in range(12):
        learner.learn([rollout], round_index)
    novelty = learner.context.kept["novelty"]({"vector": torch.eye(4)[:, None]})
    assert novelty.max() < 1e-3


@pytest.mark.parametrize("double", [False, True])
def test_hl_gausss_loss_agrees_with_a_slow_oracle(double):
    given = {"algo.atoms": 11, "algo.value_min": -5, "algo.value_max": 15, "algo.double": double, "net.hidden": 16}
    config = config_for("CartPole-v1", None, WITH_HL_GAUSS | given)
    online, target = (build_network(config.model_copy(update={"seed": s}), Spaces((4,), 1, 3)) for s in (0, 1))
    rng = np.random.default_rng(0)
    before, after = ({"vector": torch.tensor(rng.normal(0, 3, (30, 1, 4))).float()} for _ in range(2))
    actions, returns, discounts = rng.integers(3, size=30), rng.normal(3, 8, 30), rng.choice([0, 0.9], 30)
    columns = torch.tensor(actions), torch.tensor(returns).float(), torch.tensor(discounts).float()
    batch = joyride.TransitionBatch(before, *columns, after, torch.ones(30))
    terms = config.algo.terms(q_learner(online, target), batch, [before], [after])

    edges = np.arange(-6, 17, 2)
    with torch.no_grad():
        log_probs = online(before).numpy()
        choosing, valuing = (
            each(after).exp().numpy() @ (edges[:-1] + 1) for each in (online if double else target, target)
        )
    assert 0 < terms["clamped_mass"].mean() < 1
    for i in range(30):
        scalar = returns[i] + discounts[i] * valuing[i, choosing[i].argmax()]
        below = [NormalDist(np.clip(scalar, -5, 15), 0.75 * 2).cdf(edge) for edge in edges]
        histogram = np.diff(below) / (below[-1] - below[0])
        assert terms["loss"][i].item() == pytest.approx(-histogram @ log_probs[i, actions[i]], rel=1e-5)


def test_hl_gauss_takes_rainbows_switches(tmp_path):
    given = WITH_HL_GAUSS | SMALL_Q | {"net.stream_hidden": 8, "net.kernels": False}
    assert train(tmp_path, "CartPole-v1", "rainbow", given, steps=256).updates == 8
    assert config_for("CartPole-v1", "rainbow", given).algo.noisy


@pytest.mark.slow
def test_rnd_crosses_a_lake_that_plain_ppo_does_not(tmp_path):
    lake = {"env.kwargs.is_slippery": False, "env.max_episode_frames": 25}
    flags = {"steps": 40_000, "seed": 1}
    assert train(tmp_path / "rnd", "FrozenLake8x8-v1", None, lake | WITH_RND, **flags).score_last20 >= 0.8
    assert train(tmp_path / "ppo", "FrozenLake8x8-v1", None, lake, **flags).score_last20 == 0


@pytest.mark.slow
def test_hl_gauss_learns_cartpole(tmp_path):
    """Random actions score 22."""
    assert (
        train(tmp_path, "CartPole-v1", None, WITH_HL_GAUSS, steps=60_000, seed=2, stop_at_score=100).score_last20 >= 100
    )
