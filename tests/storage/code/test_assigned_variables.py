"""What a program assigns to is recorded, however the file defines it. Each program here is a file of its own."""

import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest

import joyride
from joyride.app.api import run_request
from joyride.runtime import request
from joyride.storage.code.own_code import OwnCode
from joyride.storage.provenance import Provenance
from tests.making import QUIET, resume, train
from tests.storage.code.test_changed_variables import SMALL, USES, imported, paying, run, sweep  # noqa: F401

ACROBOT = "gymnasium.envs.classic_control.acrobot"
SHORT = SMALL | {"env.max_episode_frames": 8}


@pytest.fixture
def program(imported, monkeypatch):  # noqa: F811
    """Runs a text as the main module, where `task` is newly imported."""

    def program(text, task="", file="program.py"):
        imported(task)
        main = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        monkeypatch.setattr("joyride.core.user_code.own_modules", lambda: {"task": sys.modules["task"]})
        if file:
            main.__file__ = str(Path(f"{len(text)}{file}").absolute())
            Path(main.__file__).write_text(text)
        else:
            main._ih = ["", text]
        exec(text, vars(main))

    return program


def recorded():
    code = OwnCode()
    code.add("task:Task")
    return Provenance.of_code(code).variables


@pytest.mark.parametrize(
    ("definition", "read", "change", "name"),
    [
        ("from math import pi as R", "R", "task.R = 5", "R"),
        ("if os.name: R = 1\nelse: R = 2", "R", "task.R = 5", "R"),
        ("def one(): return 1\nR = one()", "R", "def main():\n import task as t\n t.R = 5\nmain()", "R"),
        ("C = {}\nC['r'] = 1", "C['r']", "from task import C as D\nD['r'] = 5", "C"),
        ("C = {}\nC['r'] = 1", "C['r']", "task.C.update(r=5)", "C"),
        ("import torch\nW = torch.ones(1)", "float(W[0])", "task.W[0] = 5", "W"),
        ("def sparse(): return 1\ndef dense(): return 5", "sparse()", "task.sparse = task.dense", "sparse"),
        ("class A: r = 1\nclass B(A): pass", "B.r", "from task import B as Mine\nMine.r = 5", "B.r"),
        ("class A:\n def r(self): return 1", "A().r()", "task.A.r = lambda self: 5", "A.r"),
        ("class A:\n r = 1\n def get(self): return self.r\nS = A()", "S.get()", "task.S.r = 5", "S.r"),
    ],
)
def test_a_run_neither_goes_on_nor_plays_without_what_its_program_assigned(program, definition, read, change, name):
    text = paying(read, definition)
    program(f"import task\n{change}", text)
    assert run().score_last20 == joyride.evaluate("run", episodes=1)["mean"] == 10
    program("", text)
    for use in USES:
        with pytest.raises(joyride.InputError, match=f"had set task.{name} = "):
            use()


def test_a_sweeps_runs_record_what_its_program_assigned(program):
    text = paying("R", "R = abs(hash(1))")
    program("import task\ntask.R = 5", text)
    (result,) = sweep()
    assert (result.score_last20, Provenance.stored_in(result.run_dir).variables) == (10, {"task:R": "5"})
    program("import task\ntask.R = 70", text)
    with pytest.raises(joyride.RunError, match=r"other code in task\.R"):
        sweep()


def test_a_notebooks_earlier_cells_count(program):
    program("import task\ntask.R = 5", paying("R", "R = abs(hash(1))"), file=None)
    assert recorded() == {"task:R": "5"}


def test_an_assignment_that_changed_nothing_is_not_needed_again(program):
    text = paying("R", "R = abs(hash(1))")
    program("import task\nif False: task.R = 5", text)
    run()
    program("", text)
    assert joyride.evaluate("run", episodes=1)["mean"] == 2


@pytest.mark.parametrize(
    ("definition", "read", "change"),
    [
        ("", "PAY", "task.STEPS = 0"),
        ("", "PAY", "task.STARTED = 0"),
        ("", "PAY", "task.os.environ['HOME'] = task.os.environ['HOME']"),
        ("", "PAY", "other = task.argparse.Namespace()\nother.PAY = 5"),
        ("", "PAY", "if False: task.Task.step = None"),
        (
            "if __name__ == '__main__': args = None",
            "args.pay",
            "task.args = task.argparse.Namespace()\ntask.args.pay = 5",
        ),
        ("class A:\n def f(self): pass\nC = A()", "(C.f(), action)", "task.C.action = 5"),
        ("import random\nL = list(open(__file__))\nrandom.shuffle(L)", "L", ""),
        ("import random\nwith open(__file__) as f:\n L = list(f)\n random.shuffle(L)", "L", ""),
        ("with open(__file__) as f:\n for action in f: pass", "action", ""),
    ],
)
def test_state_and_what_only_the_program_uses_are_not_recorded(program, definition, read, change):
    program(f"import task\n{change}", paying(read, definition))
    assert recorded() == {}


@pytest.mark.parametrize(
    "loading",
    [
        "with open('pay') as file: C = {'r': int(file.read())}",
        "C = {'r': 1}\ntry:\n with open('pay') as file: C.update(r=int(file.read()))\nexcept OSError: pass",
        "C = {'r': int(open('pay').read())}",
    ],
)
def test_other_data_in_a_file_is_another_run(program, loading):
    def request_for(pay):
        Path("pay").write_text(pay)
        program("", paying("C['r']", loading))
        return request.to_train("task:Task", None, [], QUIET | SMALL, {"steps": 64, "actors": 0})

    first = run_request(request_for("5"), quiet=True).run_dir
    request_for("7")
    with pytest.raises(joyride.InputError, match=r"task\.C has changed"):
        resume(first)
    status = first / "status.json"
    status.write_text(status.read_text().replace('"finished"', '"interrupted"'))
    assert request_for("5").folder.name == first != request_for("7").folder.name


def acrobot(folder, **flags):
    return train(folder, "Acrobot-v1", "a2c", SHORT, steps=32, **flags)


def test_a_patch_to_an_installed_environment_reaches_other_processes_and_is_needed_again(program, monkeypatch):
    plain = acrobot("plain")
    with monkeypatch.context() as patched:
        patched.setattr(f"{ACROBOT}.AcrobotEnv.AVAIL_TORQUE", [-1.0, 0.0, 1.0])
        program(f"from {ACROBOT} import AcrobotEnv\nAcrobotEnv.AVAIL_TORQUE = [-9, 0, 9]")
        here, elsewhere = acrobot("run"), acrobot("elsewhere", env_workers=1)
        (swept,) = joyride.sweep("Acrobot-v1", "out", preset="a2c", settings=QUIET | SHORT, steps=32, quiet=True)
    assert plain.weights_sha256 != here.weights_sha256 == elsewhere.weights_sha256 == swept.weights_sha256
    assert Provenance.stored_in(swept.run_dir).variables == Provenance.stored_in(here.run_dir).variables
    program("")
    for use in USES:
        with pytest.raises(joyride.InputError, match=r"acrobot\.AcrobotEnv\.AVAIL_TORQUE = "):
            use()
    assert joyride.load("run").agent_steps == 32


@pytest.mark.parametrize(
    ("env", "change", "names"),
    [
        ("Acrobot-v1", "setattr(AcrobotEnv, 'd' + 't', 5)", ["dt"]),
        ("CartPole-v1", "AcrobotEnv.dt = 5", []),
        ("Acrobot-v1", "AcrobotEnv.dt = 0.2", []),
        ("Acrobot-v1", "if False: AcrobotEnv.step = None", []),
        ("Acrobot-v1", "AcrobotEnv.metadata = {'render_fps': 1}", []),
        ("Acrobot-v1", "def plot(acrobot): acrobot.wrap = 1", []),
    ],
)
def test_only_a_real_patch_of_the_runs_environment_counts(program, monkeypatch, env, change, names):
    kind = type(gymnasium.make("Acrobot-v1").unwrapped)
    for name in ("dt", "metadata"):
        monkeypatch.setattr(kind, name, getattr(kind, name))  # so that it is put back
    program(f"from {ACROBOT} import AcrobotEnv\n{change}")
    code = OwnCode()
    code.add_environment(env)
    provenance = Provenance.of_code(code)
    assert list(provenance.variables) == [f"{ACROBOT}:AcrobotEnv.{name}" for name in names]
    assert bool(provenance.code) == bool(names)
    assert provenance.changes(Provenance({}, {}, variables={})) == []  # as an earlier release recorded it


def test_a_replaced_constructor_is_captured(program):
    program("import task\ndef init(self): pass\ntask.Task.__init__ = init", paying("PAY"))
    code = OwnCode()
    code.add("task:Task")
    assert ["Task", "__init__"] in [[step.key for step in value.places[0].steps] for value in code.captured().values]


def test_a_changed_registration_of_gymnasiums_is_needed_again(program, monkeypatch):
    with monkeypatch.context() as changed:
        changed.setattr(gymnasium.spec("Acrobot-v1"), "max_episode_steps", 5)
        acrobot("run")
        assert joyride.evaluate("run", episodes=1)["mean"] == -5
        with pytest.raises(joyride.InputError, match="lack this program's registration of Acrobot-v1"):
            joyride.sweep("Acrobot-v1", "out", steps=1)
    for use in USES:
        with pytest.raises(joyride.InputError, match=r"had set gymnasium\.Acrobot-v1 = "):
            use()
