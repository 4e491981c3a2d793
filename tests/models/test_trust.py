"""What a run folder from someone else can have imported and called."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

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
    for name in ("mine", "planted"):
        sys.modules.pop(name, None)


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


@pytest.mark.parametrize(
    ("text", "is_used"),
    [
        ("class Task: pass", False),
        ("import gymnasium\ndef Task(): pass", False),
        ("from gymnasium.envs.classic_control import CartPoleEnv\nclass Task(CartPoleEnv): pass", True),
    ],
)
def test_an_installed_module_is_imported_only_if_it_may_hold_such_a_class(theirs, text, is_used, monkeypatch):
    Path("site-packages").mkdir()
    Path("site-packages/planted.py").write_text(text)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    folder = theirs({"env.id": "planted:Task"})
    with contextlib.nullcontext() if is_used else pytest.raises(joyride.InputError, match="not trusted"):
        joyride.evaluate(folder, episodes=1)
    assert ("planted" in sys.modules) == is_used


def test_the_users_own_run_opens_from_any_folder(theirs, tmp_path, monkeypatch):
    folder = train(tmp_path / "run", "mine:make", "a2c", {"net.hidden": 8}, steps=1).run_dir
    del sys.modules["mine"]
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir(tmp_path.parent)
    assert joyride.evaluate(folder, episodes=1)["mean"] > 0
