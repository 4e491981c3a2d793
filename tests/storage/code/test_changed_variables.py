"""The variables that a program has changed are part of what a run is."""

import csv
import importlib
import json
import sys
from pathlib import Path
from types import ModuleType

import pytest

import joyride
from joyride.app.api import run_request
from joyride.core import user_code
from joyride.runtime import request
from joyride.storage.code.own_code import OwnCode
from joyride.storage.provenance import Provenance
from tests.making import QUIET, resume, train
from tests.processes import ROOT

TASK = """
import time
from tests.toys import Counter
PAY, PASSWORD = 1, ""
STARTED = time.time()
STEPS = 0
class Task(Counter):
    def step(self, action):
        global STEPS
        STEPS += 1
        observation, _, *rest = super().step(action)
        return observation, PAY, *rest
"""
IMPORTS = "import enum, math, random, numpy as np, time\nfrom dataclasses import dataclass, field\n"
SMALL = {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 8}
USES = (
    lambda: resume("run", steps=64),
    lambda: joyride.evaluate("run"),
    lambda: joyride.evaluate("run/final.safetensors", allow_import=True),
)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Gives the module as a new program has it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")

    def imported(text=TASK):
        Path("task.py").write_text(text)
        importlib.invalidate_caches()
        sys.modules.pop("task", None)
        return importlib.import_module("task")

    yield imported
    for name in ("task", "level"):
        sys.modules.pop(name, None)


def run(folder="run"):
    return train(folder, "task:Task", "a2c", SMALL, steps=32)


def sweep(**flags):
    return joyride.sweep("task:Task", "out", preset="a2c", settings=QUIET | SMALL, steps=32, quiet=True, **flags)


@pytest.mark.parametrize(
    ("text", "change", "names"),
    [
        ("R: float = 2 * 3", "R = np.float64(5)", ["task:R"]),
        ("class A:\n class b:\n  r = 1", "A.b.r = 5", ["task:A.b.r"]),
        ("C = dict(a=[1])", "C['a'][0] = 5", ["task:C"]),
        ("W = np.ones(3)", "W[0] = 5", ["task:W"]),
        ("@dataclass\nclass A: r: int = 1\nC = A()", "C.r = 5", ["task:C"]),
        ("R = 1\ndef Task(): R\nif __name__ == '__main__': R = 5", "R = 5", ["task:R"]),
        ("R = 1\ndef Task(): R\ndef main():\n global R\n R = 5", "main()", ["task:R"]),
        ("C = {'r': 1}\ndef Task(): C\ndef configure(**new): C.update(new)", "configure(r=5)", ["task:C"]),
        ("R = float(math.sqrt(2))\nW = np.deg2rad(np.arange(3))", "R = W = 5", ["task:R", "task:W"]),
        ("@dataclass\nclass A: r: list = field(default_factory=lambda: [1])\nC = A()", "C.r = [5]", ["task:C"]),
        ("@dataclass\nclass A: t: float = field(default_factory=lambda: random.random())\nC = A()", "", []),
        ("class A: r = 1\nC = A()", "C.r = 5", ["task:C"]),
        ("class A:\n def __init__(self): self.r = 1\nC = A()", "C.r = 5", ["task:C"]),
        ("class A:\n def __init__(self): self.r = 1\nC = A()", "", []),
        ("class A:\n def __init__(self): self.t = time.time()\nC = A()", "", []),
        ("class A:\n def count(self): self.n = 1\nC = A()", "C.count()", []),
        ("import argparse\nA = None", "A = argparse.Namespace(r=5, device=object())", ["task:A"]),
        ("def f(): pass\ndef g(): pass\nREWARD = f", "REWARD = g", ["task:REWARD"]),
        ("def f(): pass\nREWARD = f", "", []),
        ("def f(): pass\nCALLBACK = None", "CALLBACK = f", []),
        ("class A:\n def __init__(self, f): self.t = f()\nC = A(time.time)", "", []),
        ("class Mode(enum.IntEnum): EASY = 1", "", []),
        ("LEVELS = [1, 2]\nrandom.Random(1).shuffle(LEVELS)", "", []),
        ("SEED = 1\nif __name__ == '__main__': print(SEED)", "SEED = 5", []),
        ("T = time.time()\nU = [T]", "", []),
        ("import os\nS = os.getenv('S')\nD = f'{S}'\nif __name__ == '__main__': print(D)", "", []),
        ("import os\nS = os.getenv('S')\nD = f'{S}'\ndef Task(): D", "", ["environ:S"]),
        ("T = None\nif True: T = time.time()", "", []),
        ("C = {}\nC['started'] = time.time()", "", []),
        ("SEEN = []\ndef f(): SEEN.append(1)\ndef Task(): f()", "f()", []),
        ("class A:\n n = 0\n def f(self): A.n += 1", "A().f()", []),
    ],
)
def test_only_what_the_program_changed_is_recorded(imported, text, change, names):
    exec(change, vars(imported(IMPORTS + text)))
    code = OwnCode()
    code.add("task:Task")
    assert list(Provenance.of_code(code).variables) == names


def test_what_an_earlier_run_left_in_another_file_is_no_setting(imported):
    Path("level.py").write_text("VISITS = 0")
    text = "import level\n" + TASK.replace("STEPS += 1", "level.VISITS += 1")
    imported(text)
    run("first")
    run("second")
    sys.modules.pop("level")
    imported(text)
    assert joyride.evaluate("second")["mean"] == 2


def test_a_model_loads_without_the_factory_that_read_a_variable(imported):
    text = "from tests.toys import Counter\nclass Enc: pass\nR = 1\ndef Task(): return R and Counter()"
    imported(text).R = 5
    run()
    code = OwnCode()
    code.add("task:Enc")
    assert Provenance.of_code(code).missing_values(Provenance.stored_in(Path("run"))) == {}


def test_a_finished_run_is_not_the_result_of_another_value(imported):
    imported().PAY = 5
    assert run().score_last20 == run().score_last20 == 10
    imported().PAY = 7
    with pytest.raises(joyride.InputError, match=r"task\.PAY has changed"):
        run()


def test_a_finished_run_is_not_the_result_of_another_loaded_table(imported):
    text = TASK.replace('PAY, PASSWORD = 1, ""', "import json\nCONFIG = json.loads(open('task.json').read())")
    text = text.replace("observation, PAY", "observation, CONFIG['pay']")
    Path("task.json").write_text('{"pay": 1}')
    imported(text)
    first = run()
    imported(text)
    assert run().weights_sha256 == first.weights_sha256

    imported(text).CONFIG["pay"] = 5
    with pytest.raises(joyride.InputError, match=r"task\.CONFIG has changed"):
        run()
    Path("task.json").write_text('{"pay": 7}')
    imported(text)
    with pytest.raises(joyride.InputError, match=r"task\.CONFIG has changed"):
        run()


def test_a_run_neither_goes_on_nor_plays_without_its_values(imported, capsys):
    imported().PAY = 5
    run()
    imported()
    for use in USES:
        with pytest.raises(joyride.InputError, match=r"had set task\.PAY = 5\."):
            use()

    imported().PAY = 5
    assert resume("run", steps=64).score_last20 == joyride.evaluate("run")["mean"] == 10
    assert capsys.readouterr().err == ""
    imported(TASK.replace("PASSWORD = 1", "PASSWORD = 5"))
    assert resume("run", steps=96).score_last20 == 10


def test_a_changed_object_is_needed_again_unless_an_earlier_release_wrote_the_run(imported):
    text = paying("C.pay", "class Settings: pay = 1\nC = Settings()")
    imported(text).C.pay = 5
    first = run()
    imported(text)
    for use in USES:
        with pytest.raises(joyride.InputError, match=r"had set task\.C = "):
            use()

    (record,) = json.loads(Path("run/provenance.json").read_text())
    del record["detail"]
    Path("run/provenance.json").write_text(json.dumps([record | {"format": 3, "variables": {}}]))
    imported(text).C.pay = 5
    assert run().weights_sha256 == first.weights_sha256


def test_a_model_that_has_left_its_folder_knows_its_values(imported, capsys, monkeypatch):
    imported().PAY = 5
    run()
    Path("run/final.safetensors").rename("model.safetensors")
    assert joyride.evaluate("model.safetensors", allow_import=True)["mean"] == 10
    assert capsys.readouterr().err == ""
    imported()
    with pytest.raises(joyride.InputError, match=r"JOYRIDE_IGNORED_VARIABLES=task\.PAY$"):
        joyride.evaluate("model.safetensors", allow_import=True)
    monkeypatch.setenv("JOYRIDE_IGNORED_VARIABLES", "task.PAY")
    assert joyride.evaluate("model.safetensors", allow_import=True)["mean"] == 2


def paying(expression, before=""):
    return f"import argparse, os, sys\n{before}\n" + TASK.replace("observation, PAY", f"observation, {expression}")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (paying("GIVEN", "GIVEN = int(os.getenv('GIVEN', 1))"), "environ.GIVEN = 5"),
        (paying("int(os.environ.get('GIVEN', 1))"), "environ.GIVEN = 5"),
        (paying("R", "R = 1\nif 'GIVEN' in os.environ: R = 5"), "environ.GIVEN = 5"),
        (paying("R", "def number(name): return int(os.getenv(name, 1))\nR = number('GIVEN')"), "task.R = 5"),
        (paying("C.r", "class C: r = int(sys.argv[2]) if sys.argv[2:] else 1"), "task.C.r = 5"),
        (
            paying("A.pay", "p = argparse.ArgumentParser()\np.add_argument('--pay', type=int)\nA = p.parse_args()"),
            "task.A.pay = 5",
        ),
    ],
)
def test_a_run_neither_goes_on_nor_plays_without_what_it_read_from_outside(imported, monkeypatch, text, named):
    monkeypatch.setattr(sys, "argv", ["task.py"])
    with monkeypatch.context() as given:
        given.setenv("GIVEN", "5")
        given.setattr(sys, "argv", ["task.py", "--pay", "5"])
        imported(text)
        run()
        imported(text)
        assert joyride.evaluate("run")["mean"] == 10
    imported(text)
    for use in USES:
        with pytest.raises(joyride.InputError, match=f"had set {named}\\."):
            use()


PARSED = """
p = argparse.ArgumentParser()
for flag in ('--seed', '--out', '--port'): p.add_argument(flag)
A = p.parse_known_args()[0]
"""
MACHINE = ("RANK", "SLURM_RESTART_COUNT", "SCRATCH", "XDG_CACHE_HOME", "HF_TOKEN", "LOG_LEVEL", "SIM_PORT")


@pytest.mark.parametrize(
    ("before", "expression", "names"),
    [
        (PARSED + "print(A.out, A.seed)", "1", []),
        (PARSED + "seed = 1", "A.out, A.port, seed, random.seed(1)", ["task:A.out"]),
        (PARSED, "dict(**vars(A)).get('seed')", ["task:A.seed"]),
        (PARSED + "gymnasium.register('Given-v0', Counter, kwargs={'level': A.out})", "1", ["task:A.out"]),
        ("C = {}\ndef set_up(): C['r'] = os.getenv('R')\nset_up()", "C", ["environ:R"]),
        ("class C:\n def set_up(r): C.r = r\nC.set_up(os.getenv('R'))", "C.r", ["environ:R"]),
        ("STEPS_GIVEN = sys.argv[1:]\nprint(len(STEPS_GIVEN))", "1", []),
        ("HERE = os.path.dirname(sys.argv[0])", "HERE", []),
        ("@functools.cache\ndef main(): os.getenv('JOB')", "1", []),
        ("HOOK = os.getenv('HOOK')\nif not HOOK: print()", "1", []),
        ("CHILD = os.environ.copy()", "CHILD", []),
        ("", ", ".join(f"os.getenv('{name}')" for name in MACHINE), []),
        ("", "os.getenv('SLURM_ARRAY_TASK_ID')", ["environ:SLURM_ARRAY_TASK_ID"]),
    ],
)
def test_only_what_may_set_the_task_is_recorded_from_outside(imported, monkeypatch, before, expression, names):
    monkeypatch.setattr(sys, "argv", ["task.py"])
    monkeypatch.setattr("gymnasium.register", lambda *_, **__: None)
    imported(
        paying(f"({expression})", f"import functools, gymnasium, random\nfrom tests.toys import Counter\n{before}")
    )
    code = OwnCode()
    code.add("task:Task")
    provenance = Provenance.of_code(code)
    assert [name for name in provenance.variables if provenance.held[name].is_from_outside] == names


def test_an_environment_variable_that_is_set_anew_is_a_choice(imported, monkeypatch, capsys):
    imported(paying("int(os.getenv('GIVEN', 1))"))
    monkeypatch.setenv("GIVEN", "5")
    run()
    monkeypatch.setenv("GIVEN", "7")
    with pytest.raises(joyride.InputError, match=r"environ\.GIVEN has changed"):
        run()
    assert joyride.evaluate("run")["mean"] == 14
    assert resume("run", steps=64).agent_steps == 64
    assert capsys.readouterr().err.count("environ.GIVEN has changed") == 2


def test_another_value_from_outside_is_another_run_unless_it_is_ignored(imported, monkeypatch):
    def folder_for(value):
        monkeypatch.setenv("GIVEN", value)
        imported(paying("int(os.environ['GIVEN']) * bool(os.getenv('HOME'))"))
        monkeypatch.setenv("HOME", str(Path(value).absolute()))
        return request.to_train("task:Task", None, [], QUIET | SMALL, {"steps": 64, "actors": 0})

    first = run_request(folder_for("5"), quiet=True).run_dir
    status = first / "status.json"
    status.write_text(status.read_text().replace('"finished"', '"interrupted"'))
    assert folder_for("5").folder.name == first != folder_for("7").folder.name
    monkeypatch.setenv("JOYRIDE_IGNORED_VARIABLES", "environ.GIVEN")
    assert folder_for("7").folder.name == first


def test_no_secret_from_the_environment_is_stored(imported, monkeypatch):
    monkeypatch.setenv("LOGIN", "hunter2")
    monkeypatch.setenv("PIN", "080472619")
    before = "TOKEN, KEY = os.getenv('LOGIN'), 0\nPIN = int(os.getenv('P' + 'IN'))"
    imported(paying("bool(TOKEN and PIN and KEY)", before)).KEY = 80472619
    run()
    assert Provenance.stored_in(Path("run")).variables.keys() == {"environ:LOGIN", "task:PIN", "task:KEY"}
    stored = b"".join(file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
    assert (b"hunter2" in stored, b"80472619" in stored) == (False, False)


def test_a_number_from_a_data_file_is_recorded(imported):
    text = paying("R", "import pathlib\nR = int(pathlib.Path('pay').read_text())")
    Path("pay").write_text("5")
    imported(text)
    run()
    Path("pay").write_text("7")
    imported(text)
    with pytest.raises(joyride.InputError, match=r"task\.R has changed"):
        run()


def test_a_variable_counts_in_a_module_that_the_program_imported_and_the_run_imports_by_name(imported):
    Path("level.py").write_text("R = 1")
    text = paying("__import__('le' + 'vel').R")
    imported(text)
    importlib.import_module("level").R = 5
    assert run().score_last20 == joyride.evaluate("run")["mean"] == 10
    sys.modules.pop("level")
    for use in USES:
        with pytest.raises(joyride.InputError, match=r"level\.R = 5"):
            use()


def test_each_run_of_a_program_records_a_module_imported_by_a_computed_name(imported):
    text = TASK + "    def __init__(self):\n        super().__init__()\n        __import__('le' + 'vel')\n"
    Path("level.py").write_text("R = 1")
    imported(text)
    for folder in ("first", "second"):
        run(folder)
        assert "level" in Provenance.stored_in(Path(folder)).code
    sys.modules.pop("level")
    Path("level.py").write_text("R = 2")
    with pytest.raises(joyride.InputError, match="the code of level has changed"):
        run("first")


def test_text_is_not_stored_and_each_value_is_a_variant(imported):
    for folder, password in (("runs/a", "hunter2"), ("runs/b", "hunter3")):
        imported().PASSWORD = password
        run(folder)
    assert not any(b"hunter" in file.read_bytes() for file in Path("runs").rglob("*") if file.is_file())
    joyride.report("runs")
    assert len({row["variant"] for row in csv.DictReader(Path("report.csv").read_text().splitlines())}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("change", ["level", "task.PAY"])
def test_a_sweep_does_not_return_the_result_of_other_values_or_of_a_module_imported_by_name(imported, change):
    text = TASK + "    def __init__(self):\n        super().__init__()\n        __import__('level')\n"
    Path("level.py").write_text("R = 1")
    imported(text).PAY = 5
    assert sweep()[0].score_last20 == sweep()[0].score_last20 == 10
    sys.modules.pop("level")
    Path("level.py").write_text("R = 2" if change == "level" else "R = 1")
    imported(text).PAY = 5 if change == "level" else 7
    with pytest.raises(joyride.RunError, match=f"other code in {change}"):
        sweep()


@pytest.mark.parametrize("change", ["PAY = 7", "Task.scale = 7"])
def test_a_notebooks_variables_count(imported, change, monkeypatch):
    notebook = ModuleType("__main__")
    cell = TASK.replace("class Task(Counter):", "class Task(Counter):\n    scale = 1")
    Path("cell").write_text(cell)
    exec(compile(cell, Path("cell").absolute(), "exec"), vars(notebook))
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    monkeypatch.setattr(user_code, "FROM_MAIN", {})
    for notebook.action in (0, 1):  # a global that only shares a name with an argument
        train("run", notebook.Task, "a2c", SMALL, steps=32)
    exec(change, vars(notebook))
    with pytest.raises(joyride.InputError, match=f"{change.split()[0]} has changed"):
        train("run", notebook.Task, "a2c", SMALL, steps=32)


def as_main(text, file, monkeypatch):
    """Runs the text as the main module of a new program. A notebook has no file."""
    main = ModuleType("__main__")
    source = Path(file or f"cell{len(text)}").absolute()
    source.write_text(text)
    if file:
        main.__file__ = str(source)
    exec(compile(text, source, "exec"), vars(main))
    monkeypatch.setitem(sys.modules, "__main__", main)
    return main


@pytest.mark.parametrize("file", ["task.py", None])
def test_a_later_program_resumes_and_plays_with_its_own_values(imported, monkeypatch, file):
    def start(pay):
        monkeypatch.setattr(user_code, "FROM_MAIN", {})
        main = as_main(TASK, file, monkeypatch)
        main.PAY = pay
        return main

    train("run", start(5).Task, "a2c", SMALL, steps=32)
    start(5)
    assert resume("run", steps=128).score_last20 == 10
    assert Provenance.stored_in(Path("run")).code
    start(5)
    assert joyride.evaluate("run")["mean"] == 10


def test_a_class_that_a_notebook_defines_again_is_the_one_that_plays(imported, monkeypatch, capsys):
    monkeypatch.setattr(user_code, "FROM_MAIN", {})
    train("run", as_main(TASK, None, monkeypatch).Task, "a2c", SMALL, steps=32)
    as_main(TASK.replace("observation, PAY", "observation, 3 * PAY"), None, monkeypatch)
    assert joyride.evaluate("run")["mean"] == 6
    assert "__main__.Task has changed" in capsys.readouterr().err
