"""Every process of a run has the code that the run captured, with the values that its modules then held."""

import importlib
import os
import pickle
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import joyride
from joyride.storage.code.own_code import OwnCode
from tests.making import QUIET, lines, train
from tests.processes import ROOT

TASK = """
import enum, pathlib, threading
from tests.toys import Counter
PAY, BONUSES, LOCK = 1, {}, threading.Lock()
EASY, HARD = object(), object()
LEVEL = EASY
class Mode(enum.Enum):
    PAID = 1
MODE = Mode.PAID
def is_easy(level, easy=EASY):
    return level is easy
class Task(Counter):
    scale = 1
    def step(self, action):
        import late
        observation, _, *rest = super().step(action)
        if pathlib.Path("edit").exists():
            pathlib.Path("task.py").write_text("raise RuntimeError('edited')")
            pathlib.Path("late.py").write_text("EXTRA = 1000")
        return observation, self.scale * PAY * (MODE is Mode.PAID) + sum(BONUSES.values()) + late.EXTRA, *rest
"""
SMALL = {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 8}
SCORE = 2 * (3 * 5 + 7)


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    Path("task.py").write_text(TASK)
    Path("late.py").write_text("EXTRA = 0")
    module = importlib.import_module("task")
    module.PAY, module.Task.scale, module.LEVEL = 5, 3, module.HARD
    module.BONUSES["goal"] = 7
    yield module
    for name in ("task", "late"):
        sys.modules.pop(name, None)


def test_a_capture_gives_the_old_files_and_the_programs_values(task):
    code = OwnCode()
    code.hold_environment("task:Task")
    captured = pickle.loads(pickle.dumps(code.captured()))
    Path("task.py").write_text("raise RuntimeError('edited')")
    Path("late.py").unlink()
    del sys.modules["task"]
    with captured.in_use():
        copy, late = map(importlib.import_module, ("task", "late"))
    assert (copy.PAY, copy.Task.scale, copy.BONUSES, late.EXTRA) == (5, 3, {"goal": 7}, 0)
    assert (copy.LEVEL is copy.HARD, copy.is_easy(copy.EASY), copy.is_easy(copy.LEVEL)) == (True, True, False)
    assert (copy.__file__, copy.LOCK.locked()) == (task.__file__, False)


@pytest.mark.slow
@pytest.mark.parametrize("layout", [{"actors": 0, "env_workers": 2}, {"actors": 1, "env_workers": 1}])
def test_actors_stepping_processes_and_evaluators_run_the_captured_code(task, layout):
    Path("edit").touch()
    given = SMALL | {"eval.every_steps": 64, "eval.episodes": 2}
    result = train("run", task.Task, "a2c", given, steps=64, **layout)
    assert (result.score_last20, lines(Path("run/evaluations.jsonl"))[-1]["mean"]) == (SCORE, SCORE)


@pytest.mark.slow
def test_a_sweeps_later_runs_run_the_captured_code(task):
    Path("edit").touch()
    results = joyride.sweep(task.Task, "out", seeds=[1, 2], preset="a2c", settings=QUIET | SMALL, steps=32, jobs=1)
    assert [result.score_last20 for result in results] == [SCORE, SCORE]


@pytest.mark.slow
def test_a_sweep_has_the_values_of_the_script_that_starts_it(task):
    start = f"joyride.sweep(Task, 'out', preset='a2c', settings={QUIET | SMALL}, steps=32, quiet=True)"
    main = f"if __name__ == '__main__':\n    import joyride\n    PAY = 4\n    print({start}[0].score_last20)\n"
    Path("script.py").write_text(TASK + main)
    assert float(subprocess.check_output([sys.executable, "script.py"])) == 8


def copy_of(name):
    """The module as a worker imports it."""
    code = OwnCode()
    code.hold_environment(f"{name}:Task")
    captured = pickle.loads(pickle.dumps(code.captured()))
    for each in ("task", "late"):
        sys.modules.pop(each, None)
    with captured.in_use():
        module = importlib.import_module(name)
        importlib.import_module("late")
    return module


def test_generators_and_memory_maps_are_left_to_each_process_and_huge_values_are_not(task):
    task.RNG, task.rand, task.randint = np.random.default_rng(), np.random.rand, random.randint
    task.HOLDER = {"generator": torch.Generator()}
    task.MAPPED = np.memmap("mapped", mode="w+", shape=10)
    task.HUGE = np.ones(10**8 + 1, np.uint8)
    copy = copy_of("task")
    assert not vars(copy).keys() & {"RNG", "rand", "randint", "HOLDER", "MAPPED"}
    assert copy.HUGE.all()


@pytest.mark.parametrize(
    ("definition", "change", "reading"),
    [
        ("class A:\n class b:\n  r = 1", "task.A.b.r = 5", "task.A.b.r"),
        ("C = {'r': 1}\ndef f(c=C): return c['r']", "task.C['r'] = 5", "task.f()"),
        ("C = {'r': 5}\ndef f(c=C): return c['r']", "task.C = {'r': 1}", "task.f()"),
        ("C = [1]\nclass A:\n @staticmethod\n def f(*, c=C): return c[0]", "task.C[0] = 5", "task.A.f()"),
        ("import late\ndef f(r=late.EXTRA): return r", "late.EXTRA = 5; reload(task)", "task.f()"),
        ("import late\n@dataclass\nclass A: r: int = late.EXTRA", "late.EXTRA = 5; reload(task)", "task.A().r"),
        ("C = {'a': [{'r': 1, 'rng': Random()}]}", "task.C['a'][0]['r'] = 5", "task.C['a'][0]['r']"),
        ("class A: pass\nC = A(); C.r = 1; C.rng = Random(); C.me = C", "task.C.r = 5", "task.C.me.r"),
        ("def f(): return __import__('la' + 'te').EXTRA", "late.EXTRA = 5", "task.f()"),
    ],
)
def test_a_value_reaches_workers_wherever_it_is_held(task, definition, change, reading):
    del sys.modules["task"]
    Path("task.py").write_text(f"from dataclasses import dataclass\nfrom random import Random\n{definition}")
    modules = {name: importlib.import_module(name) for name in ("task", "late")}
    exec(change, modules | {"reload": importlib.reload})
    assert eval(reading, {"task": copy_of("task")}) == 5


def test_a_file_that_was_saved_again_is_refused_only_if_its_code_changed(task, monkeypatch):
    def capture(name, text):
        Path(f"{name}.py").write_text(text)
        os.utime(f"{name}.py", (time.time() + 5,) * 2)
        code = OwnCode()
        code.add(f"{name}:Task")
        return code.captured()

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    importlib.reload(task)
    assert capture("task", TASK).sources["task"].text == TASK.encode()
    importlib.reload(task)
    with pytest.raises(joyride.InputError, match="task was edited after it was imported"):
        capture("task", TASK.replace("scale = 1", "scale = 2"))
