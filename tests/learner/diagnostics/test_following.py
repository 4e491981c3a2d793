"""Which steps are sampled, and the returns that follow them, against plain loops."""

import numpy as np
import pytest

from joyride.core import codec
from joyride.core.rollout_summary import RolloutSummary, Sampled, sampled_steps
from joyride.core.spaces import Spaces
from joyride.learner.diagnostics.actions import ActionShares
from joyride.learner.diagnostics.returns import Returns


def return_after(start, rewards, terminated, over, gamma):
    total = weights = 0.0
    for age, time in enumerate(range(start, len(rewards))):
        total += gamma**age * np.clip(rewards[time], -2, 2)
        weights += gamma**age
        if terminated[time]:
            return total
        if over[time] or gamma ** (age + 1) <= 0.01:
            return total if gamma == 1 else total / weights / (1 - gamma)
    raise AssertionError("the episode has no end")


@pytest.mark.parametrize("gamma", [0, 0.7, 0.95, 1])
def test_returns_across_rollouts_lost_lives_time_limits_and_checkpoints(gamma):
    rng = np.random.default_rng(0)
    rewards = rng.normal(1, 1, (2, 210, 3))
    terminated, over = rng.random((2, 2, 210, 3)) < 0.04
    over[:, -2] = True
    first = np.roll(over, 1, 1)
    returns = Returns()
    expected = []
    for start in range(0, 210, 7):
        for group in range(2):
            times, columns = rng.integers([7, 3], size=(4 if start < 140 else 0, 2)).T
            arrays = (each[group, start : start + 7] for each in (rewards, terminated, first))
            returns.add(group, RolloutSummary(*arrays, Sampled(times, columns, None)), gamma)
            for time, column in zip(times, columns, strict=True):
                lines = (each[group, :, column] for each in (rewards, terminated, over))
                expected.append(return_after(start + time, *lines, gamma))
        if start % 3 == 0:
            returns.follow(limit=2)
        saved = codec.encode(returns.state_dict())
        returns = Returns()
        returns.load_state_dict(codec.decode(saved))
    returns.follow(limit=2)
    assert returns.are_known(len(expected)).all()
    assert returns.take(len(expected))[0] == pytest.approx(expected)
    assert returns.largest_reward == rewards.max()


def test_windows_grow_rarer_and_do_not_depend_on_the_rounds():
    steps = sampled_steps(0, 2_000_000)
    assert steps == [step for start in range(0, 2_000_000, 80) for step in sampled_steps(start, start + 80)]
    windows = np.reshape(steps, (-1, 64))
    assert (windows[:, -1] - windows[:, 0] < 2048).all()
    gaps = np.diff(windows[:, 0]).tolist()
    assert gaps[:16] == [2048] * 8 + [4096] * 4 + [8192] * 4
    assert gaps[-5:] == [131_072] * 5


@pytest.mark.parametrize(
    ("space", "actions", "shares", "top"),
    [
        ({"action_count": 3}, [0, 2, 2, 2], {"0": 0.25, "1": 0, "2": 0.75}, 0.75),
        ({"action_count": 33}, [0, 5, 32, 32], {}, 0.5),
        (
            {"action_count": 4, "action_parts": (2, 2)},
            [[1, 0], [1, 0], [1, 0], [1, 1]],
            {"0/0": 0, "0/1": 1, "1/0": 0.75, "1/1": 0.25},
            0.75,
        ),
        ({"action_count": 2, "continuous": True}, [[-3, 0.9], [1, 0.99]], {"low": 0.25, "high": 0.5}, None),
    ],
)
def test_the_actions_shares_are_those_since_the_last_line(space, actions, shares, top):
    counter = ActionShares(Spaces((1,), 1, **space))
    counter.add(np.zeros_like([actions]))
    counter.take()
    for action in actions:
        counter.add(np.array([[action]]))
    logged = counter.take()
    assert logged.pop("top_action_share", None) == top
    assert logged == {f"action_share/{name}": share for name, share in shares.items()}
