"""Stopping and going on, in one process."""

import json
import os
import shutil

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from joyride import InputError, RunError
from joyride.config import presets
from joyride.core.stopwatch import PARTS
from joyride.runtime import request
from joyride.storage.migrate import FORMAT_VERSION
from tests.making import SMALL_Q, config_for, lines, resume, status_of, train, training_scores
from tests.runtime import kernel_watch

ENV = "CartPole-v1"
OFTEN = {"checkpoint.every_seconds": 1e-6, "checkpoint.keep": 100, "log.every_steps": 100}
SMALL = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 25}
SETTINGS = {
    "ppo": SMALL | {"net.hidden": 16, "algo.policy_lag": 2, "eval.every_steps": 200, "eval.episodes": 2},
    "a2c": SMALL | {"net.hidden": 16},
    "dqn": SMALL
    | SMALL_Q
    | {"algo.epsilon": {"start": 1, "end": 0.1, "over_steps": 1000}, "algo.target_every_steps": 170},
    "rainbow": SMALL | SMALL_Q | {"layout.shards": 2, "replay.capacity": 300, "algo.target_every_steps": 170},
}
TIMES = {"seconds", "seconds_left", "steps_per_second", "acting", "learning", "waiting", "replay_bytes"}
TIMES |= {f"time_split/{part}" for part in PARTS}


def saved(folder):
    return sorted((folder / "checkpoints").iterdir())


def crash_after(folder, count):
    """Leaves the folder as a kill would have: logs that run ahead of its last checkpoint."""
    for path in saved(folder)[count:]:
        shutil.rmtree(path)
    (folder / "final.safetensors").unlink()


def logs(folder):
    names = "metrics.jsonl", "episodes.jsonl", "evaluations.jsonl"
    return [[{key: row[key] for key in row.keys() - TIMES} for row in lines(folder / name)] for name in names]


def tensorboard_steps(folder, tag):
    events = [
        event for path in sorted(folder.glob("tensorboard/*")) for event in LegacyEventFileLoader(str(path)).Load()
    ]
    return [event.step for event in events if any(value.tag == tag for value in event.summary.value)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    train(tmp_path / "run", ENV, "a2c", SETTINGS["a2c"] | OFTEN | {"checkpoint.keep": 3}, steps=600)
    return tmp_path / "run"


@pytest.mark.parametrize("preset", SETTINGS)
def test_five_resumes_change_neither_the_weights_nor_the_logs(tmp_path, preset):
    whole = train(tmp_path, ENV, preset, SETTINGS[preset] | OFTEN, steps=1000)
    expected, best = logs(tmp_path), status_of(tmp_path)["best_eval_score"]
    for rounds in (1, 2, 5, 6, 9):
        crash_after(tmp_path, rounds)
        resumed = resume(tmp_path)
        assert status_of(tmp_path)["resumed_at_steps"] == 100 * rounds
        assert (resumed.weights_sha256, resumed.updates) == (whole.weights_sha256, whole.updates)
    assert logs(tmp_path) == expected
    assert status_of(tmp_path)["best_eval_score"] == best
    assert tensorboard_steps(tmp_path, "time/steps_per_second") == list(range(100, 1001, 100))
    if preset == "dqn":
        assert expected[0][5]["epsilon"] == pytest.approx(0.55)  # in the round that starts at step 500


def test_a_resume_changes_no_weight_on_the_kernels_path(tmp_path):
    given = kernel_watch.PONG | {"algo.rollout_steps": 16, "algo.epochs": 1}
    uninterrupted = train(tmp_path / "uninterrupted", "pong", "ppo-fast", given, steps=768)
    train(tmp_path / "run", "pong", "ppo-fast", given | kernel_watch.settings(tmp_path), steps=512)
    kernel_watch.take(tmp_path)
    assert resume(tmp_path / "run", steps=768).weights_sha256 == uninterrupted.weights_sha256
    assert kernel_watch.take(tmp_path) == kernel_watch.both_ran(learner=[os.getpid()], actor=[os.getpid()])


@pytest.mark.parametrize("preset", ["a2c", "dqn"])
def test_more_steps_go_on_as_one_longer_run_where_no_schedule_spans_the_run(tmp_path, preset):
    train(tmp_path / "parts", ENV, preset, SETTINGS[preset], steps=400)
    longer = train(tmp_path / "parts", ENV, preset, SETTINGS[preset], steps=800)
    assert longer.weights_sha256 == train(tmp_path / "whole", ENV, preset, SETTINGS[preset], steps=800).weights_sha256


def test_more_steps_stretch_a_schedule_that_spans_the_run(tmp_path):
    train(tmp_path, ENV, "ppo", SETTINGS["ppo"] | OFTEN, steps=200)
    resume(tmp_path, steps=400)
    assert [row["lr"] / 2.5e-4 for row in lines(tmp_path / "metrics.jsonl")] == pytest.approx([1, 0.5, 0.5, 0.25])


@pytest.mark.parametrize("shards", [1, 3])
def test_another_shard_count_keeps_the_replay(tmp_path, shards):
    train(tmp_path, ENV, "rainbow", SETTINGS["rainbow"] | {"replay.capacity": 5000}, steps=500)
    resume(tmp_path, steps=600, shards=shards)
    status = status_of(tmp_path)
    assert status["replay_lost"] == 0
    assert 600 - 4 * 20 <= status["replay_size"] <= 600  # less the chunks that are still filling


def test_the_newest_checkpoints_stay(folder):
    assert [path.name for path in saved(folder)] == ["000004-step-400", "000005-step-500", "000006-step-600"]


def test_a_finished_run_is_left_as_it_is(folder):
    before = contents(folder)
    assert (
        train(folder, ENV, "a2c", steps=600).weights_sha256
        == json.loads(before[folder / "status.json"])["weights_sha256"]
    )
    assert contents(folder) | {folder / "status.json": b""} == before | {folder / "status.json": b""}


def test_a_run_that_reached_its_score_goes_on_to_a_higher_one(tmp_path):
    first = train(tmp_path, ENV, steps="100k", stop_at_score=30)
    *earlier, last = (score for _, score in training_scores(tmp_path, config_for(ENV).env.count))
    assert max(earlier, default=0) < 30 <= last == first.score_last20
    assert train(tmp_path, ENV, steps="100k", stop_at_score=30).agent_steps == first.agent_steps
    assert resume(tmp_path, stop_at_score=50).score_last20 >= 50


def test_retuning_a_preset_strands_no_run(folder, monkeypatch):
    monkeypatch.setattr(presets, "presets", dict)
    assert train(folder, ENV, "a2c", steps=700).agent_steps == 700


@pytest.mark.parametrize(
    ("env", "preset", "given", "difference"),
    [
        (ENV, "a2c", {"algo.lr": 1e-3}, "algo.lr is 0.0007, not 0.001"),
        (ENV, "a2c", {"seed": 1}, "seed is 0, not 1"),
        (ENV, "dqn", {}, "preset is 'a2c', not 'dqn'"),
        ("pong", None, {}, "env.id is 'CartPole-v1', not 'pong'"),
    ],
)
def test_other_hyperparameters_are_refused_with_the_difference(folder, env, preset, given, difference):
    before = contents(folder)
    with pytest.raises(InputError, match=difference):
        train(folder, env, preset, given)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("preset", "key", "value"),
    [("a2c", "algo.custom_loss", "tests.plugins:standard"), ("impala", "algo.batch_envs", 4)],
)
def test_a_training_setting_cannot_be_changed_to_none(tmp_path, preset, key, value):
    train(tmp_path, ENV, preset, {"env.count": 8, "env.group_size": 4, key: value}, steps=1)
    with pytest.raises(InputError, match=f"{key} is {value!r}, not None"):
        resume(tmp_path, settings={key: None}, steps=1000)


def test_edited_hyperparameters_are_refused(folder):
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("gamma = 0.99", "gamma = 0.9"))
    with pytest.raises(InputError, match=r"algo\.gamma is 0\.99, not 0\.9"):
        resume(folder, steps=700)


@pytest.mark.parametrize("name", ["thesis.tex", "config.toml", "run.json"])
def test_a_folder_with_someone_elses_files_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"not a Joyride run, such as {name}"):
        train(tmp_path, ENV, steps=1)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


DAMAGE = {
    "a flipped bit": lambda path: (path / "state.safetensors").write_bytes(
        b"\1" + (path / "state.safetensors").read_bytes()[1:]
    ),
    "a missing file": lambda path: (path / "state.safetensors").unlink(),
    "an empty manifest": lambda path: (path / "manifest.json").write_text(""),
    "a manifest without checksums": lambda path: (path / "manifest.json").write_text('{"format": 1, "sha256": {}}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_passed_over_and_never_deleted(folder, capsys, damage):
    newest = saved(folder)[-1]
    DAMAGE[damage](newest)
    before = contents(newest)
    resume(folder, steps=1000)
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert status_of(folder)["resumed_at_steps"] == 500
    resume(folder, steps=1400)
    assert contents(newest) == before != {}
    assert len(saved(folder)) == 3 + 1


@pytest.mark.parametrize("case", ["all damaged", "newer checkpoint", "newer folder", "none"])
def test_without_a_checkpoint_to_use_the_run_is_refused_and_nothing_is_changed(folder, case):
    for path in saved(folder) if case in ("all damaged", "none") else []:
        shutil.rmtree(path) if case == "none" else DAMAGE["a flipped bit"](path)
    if case.startswith("newer"):
        path = folder / "run.json" if case == "newer folder" else saved(folder)[-1] / "manifest.json"
        path.write_text(path.read_text().replace(f'format": {FORMAT_VERSION}', 'format": 99'))
    before = contents(folder)
    message = {"all damaged": "no complete checkpoint.*000006-step-600", "none": "no checkpoint"}.get(case, "format 99")
    with pytest.raises(InputError, match=message):
        resume(folder, steps=1000)
    assert contents(folder) == before


@pytest.mark.parametrize("preset", ["a2c", "rainbow"])
def test_a_nan_loss_stops_the_run_with_the_cause_and_saves_no_nan(tmp_path, monkeypatch, preset):
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    given = SETTINGS[preset] | OFTEN | ({"algo.distributional": False} if preset == "rainbow" else {})
    sound = train(tmp_path / "run", "tests.toys:Faulty", preset, given, steps=300)
    before = saved(sound.run_dir)
    (tmp_path / "fault").write_text("huge reward")
    with pytest.raises(RunError, match=r"diverged.*became NaN or infinite"):
        resume(sound.run_dir, steps=900)
    assert saved(sound.run_dir) == before
    assert status_of(sound.run_dir).items() >= {"state": "failed", "weights_sha256": sound.weights_sha256}.items()


def test_an_error_that_repeats_with_its_episode_is_left_behind_and_shown_once(tmp_path, capsys):
    given = SETTINGS["dqn"] | {"layout.max_env_failures": 100, "eval.every_steps": 1000, "eval.episodes": 1000}
    assert train(tmp_path, "tests.toys:RareBug", "dqn", given, steps=2000).agent_steps == 2000
    said = capsys.readouterr().err
    assert (said.count("KeyError: 'a rare state'"), "starts new episodes" in said) == (1, True)
    assert "failed in evaluation" in said
    assert status_of(tmp_path)["replay_lost"] == 0


def test_a_resume_that_fails_at_once_pushes_no_checkpoint_out(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    folder = train(tmp_path / "run", "tests.toys:Faulty", "a2c", SETTINGS["a2c"] | OFTEN, steps=300).run_dir
    before = saved(folder)
    (tmp_path / "fault").write_text("raise")
    with pytest.raises(RunError, match="failed 4 times"):
        resume(folder, steps=900)
    assert saved(folder) == before


def test_actors_device_and_address_are_not_inherited(folder):
    config = request.to_resume(folder, {}, {"address": "head:6379"}).config
    assert (config.layout.actors, config.layout.address) == (None, "head:6379")
