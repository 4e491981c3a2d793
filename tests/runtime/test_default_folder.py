"""A run is what its command says."""

import csv
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import gymnasium
import pytest

import joyride
from joyride.app import api
from joyride.config import presets
from joyride.core.errors import StateLost
from joyride.runtime import request
from joyride.runtime.run import Run
from joyride.sweeps.queue import sweep
from tests.making import QUIET, lines, status_of
from tests.sweeps.test_sweep import planned

TINY = QUIET | {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 8}
LOSS = "def loss(batch):\n    return batch.default_loss()['loss'] + {} * batch.values.square().mean()\n"
ALGORITHM = """
from joyride.algorithms.a2c import A2C
class Mine(A2C):
    default_preset = "a2c"
    gae_lambda: float = 0.5
"""
ENV = """
from tests.toys import Counter
PAY, steps = {}, 0
class Env(Counter):
    def step(self, action):
        global steps
        steps += 1
        observation, _, *rest = super().step(action)
        return observation, PAY, *rest
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    gymnasium.registry.pop("Mine-v0", None)
    for name in ("my_loss", "my_weight", "my_env", "my_algorithm"):
        sys.modules.pop(name, None)


def train(settings=None, **flags):
    flags = {"steps": 32, "actors": 0, "quiet": True} | flags
    return joyride.train("CartPole-v1", "a2c", settings=TINY | (settings or {}), **flags)


def command(env="CartPole-v1", settings=None, preset="a2c", **flags):
    """As from the command line."""
    flags = {"preset": preset, "steps": 32, "actors": 0} | flags
    return api.run_request(request.to_train(env, None, [], TINY | (settings or {}), flags), quiet=True)


def variants():
    return {row["variant"] for row in csv.DictReader(Path("report.csv").read_text().splitlines())}


def write_module(name, text):
    Path(f"{name}.py").write_text(text)
    importlib.invalidate_caches()
    sys.modules.pop(name, None)


def test_a_baseline_does_not_inherit_the_treatment_and_each_command_finds_its_own_run_again():
    treatment, baseline = train({"algo.lr": 0.01}), train()
    assert treatment.run_dir == Path("runs/CartPole-v1-a2c-seed0") != baseline.run_dir
    assert baseline.weights_sha256 == train(run_dir="alone").weights_sha256 != treatment.weights_sha256
    for settings, first in (({"algo.lr": "1e-2"}, treatment), ({"algo.gamma": 0.99, "eval.episodes": 3}, baseline)):
        assert train(settings, steps=64).run_dir == first.run_dir
        assert status_of(first.run_dir)["resumed_at_steps"] == 32


def test_a_shorter_run_is_not_given_a_longer_ones_result(capsys):
    long, short = train(steps=64), train(steps=32)
    assert (long.agent_steps, short.agent_steps) == (64, 32)
    assert "has taken 64 steps, more than the 32 asked for" in capsys.readouterr().err
    assert (train(steps=64).run_dir, train(steps=32).run_dir) == (long.run_dir, short.run_dir)
    assert train(steps=48).run_dir == short.run_dir
    assert (train(steps=32).agent_steps, train(steps=16, overwrite=True).agent_steps) == (32, 16)
    assert [status_of(run.run_dir)["agent_steps"] for run in (long, short)] == [64, 48]


def test_a_finished_run_is_not_given_to_a_command_that_would_have_stopped_it_sooner(capsys):
    long = train(steps=2000)
    assert train(steps=2000, stop_at_score=1).agent_steps < 2000
    train({"eval.every_steps": 500}, steps=2000, stop_at_score=1, run_dir=long.run_dir)
    assert "the change of stop_at_score, eval.every_steps" in capsys.readouterr().err
    assert "stop_at_score" not in (long.run_dir / "config.toml").read_text()


def test_another_commands_unreadable_folder_is_neither_in_the_way_nor_overwritten():
    other = train({"algo.lr": 0.01}).run_dir
    (other / "config.toml").write_text((other / "config.toml").read_text().replace("gamma", "gama"))
    assert train(overwrite=True).run_dir != other
    with pytest.raises(joyride.InputError, match="gama"):
        train({"algo.lr": 0.01})


def test_a_repeated_command_takes_no_stopping_rule_from_the_folder():
    stopped = train(steps=2000, stop_at_score=1)
    again = train(steps=2000)
    assert (again.run_dir, stopped.agent_steps < 2000, again.agent_steps) == (stopped.run_dir, True, 2000)


def test_a_repeated_command_resumes_after_its_preset_was_retuned(monkeypatch):
    first, text = train(), presets.preset_text
    monkeypatch.setattr(presets, "preset_text", lambda name: text(name) + "\n[icm]\nenabled = true\n")
    assert train(steps=64).run_dir == first.run_dir
    assert "icm" not in (first.run_dir / "config.toml").read_text()


def test_a_command_whose_folder_another_process_takes_first_goes_to_its_own():
    late = request.to_train("CartPole-v1", None, [], TINY, {"preset": "a2c", "steps": 32, "actors": 0})
    first = train({"algo.lr": 0.01})
    assert late.folder.name == first.run_dir
    assert api.run_request(late, quiet=True).run_dir == train().run_dir != first.run_dir


def test_a_named_folder_names_each_setting_that_it_hands_down_also_when_quiet(capsys):
    train({"algo.lr": 0.01, "algo.entropy_weight": 0.5}, run_dir="run")
    assert capsys.readouterr().err == ""
    train({"algo.lr": 0.01}, run_dir="run", steps=None, stop_at_score=-1)
    assert "come from run, not from the command: steps = 32, algo.entropy_weight = 0.5\n" in capsys.readouterr().err


def test_a_command_with_own_code_resumes_only_a_run_of_the_same_bytes_with_steps_left(capsys):
    given, text = {"algo.custom_loss": "my_loss:loss"}, "import time\nSTARTED = time.time()\n" + LOSS.format(1)
    write_module("my_loss", text)
    first = command(settings=given)
    write_module("my_loss", text)
    assert command(settings=given, steps=64).run_dir == first.run_dir
    assert status_of(first.run_dir)["resumed_at_steps"] == 32

    again = command(settings=given, steps=64)
    assert (again.run_dir != first.run_dir, status_of(again.run_dir)["resumed_at_steps"]) == (True, 0)
    assert "has no steps left" in capsys.readouterr().err

    write_module("my_loss", LOSS.format(2))
    edited = command(settings=given, steps=96)
    assert "was trained with other code in my_loss" in capsys.readouterr().err
    copies = [file.read_text() for run in (first, edited) for file in run.run_dir.glob("code/*")]
    assert copies == [text, LOSS.format(2)]


@pytest.mark.parametrize(
    "importing",
    [
        "try:\n    import my_weight\nexcept ImportError:\n    pass\n",
        "def later():\n    import my_weight\n",
        "import importlib\nimportlib.import_module('my_weight')\n",
    ],
)
def test_every_file_that_own_code_imports_counts(importing, tmp_path, monkeypatch):
    (project := tmp_path / "rl-packages").mkdir()
    monkeypatch.chdir(project)
    folders = set()
    for weight, steps in ((1, 16), (2, 32)):
        write_module("my_weight", f"WEIGHT = {weight}\n")
        write_module("my_loss", importing + LOSS.format(1))
        folders.add(command(settings={"algo.custom_loss": "my_loss:loss"}, steps=steps).run_dir)
    assert len(folders) == 2


def test_a_run_that_its_score_ended_has_no_steps_left():
    write_module("my_env", ENV.format(1))
    first, second = (command("my_env:Env", steps=2000, stop_at_score=1) for _ in range(2))
    assert (first.agent_steps < 2000, first.run_dir != second.run_dir) == (True, True)


def test_own_code_from_python_always_gets_a_new_folder_and_hears_of_an_unfinished_one(capsys):
    write_module("my_loss", LOSS.format(1))
    stopped = train({"log.every_steps": 16}, loss="my_loss:loss", steps=64, callback=lambda event: event.stop())
    assert train(loss="my_loss:loss", steps=64).run_dir != stopped.run_dir
    assert f"goes on with: joyride resume {stopped.run_dir}\n" in capsys.readouterr().err
    assert command(settings={"algo.custom_loss": "my_loss:loss"}, steps=64).run_dir != stopped.run_dir


@pytest.mark.parametrize("name", ["Mine-v0", "CartPole-v1"])
def test_an_id_that_the_program_registers_is_its_own_code(name, monkeypatch):
    def score(length, **flags):
        spec = replace(gymnasium.spec("CartPole-v1"), id=name, max_episode_steps=length)
        monkeypatch.setitem(gymnasium.registry, name, spec)
        return joyride.train(name, "a2c", settings=TINY, steps=32, actors=0, quiet=True, **flags).score_last20

    assert [score(2), score(3), score(2, run_dir="run")] == [2, 3, 2]
    with pytest.raises(joyride.InputError, match=r"the code of registration.* has changed"):
        score(3, run_dir="run")


def test_naming_a_custom_algorithms_preset_is_another_command_and_no_report_calls_it_the_preset():
    write_module("my_algorithm", ALGORITHM)
    own = command(settings={"algo.name": "my_algorithm:Mine"}, preset=None, steps=16)
    named = command(settings={"algo.name": "my_algorithm:Mine"}, preset="a2c")
    assert own.run_dir == Path("runs/CartPole-v1-a2c-Mine-seed0") != named.run_dir
    joyride.report(own.run_dir)
    assert variants() == {"a2c algo.name=my_algorithm:Mine"}


def test_the_digests_of_format_2_do_not_read_as_changed_code(capsys):
    given = {"algo.custom_loss": "my_loss:loss"}
    write_module("my_weight", "")
    write_module("my_loss", "def later():\n    import my_weight\n" + LOSS.format(1))
    folder = command(settings=given).run_dir
    next(folder.glob("code/my_loss.*")).rename(folder / "code/my_loss.01234567.py")
    record = {"agent_steps": 0, "code": {"my_loss": "01234567" * 8}, "versions": {}}
    (folder / "provenance.json").write_text(json.dumps([record]))
    edited = shutil.copytree(folder, "edited")
    assert (command(settings=given, steps=64).run_dir, capsys.readouterr().err) == (folder, "")
    write_module("my_loss", LOSS.format(2))
    with pytest.raises(joyride.InputError, match="the code of my_loss has changed"):
        joyride.resume(edited, actors=0)


def test_evaluating_with_edited_code_gets_a_warning(capsys):
    write_module("my_env", ENV.format(1))
    folder = joyride.train("my_env:Env", "a2c", settings=TINY, steps=32, actors=0, quiet=True).run_dir
    assert (joyride.evaluate(folder)["mean"], capsys.readouterr().err) == (2, "")
    write_module("my_env", ENV.format(3))
    assert joyride.evaluate(folder)["mean"] == 6
    assert "the code of my_env has changed" in capsys.readouterr().err


def test_an_edit_between_the_import_and_the_first_run_is_noticed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write_module("my_loss", LOSS.format(1))
    os.utime("my_loss.py", (0, time.time() - 60))
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("my_loss")
    Path("my_loss.py").write_text(LOSS.format(2))
    with pytest.raises(joyride.InputError, match="my_loss was edited after it was imported"):
        train(loss="my_loss:loss")
    with pytest.raises(joyride.InputError, match="reload it"):
        joyride.sweep("CartPole-v1", "out", loss="my_loss:loss")
    importlib.reload(module)
    train(loss="my_loss:loss")


def test_a_named_folder_refuses_to_pass_off_old_code_and_records_from_where_new_code_ran(capsys):
    write_module("my_weight", "WEIGHT = 1\n")
    write_module("my_loss", "from my_weight import WEIGHT\n" + LOSS.format("WEIGHT"))
    train(loss="my_loss:loss", run_dir="run")
    write_module("my_weight", "WEIGHT = 2\n")
    del sys.modules["my_loss"]
    with pytest.raises(joyride.InputError, match=r"the code of my_weight has changed.*--overwrite"):
        train(loss="my_loss:loss", run_dir="run")

    train(loss="my_loss:loss", run_dir="run", steps=64)
    assert "the first 32 steps were taken with the old code" in capsys.readouterr().err
    records = json.loads(Path("run/provenance.json").read_text())
    assert [record["agent_steps"] for record in records] == [0, 32]
    assert {"python", "joyride", "torch", "gymnasium", "ale-py", "ray"} <= records[0]["versions"].keys()


def test_an_edit_that_was_not_reloaded_is_not_taken_for_the_code_that_runs(capsys):
    write_module("my_loss", LOSS.format(1))
    train(loss="my_loss:loss")
    Path("my_loss.py").write_text(LOSS.format(2))
    assert next(train(loss="my_loss:loss").run_dir.glob("code/*")).read_text() == LOSS.format(1)
    assert "my_loss was edited after it was imported" in capsys.readouterr().err


@pytest.mark.slow
def test_code_typed_at_the_prompt_is_told_apart():
    run = f"print(joyride.train('CartPole-v1', 'a2c', loss=loss, settings={TINY}, steps=32, actors=0, quiet=True))"
    cells = [
        LOSS.format(1),
        "def weight(): return 2\n" + LOSS.format("weight()"),
        "def weight(): return K\nK = 3",
        "K = 4",
    ]
    script = "import joyride\n" + "".join(f"{cell}\n{run}\n" for cell in cells)
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert len({line.partition("weights_sha256")[2] for line in output.splitlines()}) == 4


def test_a_sweep_does_not_count_a_run_of_old_code_as_finished(tmp_path, capsys):
    write_module("my_loss", LOSS.format(1))
    given = [f"{key}={value}" for key, value in (TINY | {"algo.custom_loss": "my_loss:loss"}).items()]
    (run,) = planned(tmp_path, ["CartPole-v1"], ["a2c"], assignments=given, steps=32)
    train(loss="my_loss:loss", run_dir=run.folder)
    assert sweep([run], tmp_path / "sweep", 1, dry_run=False).exit_status == 0
    write_module("my_loss", LOSS.format(2))
    assert sweep([run], tmp_path / "sweep", 1, dry_run=False).exit_status == 1
    assert "other code in my_loss" in "".join(capsys.readouterr())


def test_changed_versions_are_named(capsys):
    record = train(run_dir="run").run_dir / "provenance.json"
    (first,) = json.loads(record.read_text())
    record.write_text(json.dumps([first | {"versions": first["versions"] | {"torch": "1.0"}}]))
    train(run_dir="run", steps=64)
    assert "versions have changed (torch 1.0 to 2." in capsys.readouterr().err


def test_a_replaced_initial_model_gets_a_new_run_and_a_deleted_one_does_not():
    shutil.copy(train(run_dir="a", seed=1).run_dir / "final.safetensors", "start.safetensors")
    first = train(init_from="start.safetensors")
    shutil.copy(train(run_dir="b", seed=2).run_dir / "final.safetensors", "start.safetensors")
    second = train(init_from="start.safetensors")
    assert first.weights_sha256 != second.weights_sha256
    with pytest.raises(joyride.InputError, match="started from other weights"):
        train(init_from="start.safetensors", run_dir=first.run_dir)
    Path("start.safetensors").unlink()
    assert train(init_from="start.safetensors").run_dir in (first.run_dir, second.run_dir)


def test_a_sweep_and_a_report_tell_initial_weights_apart(tmp_path):
    start, given = tmp_path / "start.safetensors", [f"{key}={value}" for key, value in TINY.items()]
    models = [train(run_dir=f"base{seed}", seed=seed).run_dir / "final.safetensors" for seed in (1, 2)]

    def plan(seeds):
        return planned(tmp_path, ["CartPole-v1"], ["a2c"], seeds=seeds, assignments=given, steps=32, init_from=start)

    shutil.copy(models[0], start)
    first, second = plan("1,2")
    train(init_from=start, seed=1, run_dir=first.folder)
    shutil.copy(models[1], start)
    assert "has changed since the sweep began" in sweep([second], tmp_path / "sweep", 1, False).problems[0]
    with pytest.raises(joyride.InputError, match="started from other weights"):
        plan("1,2")
    train(init_from=start, seed=2, run_dir=second.folder)
    joyride.report([first.folder, second.folder])
    assert len(variants()) == 2


def fail_once(monkeypatch, method, error):
    """The loop's next call of that method raises."""
    original = getattr(Run, method)

    def fail(*_):
        monkeypatch.setattr(Run, method, original)
        error()

    monkeypatch.setattr(Run, method, fail)


def test_a_rollback_to_the_start_keeps_the_initial_weights_and_does_not_resume_an_overwritten_run(monkeypatch):
    start = shutil.copy(train(run_dir="a", seed=1).run_dir / "final.safetensors", "start.safetensors")
    other = train(run_dir="run", seed=2).run_dir / "final.safetensors"
    expected = train(init_from=start, run_dir="undisturbed").weights_sha256

    def lose_state():
        shutil.copy(other, start)
        raise StateLost("a shard was lost")

    fail_once(monkeypatch, "_collect", lose_state)
    assert train(init_from=start, run_dir="run", overwrite=True).weights_sha256 == expected


@pytest.mark.parametrize(
    ("method", "fault", "error"),
    [
        ("start", lambda: 1 / 0, ZeroDivisionError),
        ("_collect", lambda: 1 / 0, ZeroDivisionError),
        ("_publish", lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_overwrite_changes_nothing_until_an_update_has_run(monkeypatch, method, fault, error):
    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    train(run_dir="run")
    before = files()
    fail_once(monkeypatch, method, fault)
    with pytest.raises(error):
        train(run_dir="run", overwrite=True, seed=1)
    assert files() == before


def test_overwrite_spares_the_users_files_among_checkpoints_and_logs():
    train(run_dir="run")
    (checkpoint,) = Path("run/checkpoints").iterdir()
    kept = shutil.copytree(checkpoint, "run/checkpoints/for-the-paper")
    for folder in (checkpoint, Path("run/tensorboard")):
        (folder / "notes.txt").write_text("mine")
    train(run_dir="run", overwrite=True, steps=16)
    assert Path(kept, "state.safetensors").exists()
    assert len(list(Path("run").rglob("notes.txt"))) == 2
    assert [path.name for path in Path("run/checkpoints").glob("0*")] == ["000001-step-16"]
    assert len(list(Path("run/tensorboard").glob("events.*"))) == 1


def test_overwrite_starts_again_and_spares_the_users_files():
    train({"algo.lr": 0.01, "eval.every_steps": 32}, run_dir="run", steps=128)
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(joyride.InputError, match="--overwrite would delete"):
        train(run_dir="run", overwrite=True, init_from="run/final.safetensors")
    with pytest.raises(joyride.InputError, match="no such model"):
        train(run_dir="run", overwrite=True, init_from="nowhere")
    assert Path("run/best.safetensors").exists()

    assert train(run_dir="run", overwrite=True).weights_sha256 == train(run_dir="fresh").weights_sha256
    assert {path.name for path in Path("run").iterdir()} == {"notes.txt", *(p.name for p in Path("fresh").iterdir())}
    assert lines(Path("run/metrics.jsonl"))[-1]["agent_steps"] == 32
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["000001-step-32"]


def test_overwrite_takes_the_commands_own_folder_whatever_its_code_and_never_a_strangers():
    other = train({"algo.lr": 0.01})
    write_module("my_loss", LOSS.format(1))
    old = train(loss="my_loss:loss")
    write_module("my_loss", LOSS.format(2))
    new = train(loss="my_loss:loss", overwrite=True)
    assert (new.run_dir, new.weights_sha256 == old.weights_sha256) == (old.run_dir, False)
    assert status_of(other.run_dir)["weights_sha256"] == other.weights_sha256
    with pytest.raises(joyride.InputError, match="not a Joyride run"):
        train(run_dir=".", overwrite=True)


def test_runs_in_threads_have_the_weights_that_they_have_in_series():
    def weights(lr, **flags):
        settings = {"algo.lr": lr, "net.encoder": "tests.plugins:Unruly"}
        return train(settings, steps=640, **flags).weights_sha256

    rates = [0.001, 0.002, 0.003]
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(weights, rates)) == [weights(lr, run_dir=f"series{lr}") for lr in rates]


def test_config_files_are_layered_and_the_version_is_printed(launcher, tmp_path):
    Path("a.toml").write_text("[algo]\ngamma = 0.5\nlr = 0.25\n")
    Path("b.yaml").write_text("algo:\n  lr: 0.125\n")
    printed = launcher.run("train", "CartPole-v1", "--config", "a.toml", "--config", "b.yaml", "--dry-run").stdout
    assert ("gamma = 0.5\n" in printed, "lr = 0.125\n" in printed) == (True, True)
    stored = (train(config=["a.toml", Path("b.yaml")]).run_dir / "config.toml").read_text()
    assert ("gamma = 0.5\n" in stored, "lr = 0.125\n" in stored) == (True, True)
    assert launcher.run("--version").stdout == f"joyride {importlib.metadata.version('joyride')}\n"


@pytest.mark.parametrize("other", [{"seed": 3}, {"preset": "ppo"}])
def test_another_run_in_the_default_folder_is_not_taken_for_this_one(other):
    usual = {"env": "CartPole-v1", "preset": "a2c", "settings": TINY, "steps": 16, "actors": 0, "quiet": True}
    first = joyride.train(**usual)
    joyride.train(**usual | other, run_dir=first.run_dir, overwrite=True)
    again = joyride.train(**usual)
    assert again.run_dir != first.run_dir
    assert again.weights_sha256 == first.weights_sha256
