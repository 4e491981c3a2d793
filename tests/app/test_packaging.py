import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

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
        (wheel,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            parts = {part for name in archive.namelist() for part in name.split("/")}
        assert {"algorithms", "ppo-fast.toml", *(file.name for file in (ROOT / "monitor/data").iterdir())} <= parts
        assert not parts & {"tests", "docs", "benchmarks", "examples", "deploy"}
        pip("install", "--target", site, wheel)
    else:
        run("sh", "-c", "git init && git add . && git -c user.name=a -c user.email=a@a.test commit -m a", cwd=source)
        pip("install", "--target", site, f"git+file://{source}")
    shutil.rmtree(source)
    assert [path.name for path in site.iterdir() if not path.name.endswith(("bin", "dist-info"))] == ["joyride"]

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import joyride; print(joyride.__file__)", **options)
    assert "The discount factor." in run(site / "bin/joyride", "settings", "gamma", **options)
    run(site / "bin/joyride", "train", "pong", "--steps", "1", "--set", "env.count=2", **options)
    assert status_of(tmp_path / "runs/pong-ppo-fast-seed0")["state"] == "finished"


@pytest.mark.parametrize(("target", "has_extras"), [("train", False), ("test", True)])
def test_make_train_installs_no_extra(tmp_path, target, has_extras):
    plan = subprocess.check_output(["make", "--dry-run", target, f"VENV={tmp_path}"], cwd=ROOT, text=True)
    assert "--editable .\n" in plan
    assert (".[" in plan) == has_extras


def test_no_file_is_a_link_since_git_on_windows_makes_none():
    folders = [path.parent for path in ROOT.glob("*/__init__.py")]
    assert [path for folder in folders for path in folder.rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize("minor", [10, 11, 14, 15])
def test_make_refuses_the_pythons_that_pip_would(minor):
    (check,) = re.findall(r"-c '(.*version_info.*)'", (ROOT / "Makefile").read_text())
    made = subprocess.run([sys.executable, "-S", "-c", check.replace("sys.version_info", f"(3, {minor}, 0)")])
    allowed = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    assert (made.returncode == 0) == (f"3.{minor}" in allowed) == (minor in (11, 14))
