"""Under any stack of wrappers, an episode's score is what the game paid in it, and each game is started once."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.making import always, config_for, group_of

STEPS = 60


class Game(gymnasium.Env):
    """Has three lives of random lengths, and writes down all that it pays."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    newest = None

    def __init__(self):
        self.payments, self.starts = [], []
        Game.newest = self

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lives = 3
        self.starts.append(len(self.payments))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.lives, "stepped after its end"
        self.lives -= self.np_random.random() < 0.4
        self.payments.append(float(self.np_random.integers(2, 10)))
        return np.float32([self.lives]), self.payments[-1], not self.lives, False, {}


class Monitor(gymnasium.Wrapper):
    """As Stable-Baselines3's, it is no RecordEpisodeStatistics."""

    def reset(self, **options):
        self.rewards = []
        return super().reset(**options)

    def step(self, action):
        *result, info = super().step(action)
        self.rewards.append(result[1])
        return *result, info | ({"episode": {"r": sum(self.rewards)}} if any(result[2:]) else {})


class EpisodicLifeEnv(gymnasium.Wrapper):
    """Ends an episode with each life. Its reset then takes a step, which may end the game."""

    is_over = True

    def reset(self, **options):
        if not self.is_over:
            observation, _, terminated, truncated, info = self.env.step(0)
            self.is_over = terminated or truncated
        if self.is_over:
            observation, info = self.env.reset(**options)
        self.lives, self.is_over = self.unwrapped.lives, False
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.is_over = terminated or truncated
        return observation, reward, terminated or self.unwrapped.lives < self.lives, truncated, info


class Joined(gymnasium.Wrapper):
    def reset(self, **options):
        self.is_first = True
        return super().reset(**options)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated and self.is_first:
            self.is_first = False
            return self.env.reset()[0], reward, False, truncated, info
        return observation, reward, terminated, truncated, info


class EndsAtNine(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or self.unwrapped.payments[-1] == 9, truncated, info


class Skips(gymnasium.Wrapper):
    def step(self, action):
        first = super().step(action)
        return first if any(first[2:4]) else super().step(action)


def limited(env):
    return wrappers.TimeLimit(env, 7)


def limited_outside(env):
    return wrappers.TimeLimit(env, 2)


def clipped(env):
    return wrappers.ClipReward(env, -1, 1)


def halved(env):
    return wrappers.TransformReward(env, lambda reward: reward / 2)


RECORDERS = [Monitor, wrappers.RecordEpisodeStatistics]
OTHERS = [Joined, EndsAtNine, Skips, limited, clipped, halved, wrappers.NormalizeReward]


def random_stack(seed):
    """The wrappers, innermost first, and how many of them the factory applies."""
    rng = np.random.default_rng(seed)
    stack = [OTHERS[index] for index in rng.permutation(len(OTHERS))[: rng.integers(5)]]
    if rng.random() < 0.5:  # outside those that end episodes, so that each episode ends with a game
        last_end = max((stack.index(each) for each in (Joined, EndsAtNine, limited) if each in stack), default=-1)
        stack.insert(rng.integers(last_end + 1, len(stack) + 1), EpisodicLifeEnv)
        if rng.random() < 0.5:  # which cuts a game that the wrappers inside it take to go on
            stack.append(limited_outside)
    if rng.random() < 0.3:
        return stack, 0
    stack.insert(0, RECORDERS[rng.integers(2)])
    return stack, int(rng.integers(len(stack) + 1))


def stacked(seed):
    stack, count = random_stack(seed)
    env = Game()
    for wrap in stack[:count]:
        env = wrap(env)
    return env


def the_rest(env, seed):
    stack, count = random_stack(seed)
    for wrap in stack[count:]:
        env = wrap(env)
    return env


def play(factory, settings):
    config = config_for(f"{__name__}:{factory}", None, {"env.count": 1} | settings)
    return group_of(config).collect(always(0), STEPS)[1], Game.newest


def returns_of_games(game):
    return [sum(game.payments[start:end]) for start, end in zip(game.starts, game.starts[1:], strict=False)]


def assert_each_starts_a_game(episodes, game, joins):
    """A game that is cut gets a few more steps, which only end it. So a score is what its first steps paid."""
    starts = iter(game.starts)
    for episode in episodes:
        candidates = starts if joins else [next(starts)]
        assert any(episode.score in np.cumsum(game.payments[start:]) for start in candidates)


@pytest.mark.parametrize("seed", range(80))
def test_scores_are_the_returns_of_whole_games(seed):
    stack, count = random_stack(seed)
    outer = [partial(the_rest, seed=seed)] if count < len(stack) else []
    episodes, game = play("stacked", {"env.kwargs.seed": seed, "env.wrappers": outer})
    games = returns_of_games(game)
    assert episodes
    if limited_outside in stack:
        assert_each_starts_a_game(episodes, game, joins=Joined in stack)
        return
    if Joined in stack:  # which may start its second game just as an outer wrapper ends the episode
        games = [each for each in games if each]
    for episode in episodes:
        expected = games.pop(0)
        if Joined in stack and expected != episode.score:
            expected += games.pop(0)
        assert episode.score == expected, stack
    assert len(games) <= (Joined in stack)


def aided():
    return clipped(EpisodicLifeEnv(Game()))


def test_wrappers_that_only_aid_learning_need_no_recorder():
    episodes, game = play("aided", {})
    assert [episode.score for episode in episodes] == returns_of_games(game)


def test_a_game_that_is_cut_by_the_cap_does_not_go_on_in_the_next_episode():
    episodes, game = play("aided", {"env.max_episode_frames": 2})
    assert len(returns_of_games(game)) == len(episodes)


def test_an_episode_that_follows_a_wrappers_end_is_restored_from_its_seed():
    config = config_for(f"{__name__}:Game", None, {"env.count": 4, "env.wrappers": [EndsAtNine]})
    group, other = group_of(config), group_of(config, seed=1)
    group.collect(always(0), 25)
    assert other.load_state_dict(group.state_dict()) == []
    assert other.collect(always(0), 25)[1] == group.collect(always(0), 25)[1]


class Rising(Game):
    """Pays 1, 2, 3 and so on, and loses no life."""

    def reset(self, **options):
        self.paid = 0
        return super().reset(**options)

    def step(self, action):
        self.paid += 1
        return np.zeros(1, np.float32), float(self.paid), False, False, {}


def cut_outside_lives():
    return wrappers.TimeLimit(EpisodicLifeEnv(Monitor(Rising())), 8)


@pytest.mark.parametrize(("given", "score"), [({}, 36), ({"env.max_episode_frames": 4}, 10)])
def test_each_game_that_is_cut_outside_a_wrapper_of_lives_scores_as_the_first(given, score):
    episodes, _ = play("cut_outside_lives", given)
    assert len(episodes) > 2
    assert {episode.score for episode in episodes} == {score}
