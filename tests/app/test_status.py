import json
import subprocess
import sys
import types

import pytest
from typer.testing import CliRunner

import joyride
from joyride.app import status
from joyride.app.cli import app
from joyride.reader.folders import Reader
from joyride.reader.status_table import status_lines
from joyride.storage.run_folder import RunFolder
from joyride.storage.run_info import run_info, store_info
from tests.processes import ROOT
from tests.reports.test_report import compared, saved

SICK = {"code": "entropy_collapsed", "message": "Entropy is 0.03 [/bold] \x1b[2J. " + "Try more of it. " * 8}


def output(*arguments):
    return CliRunner().invoke(app, ["status", *map(str, arguments)], catch_exceptions=False).output


def with_status(folder, **values):
    path = folder / "status.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))
    return folder


@pytest.fixture
def sweep(tmp_path):
    """Of a finished run, a live one that is sick, a killed one, and one that has not started."""
    names = [f"pong-ppo-algo.lr={rate}-seed{seed}" for seed in (1, 2) for rate in (0.1, 0.2)]
    (tmp_path / "sweep.json").write_text(json.dumps({"runs": names}))
    given = [{"algo.lr": rate, "seed": seed, "steps": 1000} for seed in (1, 2) for rate in (0.1, 0.2)]
    with_status(saved(tmp_path / names[0], [1] * 10, given[0]), score_last20=19.5, health=[])
    live = saved(tmp_path / names[1], [1] * 4, given[1] | {"algo.gamma": 0.5}, state="running")
    with_status(live, steps_per_second=10, health=[SICK], losses={"loss": float("nan")})
    saved(tmp_path / names[2], [1], given[2], state="running")
    (live / "run.json").write_text('{"joyride_format": 4, "id": "a"}')
    with RunFolder(live).claimed():
        yield tmp_path


def test_the_table_has_a_line_for_each_run_and_the_verdicts_under_it(sweep):
    heading, _, *rows, _, note = [" ".join(line.split()) for line in output(sweep).splitlines()]
    assert heading == f"{sweep} (sweep, interrupted): 1 finished, 1 killed, 1 running, 1 waiting"
    assert rows == [
        "pong-ppo-algo.lr=0.1-seed1 finished 1k of 1k 19.50 ok algo.gamma=0.99",
        "pong-ppo-algo.lr=0.1-seed2 killed 100 of 1k algo.gamma=0.99",
        "pong-ppo-algo.lr=0.2-seed1 running 400 of 1k 10 0:01:00 entropy_collapsed algo.gamma=0.5",
        "pong-ppo-algo.lr=0.2-seed2 waiting",
    ]
    assert note.startswith(f"{sweep}/pong-ppo-algo.lr=0.2-seed1: entropy_collapsed: Entropy is 0.03 [/bold] \\x1b[2J.")


@pytest.mark.parametrize("width", [80, 110])
def test_a_narrow_terminal_loses_nothing(sweep, width, monkeypatch):
    monkeypatch.chdir(sweep)
    (reader := Reader([sweep.relative_to(sweep)])).refresh()
    lines = status_lines(reader, width)
    assert max(map(len, lines)) <= width
    assert set(" ".join(status_lines(reader)).split()) - set(" ".join(lines).split()) <= {"run", "settings"}


def test_the_json_is_strict_and_is_what_python_gets(sweep):
    runs = json.loads(output(sweep, "--json"), parse_constant=pytest.fail)
    assert runs == joyride.status(sweep) == joyride.status([str(sweep)])
    assert [run["state"] for run in runs] == ["finished", "killed", "running", "waiting"]
    live = runs[2]
    assert live["folder"] == str(sweep / "pong-ppo-algo.lr=0.2-seed1")
    assert (live["health"], live["losses"], live["agent_steps"]) == ([SICK], {"loss": None}, 400)


def test_odd_names_and_values_stay_text(tmp_path):
    odd = {"agent_steps": "many", "score_last20": 10**400, "steps_per_second": [], "health": [3], "error": "a\n\x07b"}
    with_status(saved(tmp_path / "[red]a\x1b]0;b\n\udcff", [1], state="failed"), **odd)
    (saved(tmp_path / "b", [1]) / "config.toml").write_text("[")
    text = output(tmp_path)
    assert text.replace("\n", "").isprintable()
    assert "[red]a\\x1b]0;b\\n\\udcff: failed: a \\x07b" in text
    assert f"{tmp_path / 'b'}: damaged: {tmp_path / 'b/config.toml'}: " in text


def test_a_watch_prints_again_after_each_change(tmp_path, monkeypatch):
    folder = saved(tmp_path / "a", [1])
    changes = iter([lambda: None, lambda: with_status(folder, agent_steps=12_345), sys.exit])
    monkeypatch.setattr(status, "time", types.SimpleNamespace(sleep=lambda _: next(changes)()))
    lists = map(json.loads, output(tmp_path, "--watch", "--json").splitlines())
    assert [run["agent_steps"] for (run,) in lists] == [100, 12_345]


def test_no_runs_yet_is_no_error_but_a_wrong_folder_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (output(), output("--json")) == ("no runs in runs\n", "[]\n")
    with pytest.raises(joyride.InputError, match="rusn: no such folder"):
        joyride.status("rusn")


def test_reading_imports_neither_torch_nor_a_runs_code(tmp_path):
    folder = saved(tmp_path / "a", [1, 2])
    store_info(folder, run_info(RunFolder(folder).read_config()))
    code = f"""
import sys, joyride
from pathlib import Path
from joyride.app.cli import app
from joyride.reader import bands, equal_steps, saved_run
app(["status", {str(ROOT / "tests/runtime/released")!r}], standalone_mode=False)
run = saved_run.SavedRun(Path({str(folder)!r}))
assert joyride.status(run.path) and bands.published_curves(run) and len(run.curve().values)
assert not sys.modules.keys() & {{"torch", "ray", "gymnasium", "matplotlib", "tests"}}
"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed.count(" finished ") == len(list(ROOT.glob("tests/runtime/released/*/*/run.json")))


def test_the_table_and_a_report_hide_passwords(tmp_path):
    for name in ("a", "b"):
        given = {"env.kwargs.sutton_barto_reward": f"hunter-{name}"}
        folder = saved(tmp_path / name, [1], given, "CartPole-v1", state="failed")
        config = folder / "config.toml"
        config.write_text(config.read_text().replace("sutton_barto_reward", "api_key"))
        with_status(folder, error=f"hunter-{name} was refused")
    text = output(tmp_path)
    assert "hunter" not in text
    assert text.count("(hidden ") == 4
    comparison = compared(tmp_path)
    assert len(comparison.variants) == 2
    assert "hunter" not in str([list(comparison.variants), comparison.differing_settings(), comparison.warnings])
