"""A new run refuses an environment on which it would give a wrong result, and no ordinary one."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.box2d import BipedalWalker
from gymnasium.envs.classic_control import CartPoleEnv

from joyride import InputError
from joyride.envs.catalog import EnvironmentMaker
from joyride.runtime.environment_check import refuse_unfit_environment
from joyride.runtime.stepping.env_workers import EnvWorkers
from joyride.runtime.stepping.step_timing import step_timer
from tests.envs.grids import Piece
from tests.making import config_for, resume, train
from tests.toys import Counter


class SeededOnce(Counter):
    """Its one step pays a number from a generator of its own."""

    def __init__(self):
        self.rng = np.random.default_rng(4)

    def step(self, action):
        return np.zeros(1, np.float32), self.rng.random(), True, False, {}


class SeededByReset(SeededOnce):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return super().reset(seed=seed)


class SeedsNumpy(SeededOnce):
    def __init__(self):
        np.random.seed(4)
        self.rng = np.random


class NeverSeeded(SeededOnce):
    def __init__(self):
        self.rng = np.random.default_rng()


class Staged(Counter):
    """A curriculum without randomness."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        observation, info = super().reset(**options)
        return observation + self.episodes // 20, info


class LevelsInTurn(Staged):
    def reset(self, **options):
        observation, info = super().reset(**options)
        return np.full_like(observation, self.episodes % 5), info


class Levels(Counter):
    """Takes its levels in turn, and draws a start within each."""

    episodes = 0

    def __init__(self, levels=5, each=1, shown=True, noise="own"):
        super().__init__()
        self.levels, self.each, self.shown, self.noise = levels, each, shown, noise

    def reset(self, *, seed=None, options=None):
        self.level = self.episodes // self.each % self.levels
        self.episodes += 1
        generator = np.random if self.noise == "global" else np.random.default_rng(seed)
        return super().reset(seed=seed)[0] + self.shown * self.level + generator.random(), {}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.level), *rest


class Curriculum(Levels):
    carries_state = True


class Rounding(Levels):
    """As a physics engine that keeps its world."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation + 1e-5 * reward, 1e-5 * reward, *rest


class NormalizesItself(CartPoleEnv):
    mean = 0.0

    def step(self, action):
        observation, *rest = super().step(action)
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean, *rest


class PolesInTurn(CartPoleEnv):
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        self.length = (0.25, 0.5, 1.0)[self.episodes % 3]
        return super().reset(**options)


class Deals(Counter):
    """Shows a random card, and keeps its deck between episodes."""

    def __init__(self, draw):
        self.draw = getattr(self, draw)
        self.deck = list(range(20))
        self.left = []
        self.card = 0
        self.dealt = 0

    def reset(self, **options):
        observation, info = super().reset(**options)
        self.card = self.draw()
        self.dealt += 1
        return observation + self.card, info

    def shuffled_in_place(self):
        self.np_random.shuffle(self.deck)
        return self.deck[0]

    def in_epochs(self):
        self.left = self.left or self.np_random.permutation(self.deck).tolist()
        return self.left.pop()

    def never_twice(self):
        return int(self.np_random.choice([card for card in range(5) if card != self.card]))

    def ever_higher(self):
        return self.np_random.uniform(0, 1 + self.dealt / 100)


def own_walker(hardcore):
    return type("Walker", (BipedalWalker,), {})(hardcore=hardcore)


class FadingBonus(Counter):
    visits = 0

    def step(self, action):
        self.visits += 1
        observation, reward, *rest = super().step(action)
        return observation, reward + self.visits**-0.5, *rest


class RunningMean(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().random()


class ShowsLastAction(gymnasium.Wrapper):
    """Its reset does not forget the action."""

    action = -1

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation + self.action, info

    def step(self, action):
        self.action = action
        return super().step(action)


def stacked(env):
    return wrappers.FrameStackObservation(env, 3)


def sticky(env):
    return wrappers.StickyAction(env, 0.3)


class LargeCodes(Piece):
    observation_space = spaces.Box(0, 255, (64, 64), np.uint8)


class FadesIn(Counter):
    observation_space = LargeCodes.observation_space

    def reset(self, **options):
        super().reset(**options)
        return np.zeros((64, 64), np.uint8), {}

    def step(self, action):
        self.count += 1
        return np.full((64, 64), self.count // 4, np.uint8), 0.0, self.count == 500, False, {}


def levels_in_a_batch(num_envs):
    return gymnasium.vector.SyncVectorEnv([Levels] * num_envs)


def running_means_in_a_batch(num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: RunningMean(CartPoleEnv())] * num_envs)


def running_mean_of_a_batch(num_envs):
    mean = np.zeros(4, np.float32)

    def centred(observations):
        mean[:] += 0.1 * (observations.mean(0) - mean)
        return observations - mean

    return wrappers.vector.TransformObservation(gymnasium.make_vec("CartPole-v1", num_envs), centred)


def landers_in_a_batch(num_envs):
    return gymnasium.make_vec("LunarLander-v3", num_envs, "sync")


class Walkers(gymnasium.vector.VectorEnv):
    """A batch of the user's own, whose physics engine lies inside its environments."""

    def __init__(self, num_envs):
        inner = gymnasium.make_vec("BipedalWalker-v3", num_envs, "sync")
        vars(self).update(vars(inner), envs=None, inner=inner, reset=inner.reset, step=inner.step)


def maker(env, settings=None):
    return EnvironmentMaker(
        config_for(env if isinstance(env, str) else f"{__name__}:{env.__name__}", None, settings).env
    )


@pytest.mark.parametrize(
    ("env", "settings", "said"),
    [
        (SeededOnce, {}, "self.np_random"),
        (SeedsNumpy, {}, "self.np_random"),
        (LevelsInTurn, {}, "self.np_random"),
        (Levels, {}, "such as the level"),
        (Levels, {"env.kwargs.levels": 13}, "such as the level"),
        (Levels, {"env.kwargs.each": 20}, "such as the level"),
        (Levels, {"env.kwargs.levels": 50, "env.kwargs.shown": False}, "such as the level"),
        (Levels, {"env.kwargs.noise": "global"}, "such as the level"),
        (PolesInTurn, {}, "such as the level"),
        (NormalizesItself, {}, "net.normalize_vectors"),
        (SeededOnce, {"env.wrappers": [wrappers.NormalizeReward]}, "self.np_random"),
        ("CartPole-v1", {"env.wrappers": [RunningMean]}, "net.normalize_vectors"),
        ("CartPole-v1", {"env.wrappers": [RunningMean, stacked]}, "net.normalize_vectors"),
        (levels_in_a_batch, {}, "such as the level"),
        (running_means_in_a_batch, {}, "net.normalize_vectors"),
        (running_mean_of_a_batch, {}, "net.normalize_vectors"),
        (LargeCodes, {}, "env.observation"),
    ],
)
def test_it_is_refused_with_the_way_on(env, settings, said):
    assert said in maker(env, settings).problem()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        *((name, {}) for name in ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1")),
        *(("CartPole-v1", {"env.wrappers": [wrapper]}) for wrapper in (Noisy, ShowsLastAction, stacked, sticky)),
        ("tests.toys:Counter", {"env.wrappers": [wrappers.NormalizeReward]}),
        ("tests.envs.unruly:Sticky", {}),
        ("tests.toys:Snow", {}),
        (SeededByReset, {}),
        (NeverSeeded, {}),
        (Staged, {}),
        (Curriculum, {}),
        *(
            (Deals, {"env.kwargs.draw": how})
            for how in ("shuffled_in_place", "in_epochs", "never_twice", "ever_higher")
        ),
        (Rounding, {"env.kwargs.shown": False}),
        (Levels, {"env.kwargs.levels": 1, "env.kwargs.noise": "global"}),
        (FadingBonus, {}),
        (landers_in_a_batch, {}),
        (Walkers, {}),
        (FadesIn, {}),
        (LargeCodes, {"env.observation": "image"}),
        (LargeCodes, {"env.observation": "vector"}),
    ],
)
def test_an_ordinary_one_is_not(env, settings):
    assert maker(env, settings).problem() is None


def test_box2d_may_remember_its_world():
    assert maker(own_walker, {"env.kwargs.hardcore": True}).problem() is None


def test_an_episodes_last_step_has_to_repeat_too():
    assert maker(SeededByReset).repeat_themselves()
    assert not maker(NeverSeeded).repeat_themselves()


@pytest.mark.parametrize("env_workers", [0, 1])
def test_a_new_run_is_refused_before_it_writes_anything(tmp_path, env_workers):
    with pytest.raises(InputError, match="over and over"):
        train(tmp_path / "run", SeededOnce, "a2c", steps=1, env_workers=env_workers)
    assert not (tmp_path / "run").exists()


def test_a_start_checks_and_times_an_environment_in_one_process():
    environments = maker(SeededByReset)
    config = config_for(f"{__name__}:SeededByReset", None, {"layout.actors": 1})
    with contextlib.closing(EnvWorkers(environments, 1)) as probe:
        refuse_unfit_environment(config, environments, probe)
        checked_in = probe.pids
        with step_timer(config, environments, False, probe) as step_seconds:
            assert step_seconds() > 0
            assert probe.pids == checked_in != []
        assert probe.pids == []


def test_a_run_that_exists_goes_on(tmp_path, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr(EnvironmentMaker, "problem", lambda _: None)
        train(tmp_path, SeededOnce, "a2c", steps=1)
    assert resume(tmp_path, steps=400).agent_steps >= 400
