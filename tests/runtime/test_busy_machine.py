import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch may have another OpenMP")


@pytest.mark.parametrize(("given", "spins"), [({}, "2000"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")])
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen(given, spins):
    plain = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    code = "import joyride; joyride.train; import torch"
    env = plain | given | {"OMP_DISPLAY_ENV": "VERBOSE"}
    shown = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
