import json

import numpy as np
import pytest

from joyride.core import codec
from joyride.core.experience import Episode
from joyride.monitor.display import sparkline
from joyride.monitor.episode_stats import EpisodeStats
from joyride.monitor.recorder import Recorder
from joyride.reader.saved_run import SavedRun
from joyride.storage.run_info import run_info
from tests.making import config_for

ONE = {"env.count": 1}


def episodes(scores, env=0):
    return [Episode(step, env, score, 1, False) for step, score in enumerate(scores)]


def stats_for(config):
    return Recorder(run_info(config), config.log.every_steps).episode_stats


def test_the_target_needs_twenty_episodes():
    stats = stats_for(config_for("pong", None, ONE | {"stop_at_score": 18}))
    stats.add(episodes([21] * 19))
    assert (stats.score, stats.target_reached) == (21, False)
    stats.add(episodes([21]))
    assert stats.target_reached


def test_the_score_stays_where_it_reached_the_target_and_later_episodes_wait_for_a_continued_run():
    stats = stats_for(config_for("pong", None, ONE | {"stop_at_score": 18}))
    assert len(stats.add(reversed(episodes([18] * 20 + [-22]))).ended) == 20
    assert stats.score == 18
    continued = stats_for(config_for("pong", None, ONE))
    continued.load_state_dict(stats.state_dict())
    assert [episode.score for episode in continued.add([]).ended] == [-22]
    assert continued.score == 16


def test_with_per_actor_epsilon_only_the_greediest_environments_are_scored():
    stats = stats_for(config_for("pong", "dqn", {"algo.per_actor_epsilon": 7, "env.count": 8}))
    assert len(stats.add(episodes([-21], env=5) + episodes([10], env=6) + episodes([20], env=7)).ended) == 3
    assert stats.score == 15


def short_wins(count=128, steps=400):
    """Three episodes in ten are won in 5 steps, and the others lost in 50. In the order in which they end."""
    rng, played = np.random.default_rng(0), []
    for env in range(count):
        step = 0
        while (step := step + (length := 5 if rng.random() < 0.3 else 50)) <= steps:
            played.append(Episode(step, env, float(length == 5), length, False))
    return sorted(played, key=lambda episode: (episode.agent_steps, episode.env))


def test_short_episodes_that_end_together_do_not_make_the_score():
    stats = EpisodeStats(0.9, range(128))
    added = stats.add(played := short_wins())
    assert (stats.target_reached, added.ended) == (False, played)
    assert abs(np.mean([episode.score for episode in added.counted]) - 0.3) < 0.04


def test_a_resume_and_a_report_give_the_scores_that_the_run_had(tmp_path):
    played, stats, scores = short_wins(16), EpisodeStats(None, range(16)), []
    for episode in played:
        if stats.add([episode]).counted:
            scores.append(stats.score)
        state, stats = codec.encode(stats.state_dict()), EpisodeStats(None, range(16))
        stats.load_state_dict(codec.decode(state))
    rows = [episode._asdict() | {"seconds": 0} for episode in played]
    (tmp_path / "episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    curve = SavedRun(tmp_path).curve()
    assert {round(score, 6) for score in scores} <= set(curve.values.round(6))
    assert curve.values[-1] == pytest.approx(scores[-1])


def test_the_curve_spans_the_run():
    assert sparkline([(0, -21), (10, 0), (20, 21)]) == "▁▅█"
    assert sparkline([(5, 3)]) == "▁"
    assert len(sparkline([(step, step) for step in range(1000)])) == 40


def test_rare_long_losses_are_counted_where_they_began():
    rng, played = np.random.default_rng(0), []
    for env in range(32):
        step = 0
        while step < 2000:
            length = 300 if rng.random() < 0.15 else 1
            played.append((step, Episode(step + length, env, -100.0 if length > 1 else 1.0, length, False)))
            step += length
    counted = EpisodeStats(None, range(32)).add(episode for _, episode in played).counted
    began = [episode for _, episode in sorted(played, key=lambda pair: (pair[0], pair[1].env))]
    assert len(counted) > 500
    assert counted == began[: len(counted)]


def wins(steps, envs, length=10):
    return [Episode(step, env, 1.0, length, False) for step in steps for env in envs]


def restored(stats, target, envs):
    new = EpisodeStats(target, envs)
    new.load_state_dict(codec.decode(codec.encode(stats.state_dict())))
    return new


@pytest.mark.parametrize("episodes_before", [0, 3])
def test_an_endless_episode_holds_up_the_target_only_until_a_window_has_begun_after_it(episodes_before):
    stats = EpisodeStats(target=0.9, scored_envs=range(4))
    stats.add([Episode(step, env, 0.0, 10, False) for step in range(episodes_before) for env in range(4)])
    assert len(stats.add(wins(range(10, 113), range(1, 4))).counted) == 3 * 103
    assert (stats.score, stats.full_score) == (1, None)

    stats = restored(stats, 0.9, range(4))
    stats.add(wins(range(113, 120), range(1, 4)))
    assert stats.target_reached


def test_an_environment_whose_episodes_all_run_to_the_cap_does_not_freeze_the_score():
    stats = EpisodeStats(None, range(4))
    stats.add(wins(range(200), range(1, 4)))
    assert [each.score for each in stats.add([Episode(200, 0, 0.0, 108_000, True)]).counted] == [0]
    assert len(stats.add(wins(range(201, 400), range(1, 4))).counted) == 3 * 199


def test_a_policy_that_often_gets_stuck_does_not_reach_the_target():
    played = []
    for env in range(64):  # each gets stuck in its turn, so one does among any 20 episodes that begin in a row
        played += wins(range(env % 8), [env], length=300)
    stats = EpisodeStats(target=0.9, scored_envs=range(64))
    stats.add(played)
    assert (stats.score, stats.target_reached) == (1, False)


def test_a_slow_actors_episodes_count_and_do_not_hold_up_the_target():
    stats = EpisodeStats(None, range(16))
    for step in range(100):  # half of the environments take eight times as long for the same episode
        counted = stats.add(ended := wins([step], [*range(8), 8 + step % 8], length=200)).counted
        stats = restored(stats, None, range(16))
    assert (sorted(counted, key=lambda each: each.env), stats.full_score) == (ended, 1)


def test_short_wins_that_waited_for_a_long_loss_do_not_reach_the_target_without_it():
    stats = EpisodeStats(target=0.9, scored_envs=range(2))
    stats.add([*episodes([1] * 30, env=1), Episode(30, 0, -100.0, 30, False)])
    assert (stats.score, stats.target_reached) == (1, False)
