"""A run reads only its own checkpoints, and only intact ones, wherever they lie. Its state is never stale."""

import contextlib
import errno
import json
import os
import resource
import shutil
from pathlib import Path

import psutil
import pytest

import joyride
from joyride.core import files
from joyride.replay.client import Replay
from joyride.replay.connection import ShardLost
from joyride.runtime.pools.shards import Shards
from joyride.storage import checkpoints
from joyride.storage.run_folder import RunFolder, read_status
from tests.making import SMALL_Q, resume, status_of, train

TINY = {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 8}
RELEASED = Path(__file__).parents[1] / "runtime/released"


def tiny_run(folder, settings=None, steps=32, **flags):
    return train(folder, "CartPole-v1", "a2c", TINY | (settings or {}), steps=steps, **flags)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("earlier", ["of today", "of format 1"])
def test_the_checkpoints_of_another_run_are_neither_resumed_nor_deleted(tmp_path, earlier, capsys):
    copy = tmp_path / "copy"
    if earlier == "of today":
        tiny_run(copy, {"checkpoint.every_steps": 16}, steps=64, seed=1)
    else:
        shutil.copytree(RELEASED / "format-1/a2c-cartpole", copy)
    foreign = names_in(copy / "checkpoints")
    source = tiny_run(tmp_path / "source", {"checkpoint.keep": 1})
    shutil.copytree(source.run_dir, copy, dirs_exist_ok=True)

    assert resume(copy).weights_sha256 == source.weights_sha256
    assert f"checkpoints of another run, not used: {foreign[0]}" in capsys.readouterr().err
    assert resume(copy, steps=48).weights_sha256 == resume(source.run_dir, steps=48).weights_sha256
    assert names_in(copy / "checkpoints")[:-1] == foreign


def test_a_lost_marker_gets_the_id_of_the_checkpoints_unless_they_have_several(tmp_path):
    folder = tiny_run(tmp_path / "run").run_dir
    run_id = json.loads((folder / "run.json").read_text())["id"]
    (folder / "run.json").unlink()
    resume(folder, steps=48)
    assert json.loads((folder / "run.json").read_text())["id"] == run_id

    shutil.copytree(
        tiny_run(tmp_path / "other", steps=16).run_dir / "checkpoints", folder / "checkpoints", dirs_exist_ok=True
    )
    (folder / "run.json").unlink()
    with pytest.raises(joyride.InputError, match="holds checkpoints of 2 runs"):
        resume(folder)


def test_an_old_run_keeps_its_old_checkpoints_to_fall_back_on(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1/a2c-cartpole", tmp_path / "run")
    first = resume(folder, steps=220, settings={"checkpoint.keep": 2})
    (max((folder / "checkpoints").iterdir()) / "state.safetensors").write_bytes(b"")
    assert resume(folder).weights_sha256 == first.weights_sha256
    assert status_of(folder)["resumed_at_steps"] == 200


def test_checkpoints_are_written_only_where_their_link_leads(tmp_path, monkeypatch):
    (large := tmp_path / "large").mkdir()
    (tmp_path / "run").mkdir()
    (tmp_path / "run/checkpoints").symlink_to(large)
    written = []

    def recording(path, parts):
        written.append(path.resolve())
        files.write_synced(path, parts)

    monkeypatch.setattr(checkpoints, "write_synced", recording)
    tiny_run(tmp_path / "run", {"checkpoint.every_steps": 16, "checkpoint.keep": 1})
    assert {path.parent.parent for path in written} == {large}
    assert names_in(large) == ["000002-step-32"]


@pytest.mark.parametrize(("keep", "outcome"), [(3, "using 000001-step-256 instead"), (1, "shard 0 starts empty")])
def test_a_lost_shard_is_not_refilled_from_a_damaged_checkpoint(tmp_path, monkeypatch, capsys, keep, outcome):
    commit, losses = Replay.commit, []

    def damage(event):
        if event.kind == "checkpoint" and event.agent_steps == 512:
            file = max(tmp_path.glob("checkpoints/*/replay-0.pages"))
            os.truncate(file, file.stat().st_size // 2)
            losses.append(ShardLost(0, "in a test"))

    def commit_unless_lost(replay, *arguments):
        if losses:
            raise losses.pop()
        commit(replay, *arguments)

    monkeypatch.setattr(Replay, "commit", commit_unless_lost)
    monkeypatch.setattr(Shards, "restart", lambda shards, *_: shards.replay.open())
    given = SMALL_Q | {"env.count": 4, "algo.rollout_steps": 8, "algo.pacing": "asynchronous"}
    given |= {"checkpoint.every_steps": 256, "checkpoint.keep": keep}
    train(tmp_path, "CartPole-v1", "dqn", given, steps=704, callback=damage)
    warnings = capsys.readouterr().err
    assert "000002-step-512 is damaged: replay-0.pages" in warnings
    assert outcome in warnings
    assert status_of(tmp_path)["replay_lost"] >= 200
    assert resume(tmp_path, steps=736).agent_steps == 736


def test_a_run_is_running_only_while_it_holds_its_lock(tmp_path):
    live = []
    tiny_run(tmp_path, callback=lambda _: live.append(read_status(tmp_path)))
    assert {status["state"] for status in live} == {"running"}
    assert read_status(tmp_path)["state"] == "finished"
    (tmp_path / "status.json").write_text(json.dumps(live[0]))
    assert (read_status(tmp_path)["state"], read_status(tmp_path)["phase"]) == ("killed", "stopped")


def test_a_look_at_the_lock_keeps_no_run_from_starting(tmp_path, monkeypatch):
    tiny_run(tmp_path)
    with contextlib.ExitStack() as look:
        assert look.enter_context(files.probed_lock(tmp_path / "run.json")) is False
        monkeypatch.setattr("time.sleep", lambda _: look.close())  # the look ends while the run waits
        with RunFolder(tmp_path).claimed():
            assert RunFolder(tmp_path).is_claimed


def test_a_full_disk_is_in_the_status(tmp_path, monkeypatch):
    def no_room(path, parts):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(event):
        monkeypatch.setattr(files, "write_synced", no_room)
        monkeypatch.setattr(checkpoints, "write_synced", no_room)

    with pytest.raises(joyride.RunError, match="the disk is full"):
        tiny_run(tmp_path, {"checkpoint.every_steps": 16}, callback=fill)
    assert status_of(tmp_path)["state"] == "failed"
    assert "the disk is full" in status_of(tmp_path)["error"]


def test_a_run_that_has_used_up_its_files_saves_and_says_so(tmp_path, monkeypatch):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    lower = resource.setrlimit

    def leak(event):
        while True:
            leaked.callback(os.close, os.open(os.devnull, os.O_RDONLY))

    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)  # as if the hard limit were as low
    with contextlib.ExitStack() as leaked:
        leaked.callback(lower, resource.RLIMIT_NOFILE, limit)
        lower(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 100, limit[1]))
        with pytest.raises(joyride.RunError, match=r"the limit on open files.*saved at step 16"):
            tiny_run(tmp_path, {"log.every_steps": 16}, callback=leak)
    assert status_of(tmp_path)["state"] == "failed"


def test_a_checkpoint_is_not_taken_for_damaged_when_no_file_can_be_opened(tmp_path, monkeypatch):
    def too_many(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    (path,) = RunFolder(tiny_run(tmp_path).run_dir).checkpoints().paths()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", too_many)
        with pytest.raises(OSError, match="Too many"):
            checkpoints.Checkpoint.open(path)


def test_a_run_without_its_marker_is_not_taken_for_one_of_an_earlier_format(tmp_path):
    """Migrating would give this one an action range."""
    settings = {"env.count": 1, "algo.rollout_steps": 8, "net.hidden": 4}
    train(tmp_path, "Pendulum-v1", "a2c", settings, steps=8)
    (tmp_path / "run.json").unlink()
    assert resume(tmp_path, steps=16).agent_steps == 16


def test_the_users_file_in_a_checkpoint_outlasts_it(tmp_path):
    tiny_run(tmp_path, {"checkpoint.keep": 1})
    (first,) = (tmp_path / "checkpoints").iterdir()
    (first / "notes.txt").write_text("mine")
    resume(tmp_path, steps=64)
    newest, kept = sorted((tmp_path / "checkpoints").iterdir())
    assert (newest.name, names_in(kept)) == ("000002-step-64", ["notes.txt"])


def test_a_link_to_checkpoints_that_leads_nowhere_is_named(tmp_path):
    tiny_run(run := tmp_path / "run")
    shutil.rmtree(run / "checkpoints")
    (run / "checkpoints").symlink_to(tmp_path / "unmounted")
    with pytest.raises(joyride.InputError, match="unmounted, which is not there"):
        resume(run, steps=64)
