"""`env.wrappers` on a game's name."""

from functools import partial

import gymnasium
import minari
import numpy as np
import pytest

import joyride
from examples.climb import Climb
from joyride.core import codec
from joyride.envs.catalog import EnvironmentMaker
from tests.envs.game_wrappers import ColourAndRam, Lever, Remembering, Short, paying, unseeded
from tests.making import SMALL_IMAGES, always, config_for, environment, group_of, lines, resume, train

TINY = SMALL_IMAGES | {"env.count": 2, "env.group_size": 1, "algo.rollout_steps": 16, "log.clips": False}
TINY |= {"env.max_episode_frames": 200, "env.sticky": 0.25}


@pytest.mark.parametrize("observation", ["auto", "ram"])
def test_a_wrapper_that_does_nothing_changes_no_frame_reward_lost_life_or_score(observation):
    settings = {"env.count": 1, "env.sticky": 0.25, "env.observation": observation, "env.info_keys": "lives"}
    (plain, plain_episodes), (wrapped, episodes) = (
        group_of(config_for("space_invaders", "ppo", settings | {"env.wrappers": wrappers})).collect(always(4), 700)
        for wrappers in ([], [gymnasium.Wrapper])
    )
    assert plain.terminated.sum() > len(episodes) > 0
    assert episodes == plain_episodes
    for name in ("frames", "rewards", "terminated", "episode_over"):
        np.testing.assert_array_equal(getattr(wrapped, name), getattr(plain, name), strict=True)


def test_a_wrapper_that_does_nothing_gives_the_same_weights_and_model(tmp_path):
    plain = train(tmp_path / "plain", "breakout", "a2c", TINY, steps=128)
    wrapped = train(tmp_path / "wrapped", "breakout", "a2c", TINY | {"env.wrappers": gymnasium.Wrapper}, steps=128)
    assert wrapped.weights_sha256 == plain.weights_sha256
    assert joyride.load(wrapped.run_dir).act(np.zeros((210, 160, 3), np.uint8)) in range(4)


@pytest.mark.parametrize("clips", [True, False])
def test_what_a_wrapper_adds_is_not_clipped_and_is_no_part_of_the_score(clips):
    wrappers = [partial(paying, amount=2.5), "gymnasium.wrappers:RecordEpisodeStatistics"]
    settings = {"env.count": 1, "env.max_episode_frames": 600, "env.clip_rewards": clips}
    (plain, plain_episodes), (shaped, episodes) = (
        group_of(config_for("space_invaders", "ppo", settings | {"env.wrappers": each})).collect(always(1), 150)
        for each in ([], wrappers)
    )
    assert (plain.rewards.max() == 1) == clips
    np.testing.assert_array_equal(shaped.rewards, plain.rewards + 2.5)
    assert episodes == plain_episodes
    assert episodes[0].score >= 5


@pytest.mark.parametrize("wrappers", [[Remembering], [Short, Remembering]])
def test_a_snapshot_brings_back_the_wrappers_state(wrappers):
    def play(game, steps):
        for action in np.random.default_rng(steps).integers(4, size=steps).tolist():
            step = game.step(action)
            yield step._replace(frame=step.frame.tobytes())
            if step.terminated or step.truncated:
                game.reset()

    settings = {"env.wrappers": wrappers, "env.max_episode_frames": 200, "env.sticky": 0.25}
    game, other = (environment("breakout", settings, seed) for seed in (0, 1))
    game.reset()
    other.reset()
    list(play(game, 110))
    assert other.restore(codec.decode(codec.encode(game.state_dict())))
    assert list(play(other, 80)) == list(play(game, 80))


def test_a_run_has_the_same_weights_after_a_resume_and_on_actors_with_stepping_processes(tmp_path):
    settings = TINY | {"env.wrappers": Remembering, "algo.lr": 1e-3}
    whole = train(tmp_path / "whole", "breakout", "a2c", settings, steps=256)
    train(tmp_path / "cut", "breakout", "a2c", settings, steps=160, actors=1, env_workers=1)
    assert resume(tmp_path / "cut", steps=256).weights_sha256 == whole.weights_sha256
    assert all(row["score"] == int(row["score"]) for row in lines(tmp_path / "cut/episodes.jsonl"))


def test_wrappers_that_change_the_spaces_are_evaluated_filmed_recorded_and_loaded(tmp_path):
    settings = TINY | {"env.wrappers": [Remembering, ColourAndRam, Lever]}
    run = train(tmp_path / "run", "breakout", None, settings, steps=32).run_dir
    scores = joyride.evaluate(run, episodes=2)["scores"]
    assert joyride.play(run, tmp_path / "game.gif", max_steps=3, explain=True).stat().st_size
    assert joyride.record(run, tmp_path / "data-v0", episodes=2)["scores"] == scores

    dataset = minari.MinariDataset(str(tmp_path / "data-v0/data"))
    episode = dataset[1]
    assert episode.rewards.sum() == scores[1]
    env = dataset.recover_environment()
    env.reset(seed=1)
    observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
    np.testing.assert_array_equal([each["screen"] for each in observations], episode.observations["screen"][1:])
    assert list(rewards) == episode.rewards.tolist()

    policy = joyride.load(run)
    assert policy.act(observations[0]).shape == (1,)
    with pytest.raises(joyride.InputError, match="not an observation of breakout"):
        policy.act(observations[0]["screen"])


def test_the_wrappers_of_evaluation_alone(tmp_path):
    settings = TINY | {"eval.env.wrappers": Short, "eval.every_steps": 32, "eval.episodes": 1}
    train(tmp_path, "breakout", "a2c", settings, steps=32)
    assert lines(tmp_path / "evaluations.jsonl")[0]["truncated"] == 0


def test_unfit_wrappers_are_noticed():
    def maker(wrapper, observation="auto"):
        return EnvironmentMaker(
            config_for("breakout", "ppo", {"env.wrappers": wrapper, "env.observation": observation}).env
        )

    assert maker(Remembering).repeat_themselves()
    assert not maker(unseeded).repeat_themselves()
    with pytest.raises(joyride.InputError, match=r"For vectors, set env\.observation=ram"):
        maker(gymnasium.wrappers.FlattenObservation)
    assert "wrapped in NormalizeObservation" in maker(gymnasium.wrappers.NormalizeObservation, "ram").problem()


def test_the_example_pays_for_climbing():
    game = environment("freeway", {"env.wrappers": Climb})
    game.reset()
    up, down = ([game.step(action).reward for _ in range(3)] for action in (1, 2))
    assert sum(up) > 0.3 > -0.3 > sum(down)
