"""Installs a commit of Joyride into a folder of its own, so that edits to the checkout cannot reach a run."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[1]
INSTALLS = ROOT / "runs" / "installs"


def full_hash(commit: str) -> str:
    command = ["git", "rev-parse", "--verify", f"{commit}^{{commit}}"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def install(commit: str) -> Path:
    """The folder to put on PYTHONPATH. Dependencies come from the running Python."""
    target = INSTALLS / (commit if (INSTALLS / commit).is_dir() else full_hash(commit))
    INSTALLS.mkdir(parents=True, exist_ok=True)
    # Queues on several cores ask for the same commit at once.
    with FileLock(target.with_suffix(".lock")):
        if target.is_dir():
            return target
        with tempfile.TemporaryDirectory(dir=INSTALLS) as work:
            archive, built = Path(work, "joyride.tar"), Path(work, "built")
            subprocess.run(["git", "archive", "--prefix=joyride/", "-o", archive, target.name], cwd=ROOT, check=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
            subprocess.run([*pip, "--target", built, archive], check=True)
            built.rename(target)
    return target


def environment(commit: str) -> dict[str, str]:
    """The variables under which `python -P` imports that commit's Joyride."""
    return os.environ | {"PYTHONPATH": str(install(commit))}
