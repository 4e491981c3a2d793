import gc
import math
import os
import signal
import sys
from unittest import mock

import pytest

from tests import forking
from tests.processes import Launcher

# Tests run side by side, where learner threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# They only say where a fault strikes, so a run may go on without them.
os.environ["JOYRIDE_IGNORED_VARIABLES"] = "environ.FAULT_FILE,environ.VICTIM,environ.MARKS,environ.ELSEWHERE"
# Where `joyride` and `ray` are, and what `make tools` fetched.
os.environ["PATH"] = os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"], f"{sys.prefix}/tools/bin"])
# A shell's background job ignores Ctrl-C, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_TOYS = ("Catch", "Counter", "Mirror", "QuickCatch", "SlidingCatch")
_FIXED_ENVIRONMENTS = {"CartPole-v1", "Pendulum-v1", *(f"tests.toys:{name}" for name in _TOYS)}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests marked gpu, and let them see it")


def pytest_configure(config):
    # Tests would otherwise train on a GPU where there is one, and two learners would ask for two. CUDA reads this
    # once in a process, so the GPU's own tests get a process of their own.
    if not config.getoption("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make lasting objects, which the garbage collector would walk in vain."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_collection_modifyitems(config, items):
    own = [item for item in items if item.get_closest_marker("gpu")]
    if config.getoption("gpu"):
        config.hook.pytest_deselected(items=[item for item in items if item not in own])
        items[:] = own
    else:
        for item in own:
            item.add_marker(pytest.mark.skip(reason="needs a GPU: make gpu"))


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Or the user's home would list the folders of these tests."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def whole_environment_checks(request, monkeypatch):
    """Under their time limits, the checks of a new environment would see fewer episodes on a slow machine."""
    if not request.node.get_closest_marker("slow"):  # some of which have environments that need the limits
        for limit in ("_REPEAT_SECONDS", "_MEMORY_SECONDS", "_CYCLE_SECONDS"):
            monkeypatch.setattr(f"joyride.envs.simulators.gym.checks.{limit}", math.inf)


@pytest.fixture(autouse=True)
def every_probe(monkeypatch):
    """Or a slow machine would log fewer diagnostics."""
    monkeypatch.setattr("joyride.learner.diagnostics.probe._FREE_SECONDS", math.inf)


@pytest.fixture(scope="session", autouse=True)
def one_check_for_each_environment():
    """The checks take a third of a tiny run. What they find in these environments follows from the settings."""
    from joyride.envs.simulators.gym.simulator import GymSimulator

    def remembered(check):
        findings = {}

        def find(simulator, config, adapter):
            if config.id not in _FIXED_ENVIRONMENTS or config.wrappers:
                return check(simulator, config, adapter)
            if repr(config) not in findings:
                findings[repr(config)] = check(simulator, config, adapter)
            return findings[repr(config)]

        return find

    checks = {name: remembered(getattr(GymSimulator, name)) for name in ("problem", "repeats_itself")}
    with mock.patch.multiple(GymSimulator, **checks):
        yield


@pytest.fixture(scope="module", autouse=True)
def short_garbage_collections():
    """Each full collection would otherwise walk all that has been imported, for half a second."""
    gc.collect()
    gc.freeze()
    with mock.patch("gc.get_freeze_count", return_value=1):  # each run asks if any are frozen, and counting walks them
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Even a tiny run syncs 30 times, which only a power cut would show. The commands that tests start still do."""
    with mock.patch("os.fsync", os.fstat):
        yield


@pytest.fixture(scope="session")
def fork_server():
    forking.start_server()


@pytest.fixture
def launcher(fork_server, tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.end_all()
