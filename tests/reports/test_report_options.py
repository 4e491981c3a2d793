import csv
import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import joyride
from joyride.app.cli import app
from joyride.reader.bands import band, student_t
from joyride.reports import figures, protocol
from joyride.reports.figure_style import add_legend, new_figure, rendered, styles
from joyride.reports.labels import labelled
from joyride.reports.options import ReportOptions
from joyride.reports.published_comparison import matches
from joyride.reports.scored_runs import load_runs
from tests.reports.test_report import Page, compared, saved

LABEL = "=_a $\\frac$ <b>"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def with_terms(folder):
    """Gives the nth of its four episodes an info of 10 n, and logs a loss of n."""
    episodes = [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]
    logs = {
        "episodes": [row | {"info": {"../$x": 10 * n}} for n, row in enumerate(episodes, 1)],
        "metrics": [{"agent_steps": 100 * n, "seconds": 2 * n, "loss": n} for n in (1, 2, 3, 4)],
    }
    logs["metrics"][0]["loss"] = float("nan")
    for name, lines in logs.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_the_command_with_every_option(tmp_path):
    for seed in (0, 1):
        with_terms(saved(tmp_path / f"runs/{seed}", [0, 0, 4, 8 + 8 * seed], {"seed": seed}))
    (stale := tmp_path / "r-figures/improvement.pdf").parent.mkdir()
    stale.touch()
    options = ["--metric", "../$x", "--label", f"ppo={LABEL}", "--published", "--human", "--band", "range"]
    options += ["--smooth", "2", "--axis", "frames", "--width", "3", "--out", str(tmp_path / "r.html")]
    CliRunner().invoke(app, ["report", str(tmp_path / "runs"), *options], catch_exceptions=False)

    page = Page(tmp_path / "r.html")
    assert (LABEL in page.text, "../$x" in page.text, "Antonin Raffin" in page.text) == (True, True, True)
    assert [float(row["score"]) for row in rows(tmp_path / "r.csv")] == [3, 5]  # not smoothed otherwise
    last = [row for row in rows(tmp_path / "r-curves.csv") if row["axis"] == "frames"][-1]
    assert [last[key] for key in ("variant", "at", "mean", "lowest")] == [f"'{LABEL}", "1600.0", "8.0", "6.0"]
    (metric,) = (tmp_path / "r-figures").glob("metric-*.csv")
    assert (rows(metric)[-1]["mean"], stale.exists()) == ("35.0", False)
    assert b"/MediaBox [ 0 0 216 " in (tmp_path / "r-figures/curves-frames.pdf").read_bytes()
    assert {row["curve"] for row in rows(tmp_path / "r-figures/published.csv")} == {"RL Zoo ppo", "Baselines ppo"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "los"}, "no run has logged 'los'. Did you mean 'loss'.* info/../\\$x, loss"),
        ({"metric": [3]}, "a metric should be text"),
        ({"label": "dqn=A"}, "The variants are 'ppo'"),
        ({"label": {"dqn": "A"}}, "no variant is called 'dqn'"),
        ({"label": "ppo="}, "printable text"),
        ({"label": ["ppo=A", "ppo=B"]}, "renamed twice"),
        ({"band": "std"}, "unknown band 'std'; choose from ci"),
        ({"axis": "time"}, "unknown axis"),
        ({"smooth": 0.9}, "whole number"),
        ({"width": float("nan")}, "inches"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(joyride.InputError, match=message):
        joyride.report(with_terms(saved(tmp_path / "a", [1] * 4)), tmp_path / "r.html", **options)


def test_labels_may_hold_equals_signs_set_the_order_and_never_merge_variants():
    names = ["a2c", "ppo algo.lr=1", "ppo algo.lr=1 algo.clip=2"]
    assert list(labelled(names, ["ppo algo.lr=1 algo.clip=2=ε=2", "ppo algo.lr=1=B"]).values()) == ["ε=2", "B", "a2c"]
    with pytest.raises(joyride.InputError, match="two variants would be called 'a2c'"):
        labelled(names, {"ppo algo.lr=1": "a2c"})


def test_a_metric_goes_by_any_of_its_names_and_has_a_gap_where_it_was_not_finite(tmp_path):
    names = ["loss", "train/loss", "../$x", "info/../$x"]
    (run,), _ = load_runs([with_terms(saved(tmp_path / "a", [1] * 4))], "training", names)
    np.testing.assert_equal(
        [run.plotted[name].values for name in names], [[np.nan, 2, 3, 4]] * 2 + [[10, 15, 20, 25]] * 2
    )


def test_the_band_is_students_interval_and_narrows_with_more_seeds(tmp_path):
    degrees = [1, 2, 4, 30, 1000]
    assert list(map(student_t, degrees)) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-5)
    for seed, score in enumerate(scores := [1, 5, 0, 6, 3]):
        saved(tmp_path / str(seed), [score], {"seed": seed})
    one, few, many = (band([run.curve for run in compared(tmp_path).runs[:count]], "steps") for count in (1, 2, 5))
    assert (many.low[-1], many.high[-1]) == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    assert (np.isnan(one.low[-1]), many.high[-1] < few.high[-1]) == (True, True)


def test_published_curves_and_the_human_score_are_drawn_where_they_belong(tmp_path):
    saved(tmp_path / "a", [-20, 10] * 1500)
    comparison = compared(tmp_path)

    def lines(axis):
        figure = figures.curves(comparison, axis, "score", ReportOptions(human=True), matches(comparison, "training"))
        return [np.array(line.get_data()).tolist() for line in figure.axes[0].lines]

    assert [[4e5, 8e5, 1.2e6], [-20.0, -20.6, pytest.approx(-20.15)]] in lines("frames")
    assert [[0, 1], [14.6, 14.6]] in lines("seconds")
    assert len(lines("frames")) - len(lines("seconds")) == 2


@pytest.mark.parametrize(("count", "width"), [(4, 6.75), (12, 3.25), (30, 6.75)])
def test_a_legend_fits_its_figure_and_leaves_the_plot_its_size(count, width):
    names = [f"_ppo-vector algo.entropy_weight=0.00{n} $\\algo.lr$=" + "W" * 2 * n for n in range(count)]

    def draw():
        axes = (figure := new_figure(width, 2)).add_subplot()
        add_legend(figure, list(styles(names).items()))
        figure.get_layout_engine().execute(figure)
        box, plot = figure.legends[0].get_window_extent(), axes.get_window_extent()
        assert (0 <= box.x0 < box.x1 <= figure.bbox.x1, 0 <= box.y0 < box.y1 < plot.y0) == (True, True)
        assert (plot.height > 1.5 * figure.dpi, len(figure.legends[0].texts)) == (True, count)
        return new_figure(1, 1)

    assert not rendered(draw).lacks_glyphs


def test_no_two_variants_share_a_style():
    assert len(set(styles(map(str, range(100))).values())) == 100


def test_aggregates_outside_atari_span_the_scores_seen_and_stay_apart_from_ataris(tmp_path):
    for preset, pole, robot in (("ppo", [0, 200], [-500, -300]), ("a2c", [10, 90], [-400, -200])):
        saved(tmp_path / f"{preset}-pole", pole, env="CartPole-v1", preset=preset)
        saved(tmp_path / f"{preset}-robot", robot, env="Acrobot-v1", preset=preset)
    saved(tmp_path / "pong", [14.6])
    atari, others = compared(tmp_path).suites
    assert (atari.games, others.bounds) == (["pong"], {"Acrobot-v1": (-500, -300), "CartPole-v1": (0, 100)})
    assert {name: each.tolist() for name, each in others.scores.items()} == {"a2c": [[1, 0.5]], "ppo": [[0.5, 1]]}
    assert others.improvements["a2c", "ppo"].value == 0.5
    (alone,) = compared(tmp_path / "ppo-pole").suites
    assert (alone.scale, alone.aggregates["ppo"]["IQM"].value) == ("score", 100)


def test_the_improvement_of_a_pair_mirrors_that_of_the_reverse(tmp_path):
    for preset, scores in (("ppo", [2, 4, 5]), ("a2c", [1, 3])):
        for seed, score in enumerate(scores):
            saved(tmp_path / f"{preset}{seed}", [score], {"seed": seed}, preset=preset)
    pairs = compared(tmp_path).suites[0].improvements
    assert pairs["ppo", "a2c"] == pytest.approx((5 / 6, 1 / 3, 1))
    assert pairs["a2c", "ppo"] == pytest.approx((1 / 6, 0, 2 / 3))


def test_the_protocol_gives_each_environments_own_cap_and_no_row_that_does_not_apply(tmp_path):
    saved(tmp_path / "a", [1], env="CartPole-v1")
    saved(tmp_path / "b", [1], env="MountainCar-v0")
    comparison = compared(tmp_path)
    table = protocol.table(comparison.variants)
    assert list(table) == ["episode cap", "budget", "stopping score", "evaluation"]
    assert (table["episode cap"], comparison.warnings) == (
        ["500 steps on CartPole-v1; 200 steps on MountainCar-v0"],
        [],
    )
    saved(tmp_path / "c", [1], {"env.kwargs.max_episode_steps": 50}, env="CartPole-v1", preset="a2c")
    assert "Runs differ in episode cap: 50 steps in c; 500 steps in a." in compared(tmp_path).warnings
    unknown = compared(saved(tmp_path / "d", [1], env="tests.toys:Mirror"))
    assert protocol.table(unknown.variants)["episode cap"] == ["108,000 steps, or the environment's own limit"]
