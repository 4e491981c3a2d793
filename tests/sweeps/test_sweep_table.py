import re
import sys

from joyride.sweeps.table import Row, SweepTable

NAMES = [
    f"CartPole-v1-ppo-vector-algo.entropy_weight={weight}-algo.lr={rate}-seed{seed}"
    for seed in (1, 2)
    for weight in (0.0, 0.01)
    for rate in (1e-05, 0.001)
]


def test_a_name_is_one_line_in_a_pipe_and_folded_in_a_terminal(monkeypatch, capsys):
    rows = [Row(name, "finished", 10_000_384, 10_000_384, -1234.5, 12_345) for name in NAMES]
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
