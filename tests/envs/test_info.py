import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import joyride
from joyride.core import codec
from joyride.core.experience import Episode
from joyride.envs.environment import logged_info
from joyride.monitor.episode_stats import EpisodeStats
from joyride.reports.report import write_report
from joyride.reports.scored_runs import load_runs
from tests.envs.configurable import ODD_KEY
from tests.making import always, config_for, group_of, lines, resume, train
from tests.reports.test_report import Page

ENV = "tests.envs.configurable:Reporting"
SMALL = {"algo.rollout_steps": 16, "algo.epochs": 1, "log.every_steps": 128, "eval.every_steps": 128}


def test_info_reaches_the_logs_evaluation_and_reports(tmp_path, capsys):
    keys = ["count", "costs.fuel", "$array", ODD_KEY, "outcome", "nan", "path", "absent"]
    run = train(tmp_path / "run", ENV, None, SMALL | {"env.info_keys": keys}, steps=256).run_dir
    assert capsys.readouterr().err.count("no finite number or text under 'nan', 'path', 'absent'\n") == 1

    constants, episodes = {"count": 3, "costs.fuel": 2, "$array": 4, ODD_KEY: 5}, lines(run / "episodes.jsonl")
    successes = [episode["info"]["is_success"] for episode in episodes]
    assert [episode["info"] for episode in episodes] == [
        constants | {"is_success": success, "outcome": "won" if success else "lost"} for success in successes
    ]
    first = lines(run / "metrics.jsonl")[0]
    assert (first["info/is_success"], first[f"info/{ODD_KEY}"]) == (pytest.approx(sum(successes[:40]) / 40), 5)
    tags = EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"]
    assert {"info/is_success", f"info/{ODD_KEY}", "eval/info/count"} <= set(tags)
    evaluation = lines(run / "evaluations.jsonl")[-1]["info"]
    for means in (evaluation, joyride.evaluate(run)["info"]):
        assert means == constants | {"is_success": pytest.approx(0.5, abs=0.49)}
    assert load_runs([run], "evaluation")[0][0].episode_info == evaluation

    write_report([run], tmp_path / "r.html", "training")
    page, (row,) = Page(tmp_path / "r.html"), csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert ("Episode info" in page.text, ODD_KEY in page.text, "script" in page.tags) == (True, True, False)
    assert (float(row["info/is_success"]), row[f"info/{ODD_KEY}"]) == (sum(successes[-20:]) / 20, "5.0")


def test_a_resume_may_change_the_keys_and_they_change_no_weights(tmp_path):
    plain = train(tmp_path / "plain", ENV, None, SMALL, steps=256)
    train(tmp_path / "run", ENV, None, SMALL, steps=128)
    assert (
        resume(tmp_path / "run", steps=256, settings={"env.info_keys": "count"}).weights_sha256 == plain.weights_sha256
    )
    first, *_, last = lines(tmp_path / "run/episodes.jsonl")
    assert (set(first["info"]), set(last["info"])) == ({"is_success"}, {"is_success", "count"})


@pytest.mark.parametrize("info", [None, [], {"a": None}, {"a": {}}, {"a": 1e39}, {"a": 1j}, {"a": [[1], [1, 2]]}])
def test_what_is_no_number_is_left_out(info):
    assert logged_info(info, ["a", "a.b"]) == {}


def test_an_episode_that_is_cut_has_its_last_info_also_on_atari():
    settings = {"env.count": 1, "env.max_episode_frames": 50, "env.info_keys": "lives,episode_frame_number"}
    _, (episode, *_) = group_of(config_for("breakout", None, settings)).collect(always(0), 13)
    assert episode.info == {"lives": 5, "episode_frame_number": 50}


def test_recent_and_held_back_info_survive_a_checkpoint():
    stats, resumed = EpisodeStats(1, range(1)), EpisodeStats(None, range(1))
    stats.add([Episode(step, 0, 1, 1, False, {"$array": step}) for step in range(21)])
    resumed.load_state_dict(codec.decode(codec.encode(stats.state_dict())))
    resumed.add([])
    assert (stats.info, resumed.info) == ({"$array": 9.5}, {"$array": 10.5})
