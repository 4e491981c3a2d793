"""A score is the true return, whatever wrappers do to the rewards."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeReward, RecordEpisodeStatistics, TimeLimit, TransformReward

import joyride
from joyride.envs.environment import EnvironmentFailure
from tests.making import always, config_for, group_of, lines, resume, train
from tests.toys import Counter, Endless


def normalized():
    return NormalizeReward(RecordEpisodeStatistics(gymnasium.make("CartPole-v1")))


def limited_outside():
    return TimeLimit(TransformReward(RecordEpisodeStatistics(Endless()), lambda reward: reward / 8), 3)


def ended_outside():
    return Lives(TransformReward(RecordEpisodeStatistics(Endless()), np.negative), really_resets=True)


def with_lives():
    return Lives(RecordEpisodeStatistics(TimeLimit(Endless(), 5)))


class Lives(gymnasium.Wrapper):
    """Ends an episode every two steps, and resets the game only once that is over."""

    def __init__(self, env, really_resets=False):
        super().__init__(env)
        self.really_resets, self.is_over = really_resets, True

    def reset(self, **options):
        self.steps = 0
        return super().reset(**options) if self.is_over or self.really_resets else (np.ones(1, np.float32), {})

    def step(self, action):
        observation, reward, _, self.is_over, info = super().step(action)
        self.steps += 1
        return observation, reward, self.steps == 2, self.is_over, info


class OwnStatistics(Counter):
    episode = {"r": np.float32([70])}  # noqa: RUF012

    def step(self, action):
        return *super().step(action)[:4], {"episode": self.episode}


class Numbered(OwnStatistics):
    episode = 9


class BrokenStatistics(OwnStatistics):
    episode = {"r": np.nan}  # noqa: RUF012


class HugeReward(Counter):
    def step(self, action):
        return super().step(action)[0], 1e39, False, False, {}


class Paying(Counter):
    pay = 1

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


class RaisesPay(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.pay = 5
        return super().reset(**options)


def collect(name, given=None):
    return group_of(config_for(f"{__name__}:{name}", None, {"env.count": 1} | (given or {}))).collect(always(0), 10)


@pytest.mark.parametrize(
    ("name", "given", "score"),
    [
        ("OwnStatistics", {}, 70),
        ("Numbered", {}, 2),
        ("Paying", {"env.wrappers": [RaisesPay]}, 10),
        ("limited_outside", {}, 3),
        ("limited_outside", {"env.max_episode_frames": 2}, 2),
        ("ended_outside", {}, 2),
    ],
)
def test_the_score_is_the_environments_own_however_the_episode_ends(name, given, score):
    assert {episode.score for episode in collect(name, given)[1]} == {score}


def test_a_lost_life_cuts_the_bootstrap_and_not_the_score():
    rollout, episodes = collect("with_lives")
    assert [(episode.score, episode.length) for episode in episodes] == [(5, 5), (5, 5)]
    assert rollout.terminated[:5, 0].tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(("name", "message"), [("BrokenStatistics", "is nan"), ("HugeReward", "float32 cannot hold")])
def test_a_return_that_is_no_number_is_blamed_on_the_environment(name, message):
    with pytest.raises(EnvironmentFailure, match=message):
        collect(name)


def test_scores_are_raw_in_training_across_a_resume_and_in_evaluation(tmp_path):
    train(tmp_path, normalized, "a2c", {"env.count": 4}, steps=200)
    resume(tmp_path, steps=400)
    episodes = lines(tmp_path / "episodes.jsonl")
    assert [episode["score"] for episode in episodes] == [episode["length"] for episode in episodes]
    assert all(score >= 8 and score.is_integer() for score in joyride.evaluate(tmp_path, episodes=3)["scores"])
