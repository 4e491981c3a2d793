"""Checkpoints of replay that link to earlier ones, held against the shards' whole exports."""

import errno
import os
import shutil

import numpy as np
import pytest

from joyride.replay import shard, shard_pb2
from joyride.storage import saved_replay
from joyride.storage.checkpoints import Checkpoint, Checkpoints
from joyride.storage.saved_replay import ReplaySaver, saved_shards
from tests.making import SMALL_Q, resume, train
from tests.replay.rig import Rig


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(shard, "PAGE_BYTES", 200)
    monkeypatch.setattr(saved_replay, "SEGMENT_BYTES", 700)


class Saved(Rig):
    """Goes on from the folder's newest checkpoint."""

    def __init__(self, folder, shards=2, keep=3, **changes):
        super().__init__(shards, **{"capacity": 500} | changes)
        folder.mkdir(exist_ok=True)
        self.checkpoints = Checkpoints(lambda: folder / "checkpoints", keep)
        if checkpoint := self.checkpoints.newest():
            self.replay.restore(saved_shards(checkpoint))
            self.round = checkpoint.agent_steps
        self.saver = ReplaySaver(self.replay, self.checkpoints)

    def go_on(self, rounds):
        """Trains and saves."""
        self.train(range(self.round, end := self.round + rounds))
        self.round = end
        self.checkpoints.save(end, {"round": end}, self.saver.writers())
        self.saver.prepare()
        saved = saved_shards(Checkpoint.open(self.checkpoints.current.path))
        assert list(map(contents, saved)) == list(map(contents, self.save()))
        return self.checkpoints.current.path


def contents(read):
    header, *pages = map(shard_pb2.Page.FromString, read())
    chunks = [chunk for page in pages for chunk in page.chunks]
    return header, chunks, b"".join(page.lengths for page in pages), b"".join(page.masses for page in pages)


def files(path):
    return {file.stat().st_ino: file.stat().st_size for file in path.iterdir()}


@pytest.mark.parametrize("seed", range(4))
def test_a_checkpoint_holds_all_of_replay_across_evictions_resumes_and_other_shard_counts(tmp_path, seed, capsys):
    rng, options = np.random.default_rng(seed), {"prioritized": seed > 0, "keep": 1 + seed % 3}
    run, linked = Saved(tmp_path, **options), 0
    for _ in range(14):
        if rng.random() < 0.3:
            run = Saved(tmp_path, shards=int(rng.choice([1, 2, 2])), **options)
        earlier = [set(files(path)) for path in run.checkpoints.paths()]
        new = set(files(run.go_on(int(rng.integers(1, 12)))))
        assert options["keep"] == 1 or not (earlier and new & earlier[-1])
        linked += any(new & each for each in earlier)
    assert (linked > 3, capsys.readouterr().err) == (True, "")


def test_only_priorities_and_what_is_new_are_written_also_after_a_resume(tmp_path):
    first = Saved(tmp_path, capacity=4000, prioritized=False)
    old = files(first.go_on(300)) | files(first.go_on(2))
    new = files(Saved(tmp_path, capacity=4000, prioritized=False).go_on(2))
    assert sum(size for inode, size in new.items() if inode not in old) < 0.2 * sum(new.values())


def test_damage_to_any_one_file_costs_at_most_one_checkpoint_and_is_not_passed_on(tmp_path):
    run = Saved(tmp_path / "run", shards=1, capacity=200)
    paths = [run.go_on(rounds) for rounds in (15, 2, 2, 2)][1:]
    for number, file in enumerate(file for path in paths for file in path.iterdir()):
        copy = tmp_path / str(number)
        shutil.copytree(tmp_path / "run", copy)
        for twin in (each for path in paths for each in path.iterdir() if each.samefile(file)):
            (copy / twin.relative_to(tmp_path / "run")).write_bytes(file.read_bytes()[:-3])
        again = Saved(copy, shards=1, capacity=200)
        assert again.round == (19 if any(map(file.samefile, paths[-1].iterdir())) else 21)
        again.go_on(1)
        again.go_on(1)


def test_checkpoints_of_another_history_are_not_linked_to(tmp_path):
    ours, theirs = Saved(tmp_path / "ours"), Saved(tmp_path / "theirs")
    theirs.round = 7
    first, _, foreign = ours.go_on(20), ours.go_on(2), theirs.go_on(20)
    shutil.rmtree(first)
    foreign.rename(first)
    Saved(tmp_path / "ours").go_on(2)


def test_a_file_system_without_hard_links_gets_whole_checkpoints(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    run = Saved(tmp_path)
    assert len({inode for rounds in (20, 1, 1) for inode in files(run.go_on(rounds))}) > 15


def test_a_run_resumes_from_linked_segments_to_the_same_weights(tmp_path):
    given = SMALL_Q | {"replay.capacity": 400, "layout.shards": 2, "checkpoint.every_steps": 128, "replay.beta": 0.5}
    train(tmp_path / "parts", "CartPole-v1", "rainbow", given, steps=640)
    newest = max((tmp_path / "parts/checkpoints").iterdir())
    assert any(file.stat().st_nlink > 1 for file in newest.iterdir())
    whole = train(tmp_path / "whole", "CartPole-v1", "rainbow", given, steps=896)
    assert resume(tmp_path / "parts", steps=896).weights_sha256 == whole.weights_sha256
