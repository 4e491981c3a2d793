import json
import re
import sys

from joyride.reader.saved_run import SavedRun
from joyride.sweeps.table import Row, SweepTable
from tests.reports.test_report import saved

NAMES = [
    f"CartPole-v1-ppo-vector-algo.entropy_weight={weight}-algo.lr={rate}-seed{seed}"
    for seed in (1, 2)
    for weight in (0.0, 0.01)
    for rate in (1e-05, 0.001)
]


def row(folder, scores, state="finished", **status):
    """`scores` are by step."""
    saved(folder, [])
    lines = [{"agent_steps": steps, "seconds": 1, "score_last20": score} for steps, score in scores.items()]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "status.json").write_text(json.dumps(lines[-1] | {"state": state} | status))
    return Row(SavedRun(folder), {"interrupted": "stopped"}.get(state, state), 10_000_384)


def test_a_name_is_one_line_in_a_pipe_and_folded_in_a_terminal(tmp_path, monkeypatch, capsys):
    rows = [row(tmp_path / name, {10_000_384: -1234.5}, steps_per_second=12_345) for name in NAMES]
    table = SweepTable(rows, quiet=False)
    table.close()
    table.show_means()
    printed = capsys.readouterr().out
    assert NAMES[0] in printed
    assert printed.split()[-5:] == [NAMES[-1].removesuffix("-seed2"), "2", *["-1,234.50"] * 3]

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    SweepTable(rows[:1], quiet=False).close()
    _, first, *rest, _ = re.sub(r"\x1b\[.*?[a-z]", "", capsys.readouterr().out).strip().splitlines()
    start, *cells = first.split()
    assert " ".join(cells) == "finished 10,000,384 of 10,000,384 -1,234.50 12,345"
    assert start + "".join(map(str.strip, rest)) == NAMES[0]


def test_a_verdict_is_shown_as_it_comes_and_explained_at_the_end(tmp_path, capsys):
    table = SweepTable([sick := row(tmp_path / "[b]a-seed1", {10: 1})], quiet=False)
    status = sick.saved.status | {"health": [{"code": "dormant", "message": "[/b] \x1b[2J"}]}
    (sick.saved.path / "status.json").write_text(json.dumps(status))
    sick.saved.refresh()
    table.show()
    table.close()
    line, _, cells, _, note = capsys.readouterr().out.splitlines()
    assert line == "[b]a-seed1 | finished | 10 of 10,000,384 | 1.00 | dormant"
    assert (cells.split()[-1], note) == ("dormant", "[b]a-seed1: dormant: [/b] \\x1b[2J")


def test_the_means_are_at_equal_steps_and_count_a_seed_that_diverged(tmp_path, capsys):
    rows = [
        row(tmp_path / "a-seed1", {60: 6, 100: 10}),
        row(tmp_path / "a-seed2", {60: 8}, "interrupted"),
        row(tmp_path / "a-seed3", {5: 0}, "failed"),
        Row(SavedRun(tmp_path / "a-seed4"), "failed", 100),
        row(tmp_path / "b-seed1", {60: 9, 100: 20}),
        row(tmp_path / "b-seed2", {5: 1}, "failed", health=[{"code": "diverged", "message": ""}]),
    ]
    SweepTable(rows, quiet=False).show_means()
    *_, a, b = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert (a, b) == ("a 2 of 4 7.00 6.00 8.00 60", "b 2 5.00 1.00 9.00 60 diverged")
