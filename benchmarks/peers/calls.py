"""Times what users do besides long training, in Joyride and in Stable-Baselines3. `make bench` runs it.

python -m benchmarks.peers.calls [CALL...]    # on an idle machine

Each call is a function of one name in own_calls.py and sb3_calls.py, and runs in a fresh Python. `act`, `act_batch` and
`load` time themselves, once their imports are done. The others count from the start of Python to its end. Both sides
have untrained networks of the same shape, and play environments whose episodes have one length. Stable-Baselines3 runs
on one thread and on all, and the faster counts.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers.sides import compile_kernels, config_of, print_row
from joyride.config import layers
from joyride.core.machine import usable_cpus

PRESETS = {
    "CartPole-v1": "ppo-vector",
    "Pendulum-v1": "ppo-continuous",
    "Ant-v5": "ppo-continuous",
    "freeway": "ppo",
}
CALLS = {
    "act": ("CartPole-v1", "Ant-v5", "freeway"),
    "act_batch": ("CartPole-v1", "freeway"),
    "load": ("CartPole-v1", "freeway"),
    "job": ("CartPole-v1",),
    "sweep": ("CartPole-v1",),
    "resume": ("CartPole-v1", "freeway"),
    "evaluate": ("Pendulum-v1", "freeway"),
    "record": ("Pendulum-v1", "freeway"),
    "play": ("Pendulum-v1", "freeway"),
    "export": ("CartPole-v1", "freeway"),
}


def seconds(side: str, call: str, prepared: Path, threads: int = 1) -> float:
    """In a copy of the folder, which the call may change."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(prepared, name, dirs_exist_ok=True)
        return _run(side, call, Path(name), threads)


def _run(side: str, call: str, folder: Path, threads: int = 1) -> float:
    command = [sys.executable, "-m", f"benchmarks.peers.{side}_calls", call, str(folder), str(threads)]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    elapsed = time.perf_counter() - started
    own_time = folder / "seconds"
    return float(own_time.read_text()) if own_time.exists() else elapsed


def prepare(folder: Path, env: str) -> None:
    folder.mkdir()
    (folder / "config.toml").write_text(layers.to_toml(config_of(env, PRESETS[env], {})))
    for side in ("own", "sb3"):
        _run(side, "prepare", folder)


def compare(call: str, folder: Path, repeats: int) -> list[str]:
    trials = {threads: seconds("sb3", call, folder, threads) for threads in {1, usable_cpus()}}
    threads = min(trials, key=trials.__getitem__)
    pairs = [(seconds("own", call, folder), seconds("sb3", call, folder, threads)) for _ in range(repeats)]
    ratios = sorted(theirs / ours for ours, theirs in pairs)
    times = [_in_words(statistics.median(side)) for side in zip(*pairs, strict=True)]
    return [*times, f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"]


def _in_words(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calls", nargs="*", metavar="CALL", help=f"default: all of {', '.join(CALLS)}")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.calls) - CALLS.keys():
        parser.error(f"there is no call {min(unknown)}")
    compile_kernels(None)
    print_row("Call", "Environment", "Joyride", "Stable-Baselines3", "Ratio")
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as root:
        for call in options.calls or CALLS:
            for env in CALLS[call]:
                if not (folder := Path(root, env)).exists():
                    prepare(folder, env)
                print_row(f"`{call}`", env, *compare(call, folder, options.repeats))


if __name__ == "__main__":
    main()
