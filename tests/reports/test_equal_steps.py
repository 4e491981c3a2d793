"""No variant leads only because its runs have got further."""

import csv
import json

import pytest

from joyride.reports.report import write_report
from tests.reports.test_report import Page, compared, saved

DIVERGED = {"code": "diverged", "message": "The gradient norm is <b>5,149</b>."}


def run(folder, rate, seed, episodes, state="finished", budget=6000, env="pong", **status):
    """At a rate of 1 it gains a point in each episode. At any other it stays at 30."""
    scores = [score if rate == 1 else 30 for score in range(episodes)]
    given = {"algo.lr": rate, "seed": seed, "steps": budget}
    path = saved(folder / f"{env}-{rate}-{seed}", scores, given, env, state=state)
    (path / "status.json").write_text(json.dumps(json.loads((path / "status.json").read_text()) | status))


def scores(comparison, env="pong"):
    return [comparison.scores(variant, env) for variant in comparison.variants]


def test_a_seed_that_has_only_begun_does_not_put_a_diverged_variant_first(tmp_path):
    run(tmp_path, 1, 1, 60)
    run(tmp_path, 1, 2, 3, "running")
    run(tmp_path, 9, 1, 60, health=[DIVERGED])
    _, warnings = write_report([tmp_path], tmp_path / "r.html", "training")

    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    sound, diverged = (float(row["value"]) for row in rows("r-aggregates.csv") if row["statistic"] == "Mean")
    assert sound > diverged
    assert [(row["score"], row["compared_score"], row["health"]) for row in rows("r.csv")] == [
        ("49.5", "49.5", ""),
        ("1.0", "", ""),
        ("30.0", "30.0", "diverged"),
    ]
    assert "Left out of the scores, since they have none at the step of the others: pong-1-2." in warnings
    assert f"pong-9-1, diverged: {DIVERGED['message']}" in Page(tmp_path / "r.html").text


@pytest.mark.parametrize(
    ("runs", "steps", "expected"),
    [
        ([(1, 1, 60), (1, 2, 40, "running"), (9, 1, 60)], 4000, [[29.5, 29.5], [30]]),
        ([(1, 1, 60), (9, 1, 5, "running")], 500, [[2], [30]]),
        ([(1, 1, 50, "running"), (1, 2, 51, "running"), (1, 3, 2, "running")], 5000, [[39.5, 39.5]]),
        ([(1, 1, 60), (9, 1, 5, "failed")], None, [[49.5], []]),
        ([(1, 1, 60), (9, 1, 0, "running")], None, [[49.5], []]),
        ([(1, 1, 40, "failed"), (9, 1, 30, "failed")], 3000, [[19.5], [30]]),
        ([(1, 1, 50, "interrupted"), (9, 1, 5)], 5000, [[39.5], [30]]),
        ([(1, 1, 50, "running"), (9, 1, 30, "finished", 3000)], 3000, [[19.5], [30]]),
        ([(1, 1, 60), (9, 1, 30, "finished", 3000)], None, [[49.5], [30]]),
    ],
    ids=["half way", "first seed", "abreast", "crashed", "no score", "all failed", "solved", "extended", "budgets"],
)
def test_the_step_at_which_runs_are_compared(tmp_path, runs, steps, expected):
    for each in runs:
        run(tmp_path, *each)
    comparison = compared(tmp_path)
    assert (comparison.steps["pong"], scores(comparison)) == (steps, expected)
    assert [each.shape for each in comparison.suites[0].scores.values()] == [(len(e), 1) for e in expected if e]


@pytest.mark.parametrize("status", [{"health": [DIVERGED]}, {"error": "training diverged by update 3"}])
def test_a_seed_that_diverged_counts_against_its_variant(tmp_path, status):
    run(tmp_path, 1, 1, 60)
    run(tmp_path, 1, 2, 3, "failed", **status)
    assert scores(compared(tmp_path)) == [[49.5, 1]]


def test_each_game_has_its_own_step_and_info_is_taken_there_too(tmp_path):
    run(tmp_path, 1, 1, 60, env="breakout")
    run(tmp_path, 1, 1, 60)
    run(tmp_path, 9, 1, 30, "running")
    log = tmp_path / "pong-1-1/episodes.jsonl"
    rows = map(json.loads, log.read_text().splitlines())
    log.write_text("".join(json.dumps(row | {"info": {"twice": 2 * row["score"]}}) + "\n" for row in rows))
    comparison = compared(tmp_path)
    assert comparison.steps == {"breakout": None, "pong": 3000}
    assert comparison.info_values("ppo algo.lr=1.0", "pong", "twice") == [39]


def test_an_evaluation_that_is_still_going_is_not_waited_for(tmp_path):
    for rate, state, evaluated in ((1, "running", [2000]), (9, "finished", [2000, 4000, 6000])):
        run(tmp_path, rate, 1, 41 if state == "running" else 60, state)
        rows = [json.dumps({"agent_steps": steps, "mean": steps}) + "\n" for steps in evaluated]
        (tmp_path / f"pong-{rate}-1/evaluations.jsonl").write_text("".join(rows))
    assert scores(compared(tmp_path, "evaluation")) == [[2000], [2000]]
