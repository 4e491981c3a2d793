import json
import shutil

import pytest

from joyride.config import layers
from joyride.reader.folders import Reader
from joyride.reader.saved_run import SavedRun
from joyride.reader.variants import differing, grouped
from joyride.storage import liveness, sweep_folder
from joyride.storage.run_folder import RunFolder
from joyride.storage.run_info import run_info, store_info, stored_info
from tests.making import config_for
from tests.processes import ROOT
from tests.reports.test_report import compared, saved

RELEASED = ROOT / "tests/runtime/released"


def read(*folders):
    reader = Reader(folders)
    reader.refresh()
    return reader


def test_a_run_is_followed_from_its_plan_to_its_death(tmp_path):
    (tmp_path / "sweep.json").write_text('{"runs": ["a"]}')
    reader = read(tmp_path)
    (run,) = reader.runs

    def state():
        reader.refresh()
        assert reader.runs == [run]
        return run.state

    assert (state(), run.sweep, reader.sweeps[0].state) == ("waiting", tmp_path, "interrupted")
    folder = RunFolder(tmp_path / "a")
    with folder.claimed():
        assert (state(), run.settings) == ("starting", {})
        folder.store_config(config_for("pong", "ppo", {"steps": 1000, "stop_after_seconds": 100}))
        status = {"state": "running", "agent_steps": 400, "steps_per_second": 20, "seconds": 20}
        (folder.path / "status.json").write_text(json.dumps(status))
        assert (state(), run.env, run.method, run.seconds_left) == ("running", "pong", "ppo", 30)
        (folder.path / "status.json").write_text(json.dumps(status | {"seconds": 95.0}))
        assert (state(), run.seconds_left) == ("running", 5)
    assert (state(), run.seconds_left) == ("killed", None)
    (folder.path / "status.json").write_text('{"state": "finished"}')
    assert (state(), reader.sweeps[0].state) == ("finished", "finished")
    shutil.rmtree(folder.path)
    assert (state(), run.settings, run.status) == ("waiting", {}, {})


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("config.toml", "[", "config.toml: "),
        ("config.toml", "", "is empty or cut short"),
        ("status.json", "{", "status.json cannot be read"),
        ("status.json", '{"state": []}', "status.json cannot be read"),
        ("run.json", '{"joyride_format": 99, "id": "x"}', "upgrade Joyride"),
    ],
)
def test_a_damaged_run_has_its_reason_until_it_is_mended(tmp_path, name, text, problem):
    path = saved(tmp_path / "a", [1]) / name
    sound = path.read_text()
    path.write_text(text)
    run = SavedRun(path.parent)
    assert (run.state, problem in run.problem) == ("damaged", True)
    path.write_text(sound)
    run.refresh()
    assert (run.state, run.problem) == ("finished", "")


def test_an_unchanged_run_is_not_read_again(tmp_path, monkeypatch):
    saved(tmp_path / "a", [1])
    reader = read(tmp_path)
    monkeypatch.delattr(liveness, "live_status")
    monkeypatch.delattr(RunFolder, "stored_settings")
    reader.refresh()
    assert reader.runs[0].agent_steps == 100


def test_a_run_is_found_once_by_whatever_path(tmp_path):
    run = saved(tmp_path / "deep/er/a", [1])
    saved(tmp_path / ".hidden", [1])
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to(run)
    assert [each.path for each in read(run, tmp_path, tmp_path / "absent").runs] == [run]


def test_files_of_other_tools_make_no_runs(tmp_path):
    (tmp_path / "run.json").write_text('{"status": "COMPLETED"}')
    for name, runs in {"a": "text", "b": ["..", "", "../c", 1]}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "sweep.json").write_text(json.dumps({"runs": runs}))
    run = saved(tmp_path / "c", [1])
    assert [(each.path, each.sweep) for each in read(tmp_path).runs] == [(run, None)]


def test_a_launched_run_is_starting_only_while_that_sweep_lives(tmp_path):
    with sweep_folder.claimed(tmp_path, [tmp_path / "a", tmp_path / "b"]):
        sweep_folder.launch_mark_of(tmp_path / "a").touch()
        assert [run.state for run in read(tmp_path).runs] == ["starting", "waiting"]
    assert read(tmp_path).runs[0].state == "waiting"
    with sweep_folder.claimed(tmp_path, []):
        assert read(tmp_path).runs[0].state == "waiting"


def test_a_run_that_its_sweep_stopped_as_it_started_has_not_failed(tmp_path):
    (tmp_path / "sweep.json").write_text('{"runs": ["a"]}')
    with RunFolder(tmp_path / "a").claimed():
        pass
    assert read(tmp_path).runs[0].state == "waiting"


def test_a_planned_run_whose_folder_cannot_be_entered_is_not_waiting(tmp_path):
    (tmp_path / "sweep.json").write_text('{"runs": ["a"]}')
    (tmp_path / "a").touch()  # since a test may run as root, who enters any folder
    assert read(tmp_path).runs[0].state == "damaged"


def test_released_folders_have_the_settings_that_their_configs_have():
    runs = read(RELEASED).runs
    assert len(runs) == len(list(RELEASED.glob("*/*/run.json")))
    for run in runs:
        assert (run.method, run.budget, run.problem) == (run.info.method, run.info.steps, "")
        assert {key: run.settings[key] for key in run.info.hyperparameters} == {
            key: run.info.settings[key] for key in run.info.hyperparameters
        }


def test_a_seed_of_an_earlier_release_joins_its_variant(tmp_path):
    old = shutil.copytree(RELEASED / "format-1/a2c-cartpole", tmp_path / "old")
    config = RunFolder(old).read_config()
    with (new := RunFolder(tmp_path / "new")).claimed():
        new.store_config(config.model_copy(update={"seed": config.seed + 1}))
    runs = read(tmp_path).runs
    assert [len(members) for members in grouped(runs).values()] == [2]
    assert not [key for key in differing(runs) if key.startswith(("algo.", "net.", "bonus."))]


def test_in_a_report_it_does_so_beside_a_variant_that_uses_a_later_setting(tmp_path):
    old = shutil.copytree(RELEASED / "format-1/a2c-cartpole", tmp_path / "old")
    config = RunFolder(old).read_config()
    with (new := RunFolder(tmp_path / "new")).claimed():
        new.store_config(config.model_copy(update={"seed": config.seed + 1}))
    saved(tmp_path / "adam", [1], {"algo.optimizer": "adam"}, "CartPole-v1", "a2c")
    assert sorted(map(len, compared(tmp_path).variants.values())) == [1, 2]


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [("pong", "dqn", {"algo.per_actor_epsilon": 7, "env.count": 16}), ("CartPole-v1", "ppo-vector", {})],
)
def test_what_only_a_config_knows_is_stored(tmp_path, env, preset, given):
    config = config_for(env, preset, given)
    store_info(tmp_path, run_info(config))
    assert stored_info(tmp_path, layers.to_values(config)) == run_info(config)
