import os
import sys

import pytest

from tests.processes import Launcher

# Tests run side by side, where learner threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Where `joyride` and `ray` are, and what `make tools` fetched.
os.environ["PATH"] = os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"], f"{sys.prefix}/tools/bin"])


@pytest.fixture
def launcher(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.end_all()
