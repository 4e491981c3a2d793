"""The steps of `make gpu`."""

import contextlib
import json
import math
import platform
import re
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.gpu.budget import SHORT, Budget, Settings
from benchmarks.gpu.steps import Step, assignments, require
from joyride.core.machine import free_shared_memory, usable_cpus

CUDA_TESTS = "tests/learner/test_cuda.py"
LIBRARIES = ["torch", "triton", "ray", "grpcio", "protobuf", "numpy", "numba", "ale-py", "gymnasium"]
PEERS = ["rl-games", "envpool", "stable-baselines3"]
ASK_TORCH = """
import json, torch
card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print("torch:", json.dumps({"card": card, "cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}))
"""
SCORED_EPISODES = 20
CURVE = ["seconds", "agent_steps", "score_last20", "entropy", "kl", "acting", "learning", "waiting"]
CURVE_POINTS = 30

MOST_GROWTH_MEGABYTES = 64
# Beside other runs, so with few processes, and with a replay that is full before memory is compared.
MEMORY_SETTINGS: dict[str, Settings] = {
    "ppo-gpu": {"layout.env_workers": 4, "log.every_steps": 8192},
    "rainbow": {"layout.env_workers": 2, "log.every_steps": 512, "replay.capacity": 4000, "replay.warmup_steps": 1000},
}


class Checks:
    """Unless a step says otherwise, the policy is on the card, in the learner's process."""

    def __init__(self, budget: Budget, folder: Path) -> None:
        self._budget, self._folder = budget, folder
        self._first_runs = {family: threading.Lock() for family in budget.families}

    def machine(self, step: Step) -> None:
        step.figures |= {"cores": usable_cpus(), "shared_memory_bytes": free_shared_memory()}
        step.figures |= {"python": platform.python_version(), "driver": _driver()}
        step.figures |= {name: _version(name) for name in LIBRARIES + PEERS}
        step.python("-c", ASK_TORCH)
        step.figures |= _printed(step, "torch")
        require(step.figures["card"] or self._budget.device == "cpu", "torch finds no GPU here")

    def kernels(self, step: Step) -> None:
        """Fills the cache of compiled loops, which every run would otherwise compile for itself."""
        self._python(step, "-m", "joyride.runtime.compile_kernels")

    def tests(self, marks: str, step: Step) -> None:
        flags = ["--gpu", "-q", "--tb=short", "-p", "no:cacheprovider", *self._budget.pytest_flags]
        step.python("-m", "pytest", CUDA_TESTS, "-m", marks, *flags)
        step.figures["summary"] = "".join(re.findall(r"^\d.* in [\d.]+s.*", step.output, re.MULTILINE)[-1:])

    def trains(self, family: str, step: Step) -> str:
        """Returns the hash of the weights. The first step that needs this run makes it."""
        with self._first_runs[family]:
            if not self._status(family):
                self._train(step, family, family, self._budget.steps)
        return self._finished(step, family)

    def trains_with(self, family: str, given: Settings, step: Step) -> str:
        self._train(step, step.log.stem, family, self._budget.steps, given)
        return self._finished(step, step.log.stem)

    def same_bits(self, family: str, given: Settings, step: Step) -> None:
        expected = self.trains(family, step)
        ours = self.trains_with(family, given, step)
        require(ours == expected, f"{given} ends on other weights than the step {family}: {expected}")

    def stop_and_resume(self, family: str, step: Step) -> None:
        parts, whole = f"{family}-parts", f"{family}-whole"
        self._train(step, parts, family, 10**9, stop_when=lambda: self._status(parts).get("updates", 0) > 0)
        steps = self._resume(step, parts, self._budget.device, env_workers=2)
        self._train(step, whole, family, steps)
        resumed = self._finished(step, parts)
        require(resumed == self._finished(step, whole), f"the resumed run ends on other weights: {resumed}")

    def resume_on_cpu(self, family: str, step: Step) -> None:
        self.trains(family, step)
        shutil.copytree(self._folder / family, self._folder / step.log.stem)
        self._resume(step, step.log.stem, "cpu", env_workers=0)

    def flat_memory(self, preset: str, step: Step) -> None:
        budget = self._budget
        settings = {**self._on_card, **MEMORY_SETTINGS[preset], **budget.settings.get(preset, {})}
        flags = ["--steps", budget.memory_steps[preset], *assignments(settings)]
        self._python(step, "-m", "benchmarks.gpu.flat_memory", preset, *flags)
        step.figures |= _printed(step, "memory")
        for place in ("host", "gpu"):
            growth = step.figures[place]["growth"]
            require(growth <= MOST_GROWTH_MEGABYTES, f"{place} memory grew by {growth} MB")

    def time_updates(self, step: Step) -> None:
        budget = self._budget
        flags = ["--presets", *budget.timed_presets, "--variants", "graphs", "eager", "--rounds", budget.timed_rounds]
        try:
            self._python(step, "-m", "benchmarks.speed.learner", *flags, "--device", budget.device)
        finally:
            step.figures |= {preset: _printed(step, preset) for preset in budget.timed_presets}
        require(all(step.figures.values()), "the benchmark did not print a line for every preset")

    def pong(self, step: Step) -> None:
        budget, run, started = self._budget, self._folder / "pong", time.time()
        flags = ["--preset", "ppo-gpu", "--run-dir", run, "--stop-at-score", budget.score]
        flags += assignments({**self._on_card, "env.sticky": 0, **budget.settings.get("ppo-gpu", {})})
        try:
            self._python(step, "-m", "joyride", "train", "pong", *flags)
        finally:  # a run that falls short is the one whose figures are needed
            step.figures |= _figures(self._status("pong")) | progress(run, budget.score, started)
        self._finished(step, "pong")
        require(step.figures["seconds_to_score"] is not None, f"the run ended below a score of {budget.score}")

    def speed(self, step: Step) -> None:
        """The ceiling, each preset with its actors on the CPU and on the card, and one arrangement of each peer."""
        flags = ["--layouts", "gpu-actor", "cpu-actors", "--arrangements", "rl_games", "AtariVectorEnv"]
        try:
            self._python(step, "-m", "benchmarks.peers.versus", *flags, *self._budget.speed_flags)
        finally:
            if (path := self._folder / "bench.json").exists():
                step.figures |= json.loads(path.read_text())["games"]["pong"]

    @property
    def _on_card(self) -> Settings:
        return _placed(self._budget.device)

    def _python(self, step: Step, *arguments: object, stop_when: Callable[[], bool] | None = None) -> None:
        step.python(*arguments, env={**self._budget.variables, "OUT": str(self._folder)}, stop_when=stop_when)
        require_captured(step.output)

    def _train(
        self,
        step: Step,
        run: str,
        family: str,
        steps: int,
        given: Settings | None = None,
        stop_when: Callable[[], bool] | None = None,
    ) -> None:
        preset, own, env, _ = self._budget.families[family]
        layout = {**self._on_card, "layout.actors": 0, "layout.env_workers": 0}
        settings = {**SHORT, **self._budget.evaluation, **layout, **own, **(given or {})}
        flags = ["--preset", preset, "--run-dir", self._folder / run, "--steps", steps, *assignments(settings)]
        self._python(step, "-m", "joyride", "train", env, *flags, stop_when=stop_when)

    def _resume(self, step: Step, run: str, device: str, env_workers: int) -> int:
        """Returns the step at which it ends."""
        before = self._status(run)
        step.figures["resumed_at_steps"] = start = before["agent_steps"]
        flags = ["--steps", start + self._budget.steps_after_resume, "--actors", 0, "--env-workers", env_workers]
        self._python(step, "-m", "joyride", "resume", self._folder / run, *flags, *assignments(_placed(device)))
        self._finished(step, run, device)
        after = self._status(run)
        require(after["resumed_at_steps"] == start, f"it resumed at step {after['resumed_at_steps']}, not {start}")
        require(after["updates"] > before["updates"], "it learned nothing after the resume")
        return int(after["agent_steps"])

    def _finished(self, step: Step, run: str, device: str | None = None) -> str:
        """Returns the hash of the weights."""
        status = self._status(run)
        step.figures |= _figures(status)
        require_learned_on(device or self._budget.device, status, _lines(self._folder / run / "metrics.jsonl"))
        return status["weights_sha256"]

    def _status(self, run: str) -> dict[str, Any]:
        path = self._folder / run / "status.json"
        return json.loads(path.read_text()) if path.exists() else {}


def require_learned_on(device: str, status: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]]) -> None:
    named = str(status.get("device"))
    require(status["state"] == "finished", f"the run is {status['state']}")
    require(re.fullmatch(r"cuda:0 \(.+\)" if device == "cuda" else "cpu", named), f"it ran on {named}, not {device}")
    losses = [row["loss"] for row in metrics if "loss" in row]
    require(losses, "the run made no update")
    require(all(loss is not None and math.isfinite(loss) for loss in losses), "a loss is not finite")


def require_captured(output: str) -> None:
    """A run whose capture fails goes on eagerly, and only its warning shows that."""
    warnings = re.findall(r"joyride: .*CUDA graph.*", output)
    require(not warnings, "\n".join(warnings))


def progress(run: Path, score: float, started: float) -> dict[str, Any]:
    """The seconds from `started` until the mean of the last 20 episodes first reached the score, and the curve."""
    episodes, rows = _lines(run / "episodes.jsonl"), _lines(run / "metrics.jsonl")
    windows = (episodes[first : first + SCORED_EPISODES] for first in range(len(episodes) - SCORED_EPISODES + 1))
    reached = next((each[-1] for each in windows if statistics.fmean(row["score"] for row in each) >= score), {})
    points = rows[:: -max(1, math.ceil(len(rows) / CURVE_POINTS))][::-1]
    seconds = None
    if reached:  # the run's own clock starts after Python and torch have
        clock_started = (run / "episodes.jsonl").stat().st_mtime - episodes[-1]["seconds"]
        seconds = round(clock_started - started + reached["seconds"], 1)
    return {
        "score": score,
        "seconds_to_score": seconds,
        "steps_to_score": reached.get("agent_steps"),
        "curve": [{key: row[key] for key in CURVE if key in row} for row in points],
    }


def _placed(device: str) -> Settings:
    return {"layout.device": device, "layout.actor_device": device}


def _printed(step: Step, label: str) -> dict[str, Any]:
    """The JSON that the step's program printed last after that label."""
    lines = re.findall(rf"^{label}: (\{{.*)", step.output, re.MULTILINE)
    return json.loads(lines[-1]) if lines else {}


def _figures(status: Mapping[str, Any]) -> dict[str, Any]:
    keys = "device", "agent_steps", "updates", "steps_per_second", "score_last20", "actor_restarts", "weights_sha256"
    return {key: status.get(key) for key in keys}


def _lines(path: Path) -> list[dict[str, Any]]:
    """A killed run may leave half a line at the end."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def _version(library: str) -> str | None:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None


def _driver() -> str | None:
    if shutil.which("nvidia-smi"):
        with contextlib.suppress(subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
            return subprocess.check_output(query, text=True, timeout=15).partition("\n")[0]
    return None
