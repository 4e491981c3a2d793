import numpy as np
import pytest

from joyride.core.errors import InputError, RunError
from joyride.replay import staging
from tests.replay.rig import Rig, fingerprint, labelled_chunk


def test_chunks_are_invisible_until_their_own_round_is_committed():
    rig = Rig()
    for round_index in reversed(range(16)):
        rig.sink.insert(round_index, [labelled_chunk([round_index], sequence=round_index)])
    for round_index in range(16):
        assert rig.total("size") == round_index
        rig.replay.commit(round_index)
        assert rig.labels(draws=300) == set(range(round_index + 1))


def test_the_order_of_arrival_does_not_matter():
    chunks = [labelled_chunk([4 * env + i], env=env, sequence=i) for env in range(4) for i in range(4)]
    batches = set()
    for seed in range(3):
        rig = Rig(2, capacity=10)
        for index in np.random.default_rng(seed).permutation(16):
            rig.sink.insert(0, [chunks[index]])
        rig.replay.commit(0)
        assert rig.labels() == set(range(6, 16))
        batches.add(fingerprint(rig.draw(50)))
    assert len(batches) == 1


def test_inserting_and_committing_twice_are_harmless():
    rig, chunk = Rig(), labelled_chunk([0, 1, 2])
    for _ in range(2):
        rig.sink.insert(0, [chunk, chunk])
        rig.sink.insert(0, [chunk])
        rig.replay.commit(0)
    rig.replay.commit(1)
    assert rig.total("inserted") == 3


@pytest.mark.parametrize("envs", [1, 2, 3, 8])
def test_chunks_spread_evenly_with_any_number_of_environments(envs):
    rig = Rig(4)
    rig.add(*(labelled_chunk([0], env=env, sequence=sequence) for env in range(envs) for sequence in range(8)))
    assert [stats.size for stats in rig.replay.stats()] == [2 * envs] * 4


def test_the_oldest_transitions_are_evicted_first_and_memory_stays_flat():
    rig, sizes = Rig(3, capacity=100, prioritized=False), []
    for sequence in range(300):
        rig.add(labelled_chunk([sequence] * 4, sequence=sequence))
        sizes.append(rig.total("bytes"))
    assert (rig.total("size"), rig.total("inserted")) == (100, 1200)
    assert rig.labels() == set(range(273, 300))
    assert max(sizes[50:]) < 1.05 * min(sizes[50:])


def test_rounds_cannot_pile_up_while_the_learner_is_paused():
    rig = Rig()
    for round_index in range(staging.MAX_STAGED_ROUNDS):
        rig.sink.insert(round_index, [labelled_chunk([0], sequence=round_index)])
    with pytest.raises(RunError, match="RESOURCE_EXHAUSTED"):
        rig.sink.insert(1000, [labelled_chunk([0])])
    rig.replay.commit(0)
    rig.sink.insert(1000, [labelled_chunk([0])])


def test_staged_bytes_are_bounded_and_freed_by_a_commit(monkeypatch):
    monkeypatch.setattr(staging, "MAX_STAGED_BYTES", 10_000)
    rig, chunks = Rig(), [labelled_chunk([0], env=env) for env in range(10)]
    rig.sink.insert(0, chunks)
    with pytest.raises(RunError, match="RESOURCE_EXHAUSTED"):
        rig.sink.insert(1, chunks)
    rig.replay.commit(0)
    rig.sink.insert(1, chunks)


def test_a_capacity_that_cannot_fit_is_refused_with_the_estimate():
    with pytest.raises(InputError, match=r"need 26,000,000\.0 GB"):
        Rig(capacity=10**15)


def test_each_lane_has_rounds_of_its_own():
    rig = Rig(2)
    for lane, round_index in [(1, 0), (2, 7), (2, 8), (2, 9)]:
        rig.sink.insert(round_index, [labelled_chunk([round_index], env=lane, sequence=round_index)], lane)
    rig.replay.commit(50, [(2, 7), (2, 8)])
    assert rig.labels() == {7, 8}
    rig.sink.insert(8, [labelled_chunk([1], env=2, sequence=8)], lane=2)  # too late
    rig.replay.commit(51, [(1, 0), (2, 8)])
    assert (rig.labels(), rig.total("inserted")) == ({0, 7, 8}, 3)
