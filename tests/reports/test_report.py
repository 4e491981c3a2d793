import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest

from joyride import InputError
from joyride.config import layers
from joyride.reports.comparison import Comparison
from joyride.reports.report import write_report
from joyride.reports.scored_runs import load_runs
from tests.making import config_for
from tests.processes import ROOT

HOSTILE = '=HYPERLINK("x") <script>$\\frac$ {{7*7}}'


def saved(folder, scores, given=None, env="pong", preset="ppo", state="finished"):
    """A run folder whose episodes end every 100 steps and 2 seconds."""
    folder.mkdir(parents=True)
    config = config_for(env, preset, given)
    episodes = [
        {"agent_steps": 100 * n, "seconds": 2 * n, "env": 3, "score": score} for n, score in enumerate(scores, 1)
    ]
    end = {"agent_steps": 100 * len(scores), "seconds": 2 * len(scores)}
    (folder / "run.json").write_text("{}")
    (folder / "config.toml").write_text(layers.to_toml(config))
    (folder / "status.json").write_text(json.dumps(end | {"state": state}))
    (folder / "episodes.jsonl").write_text("".join(json.dumps(episode) + "\n" for episode in episodes))
    (folder / "metrics.jsonl").write_text(json.dumps(end | {"acting": 0.25, "learning": 0.75, "waiting": 0}) + "\n")
    return folder


def compared(folder, kind="training"):
    return Comparison(load_runs([folder], kind)[0])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(path.read_text())

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_a_report_of_runs_with_known_scores_and_hostile_names(tmp_path):
    for seed, score in enumerate([-20.7, 14.6, 49.9]):  # 0, 1 and 2 times the human's
        saved(tmp_path / f"sweep/a{seed}", [99] + [score] * 20, {"seed": seed})
    saved(tmp_path / "sweep" / HOSTILE, [14.6], preset="dqn").joinpath("config.toml").write_text(
        layers.to_toml(config_for("pong", "dqn").model_copy(update={"preset": HOSTILE}))
    )
    files, _ = write_report([tmp_path / "sweep"], tmp_path / "out/r.html", "training")
    assert sorted(file.suffix for file in files) == [".csv"] * 5 + [".html"] + [".pdf"] * 5 + [".png"] * 5

    page = Page(tmp_path / "out/r.html")
    assert (HOSTILE in page.text, "script" in page.tags) == (True, False)
    assert [link[:26] for link in page.links] == ["data:image/svg+xml;base64,"] * 5
    for part in ("100.0% (0.0% to 200.0%)", "75.0%", "algo.name", "first is due at 250,000 steps"):
        assert part in page.text
    rows = list(csv.DictReader((tmp_path / "out/r.csv").read_text().splitlines()))
    assert [row["variant"] for row in rows] == ["'" + HOSTILE, "ppo", "ppo", "ppo"]
    assert [float(row["human_normalized"]) for row in rows] == pytest.approx([1, 0, 1, 2], abs=1e-9)
    assert float(rows[1]["score"]) == pytest.approx(-20.7)


@pytest.mark.parametrize("name", ["r.csv", "r-curves.csv", "r-aggregates.csv"])
def test_a_report_replaces_its_own_tables_and_no_others(tmp_path, name, monkeypatch):
    monkeypatch.setattr("joyride.reports.report._drawings", lambda *_: [])
    monkeypatch.setattr("joyride.reports.report._page", lambda *_: "")
    saved(tmp_path / "run", [1, 2])
    for _ in range(2):
        write_report([tmp_path / "run"], tmp_path / "r.html", "training")
    (tmp_path / name).write_text("variant,mine")
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        write_report([tmp_path / "run"], tmp_path / "r.html", "training")
    assert (tmp_path / name).read_text() == "variant,mine"


def test_a_band_stops_where_a_seed_does(tmp_path):
    saved(tmp_path / "a", [0, 2, 4, 6])
    saved(tmp_path / "b", [10, 30], {"seed": 1})
    for axis, unit in (("steps", 100), ("seconds", 2)):
        each = compared(tmp_path).band("ppo", "pong", axis)
        points = np.searchsorted(each.at, np.array([0.5, 1.5, 2, 3.5]) * unit)
        np.testing.assert_allclose(each.mean[points], [np.nan, 5, 10.5, np.nan])
        np.testing.assert_allclose(
            [each.lowest[points[2]], each.highest[points[2]], each.seeds[0, points[3]]], [1, 20, 2]
        )


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"env.sticky": 0.25}, "sticky actions"),
        ({"env.life_loss": False}, "life loss"),
        ({"env.max_episode_frames": 1000}, "episode cap"),
        ({"steps": 5}, "budget"),
    ],
)
def test_an_unfair_comparison_is_named(tmp_path, given, warning):
    saved(tmp_path / "a", [1])
    saved(tmp_path / "b", [1], preset="dqn")
    assert compared(tmp_path).warnings == []
    saved(tmp_path / "c", [1], given, preset="a2c")
    assert compared(tmp_path).warnings[0].startswith(f"Runs differ in {warning}: ")


def test_variants_are_told_apart_by_what_differs_on_one_game_and_missing_seeds_are_listed(tmp_path):
    for number, (env, rate, seed) in enumerate(
        [("pong", 1, 1), ("pong", 1, 2), ("pong", 2, 1), ("CartPole-v1", 1, 1)] * 2
    ):
        saved(tmp_path / str(number), [1], {"algo.lr": rate, "seed": seed}, env)
    comparison = compared(tmp_path)
    assert {name: len(runs) for name, runs in comparison.variants.items()} == {
        "ppo algo.lr=1.0": 3,
        "ppo algo.lr=2.0": 1,
    }
    assert "Missing seeds: ppo algo.lr=2.0 on pong lacks 2." in comparison.warnings
    assert "Missing seeds: ppo algo.lr=1.0 on CartPole-v1 lacks 2." in comparison.warnings
    assert sum("repeats the settings and seed" in warning for warning in comparison.warnings) == 4
    assert comparison.suites[0].games == ["pong"]


def test_a_grid_over_evaluation_keeps_its_runs_and_another_kind_of_environment_leaves_the_aggregates(tmp_path):
    for greedy in (False, True):
        saved(tmp_path / str(greedy), [14.6], {"eval.greedy": greedy})
    saved(tmp_path / "pole", [1], env="CartPole-v1", preset="ppo-vector")
    comparison = compared(tmp_path)
    assert list(comparison.suites[0].aggregates) == ["ppo eval.greedy=false", "ppo eval.greedy=true"]
    assert [warning.partition(":")[0] for warning in comparison.warnings] == ["Runs differ in budget"]


def test_runs_that_are_going_not_started_or_damaged_do_not_stop_a_report(tmp_path):
    with (saved(tmp_path / "going", [1, 3], state="running") / "episodes.jsonl").open("a") as log:
        log.write('{"agent_steps": 3')
    (saved(tmp_path / "new", [], {"seed": 1}) / "status.json").unlink()
    (saved(tmp_path / "damaged", [1], {"seed": 2}) / "config.toml").write_text("[")
    (tmp_path / "sweep.json").write_text('{"runs": ["going", "later"]}')
    warnings = "\n".join(write_report([tmp_path], tmp_path / "r.html", "training")[1])
    for part in ("damaged cannot be read", "later is missing", "going (killed)", "No score yet: new"):
        assert part in warnings
    assert compared(tmp_path).scores("ppo", "pong") == [2]


def test_scores_can_be_the_last_evaluations_and_with_per_actor_epsilon_count_only_greedy_environments(tmp_path):
    folder = saved(tmp_path / "a", [5, 5], {"algo.per_actor_epsilon": 7, "env.count": 16}, preset="dqn")
    (folder / "evaluations.jsonl").write_text('{"agent_steps": 100, "mean": 9}\n{"agent_steps": 200, "mean": 7}\n')
    assert [compared(tmp_path, kind).runs[0].score for kind in ("training", "evaluation")] == [None, 7]


def test_a_curve_does_not_climb_only_because_short_episodes_end_first(tmp_path):
    lengths = np.random.default_rng(0).geometric(0.01, (64, 40))  # a policy that never changes, paid 1 a step
    ends = sorted((end, env, n) for env, row in enumerate(lengths) for end, n in zip(row.cumsum(), row, strict=True))
    rows = [{"agent_steps": int(t), "seconds": int(t), "env": env, "score": int(n)} for t, env, n in ends[:1500]]
    log = saved(tmp_path / "a", [], {"env.count": 64}) / "episodes.jsonl"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    (run,) = compared(tmp_path).runs
    assert np.mean([row["score"] for row in rows[:20]]) < 20 < 40 < run.curve.values.min()
    assert len(run.curve.values) > 1000

    log.write_text("".join(json.dumps(row) + "\n" for row in rows[:3]))
    assert compared(tmp_path).runs[0].curve.values.tolist() == [np.mean([row["score"] for row in rows[:3]])]


@pytest.mark.parametrize("name", ["episodes.jsonl", "metrics.jsonl", "evaluations.jsonl"])
def test_a_damaged_line_is_named_and_left_out(tmp_path, name):
    folder = saved(tmp_path / "a", [1, 3])
    (folder / "evaluations.jsonl").write_text('{"agent_steps": 100, "mean": 2}\n')
    not_numbers = b'{"agent_steps": null, "seconds": 1, "env": 3, "score": 9, "mean": 9}'
    damage = [
        b'{"agent_st{"agent_steps": 1}',
        b"\xff\0",
        b"[]",
        b"{}",
        not_numbers,
        not_numbers.replace(b"null", b"NaN"),
    ]
    (folder / name).write_bytes(b"\n".join([*damage, (folder / name).read_bytes()]))
    (run,), warnings = load_runs([folder], "evaluation" if name == "evaluations.jsonl" else "training")
    assert (run.score, warnings) == (2, [f"{folder / name}: line 1 and 5 more are damaged, and left out."])


def test_released_run_folders_are_read():
    runs, warnings = load_runs([ROOT / "tests/runtime/released"], "training")
    assert (len(runs) >= 3, warnings) == (True, [])


@pytest.mark.parametrize(
    ("folder", "out", "message"),
    [("no", "r.html", "no such"), (".", "r.html", "holds no run"), (".", "r.csv", "end in .html")],
)
def test_bad_input(tmp_path, folder, out, message):
    with pytest.raises(InputError, match=message):
        write_report([tmp_path / folder], tmp_path / out, "training")
