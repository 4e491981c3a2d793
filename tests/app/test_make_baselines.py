"""`make baselines`, with a `joyride` that only notes its arguments."""

import subprocess

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from joyride.app.cli import app
from tests.processes import ROOT


def make(folder, *variables, sweep_status=0):
    (program := folder / "joyride").write_text(
        f'#!/bin/sh\necho "$@" >> {folder}/calls\n[ "$1" = report ] || exit {sweep_status}\n'
    )
    program.chmod(0o755)
    command = ["make", "--old-file=install-base", "baselines", f"BIN={folder}", f"OUT={folder}/out", *variables]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    return done.returncode == 0, [line.split() for line in (folder / "calls").read_text().splitlines()]


@pytest.mark.parametrize(("sweep_status", "reports"), [(0, 2), (1, 2), (130, 0)])
def test_it_ends_with_the_reports_even_if_a_run_failed_but_not_if_it_was_stopped(tmp_path, sweep_status, reports):
    succeeded, calls = make(tmp_path, sweep_status=sweep_status)
    assert (succeeded, [call[0] for call in calls]) == (sweep_status == 0, ["sweep"] + ["report"] * reports)
    for call in calls[1:]:
        assert get_command(app).commands["report"].make_context("report", call[1:]).params["published"]


def test_its_sweep_is_one_that_joyride_accepts(tmp_path):
    _, (sweep,) = make(tmp_path, "ARGS=--dry-run --seeds 1")
    result = CliRunner().invoke(app, sweep, catch_exceptions=False)
    assert (result.exit_code, result.output.split()[-2:]) == (0, ["60", "waiting"])
    assert "qbert-der-seed1" in result.output
