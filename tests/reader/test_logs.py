import json

import numpy as np
import pytest

from joyride.reader.bands import band
from joyride.reader.saved_run import SavedRun
from joyride.storage import saved_logs
from joyride.storage.saved_logs import Log
from tests.reports.test_report import saved


def lines(steps, **values):
    rows = [{"agent_steps": n, "seconds": n, "score_last20": n, **values} for n in steps]
    return "".join(json.dumps(row) + "\n" for row in rows)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def parsed(monkeypatch):
    """The lines that have been parsed."""
    seen, parse = [], saved_logs.from_json
    monkeypatch.setattr(saved_logs, "from_json", lambda line: seen.append(line) or parse(line))
    return seen


def test_only_new_lines_are_read_and_a_half_written_one_waits(tmp_path, parsed):
    log = Log(path := tmp_path / "log")
    assert log.columns()["agent_steps"].tolist() == []
    path.write_text(lines(range(10_000)))  # several chunks
    before = log.columns()
    parsed.clear()
    assert (log.columns()["agent_steps"] is before["agent_steps"], parsed) == (True, [])

    line = lines([10_000], info={"won": True, "name": "text"})
    append(path, line[:30])
    assert len(log.columns()["agent_steps"]) == 10_000
    append(path, line[30:])
    columns = log.columns()
    assert (columns["agent_steps"].tolist(), columns["agent_steps"].dtype) == (list(range(10_001)), int)
    np.testing.assert_equal(columns["info/won"][-2:], [np.nan, 1])
    assert (len(parsed), log.damage, "info/name" in columns, len(before["seconds"])) == (2, "", False, 10_000)


@pytest.mark.parametrize("length", [30, 100, 200], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("kept", [0, 20], ids=["overwritten", "resumed"])
def test_a_log_that_was_cut_and_has_grown_again_is_read_anew(tmp_path, kept, length):
    path = saved(tmp_path / "a", []) / "metrics.jsonl"
    path.write_text(lines(range(100), loss=1))
    run = SavedRun(path.parent)
    assert (run.curve("loss").values.sum(), run.sparkline()[1][-1]) == (100, 99)
    path.write_text(lines(range(kept), loss=1) + lines(range(kept, length), loss=2).replace('20": ', '20":-'))
    assert run.curve("loss").values.tolist() == [1] * kept + [2] * (length - kept)
    steps, scores = run.sparkline()
    assert (steps[-1], scores.tolist()) == (length - 1, np.where(steps < kept, steps, -steps).tolist())
    path.unlink()
    assert (len(run.curve("loss").values), len(run.sparkline()[0])) == (0, 0)


def test_what_is_no_number_is_left_out_and_later_damage_has_its_line_number(tmp_path):
    log = Log(path := tmp_path / "log")
    path.write_text(lines([1], a="1", b=10**400, c=[1], d=None, e=10**30, info=3))
    assert set(log.columns()) == {"agent_steps", "seconds", "score_last20", "e"}
    append(path, "\0\0\0\n" + "[" * 5000 + "\n" + lines([2]))
    assert log.columns()["agent_steps"].tolist() == [1, 2]
    assert log.damage == f"{path}: line 2 and 1 more are damaged, and left out."


def test_a_sparkline_spans_the_run_and_reads_few_lines(tmp_path, parsed):
    path = saved(tmp_path / "a", []) / "metrics.jsonl"
    path.write_text(lines(range(20_000)) + '{"agent_st')
    run = SavedRun(path.parent)
    steps, _ = run.sparkline()
    assert (steps[0], steps[-1], 32 <= len(steps) == len(parsed) <= 64) == (0, 19_999, True)
    assert np.diff(steps).max() < 20_000 / 25
    parsed.clear()
    append(path, "\n" + lines([20_000], loss=1))
    assert (run.sparkline()[0][-1], len(parsed)) == (20_000, 1)
    assert run.sampled_metric_names() == {"score_last20", "loss"}


def test_a_metric_that_stops_being_finite_ends_its_curve_but_one_that_is_logged_seldom_does_not(tmp_path):
    path = saved(tmp_path / "a", []) / "metrics.jsonl"
    path.write_text(lines([1], loss=1, seldom=5) + lines([2], loss=float("inf")) + lines([3], loss=float("nan")))
    run = SavedRun(path.parent)
    np.testing.assert_equal(band([run.curve("loss")], "steps", points=3).mean, [np.nan, 1, np.nan, np.nan])
    np.testing.assert_equal(band([run.curve("seldom")], "steps", points=3).mean, [np.nan, 5, 5, 5])


def test_a_score_that_was_followed_is_the_one_read_at_once(tmp_path):
    random = np.random.default_rng(0)
    path = saved(tmp_path / "a", []) / "episodes.jsonl"
    run = SavedRun(path.parent)
    for steps in range(120):
        append(path, lines([steps], env=int(random.integers(4)), score=random.random(), length=5))
        if steps == 60:  # a resume
            path.write_text("".join(path.read_text().splitlines(keepends=True)[:40]))
        followed = run.curve()
    assert len(followed.values) > 50
    np.testing.assert_equal(followed, SavedRun(path.parent).curve())
