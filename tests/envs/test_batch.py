"""A batch does what its environments would do one by one."""

import zlib

import gymnasium
import numpy as np
import pytest

from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.environment import EnvironmentFailure, random_action
from tests.making import config_for
from tests.toys import Counter


class Sharing(Counter):
    """All of them write into one array."""

    shown = np.zeros(1, np.float32)

    def step(self, action):
        self.shown[:] = action
        return self.shown, *super().step(action)[1:]


class Spoiling(Counter):
    def __init__(self, spoiled):
        self.spoiled = spoiled

    def step(self, action):
        observation, *rest = super().step(action)
        return np.array(self.spoiled) if action else observation, *rest


def maker_of(env, settings=None):
    return EnvironmentMaker(config_for(env, "ppo", settings).env)


def rngs(count):
    return np.random.default_rng(0).spawn(count)


def step(batch, actions):
    batch.start_step(np.array(actions))
    return batch.finish_step()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {}),
        ("FrozenLake-v1", {}),
        ("tests.toys:Mirror", {"env.size": 36}),
        ("tests.toys:Keyboard", {"env.action_heads": "joint"}),
        ("tests.toys:Keyboard", {"env.action_heads": "separate"}),
    ],
)
def test_a_batch_gives_the_steps_and_snapshots_of_single_environments(env, settings):
    maker, rng = maker_of(env, settings | {"env.max_episode_frames": 12}), np.random.default_rng(1)
    batch, singles = maker.batch(rngs(3)), list(map(maker.make, rngs(3)))
    np.testing.assert_array_equal(frames := batch.reset(range(3)), [each.reset() for each in singles])
    for _ in range(29):
        actions = [random_action(rng, maker.spaces, frame) for frame in frames]
        steps, expected = step(batch, actions), [each.step(a) for each, a in zip(singles, actions, strict=True)]
        is_over = [each.terminated or each.truncated for each in expected]
        np.testing.assert_array_equal(steps.frames, [each.frame for each in expected])
        assert steps.rewards.tolist() == [each.reward for each in expected]
        assert steps.truncated.tolist() == [each.truncated for each in expected]
        assert steps.episode_over.tolist() == is_over
        assert steps.first_frames.tolist() == [singles[row].reset().tolist() for row in np.flatnonzero(is_over)]
    np.testing.assert_equal(batch.snapshots(), [each.state_dict() for each in singles])


@pytest.mark.parametrize(
    "space", [gymnasium.spaces.MultiDiscrete([2, 3], start=[5, -1]), gymnasium.spaces.Box(2, 6, ())]
)
def test_actions_are_converted_together_as_they_are_alone(space, monkeypatch):
    monkeypatch.setattr(Counter, "action_space", space)
    maker = maker_of("tests.toys:Counter", {"env.action_heads": "joint"} if space.shape else {})
    chosen = np.arange(6) if space.shape else np.float32([[-2], [0.3], [1]])
    together, alone = maker.adapter.action.rows(chosen), map(maker.adapter.action, chosen.tolist())
    assert list(map(repr, together)) == list(map(repr, alone))


def test_a_checksum_covers_every_frame_and_reward_of_a_long_episode():
    batch = maker_of("tests.toys:Endless").batch(rngs(1))
    frame = batch.reset([0]).tobytes()
    for _ in range(1500):
        step(batch, [0])
    assert batch.snapshots()[0]["checksum"] == zlib.crc32(frame + (frame + b"0x1.0000000000000p+0") * 1500)


def test_environments_may_share_an_observations_array():
    batch = maker_of("tests.envs.test_batch:Sharing").batch(rngs(2))
    batch.reset(range(2))
    assert step(batch, [1, 0]).frames.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("spoiled", "problem"), [([1e30], "too large"), ([1, 2], r"has shape \(2,\)"), (["a"], "not real")]
)
def test_one_bad_observation_among_good_ones_is_refused(spoiled, problem):
    batch = maker_of("tests.envs.test_batch:Spoiling", {"env.kwargs.spoiled": spoiled}).batch(rngs(3))
    batch.reset(range(3))
    with pytest.raises(EnvironmentFailure, match=problem):
        step(batch, [0, 1, 0])


def test_after_a_single_episode_an_environment_stands_still():
    maker = maker_of("CartPole-v1")
    batch, endless = maker.batch(rngs(3), single_episode=True), maker.batch(rngs(3))
    batch.reset(range(3))
    endless.reset(range(3))
    single, going_on = ([step(each, [1, t % 3 > 0, 0]) for t in range(40)] for each in (batch, endless))
    lengths = np.argmax([steps.episode_over for steps in going_on], axis=0) + 1
    assert len(set(lengths)) > 1
    assert sum(steps.rewards for steps in single).tolist() == lengths.tolist()
    assert sum(steps.episode_over for steps in single).tolist() == [1, 1, 1]
    assert single[-1].frames.tolist() == [going_on[n - 1].frames[row].tolist() for row, n in enumerate(lengths)]
    assert [len(snapshot["actions"]) for snapshot in batch.snapshots()] == lengths.tolist()
