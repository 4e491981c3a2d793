"""`joyride doctor`: checks this machine for problems that would hinder a run, and gives the fix for each."""

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..core import machine
from ..core.machine import format_bytes
from ..core.reference_scores import reference_scores

_GB = 10**9
_PACKAGES = ("joyride", "torch", "ray", "gymnasium", "ale-py", "numpy")


@dataclass(frozen=True)
class Finding:
    topic: str
    fact: str
    fix: str | None = None  # None if there is no problem


def examine() -> Iterator[Finding]:
    versions = (f"{name} {_version(name) or 'missing'}" for name in _PACKAGES)
    yield Finding("versions", ", ".join([f"Python {platform.python_version()}", *versions]))
    yield _roms()
    yield _cuda()
    cpus = machine.usable_cpus()
    more_cpus = "acting and learning share one core; allow more (taskset, docker --cpus), or use --actors 0"
    yield Finding("CPUs", f"{cpus} usable of {os.cpu_count()}", more_cpus if cpus < 2 else None)
    more_memory = "allow more (docker --memory), or use --actors 0 and a smaller replay.capacity"
    yield _enough("memory", machine.usable_memory(), "usable", 4 * _GB, more_memory)
    if (shared := machine.free_shared_memory()) is not None:
        yield _enough("/dev/shm", shared, "free", _GB // 2, machine.SHARED_MEMORY_FIX)
    elsewhere = "free some space, or put --run-dir on another disk"
    if os.access(Path.cwd(), os.W_OK):
        yield _enough("disk", shutil.disk_usage(Path.cwd()).free, f"free in {Path.cwd()}", 2 * _GB, elsewhere)
    else:
        yield Finding("disk", f"{Path.cwd()} is not writable", "put --run-dir in a folder that is")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _enough(topic: str, available: int, what: str, needed: int, fix: str) -> Finding:
    advice = f"below {format_bytes(needed)}; {fix}" if available < needed else None
    return Finding(topic, f"{format_bytes(available)} {what}", advice)


def _roms() -> Finding:
    fix = "unset ALE_ROMS_DIR if it is set, or run: pip install --force-reinstall 'ale-py>=0.12.1,<0.13'"
    try:
        from ale_py import roms

        missing = [game for game in reference_scores() if not roms.get_rom_path(game)]
    except (ImportError, OSError) as error:
        return Finding("ROMs", " ".join(str(error).split()), fix)
    return Finding("ROMs", f"missing {', '.join(missing)}", fix) if missing else Finding("ROMs", "all 57 games found")


def _cuda() -> Finding:
    import torch

    if torch.cuda.is_available():
        return Finding("CUDA", f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}")
    if not machine.has_nvidia_driver():
        return Finding("CUDA", "no NVIDIA driver, so the learner uses the CPU")
    if torch.version.cuda is None:
        return Finding("CUDA", f"torch {torch.__version__} is built without it", "install a CUDA build of torch")
    fix = f"check CUDA_VISIBLE_DEVICES and docker --gpus, and that the driver supports CUDA {torch.version.cuda}"
    return Finding("CUDA", "there is a driver, but torch sees no GPU", fix)
