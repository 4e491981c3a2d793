"""Earlier work is neither lost nor passed off as later work."""

import errno
import fcntl
import json
import multiprocessing
import shutil

import pytest

import joyride
from joyride import InputError
from joyride.replay.service import serve
from joyride.storage.model_file import Model
from joyride.storage.run_folder import RunFolder
from tests.making import SMALL_Q, lines, resume, status_of, train

TINY = {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 8, "log.every_steps": 64}
EVALUATED = TINY | {"eval.every_steps": 64, "eval.episodes": 1}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path):
    return train(tmp_path / "run", "CartPole-v1", "a2c", EVALUATED, steps=256).run_dir


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Finished at step 64, extended, and stopped by its environment at a later step."""
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    folder = train(tmp_path / "run", "tests.toys:Faulty", "a2c", TINY, steps=64).run_dir
    early = (folder / "final.safetensors").read_bytes()
    resume(folder, steps=256)
    (folder / "final.safetensors").write_bytes(early)
    (tmp_path / "fault").write_text("raise")
    with pytest.raises(joyride.RunError):
        resume(folder, steps=10_000)
    (tmp_path / "fault").unlink()
    return folder


@pytest.mark.parametrize("status", ["as written", "of the first release", "missing"])
def test_a_run_that_has_lost_its_checkpoints_is_refused_and_left_whole(stopped, status):
    shutil.rmtree(stopped / "checkpoints")
    (stopped / "final.safetensors").unlink()
    written = status_of(stopped)
    if status != "as written":
        del written["checkpoint_steps"]
        (stopped / "status.json").write_text(json.dumps(written) if status != "missing" else "")
    before = contents(stopped)
    with pytest.raises(joyride.InputError, match="its checkpoints are gone"):
        resume(stopped)
    assert contents(stopped) == before


def test_a_run_that_was_killed_before_its_first_checkpoint_starts_again(run, capsys):
    finished = status_of(run)
    shutil.rmtree(run / "checkpoints")
    (run / "final.safetensors").unlink()
    (run / "status.json").write_text(json.dumps(finished | {"state": "running", "checkpoint_steps": None}))
    assert resume(run).weights_sha256 == finished["weights_sha256"]
    assert "stopped before its first checkpoint" in capsys.readouterr().err


def test_an_extended_run_is_not_represented_by_its_old_final_model(stopped, capsys):
    capsys.readouterr()
    assert Model.load(stopped).weights.sha256() == status_of(stopped)["weights_sha256"]
    assert "is unfinished, so these are its newest weights, of step 256" in capsys.readouterr().err
    joyride.load(stopped / "final.safetensors")
    assert "the model of step 64, and its run has since gone on to step 256" in capsys.readouterr().err


def test_a_budget_below_the_steps_taken_changes_nothing(stopped, capsys):
    before = contents(stopped)
    assert resume(stopped, steps=20).agent_steps == 256
    assert "more than the 20 asked for" in capsys.readouterr().err
    assert contents(stopped) == before


def test_a_run_that_is_ended_where_it_stands_stores_that_budget(stopped):
    resume(stopped, steps=256)
    assert (status_of(stopped)["state"], RunFolder(stopped).read_config().steps) == ("finished", 256)


def scores_logged(folder):
    return [(row["agent_steps"], row["score"]) for row in lines(folder / "episodes.jsonl")]


def test_a_resume_drops_half_a_later_line(run, tmp_path):
    untouched = shutil.copytree(run, tmp_path / "untouched")
    with (run / "episodes.jsonl").open("ab") as file:
        file.write(b'{"agent_steps": 27')
    assert scores_logged(resume(run, steps=512).run_dir) == scores_logged(resume(untouched, steps=512).run_dir)


@pytest.mark.parametrize(
    "change",
    [lambda text: text.replace(b"\n", b"\r\n"), lambda text: text[:-20], lambda text: b"\xef\xbb\xbf" + text],
    ids=["CRLF", "cut short", "a BOM"],
)
def test_a_changed_log_stops_a_resume_until_it_is_moved_away(run, tmp_path, capsys, change):
    log = run / "episodes.jsonl"
    before = scores_logged(run)
    expected = scores_logged(resume(shutil.copytree(run, tmp_path / "untouched"), steps=512).run_dir)
    log.write_bytes(change(log.read_bytes()))
    found = {path: path.read_bytes() for path in run.glob("*.jsonl")}
    with pytest.raises(InputError, match=r"episodes\.jsonl was edited"):
        resume(run, steps=512)
    assert {path: path.read_bytes() for path in found} == found

    log.rename(tmp_path / "kept.jsonl")
    resume(run, steps=512)
    assert "episodes.jsonl is missing" in capsys.readouterr().err
    assert before + scores_logged(run) == expected


@pytest.mark.parametrize("killed_at", [320, 1024])  # with a new log that is shorter than the old one, and longer
def test_a_log_that_was_begun_anew_by_a_killed_run_is_begun_anew_again(run, tmp_path, killed_at):
    for log in run.glob("*.jsonl"):
        log.unlink()
    expected = resume(shutil.copytree(run, tmp_path / "unkilled"), steps=512).run_dir
    for log in resume(shutil.copytree(run, tmp_path / "killed"), steps=killed_at).run_dir.glob("*.jsonl"):
        shutil.copy(log, run)
    assert scores_logged(resume(run, steps=512).run_dir) == scores_logged(expected)
    assert len(lines(run / "metrics.jsonl")) == len(lines(expected / "metrics.jsonl"))


def test_a_new_log_may_begin_with_episodes_that_were_held_back_at_the_old_ones_last_step(tmp_path):
    given = {"env.count": 8, "algo.rollout_steps": 8, "net.hidden": 8}
    run = train(tmp_path / "run", "tests.toys:Counter", "a2c", given, steps=128, stop_at_score=2).run_dir
    last_step = scores_logged(run)[-1][0]
    (run / "episodes.jsonl").unlink()
    killed = resume(shutil.copytree(run, tmp_path / "killed"), stop_at_score=3).run_dir
    assert scores_logged(killed)[0][0] == last_step
    log = (killed / "episodes.jsonl").read_bytes()
    (run / "episodes.jsonl").write_bytes(log[: log.index(b"\n") + 1])
    assert scores_logged(resume(run, stop_at_score=3).run_dir) == scores_logged(killed)


@pytest.mark.parametrize("name", ["config.toml", "run.json"])
@pytest.mark.parametrize("content", [None, b"", b"\0\0\xff junk", b'preset = "a2c"\n'])
def test_a_damaged_file_is_named_and_restored(run, tmp_path, capsys, name, content):
    expected = resume(shutil.copytree(run, tmp_path / "untouched"), steps=320).weights_sha256
    (run / name).unlink() if content is None else (run / name).write_bytes(content)
    assert resume(run, steps=320).weights_sha256 == expected
    assert name in capsys.readouterr().err
    resume(run)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["best.safetensors", "final.safetensors"])
def test_a_damaged_model_is_named_and_a_resume_restores_it(run, name):
    weights = Model.load(run / name).weights.sha256()
    (run / name).write_bytes((run / name).read_bytes()[:-9])
    with pytest.raises(joyride.InputError, match=f"{name} is not a Joyride model.*joyride resume"):
        joyride.load(run / name)
    resume(run)
    assert Model.load(run / name).weights.sha256() == weights


def test_a_copy_of_a_run_cannot_take_the_replay_server_that_the_original_holds(tmp_path, launcher):
    server = serve("127.0.0.1", 0, None)
    try:
        given = TINY | SMALL_Q | {"layout.replay_servers": server.address}
        folder = train(tmp_path / "run", "CartPole-v1", "dqn", given, steps=256).run_dir
        copy = shutil.copytree(folder, tmp_path / "copy")
        original = launcher.start("resume", folder, "--steps", "100M", "--actors", 0)
        original.run_dir = folder
        original.wait_for(lambda status: status["agent_steps"] > 256)
        with pytest.raises(joyride.InputError, match="another run holds it"):
            resume(copy, steps=512)
        original.process.kill()
        original.process.wait()
        assert status_of(folder)["replay_lost"] == 0
        assert resume(folder, steps=512).agent_steps == 512  # though the killed run never gave the server up
    finally:
        server.stop()


def test_a_file_system_without_locks_gets_a_warning(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert train(tmp_path, "CartPole-v1", "a2c", TINY, steps=16).agent_steps == 16
    assert "cannot be locked" in capsys.readouterr().err


def test_a_copy_neither_resumes_nor_deletes_the_checkpoints_that_a_link_shares(run, tmp_path):
    large = (run / "checkpoints").rename(tmp_path / "large")
    (run / "checkpoints").symlink_to(large)
    copy = shutil.copytree(run, tmp_path / "copy", symlinks=True)
    before = contents(large)
    with pytest.raises(joyride.InputError, match=f"shares its checkpoints with {run}"):
        resume(copy, steps=512)
    train(copy, "CartPole-v1", "a2c", TINY, steps=16, overwrite=True)
    assert before.items() <= contents(large).items()
    moved = run.rename(tmp_path / "moved")
    run.mkdir()
    (run / "checkpoints").symlink_to(large)  # as a job's script makes it again
    resume(moved, steps=272)
    assert status_of(moved)["resumed_at_steps"] == 256


def test_a_deleted_runs_models_are_not_the_folders(run, tmp_path, capsys):
    earlier = shutil.copytree(run, tmp_path / "earlier")
    train(run, "CartPole-v1", "a2c", TINY, steps=16, seed=9, overwrite=True)
    for name in ("best.safetensors", "final.safetensors"):
        shutil.copy(earlier / name, run)
    assert Model.load(run).config.seed == 9
    assert "final.safetensors is the model of another run" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_keep_the_folder_locked(run):
    folder = RunFolder(run)
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: (theirs.send("started"), theirs.recv()), daemon=True)
    with folder.claimed():
        child.start()
        ours.recv()
        assert folder.is_claimed
    is_still_claimed = folder.is_claimed
    ours.send("end")
    child.join()
    assert not is_still_claimed
