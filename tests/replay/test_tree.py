import math

import numpy as np
import pytest

from joyride.replay.tree import MinTree, SumTree


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 1024, 1025, 5000])
def test_trees_match_a_plain_list(size):
    rng = np.random.default_rng(size)
    sums, minima, model = SumTree(size), MinTree(size), {}
    for _ in range(40):
        slots = rng.integers(size, size=rng.integers(1, 80))
        values = rng.integers(1, 100, len(slots)).astype(float)  # whole numbers, so that sums are exact
        sums.set(slots, values)
        minima.set(slots, values)
        model.update(zip(slots.tolist(), values.tolist(), strict=True))
        leaves = [model.get(slot, 0) for slot in range(size)]
        assert (sums.root, minima.root) == (sum(leaves), min(model.values()))
        assert sums.get(np.arange(size)).tolist() == leaves
        targets = rng.integers(sums.root, size=50).astype(float)
        assert sums.find(targets).tolist() == np.searchsorted(np.cumsum(leaves), targets, side="right").tolist()


def test_a_million_updates_with_duplicates_leave_no_drift():
    rng, tree, everything = np.random.default_rng(0), SumTree(3000), np.arange(3000)
    for _ in range(1000):
        tree.set(rng.integers(3000, size=1000), 10 ** rng.uniform(-6, 6, 1000))
    assert tree.root == pytest.approx(math.fsum(tree.get(everything)), rel=1e-14)
    rebuilt = SumTree(3000)
    for slot in everything:
        rebuilt.set(np.array([slot]), tree.get(np.array([slot])))
    assert rebuilt.root == tree.root


@pytest.mark.parametrize("seed", range(20))
def test_targets_on_every_boundary_find_only_filled_slots(seed):
    rng, tree = np.random.default_rng(seed), SumTree(40_000)
    slots = np.sort(rng.choice(39_000, 60, replace=False)) + 500
    values = 10 ** rng.uniform(-12, 12, 60)
    tree.set(slots, values)
    edges = np.array([0, *values.cumsum(), tree.root])
    found = tree.find(np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]))
    assert found[0] == slots[0]
    assert np.isin(found, slots).all()


def test_nearly_all_mass_on_one_slot_draws_that_slot():
    tree = SumTree(2000)
    tree.set(np.arange(1500), np.where(np.arange(1500) == 700, 1e30, 1e-6))
    assert (tree.find(np.random.default_rng(0).random(1000) * tree.root) == 700).all()
