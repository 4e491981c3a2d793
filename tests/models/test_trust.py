"""What a run folder from someone else can have imported and called."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
import safetensors
import safetensors.numpy

import joyride
from tests.making import train

MARKING = "import pathlib\npathlib.Path(__file__).with_name('imported').touch()\nfrom tests.toys import Counter\n"
OWN = "import gymnasium, os\nfrom os import makedirs\ndef make():\n    return gymnasium.make('CartPole-v1')\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), "CartPole-v1", "a2c", {"net.hidden": 8}, steps=1).run_dir


@pytest.fixture
def theirs(trained, tmp_path, monkeypatch):
    """Gives a folder whose model has the given settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(OWN)

    def with_settings(settings):
        model = shutil.copytree(trained, tmp_path / "theirs") / "final.safetensors"
        with safetensors.safe_open(model, "numpy") as file:
            description = json.loads(file.metadata()["joyride"])
        description["config"] |= settings
        safetensors.numpy.save_file(safetensors.numpy.load_file(model), model, {"joyride": json.dumps(description)})
        return model.parent

    yield with_settings
    for name in ("mine", "planted", "planted.inner"):
        sys.modules.pop(name, None)
    gymnasium.registry.pop("Planted-v0", None)


@pytest.mark.parametrize(
    "settings",
    [
        {"env.id": "os:makedirs", "env.kwargs.name": "called"},
        {"env.id": "mine:makedirs", "env.kwargs.name": "called"},
        {"env.id": "filelock:FileLock", "env.kwargs.lock_file": "called"},
        {"env.id": "numpy.f2py.__main__:main"},
        {"env.wrappers": ["mine:os.makedirs"]},
        {"env.wrappers": ["gymnasium.envs.classic_control:CartPoleEnv"]},
        {"net.encoder": "torch:save", "net.encoder_kwargs.f": "called"},
        {"algo.name": "this:s"},
    ],
)
def test_an_installed_function_or_a_class_of_another_kind_is_refused(theirs, settings):
    with pytest.raises(joyride.InputError, match=r"not trusted.*--allow-import"):
        joyride.evaluate(theirs(settings), episodes=1)
    assert not Path("called").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"env.id": "mine:make"},
        {"env.id": "gymnasium.envs.classic_control:CartPoleEnv", "env.max_episode_frames": 5},
        {"env.id": "gymnasium:CartPole-v1", "env.wrappers": ["gymnasium.wrappers:OrderEnforcing"]},
    ],
)
def test_an_installed_class_of_the_right_kind_and_the_users_own_file_are_used(theirs, settings):
    assert joyride.evaluate(theirs(settings), episodes=1)["mean"] > 0


@pytest.mark.parametrize("way", ["hint", "relative hint", "absolute hint", "package", "working folder"])
def test_a_file_that_came_with_the_folder_is_not_imported(theirs, way, monkeypatch):
    folder = theirs({"env.id": "theirs.planted:Counter" if way == "package" else "planted:Counter"})
    home = {"relative hint": Path("beside"), "absolute hint": Path("beside").absolute()}.get(way, folder)
    home.mkdir(exist_ok=True)
    (home / "planted.py").write_text(MARKING)
    (folder / "imports.json").write_text(json.dumps({"folders": [str(home)] if "hint" in way else []}))
    monkeypatch.chdir(folder if way == "working folder" else ".")
    with pytest.raises(joyride.InputError, match="--allow-import"):
        joyride.evaluate(folder, episodes=1)
    assert not (home / "imported").exists()


REGISTER = "import gymnasium\ngymnasium.register('Planted-v0', 'planted.inner:Task', max_episode_steps=5)"
POLE = "from gymnasium.envs import classic_control as control\nclass Task(control.CartPoleEnv): pass"


@pytest.mark.parametrize(
    ("name", "package", "inner", "is_used"),
    [
        ("planted.inner:Task", "", POLE, True),
        ("planted:Task", "from .inner import *", POLE, True),
        ("planted:Mine", "from . import inner\nBase = inner.Task\nclass Mine(Base): pass", POLE, True),
        ("planted:Planted-v0", REGISTER, POLE, True),
        ("planted.inner:Planted-v0", REGISTER, POLE, True),
        ("planted.inner:Task", POLE, "import gymnasium\nclass Task: pass", False),
        ("planted.inner:Task", POLE, "import torch\nclass Task(torch.nn.Module): pass", False),
        ("planted.inner:Task", POLE, "import gymnasium\nTask = lambda: None", False),
        ("planted.inner:Task", POLE, "Task = Task.Task", False),
        ("planted:make", REGISTER + "\ndef make(): pass", POLE, False),
        ("planted.inner:CartPole-v1", POLE, POLE, False),
        ("planted.inner.absent:Task", POLE, POLE, False),
    ],
)
def test_an_installed_module_is_imported_only_if_its_source_shows_such_a_class(
    theirs, name, package, inner, is_used, monkeypatch
):
    Path("site-packages/planted").mkdir(parents=True)
    Path("site-packages/planted/__init__.py").write_text(package)
    Path("site-packages/planted/inner.py").write_text(inner)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    folder = theirs({"env.id": name})
    with contextlib.nullcontext() if is_used else pytest.raises(joyride.InputError, match="not trusted"):
        joyride.evaluate(folder, episodes=1)
    assert ("planted" in sys.modules) == is_used


@pytest.mark.parametrize("key", ["net.encoder", "env.id"])
def test_a_module_of_torch_is_not_run_to_learn_that_it_has_no_such_class(theirs, key):
    with pytest.raises(joyride.InputError, match="not trusted"):
        joyride.evaluate(theirs({key: "torch.utils.show_pickle:FakeClass"}), episodes=1)
    assert "torch.utils.show_pickle" not in sys.modules


def test_the_users_own_run_opens_from_any_folder(theirs, tmp_path, monkeypatch):
    folder = train(tmp_path / "run", "mine:make", "a2c", {"net.hidden": 8}, steps=1).run_dir
    del sys.modules["mine"]
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir(tmp_path.parent)
    assert joyride.evaluate(folder, episodes=1)["mean"] > 0
