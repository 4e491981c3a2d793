import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tests.installing import copy_of_the_source, install
from tests.making import status_of
from tests.processes import ROOT


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_an_install_has_every_file_of_the_packages_folders_and_no_other_folder(tmp_path):
    source, site = copy_of_the_source(tmp_path / "source"), tmp_path / "site"
    folders = {path.parent.name for path in source.glob("*/__init__.py")}
    expected = {path for path in files_in(source) if path.parts[0] in folders}
    install(source, site)
    shutil.rmtree(source)
    assert [path.name for path in site.iterdir() if not path.name.endswith(("bin", "dist-info"))] == ["joyride"]
    assert files_in(site / "joyride") == expected | set(map(Path, ["__init__.py", "__main__.py", "py.typed"]))

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import joyride; print(joyride.__file__)", **options)
    assert "The discount factor." in run(site / "bin/joyride", "settings", "gamma", **options)


@pytest.mark.slow
def test_an_install_from_git_trains_pong(tmp_path):
    source, site = copy_of_the_source(tmp_path / "source"), tmp_path / "site"
    run("sh", "-c", "git init && git add . && git -c user.name=a -c user.email=a@a.test commit -m a", cwd=source)
    install(f"git+file://{source}", site)
    shutil.rmtree(source)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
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
