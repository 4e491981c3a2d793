import importlib.metadata
import json
import os
import pty
import shutil
import subprocess
import sys
import tomllib

import pytest

from joyride.app import cli
from tests.processes import ROOT

OWN_ENV = """
import gymnasium
from own_helper import STEPS

def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=STEPS)
"""
REGISTERED_IN_MAIN = """
import gymnasium, joyride
from gymnasium.envs.classic_control import CartPoleEnv

class Own(CartPoleEnv):
    pass

gymnasium.register("Own-v0", Own, max_episode_steps=5)
print(joyride.train("Own-v0", steps=512, actors=1, quiet=True).score_last20)
"""


BAD_INPUT = {
    "train pnog": "did you mean 'pong'?",
    "train pong --preset ppo-fats": "did you mean 'ppo-fast'?",
    "train pong --set algo.lrr=1": "did you mean 'algo.lr'?",
    "train pong --steps lots": "--steps: steps = 'lots'",
    "train pong --actors -1": "--actors",
    "train pong --shards 2": "applies only to algorithms with replay",
    "train pong --stpes 5": "--steps",
    "train pong --config none.toml": "none.toml: No such file",
    "train warlords": "no single-player mode",
    "resume nowhere": "holds no run",
    "eval nowhere": "no such model",
    "presets pop": "did you mean 'ppo'?",
    "replay-server --host 0.0.0.0": "JOYRIDE_REPLAY_TOKEN",
}
EACH_COMMAND = """
import contextlib, sys
from joyride.app.cli import main

for arguments in sys.argv[1:]:
    sys.argv = ["joyride", *arguments.split()]
    with contextlib.suppress(SystemExit):
        main()
    assert "ray" not in sys.modules, arguments
"""


@pytest.mark.parametrize("arguments", BAD_INPUT)
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, capfd, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JOYRIDE_REPLAY_TOKEN", raising=False)
    monkeypatch.setattr(sys, "argv", ["joyride", *arguments.split()])
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main()
    (line,) = capfd.readouterr().err.splitlines()
    assert BAD_INPUT[arguments] in line
    assert not (tmp_path / "runs").exists()


def test_bad_input_is_refused_before_ray_is_imported(tmp_path, monkeypatch):
    monkeypatch.delenv("JOYRIDE_REPLAY_TOKEN", raising=False)
    command = [sys.executable, "-c", EACH_COMMAND, *BAD_INPUT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, len(BAD_INPUT)), done.stderr


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("joyride.app.cli", "numpy torch ray gymnasium"),
        ("joyride.learner.rollout_learner, joyride.learner.replay_learner", "ray ale_py gymnasium"),
        ("joyride.replay.service", "ray torch"),
        ("joyride.runtime.pools.shards", "torch"),
        ("joyride.models.policy, joyride.app.api", "ray"),
    ],
)
def test_imports_are_light(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) & set(absent.split())


def test_dry_run_prints_a_config_that_is_accepted_back(launcher, tmp_path):
    first = launcher.run("train", "ALE/Pong-v5", "--preset", "rainbow", "--steps", "2e6", "--dry-run").stdout
    (tmp_path / "dry.toml").write_text(first)
    assert launcher.run("train", "pong", "--config", "dry.toml", "--dry-run").stdout == first
    config = tomllib.loads(first)
    assert (config["steps"], config["env"]["sticky"], config["algo"]["double"]) == (2_000_000, 0.25, True)
    assert not (tmp_path / "runs").exists()


def test_presets_are_listed_by_group(launcher):
    start, published, replicas = launcher.run("presets").stdout.split("\n\n")
    assert start.startswith("Start here\n  dqn-fast ")
    assert published.startswith("Published algorithms\n  a2c ")
    assert replicas.startswith("Replicas of other code bases\n  a2c-rlpyt ")


def test_doctor_names_each_problem_with_its_fix(launcher, tmp_path):
    (tmp_path / "roms").mkdir()
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    report = launcher.run("doctor", expected=1, prefix=prefix, env={"ALE_ROMS_DIR": str(tmp_path / "roms")}).stdout
    assert all(topic in report for topic in ("CUDA", "CPUs", "memory", "disk"))
    assert f"torch {importlib.metadata.version('torch')}" in report
    assert "PROBLEM  ROMs" in report
    assert "unset ALE_ROMS_DIR" in report
    assert ("PROBLEM  CPUs" in report) or not prefix


def test_an_environment_in_the_users_own_file_works_on_remote_actors_and_in_eval(tmp_path, launcher):
    (tmp_path / "own_env.py").write_text(OWN_ENV)
    (tmp_path / "own_helper.py").write_text("STEPS = 5")
    (tmp_path / "replay.py").write_text("raise SystemExit('a file of the user shadowed ours')")

    def joyride(arguments):
        script = shutil.which("joyride", path=os.path.dirname(sys.executable))  # noqa: PTH120
        return subprocess.run([script, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)

    trained = joyride("train own_env:make --steps 1k --actors 1 --run-dir run")
    assert trained.returncode == 0, trained.stderr
    assert "\x1b" not in trained.stdout
    assert "\nfinished 1,024 of 1,024 steps" in trained.stdout
    expected = {"scores": [5, 5], "mean": 5, "human_normalized": None, "truncated": 2}
    assert json.loads(joyride("eval run --episodes 2 --json").stdout) == expected

    command = "eval", "run/final.safetensors", "--episodes", 2, "--json"
    assert "--allow-import" in launcher.run(*command, expected=2).stderr
    assert json.loads(launcher.run(*command, "--allow-import").stdout) == expected


def test_an_environment_registered_in_a_script_works_on_remote_actors(tmp_path):
    (tmp_path / "script.py").write_text(REGISTERED_IN_MAIN)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "5.0\n"


def test_a_terminal_gets_the_live_display(tmp_path):
    ours, theirs = pty.openpty()
    arguments = "train CartPole-v1 --preset dqn --actors 0 --steps 1k --set replay.warmup_steps=500 --run-dir"
    env = {key: value for key, value in os.environ.items() if key != "CI"} | {"TERM": "xterm", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "joyride", *arguments.split(), tmp_path / "[red]run"]
    process = subprocess.Popen(command, stdout=theirs, env=env, cwd=ROOT)
    os.close(theirs)
    shown = b""
    try:
        while data := os.read(ours, 65536):
            shown += data
    except OSError:  # how Linux says that the other end has closed
        pass
    assert process.wait() == 0
    for part in (
        "\x1b[",
        "[red]run",
        "warm-up",
        "steps/s",
        "acting",
        "learning",
        "waiting",
        "▁",
        "transitions",
        "finished",
    ):
        assert part in shown.decode()
