"""Normalisation, ICM and DrQ."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from torch import nn

from joyride.algorithms.policy_losses import drac_regularizer
from joyride.core.experience import Rollout
from joyride.core.protocols import PolicyOutput, TransitionBatch
from joyride.core.spaces import Spaces
from joyride.learner.bonus_buffer import BonusBuffer
from joyride.learner.rewards import RolloutRewards
from joyride.networks.observations import shifted
from joyride.networks.torso import update_input_statistics
from joyride.runtime.roles import _build_bonus, build_learner, build_network
from joyride.storage.model_file import Model
from tests.making import (
    SMALL_IMAGES,
    SMALL_Q,
    always,
    config_for,
    group_of,
    inference_of,
    lines,
    q_learner,
    resume,
    spaces_of,
    train,
)

IMAGES = Spaces((1, 10, 10), 1, 3)
EVERYTHING = {"algo.bonus": "icm", "drq.enabled": True, "algo.normalize_rewards": True, "net.normalize_pixels": True}


def context_of(config):
    return build_learner(config, spaces_of(config)).context


def test_a_shift_is_a_replicate_pad_and_a_crop():
    pixels, shifts = torch.rand(25, 3, 6, 8), torch.cartesian_prod(torch.arange(-2, 3), torch.arange(-2, 3))
    padded = nn.functional.pad(pixels, (2, 2, 2, 2), mode="replicate")
    expected = [image[:, 2 + y : 8 + y, 2 + x : 10 + x] for image, (y, x) in zip(padded, shifts, strict=True)]
    assert torch.equal(shifted(pixels, shifts), torch.stack(expected))


def test_shifts_cover_the_padding_evenly_and_are_fresh_for_each_update():
    config = config_for("tests.toys:Catch", "ppo-drq", SMALL_IMAGES | {"layout.device": "cpu"})
    context = context_of(config)
    context._rows = lambda: context.parallel.rows(10_000)
    two = [{"image": torch.empty(10_000, 0)}] * 2
    first, other_copy = (observation["shift"] for observation in context.augmented(two))
    context.updates += 1
    assert np.bincount(first.flatten() + 2) / 20_000 == pytest.approx([0.2] * 5, abs=0.01)
    assert not torch.equal(first, other_copy)
    assert not torch.equal(first, context.augmented(two)[0]["shift"])


@torch.no_grad()
def test_drq_averages_the_targets_first_and_then_the_losses():
    config = config_for("tests.toys:Catch", "dqn", SMALL_IMAGES)
    online, target = (build_network(config.model_copy(update={"seed": seed}), IMAGES) for seed in (0, 1))
    before, after = torch.randint(256, (2, 6, 1, 1, 10, 10), dtype=torch.uint8)
    shifts = torch.randint(-2, 3, (4, 6, 2))
    befores = [{"image": before, "shift": shift} for shift in shifts[:2]]
    afters = [{"image": after, "shift": shift} for shift in shifts[2:]]
    actions, returns, discounts = torch.zeros(6, dtype=torch.int64), torch.zeros(6), torch.full((6,), 0.9)
    batch = TransitionBatch({"image": before}, actions, returns, discounts, {"image": after}, torch.ones(6))
    td_target = 0.9 * sum(target(each).max(1).values for each in afters) / 2
    expected = sum((online(each)[:, 0] - td_target) ** 2 for each in befores) / 2
    losses = config.algo.terms(q_learner(online, target), batch, befores, afters)["loss"]
    assert not torch.equal(*map(online, befores))
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


def test_drac_moves_only_the_augmented_side_and_is_zero_where_both_agree():
    network = build_network(config_for("tests.toys:Catch", "ppo", SMALL_IMAGES), IMAGES)
    twin, images = copy.deepcopy(network), torch.randint(256, (6, 1, 1, 10, 10), dtype=torch.uint8)
    assert drac_regularizer(*network(images), *twin(images)).item() == 0
    drac_regularizer(
        *network(images), *twin({"image": images, "shift": torch.ones(6, 2, dtype=torch.int64)})
    ).backward()
    assert all(parameter.grad is None for parameter in network.parameters())
    assert all(parameter.grad.any() for parameter in twin.parameters())


@pytest.mark.parametrize("columns", [1, 3], ids=["synchronous", "one group three times in a round"])
def test_rewards_are_divided_by_the_running_std_of_the_discounted_return(columns):
    config = config_for("CartPole-v1", "ppo-continuous", {"env.count": 4, "algo.gamma": 0.9, "layout.device": "cpu"})
    group, context, oracle, running = group_of(config), context_of(config), RunningMeanStd(epsilon=1e-12), np.zeros(4)
    rewards = RolloutRewards(context, spaces_of(config), None, config.env.count, config.round_steps)
    for index in range(3):
        parts = [group.collect(always(1), 7)[0] for _ in range(columns)]
        for part in parts:
            for reward, over in zip(part.rewards, part.episode_over, strict=True):
                oracle.update(running := 0.9 * running + reward)
                running = running * ~over
        assert rewards.of(Rollout.concatenate(parts), None, index) == pytest.approx(oracle.var**-0.5, rel=1e-5)


@pytest.mark.parametrize("env", ["Pendulum-v1", "tests.toys:SlidingCatch"])
def test_ppos_first_ratio_is_one_under_input_normalisation(tmp_path, env):
    given = {"algo.lr": 0, "net.init": "torch", "algo.epochs": 1, "algo.rollout_steps": 16, "log.every_steps": 1}
    images = {} if env == "Pendulum-v1" else SMALL_IMAGES | {"net.normalize_pixels": True}
    train(tmp_path, env, "ppo-continuous", given | images, steps=256)
    assert [(row["clip_fraction"], row["kl"] < 1e-9) for row in lines(tmp_path / "metrics.jsonl")] == [(0, True)] * 2


@pytest.mark.parametrize(("clamps", "variance"), [(True, 0.25**2), (False, 1)])  # where a reward of 1 is not magnified
def test_the_statistics_of_vectors_and_rewards_are_saved_with_the_model(tmp_path, clamps, variance):
    settings = {"algo.epochs": 1, "algo.gamma": 0.5, "algo.clamp_rewards": clamps}
    train(tmp_path, "tests.toys:Counter", "ppo-continuous", settings, steps=1)
    arrays = Model.load(tmp_path / "final.safetensors").weights.arrays
    assert (arrays["vector_inputs.mean"], arrays["vector_inputs.variance"]) == pytest.approx((1, 2 / 3), abs=0.01)
    assert (arrays["rewards.mean"], arrays["rewards.variance"]) == pytest.approx((1.25, variance))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_curiosity_learns_what_actions_do_and_stays_surprised_by_what_they_do_not(env):
    config = config_for(env, "ppo-icm", {"layout.device": "cpu"})
    spaces, rng = spaces_of(config), np.random.default_rng(0)

    def act(_):
        return PolicyOutput(rng.uniform(-1, 1, (4, 1)) if spaces.continuous else rng.integers(2, size=4))

    rollout, context = group_of(config).collect(act, 64)[0], context_of(config)
    before, after = (torch.tensor(rollout.frames[index]).flatten(0, 1) for index in (rollout.index, rollout.next_index))
    actions, curiosity = torch.tensor(rollout.actions).flatten(0, 1), _build_bonus(config, spaces, context)
    update_input_statistics(curiosity.module, before[:, 0])
    inverse_losses = []
    for _ in range(300):
        curiosity.train((before, actions, after), 256)
        inverse_losses.append(context.take_metrics()["icm_inverse_loss"])
    assert inverse_losses[-1] < inverse_losses[0] / 3
    wrong, right = (curiosity.unscaled([(before, actions, each)], 256).mean() for each in (after.flip(0), after))
    assert wrong > 10 * right


def test_the_curiosity_buffer_returns_what_was_seen_and_forgets_the_oldest_round():
    config = config_for("tests.toys:Mirror", "ppo-continuous", {"env.size": 6})
    group, buffer, seen = group_of(config), BonusBuffer(spaces_of(config), rounds=2), []
    for action in range(3):
        rollout = group.collect(always(action), 5)[0]
        buffer.add(rollout, rollout.actions.ravel())
        pairs = zip(rollout.index.reshape(20, 4), rollout.next_index.reshape(20, 4), strict=True)
        seen.append({(rollout.frames[i].tobytes(), action, rollout.frames[j].tobytes()) for i, j in pairs})
    drawn = zip(*buffer.sample(np.random.default_rng(0), 600, slice(None)), strict=True)
    assert {(before.tobytes(), action, after.tobytes()) for before, action, after in drawn} == seen[1] | seen[2]


def test_the_bonus_is_learned_from_and_logged_apart_from_the_score(tmp_path):
    given = {"algo.rollout_steps": 16, "log.every_steps": 1}
    results = [
        train(
            tmp_path / str(w),
            "tests.toys:Counter",
            "ppo-icm",
            given | {"bonus.weight": w, "bonus.normalize": False},
            steps=256,
        )
        for w in (0, 50)
    ]
    plain = train(tmp_path / "plain", "tests.toys:Counter", None, given, steps=256)
    assert plain.weights_sha256 == results[0].weights_sha256 != results[1].weights_sha256
    assert [(row["score"], row["icm_bonus"] > 0) for row in lines(tmp_path / "50/metrics.jsonl")] == [(2, True)] * 2


def test_bootstrap_values_do_not_move_a_batch_norm():
    config = config_for("CartPole-v1", "a2c", {"net.encoder": "tests.plugins:Unruly", "env.count": 4})
    learner = build_learner(config, spaces_of(config))
    with torch.no_grad():
        rollout, _ = group_of(config).collect(inference_of(config, build_network(config, spaces_of(config)), 4), 5)
    learner.learn([rollout], 0)
    assert learner.context.network.encoder.layers[1].num_batches_tracked == 1


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        (
            "SlidingCatch",
            "ppo-continuous",
            {"algo.rollout_steps": 16, "bonus.batch_size": 16, "bonus.steps_per_update": 50},
        ),
        ("Mirror", "a2c", {"algo.vtrace": True, "drq.mode": "drac", "bonus.capacity": 100, "bonus.batch_size": 16}),
        ("Mirror", "rainbow", SMALL_Q | {"net.normalize_vectors": True, "replay.actor_priorities": True}),
    ],
)
def test_all_options_combine_and_resume_exactly(tmp_path, env, preset, given):
    arguments = f"tests.toys:{env}", preset, SMALL_IMAGES | EVERYTHING | given
    if preset == "rainbow":
        arguments[2]["replay.beta"] = 0.5
    train(tmp_path / "resumed", *arguments, steps=300)
    assert (
        resume(tmp_path / "resumed", steps=600).weights_sha256
        == train(tmp_path / "uninterrupted", *arguments, steps=600).weights_sha256
    )
