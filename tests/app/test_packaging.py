import os
import shutil
import subprocess
import sys

import pytest

from tests.making import status_of
from tests.processes import ROOT

LEFT_OUT = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")


@pytest.mark.parametrize("form", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_outside_the_checkout_trains_pong(tmp_path, form):
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=LEFT_OUT), tmp_path / "site"

    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    def pip(command, *arguments):
        run(sys.executable, "-m", "pip", command, "--no-deps", "--no-build-isolation", "--no-index", *arguments)

    if form == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, source)
        pip("install", "--target", site, *tmp_path.glob("*.whl"))
    else:
        run("sh", "-c", "git init && git add . && git -c user.name=a -c user.email=a@a.test commit -m a", cwd=source)
        pip("install", "--target", site, f"git+file://{source}")
    shutil.rmtree(source)
    assert [path.name for path in site.iterdir() if not path.name.endswith(("bin", "dist-info"))] == ["joyride"]

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import joyride; print(joyride.__file__)", **options)
    run(site / "bin/joyride", "train", "pong", "--steps", "1", "--set", "env.count=2", **options)
    assert status_of(tmp_path / "runs/pong-ppo-fast-seed0")["state"] == "finished"
