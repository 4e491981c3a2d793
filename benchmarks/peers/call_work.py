"""The work of a call, which is the same for both sides of calls.py. It imports neither."""

import sys
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

JOB_STEPS = 20_480
SWEEP_SEEDS, SWEEP_STEPS = range(8), 4096
BATCH = 64


class Work:
    def __init__(self, folder: Path, threads: int) -> None:
        self.folder = folder
        self.threads = threads
        self.config = tomllib.loads((folder / "config.toml").read_text())
        self.env: str = self.config["env"]["id"]
        self.is_game = self.config["env"]["kind"] != "vector"
        self.round_steps: int = self.config["env"]["count"] * self.config["algo"]["rollout_steps"]
        self.episodes = 2 if self.is_game else 50
        self.video_steps = 1000 if self.is_game else 200

    def observations(self, count: int) -> np.ndarray:
        """Of random play, as Stable-Baselines3's side has saved them. A game's are stacks of frames."""
        return np.load(self.folder / "observations.npy")[:count]

    def time_each(self, function: Callable[[Any], object], inputs: Sequence[Any], passes: int = 5) -> None:
        """Notes the median pass's seconds for one call."""
        times = []
        for _ in range(passes):
            started = time.perf_counter()
            for each in inputs:
                function(each)
            times.append((time.perf_counter() - started) / len(inputs))
        (self.folder / "seconds").write_text(str(np.median(times)))


def run_named(calls: Mapping[str, Callable[[Work], object]]) -> None:
    name, folder, threads = sys.argv[1:]
    calls[name](Work(Path(folder), int(threads)))
