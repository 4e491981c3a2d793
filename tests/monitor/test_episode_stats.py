from joyride.core.experience import Episode
from joyride.monitor.display import sparkline
from joyride.monitor.episode_stats import EpisodeStats
from tests.making import config_for


def games(scores, env=0):
    return [Episode(step, env, score, 1, False) for step, score in enumerate(scores)]


def test_the_target_needs_twenty_games():
    board = EpisodeStats(config_for("pong", None, {"stop_at_score": 18}))
    board.add(games([21] * 19))
    assert (board.score, board.target_reached) == (21, False)
    board.add(games([21]))
    assert board.target_reached


def test_the_score_stays_where_it_reached_the_target_and_later_games_wait_for_a_continued_run():
    board = EpisodeStats(config_for("pong", None, {"stop_at_score": 18}))
    assert len(board.add(reversed(games([18] * 20 + [-22])))) == 20
    assert board.score == 18
    continued = EpisodeStats(config_for("pong"))
    continued.load_state_dict(board.state_dict())
    assert [episode.score for episode in continued.add([])] == [-22]
    assert continued.score == 16


def test_under_the_ladder_only_the_greediest_environments_are_scored():
    board = EpisodeStats(config_for("pong", "dqn", {"algo.epsilon_ladder": 7, "env.count": 8}))
    assert len(board.add(games([-21], env=5) + games([10], env=6) + games([20], env=7))) == 3
    assert board.score == 15


def test_the_curve_spans_the_run():
    assert sparkline([(0, -21), (10, 0), (20, 21)]) == "▁▅█"
    assert sparkline([(5, 3)]) == "▁"
    assert len(sparkline([(step, step) for step in range(1000)])) == 40
