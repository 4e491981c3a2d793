from joyride.core.experience import Episode
from joyride.monitor.display import sparkline
from joyride.monitor.recorder import Recorder
from joyride.runtime.run_info import run_info
from tests.making import config_for


def episodes(scores, env=0):
    return [Episode(step, env, score, 1, False) for step, score in enumerate(scores)]


def stats_for(config):
    return Recorder(run_info(config), config.log.every_steps).episode_stats


def test_the_target_needs_twenty_episodes():
    stats = stats_for(config_for("pong", None, {"stop_at_score": 18}))
    stats.add(episodes([21] * 19))
    assert (stats.score, stats.target_reached) == (21, False)
    stats.add(episodes([21]))
    assert stats.target_reached


def test_the_score_stays_where_it_reached_the_target_and_later_episodes_wait_for_a_continued_run():
    stats = stats_for(config_for("pong", None, {"stop_at_score": 18}))
    assert len(stats.add(reversed(episodes([18] * 20 + [-22])))) == 20
    assert stats.score == 18
    continued = stats_for(config_for("pong"))
    continued.load_state_dict(stats.state_dict())
    assert [episode.score for episode in continued.add([])] == [-22]
    assert continued.score == 16


def test_with_per_actor_epsilon_only_the_greediest_environments_are_scored():
    stats = stats_for(config_for("pong", "dqn", {"algo.per_actor_epsilon": 7, "env.count": 8}))
    assert len(stats.add(episodes([-21], env=5) + episodes([10], env=6) + episodes([20], env=7))) == 3
    assert stats.score == 15


def test_the_curve_spans_the_run():
    assert sparkline([(0, -21), (10, 0), (20, 21)]) == "▁▅█"
    assert sparkline([(5, 3)]) == "▁"
    assert len(sparkline([(step, step) for step in range(1000)])) == 40
