import time
from contextlib import closing

import numpy as np
import pytest

from joyride.core import seeds
from joyride.core.errors import InputError, RunError
from joyride.replay.buffer import PRIORITY_FLOOR
from joyride.replay.connection import Endpoint
from tests.replay.rig import Rig, fingerprint, labelled_chunk, labels_of


def test_priorities_on_two_shards_give_the_frequencies_and_weights_of_one_buffer():
    rig = Rig(2)
    rig.add(labelled_chunk([0], [1], env=0), labelled_chunk([1], [3], env=1))
    assert [stats.size for stats in rig.replay.stats()] == [1, 1]
    sample = rig.draw(10_000)
    assert labels_of(sample).mean() == pytest.approx(0.75, abs=0.015)
    np.testing.assert_allclose(sample.weights, np.where(labels_of(sample) == 0, 1, 1 / 3))


@pytest.mark.parametrize("prioritized", [False, True])
def test_unequal_shards_are_sampled_as_one_buffer(prioritized):
    rig = Rig(4, prioritized=prioritized, alpha=0.7, normalize="memory")
    priorities = np.random.default_rng(0).uniform(0.5, 5, 50) * np.repeat([10, 1], [2, 48])
    shards = np.repeat(range(3), [2, 16, 32])
    rig.add(*(labelled_chunk([i], [priorities[i]], env=shards[i], sequence=4 * i) for i in range(50)))
    assert [stats.size for stats in rig.replay.stats()] == [2, 16, 32, 0]

    masses = priorities**0.7 if prioritized else np.ones(50)
    probabilities, counts = masses / masses.sum(), np.zeros(50)
    weights = (50 * probabilities) ** -0.4
    for sample in rig.replay.samples(range(200), 128, beta=0.4):
        counts += np.bincount(labels_of(sample), minlength=50)
        np.testing.assert_allclose(sample.weights, (weights / weights.max())[labels_of(sample)], rtol=1e-6)
    expected = probabilities * counts.sum()
    assert ((counts - expected) ** 2 / expected).sum() < 85.4  # chi-squared with 49 degrees of freedom, p = 0.001


@pytest.mark.parametrize(("normalize", "weight"), [("batch", 1), ("memory", 1e-6)])
def test_weights_are_normalised_by_the_batch_or_the_whole_memory(normalize, weight):
    rig = Rig(2, normalize=normalize)
    rig.add(labelled_chunk([0], [1], env=0), labelled_chunk([1], [1e6], env=1))
    assert rig.weights(draws=8) == {1: pytest.approx(weight)}


def test_a_new_item_takes_the_highest_priority_of_any_shard_with_alpha_applied_once():
    rig = Rig(2, alpha=0.5)
    rig.add(labelled_chunk([0], env=0), labelled_chunk([1], env=1))
    sample = rig.draw()
    rig.replay.update_priorities(sample, np.where(labels_of(sample) == 0, 16, 1))
    rig.add(labelled_chunk([2], env=1, sequence=2))
    assert rig.weights() == {0: 1 / 4, 1: 1, 2: 1 / 4}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_priority_is_refused_and_changes_nothing(bad):
    rig = Rig()
    rig.add(labelled_chunk([0, 1], [1, 2]))
    with pytest.raises(RunError, match="finite"):
        rig.replay.update_priorities(rig.draw(2), np.array([5, bad]))
    with pytest.raises(RunError, match="finite"):
        rig.add(labelled_chunk([2, 3], [5, bad], sequence=1))
    rig.add()
    assert rig.weights() == {0: 1, 1: 1 / 2}


def test_a_priority_of_zero_gets_the_floor():
    rig = Rig()
    rig.add(labelled_chunk([0, 1], [0, 2 * PRIORITY_FLOOR]))
    assert rig.weights() == {0: 1, 1: 1 / 2}


def test_updates_of_overwritten_transitions_are_dropped_and_counted():
    rig = Rig(capacity=2)
    rig.add(labelled_chunk([0, 1]))
    old = rig.draw(10)
    rig.add(labelled_chunk([2, 3], [1, 2], sequence=1))
    rig.replay.update_priorities(old, np.full(10, 100))
    assert rig.total("stale_updates") == 10
    assert rig.weights() == {2: 1, 3: 1 / 2}


@pytest.mark.parametrize("delay", [1, 2, 5, 100])
@pytest.mark.parametrize("pause_seconds", [0, 0.002])
def test_a_batch_sees_exactly_the_priorities_of_the_delay_before(delay, pause_seconds):
    """Against a serial model. The updates are drastic, so they often move draws from one shard to the other."""
    rig, rng = Rig(2, priority_delay_updates=delay), np.random.default_rng(0)
    rig.add(labelled_chunk(range(5), env=0), labelled_chunk(range(5, 10), env=1))
    masses = np.ones(10)
    for updates in (range(12), range(12, 15), range(15, 15), range(15, 30)):
        after = {}
        at_start = masses.copy()
        for k, sample in zip(updates, rig.replay.samples(updates, 6, beta=1), strict=True):
            seen = after.get(k - delay, at_start).reshape(2, 5)
            which_shard, fractions = seeds.generator(0, seeds.Stream.REPLAY, k).random((2, 6))
            shards = (which_shard * seen.sum() >= seen[0].sum()).astype(int)
            places = (seen.cumsum(1)[shards] <= (fractions * seen.sum(1)[shards])[:, None]).sum(1)
            assert labels_of(sample).tolist() == (5 * shards + places).tolist()
            time.sleep(pause_seconds)
            priorities = rng.integers(1, 50, 6)
            rig.replay.update_priorities(sample, priorities)
            for label, priority in zip(labels_of(sample), priorities, strict=True):
                masses[label] = priority
            after[k] = masses.copy()


@pytest.mark.parametrize("batch_size", [7, 200, 600])
def test_uniform_batches_do_not_depend_on_how_updates_are_grouped(batch_size):
    rig = Rig(2, prioritized=False)
    rig.add(*(labelled_chunk(range(8 * env, 8 * env + 8), env=env) for env in range(5)))
    count = 2000 // batch_size + 3
    together = [fingerprint(sample) for sample in rig.replay.samples(range(count), batch_size, 1)]
    apart = [fingerprint(sample) for k in range(count) for sample in rig.replay.samples(range(k, k + 1), batch_size, 1)]
    assert together == apart
    assert len(set(together)) == count


@pytest.mark.parametrize("prioritized", [False, True])
def test_remote_shards_give_the_same_batches_as_local_ones(start_server, prioritized):
    remote = [Endpoint(start_server().address) for _ in range(2)]
    options = {"prioritized": prioritized, "capacity": 101, "alpha": 0.6}
    assert Rig(remote, **options).train(range(15)) == Rig(2, **options).train(range(15))


def test_batches_that_are_kept_are_not_overwritten_by_later_ones():
    rig = Rig(prioritized=False)
    rig.add(labelled_chunk(range(8)))
    samples = rig.replay.samples(range(60), 512, 1)
    views = [(s.records.observations[::2, 0, 0], labels_of(s)[::2]) for k, s in enumerate(samples) if k % 3 == 0]
    assert all((view == labels).all() for view, labels in views)


def test_closing_early_applies_the_priorities_given_so_far():
    rig = Rig()
    rig.add(labelled_chunk([0, 1]))
    with closing(rig.replay.samples(range(1000), 50, 1)) as samples:
        sample = next(samples)
        rig.replay.update_priorities(sample, np.where(labels_of(sample) == 0, 1, 4))
    assert rig.weights() == {0: 1, 1: 1 / 4}


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_paused_learner_fetches_only_a_few_batches_ahead(prioritized):
    rig = Rig(prioritized=prioritized)
    rig.add(labelled_chunk([0, 1]))
    with closing(rig.replay.samples(range(10**12), 32, 1)) as samples:
        next(samples)
    assert rig.labels() == {0, 1}


def test_sampling_from_empty_replay_is_an_error_that_it_survives():
    rig = Rig(2)
    with pytest.raises(RunError, match="empty"):
        rig.draw()
    rig.add(labelled_chunk([0]))
    assert rig.labels() == {0}


def test_more_shards_than_transitions_are_refused():
    with pytest.raises(InputError, match="capacity of 2"):
        Rig(3, capacity=2)
