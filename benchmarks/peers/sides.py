"""Times one side of a comparison: Joyride, another commit of it, or a peer.

Each is a process of its own that appends its steps and updates to a file. This one reads the file and keeps the time.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import frozen
from benchmarks.gpu.steps import assignments
from joyride.config import layers
from joyride.config.schema import Config
from joyride.core.machine import usable_cpus
from joyride.envs.catalog import look_up
from joyride.runtime import request

OWN = "Joyride"
SB3 = ("DummyVecEnv", "SubprocVecEnv", "AtariVectorEnv", "EnvPool")  # Stable-Baselines3, by how it steps environments
SB3_ON_ONE_THREAD = "DummyVecEnv-1-thread"  # which is faster for a small network
RL_GAMES = ("rl_games", "rl_games-compiled", "rl_games-graphs")  # on EnvPool, and only for PPO
PATIENCE_SECONDS = 180  # for a line of progress, which may have to wait for a compiler


@dataclass(frozen=True)
class Side:
    name: str  # a peer's arrangement, or any other name for Joyride
    settings: Mapping[str, Any] = field(default_factory=dict)  # for this side alone
    commit: str | None = None  # of Joyride, in place of the working tree

    @property
    def is_peer(self) -> bool:
        return self.name in (*SB3, SB3_ON_ONE_THREAD, *RL_GAMES)

    @property
    def missing_packages(self) -> list[str]:
        needs = {
            "stable_baselines3": self.name in (*SB3, SB3_ON_ONE_THREAD),
            "rl_games": self.name in RL_GAMES,
            "envpool": self.name in (*RL_GAMES, "EnvPool"),
        }
        return [package for package, is_needed in needs.items() if is_needed and not find_spec(package)]


@dataclass(frozen=True)
class Task:
    """What all sides train, and the window in which they are timed."""

    game: str
    preset: str
    device: str
    settings: Mapping[str, Any]
    marks: range  # steps at which every side ends a round; the clock runs from the first to the last
    seconds: float = math.inf  # after which the clock stops sooner

    @property
    def config(self) -> Config:
        return config_of(self.game, self.preset, self.settings, self.device)


class Rates(NamedTuple):
    steps: float
    updates: float


def config_of(game: str, preset: str, settings: Mapping[str, Any], device: str = "cpu") -> Config:
    given = request.user_layers([], settings, {"preset": preset, "device": device})
    return request.new_config(look_up(game), game, given)


def run(task: Task, side: Side) -> Rates:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        log = Path(name, "run", "metrics.jsonl")
        log.parent.mkdir()
        arguments = _peer_arguments(task, side, log) if side.is_peer else _own_arguments(task, side, log)
        with running(sys.executable, *map(str, arguments), commit=side.commit) as process:
            rates = timed(progress(log, process), task.marks, task.seconds)
    print(f"{task.preset}, {task.game}, {side.name}: {rates.steps:.0f} steps/s", file=sys.stderr)
    return rates


def compile_kernels(commit: str | None) -> None:
    """A fresh copy of Joyride would compile its resizing while the clock runs."""
    with running(sys.executable, "-P", "-m", "joyride.runtime.compile_kernels", commit=commit) as process:
        process.wait()


def in_turns(sides: Sequence[Side], repeats: int) -> Iterator[Side]:
    """Every other pass is backwards, so that a drift in the machine's speed favours no side."""
    for repeat in range(repeats):
        yield from reversed(sides) if repeat % 2 else sides


def require_same_updates(ours: Rates, theirs: Rates) -> None:
    if not math.isclose(ours.updates / ours.steps, theirs.updates / theirs.steps, rel_tol=0.01):
        raise RuntimeError(f"the two sides made different numbers of updates a step: {ours} and {theirs}")


def timed(rows: Iterator[dict[str, int]], marks: range, seconds: float) -> Rates:
    first = next(row for row in rows if row["agent_steps"] >= marks[0])
    started = time.perf_counter()
    last = next(row for row in rows if row["agent_steps"] >= marks[-1] or time.perf_counter() - started >= seconds)
    elapsed = time.perf_counter() - started
    return Rates(*((last[key] - first[key]) / elapsed for key in ("agent_steps", "updates")))


def progress(path: Path, process: subprocess.Popen[bytes]) -> Iterator[dict[str, int]]:
    """Yields each line as it is written."""
    read, heard_at = 0, time.monotonic()
    while process.poll() is None:
        time.sleep(0.02)
        if lines := path.read_text().split("\n")[read:-1] if path.exists() else []:
            read, heard_at = read + len(lines), time.monotonic()
            yield from map(json.loads, lines)
        elif time.monotonic() - heard_at > PATIENCE_SECONDS:
            raise RuntimeError(f"{process.args} made no progress for {PATIENCE_SECONDS} seconds")
    raise RuntimeError(f"{process.args} ended early, with status {process.returncode}")


@contextlib.contextmanager
def running(*command: str | Path, commit: str | None = None) -> Iterator[subprocess.Popen[bytes]]:
    variables = frozen.environment(commit) if commit else dict(os.environ)
    variables.pop("GOMP_SPINCOUNT", None)  # importing Joyride set it for its own threads; a peer keeps the default
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _own_arguments(task: Task, side: Side, log: Path) -> list[object]:
    """A command line, and no config file, so that each commit and layout chooses its own defaults."""
    settings = {"log.every_steps": task.marks.step, **task.settings, **side.settings}
    flags = ["--preset", task.preset, "--device", task.device, "--run-dir", log.parent, *assignments(settings)]
    return ["-P", "-m", "joyride", "train", task.game, *flags]


def _peer_arguments(task: Task, side: Side, log: Path) -> list[object]:
    file = log.with_name("config.toml")
    file.write_text(layers.to_toml(task.config))
    module = "benchmarks.peers.rl_games_run" if side.name in RL_GAMES else "benchmarks.peers.sb3_run"
    return ["-m", module, file, log, side.name, usable_cpus()]
