import re
import sys

import pytest

from joyride.sweeps.table import Row, SweepTable, shortened

NAMES = [
    f"CartPole-v1-ppo-vector-algo.entropy_weight={weight}-algo.lr={rate}-seed{seed}"
    for seed in (1, 2)
    for weight in (0.0, 0.01)
    for rate in (1e-05, 0.001)
]


@pytest.mark.parametrize(
    ("room", "heading", "first"),
    [
        (99, "", NAMES[0]),
        (50, "CartPole-v1-ppo-vector", "algo.entropy_weight=0.0 algo.lr=1e-05 seed1"),
        (20, "CartPole-v1-ppo-vector by algo.entropy_weight, algo.lr", "0.0 1e-05 seed1"),
        (11, "CartPole-v1-ppo-vector by algo.entropy_weight, algo.lr", "0.0 1…seed1"),
    ],
)
def test_names_lose_only_as_much_as_they_have_to(room, heading, first):
    said, names = shortened(NAMES, room)
    assert (said, names[NAMES[0]]) == (heading, first)


def test_a_run_takes_one_line_of_a_terminal_and_keeps_its_whole_name_in_a_pipe(monkeypatch, capsys):
    rows = [Row(name, "finished", 10_000_384, 10_000_384, -1234.5, 12_345) for name in NAMES]
    SweepTable(rows, quiet=False).close()
    assert NAMES[0] in capsys.readouterr().out

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "TTY_INTERACTIVE": "1"}.items():
        monkeypatch.setenv(name, value)
    table = SweepTable(rows, quiet=False)
    table.close()
    table.show_means()
    lines = [" ".join(line.split()) for line in re.sub(r"\x1b\[.*?[a-z]", "", capsys.readouterr().out).splitlines()]
    assert lines[2] == "0.0 1e-05 seed1 finished 10,000,384 of 10,000,384 -1,234.50 12,345"
    assert lines[-1] == "0.01 0.001 2 -1,234.50 -1,234.50 -1,234.50"
    assert len(lines) == (3 + len(rows)) + (2 + len(rows) // 2)
