"""Installs Joyride as a user would, into a folder of its own."""

import shutil
import subprocess
import sys

from tests.processes import ROOT


def copy_of_the_source(folder):
    return shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    )


def install(requirement, site):
    """From a folder or a git URL, pip builds a wheel and installs that."""
    flags = "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile"
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, "--target", site, requirement], check=True)
