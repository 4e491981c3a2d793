import dataclasses

import numpy as np
import pytest

from joyride.core.errors import RunError
from joyride.core.spaces import Spaces
from joyride.replay import shard_pb2 as pb
from joyride.replay.connection import Endpoint, connect
from joyride.replay.records.chunk_writer import ChunkWriter
from joyride.replay.shard import Shard
from tests.replay.naive import expected_rows, play, rows_of
from tests.replay.rig import Rig, fingerprint, labelled_chunk

# Version 1, as checkpoints hold it: transitions 7 and 8 with priorities 1 and 4, after 5 that were evicted.
SAVED_PAGES = [
    "0a1a080112090a010110011804200118052007310000000000001040",
    "122b28b52ffd2030150100b002000100e0400000003f0041e04000000041000080bf040060e0995b80c503c0021a01022210"
    "000000000000f03f0000000000001040",
]


def test_pages_of_version_1_stay_readable():
    rig = Rig()
    rig.replay.restore([lambda: map(bytes.fromhex, SAVED_PAGES)])
    assert rig.weights() == {7: 1, 8: 1 / 4}
    assert rig.total("inserted") == 7


@pytest.mark.parametrize("stop", [0, 2, 9, 20])
@pytest.mark.parametrize("options", [{"prioritized": False}, {"alpha": 0.6}, {"alpha": 0.5, "normalize": "memory"}])
def test_a_restored_run_samples_as_if_it_had_never_stopped(stop, options):
    steady, resumed = Rig(2, capacity=71, **options), Rig(2, capacity=71, **options)
    steady.train(range(stop))
    resumed.replay.restore(steady.save())
    assert resumed.replay.stats() == steady.replay.stats()
    assert resumed.train(range(stop, stop + 8)) == steady.train(range(stop, stop + 8))


def test_sampled_stacks_are_what_the_actor_saw_across_wraps_restarts_and_resumes():
    spaces = Spaces((1, 4, 4), stack=4, action_count=5)
    steps = [play(np.random.default_rng(env), spaces, 600) for env in range(2)]
    times = {row: t for played in steps for t, row in enumerate(expected_rows(played, spaces, 3, 0.9))}
    writers, saved = [ChunkWriter(env, spaces, 3, 0.9) for env in range(2)], []
    for start, shards in zip(range(0, 600, 50), [1, 1, 2, 2, 3, 1] * 2, strict=True):
        rig = Rig(shards, spaces=spaces, n_step=3, capacity=70)
        rig.replay.restore(saved)
        for env in range(2):
            state, writers[env] = writers[env].state_dict(), ChunkWriter(env, spaces, 3, 0.9)
            writers[env].load_state_dict(state)
        for t in range(start, start + 50):
            rig.add(*(chunk for env in range(2) for chunk in writers[env].add(*steps[env][t])))
            if rig.total("size") and t % 5 == 0:
                assert all(t - 200 < times[row] <= t for row in rows_of(rig.draw(40).records))
        saved = rig.save()
    assert rig.total("inserted") == 1200


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 3), (3, 2)])
def test_another_shard_count_keeps_priorities_counters_and_age_order(before, after):
    old, new = Rig(before, capacity=120), Rig(after, capacity=120)
    for sequence in range(90):
        labels = [2 * sequence, 2 * sequence + 1]
        old.add(labelled_chunk(labels, [1 + label % 3 for label in labels], sequence=sequence))
    new.replay.restore(old.save())
    assert (new.total("size"), new.total("inserted")) == (120, 180)
    assert new.weights(4000) == old.weights(4000)

    new.add(*(labelled_chunk([1000] * 5, sequence=sequence) for sequence in range(12)))
    weights = new.weights(4000)
    assert set(weights) == {*range(120, 180), 1000}
    assert weights[1000] == pytest.approx(1 / 3)


@pytest.mark.parametrize("saved_shards", [0, 1, 2, 3])
def test_only_refills_one_shard_with_its_share(saved_shards):
    source, rig = Rig(max(saved_shards, 1), capacity=100), Rig(2, capacity=100)
    source.train(range(10))
    saved = source.save()[:saved_shards]
    rig.replay.restore(saved)
    share = list(rig.replay.export(1))
    rig.train(range(10, 13))
    untouched = list(rig.replay.export(0))
    rig.replay.replace(1, connect(Shard()))
    rig.replay.restore(saved, only=1)
    assert [list(rig.replay.export(index)) for index in range(2)] == [untouched, share]


@pytest.mark.parametrize("restart", [False, True])
def test_keys_from_before_a_restore_are_dropped_and_counted(restart):
    rig = Rig()
    rig.add(labelled_chunk([0, 1], [1, 2]))
    old, saved = rig.draw(10), rig.save()
    if restart:
        rig.replay.replace(0, connect(Shard()))
    rig.replay.restore(saved)
    rig.replay.update_priorities(old, np.full(10, 100))
    assert rig.total("stale_updates") == 10
    assert rig.weights() == {0: 1, 1: 1 / 2}


def test_staged_chunks_are_not_exported_and_a_restored_shard_takes_any_round():
    rig = Rig()
    rig.round = 50
    rig.add(labelled_chunk([0]))
    rig.sink.insert(51, [labelled_chunk([1], sequence=1)])
    rig.replay.restore(rig.save())
    rig.round = 3
    rig.add(labelled_chunk([2], sequence=2))
    assert rig.labels() == {0, 2}


def test_contents_of_many_pages_cross_grpc(start_server):
    options = {"spaces": Spaces((1, 84, 84), stack=4, action_count=3), "n_step": 3}
    old, same, other = (Rig([Endpoint(start_server().address) for _ in range(n)], **options) for n in (1, 1, 2))
    writer = ChunkWriter(0, options["spaces"], 3, 0.9)
    old.add(*(chunk for step in play(np.random.default_rng(0), options["spaces"], 700) for chunk in writer.add(*step)))
    saved = old.save()
    assert len(list(saved[0]())) > 3
    same.replay.restore(saved)
    other.replay.restore(saved)
    assert fingerprint(same.draw(64)) == fingerprint(old.draw(64))
    assert other.total("size") == 700


@pytest.mark.parametrize("shards", [1, 2])
def test_saved_replay_that_does_not_fit_the_run_is_refused(shards):
    source, rig = Rig(), Rig(shards)
    newer = pb.Page.FromString(next(source.replay.export(0)))
    newer.header.version += 1
    other_spaces = Rig(spaces=dataclasses.replace(source.settings.spaces, stack=2))
    with pytest.raises(RunError, match="version"):
        rig.replay.restore([[newer.SerializeToString()].__iter__])
    with pytest.raises(RunError, match="other spaces"):
        rig.replay.restore(other_spaces.save())
    with pytest.raises(RunError):
        rig.replay.restore([[b"\xff\xff\xff"].__iter__])
