"""A variable that a program sets for each seed does not make the seeds into variants."""

from types import ModuleType

import pytest

from joyride.storage.code import changed_variables
from joyride.storage.provenance import Provenance
from tests.reports.test_report import compared, saved

SOURCE = b"""
from types import SimpleNamespace
SEED = 0
CFG = SimpleNamespace(seed=0, name="", task={"scale": 1})
"""


def run_after(change, folder, seed):
    module = ModuleType("task")
    exec(SOURCE, vars(module))
    exec(change, vars(module), {"n": seed})
    held = changed_variables.of_module("task", module, SOURCE)
    changed = {name: variable.record for name, variable in held.items() if variable.is_changed}
    Provenance({}, {}, variables=changed, held=held).store(saved(folder, [1], {"seed": seed}), 0)


@pytest.mark.parametrize("change", ["CFG.seed = n", "globals()['SEED'] = 1000 + n", "CFG.name = f'run {n}'"])
def test_seeds_stay_together_and_another_change_still_makes_variants(tmp_path, change):
    for seed in (0, 1, 2):
        run_after(change, tmp_path / f"a{seed}", seed)
    assert {name: len(runs) for name, runs in compared(tmp_path).variants.items()} == {"ppo": 3}
    for seed in (1, 2):
        run_after(f"{change}; CFG.task['scale'] = 5", tmp_path / f"b{seed}", seed)
    variants = compared(tmp_path).variants
    assert {name: len(runs) for name, runs in variants.items()} == {"ppo": 3, "ppo task:CFG.task.scale=5": 2}


def test_a_variable_that_is_taken_for_part_of_the_seed_is_named_unless_it_is_the_seed(tmp_path):
    for seed in (0, 1, 2):
        run_after("CFG.seed = n; CFG.task['scale'] = 10 * n + 5", tmp_path / str(seed), seed)
    (warning,) = compared(tmp_path).warnings
    assert warning.startswith("task:CFG.task.scale differs from seed to seed in ppo")


def test_a_key_that_the_code_does_not_name_and_a_text_are_stored_only_as_digests(tmp_path):
    run_after("CFG.name = 'hunter2'; CFG.task['alice'] = 4711", tmp_path / "a", 0)
    run_after("CFG.name = 'hunter2'; CFG.task['alice'] = 4712", tmp_path / "b", 0)
    stored = (tmp_path / "a/provenance.json").read_text()
    assert [word for word in ("hunter2", "alice", "4711") if word in stored] == []
    assert len(compared(tmp_path).variants) == 2
