"""Runs the whole product on a real GPU, in under 8 minutes, and writes one file of results.

    make gpu [ARGS="--only pong --minutes 20"]
    make gpu ARGS=--rehearse    # the same steps on the CPU, with tiny budgets

The file is gpu.json, in the folder $OUT or else in runs. The exit status is 1 if any step failed.
"""

import argparse
import contextlib
import json
import math
import os
import platform
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.gpu_steps import Lane, Runner, Stage, Step, require

MINUTES = 7.7  # leaves room to start, and to end a step that overruns
CUDA_TESTS = "tests/learner/test_cuda.py"
LIBRARIES = ["torch", "triton", "ray", "grpcio", "protobuf", "numpy", "numba", "ale-py", "gymnasium"]
ASK_TORCH = """
import json, torch
card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print("torch:", json.dumps({"card": card, "cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}))
"""
SCORED_EPISODES = 20
CURVE = ["seconds", "agent_steps", "score_last20", "entropy", "kl", "acting", "learning", "waiting"]
CURVE_POINTS = 30

SHORT: dict[str, object] = {"eval.every_steps": 0, "log.every_steps": 1, "learner.threads": 1}
# No schedule spans these runs, so one that is stopped anywhere can be compared with one of any length.
SETTINGS: dict[str, dict[str, object]] = {
    "ppo": {"algo.lr": 2.5e-4},
    "a2c": {},
    "impala": {"env.count": 64},
    "rainbow": {
        "env.group_size": 2,
        "layout.shards": 2,
        "replay.capacity": 20_000,
        "replay.warmup_steps": 1000,
        "replay.beta": 0.5,
    },
}


@dataclass(frozen=True)
class Budget:
    device: str = "cuda"
    steps: int = 5120
    steps_after_resume: int = 1024
    actors: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(SETTINGS, 2))
    resumed_presets: Sequence[str] = ("ppo", "rainbow")
    resumed_actors: int = 2
    timed_presets: Sequence[str] = ("ppo-gpu", "rainbow")
    timed_rounds: int = 10
    score: float = 18
    settings: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # by preset
    pytest_flags: Sequence[str] = ()
    benchmark_env: Mapping[str, str] = field(default_factory=dict)


TINY = SHORT | {"env.count": 2, "env.group_size": 1, "env.size": 42, "net.hidden": 16, "algo.rollout_steps": 16}
REHEARSAL = Budget(
    device="cpu",
    steps=96,
    steps_after_resume=32,
    actors={"ppo": 0, "a2c": 0, "impala": 0, "rainbow": 1},  # Ray's start is the dearest part of a tiny run
    resumed_presets=["rainbow"],
    resumed_actors=0,
    timed_presets=["a2c"],
    timed_rounds=1,
    score=-21,
    settings={
        "ppo": TINY,
        "a2c": TINY,
        "impala": TINY | {"algo.batch_envs": 1},
        "rainbow": TINY | {"replay.warmup_steps": 32, "algo.steps_per_update": 16},
        "ppo-gpu": TINY | {"env.max_episode_frames": 80, "layout.actors": 0},
    },
    pytest_flags=["--collect-only"],
    # Compiling for a CPU takes longer than all the rest, and so do threads that spin on a busy machine.
    benchmark_env={"TORCHDYNAMO_DISABLE": "1", "OMP_WAIT_POLICY": "PASSIVE"},
)


class Checks:
    def __init__(self, budget: Budget, folder: Path) -> None:
        self._budget, self._folder = budget, folder

    def stages(self, seconds: float) -> list[Stage]:
        """Steps whose speed is measured run alone. Pong comes last, to have all the time that is left."""
        resumed = self._budget.resumed_presets
        side_by_side: list[Lane] = [
            {"compiled-tests": partial(self.tests, "slow")},
            *({f"{preset}-resumed": partial(self.stop_and_resume, preset)} for preset in resumed),
            *(
                {preset: partial(self.short_run, preset)}
                | ({f"{preset}-on-cpu": partial(self.resume_on_cpu, preset)} if preset in resumed else {})
                for preset in SETTINGS
            ),
            {"gpu-actors": self.gpu_actors},
            {"tests": partial(self.tests, "not slow")},
        ]
        timings = {
            "learner": partial(self.time_learner, ["eager", "bfloat16"]),
            "compiled-learner": partial(self.time_learner, ["compiled"]),
        }
        return [
            Stage(0.12 * seconds, [{"machine": self.machine}, {"one-process": self.one_process}]),
            Stage(0.42 * seconds, side_by_side),
            Stage(0.63 * seconds, [timings]),
            Stage(seconds, [{"pong": self.pong}]),
        ]

    def machine(self, step: Step) -> None:
        step.figures |= {"cores": cores(), "python": platform.python_version(), "driver": _driver()}
        step.figures |= {name: _version(name) for name in LIBRARIES}
        step.python("-c", ASK_TORCH)
        step.figures |= json.loads(re.findall(r"^torch: (.*)", step.output, re.MULTILINE)[-1])
        require(step.figures["card"] or self._budget.device == "cpu", "torch finds no GPU here")

    def one_process(self, step: Step) -> None:
        """Also fills the cache of the actors' compiled loops, which every later actor would compile for itself."""
        self._train(step, "one-process", "a2c", steps=1, actors=0)
        self._finished(step, "one-process", self._budget.device)

    def tests(self, marks: str, step: Step) -> None:
        flags = ["--gpu", "-q", "--tb=short", "-p", "no:cacheprovider", *self._budget.pytest_flags]
        step.python("-m", "pytest", CUDA_TESTS, "-m", marks, *flags)
        step.figures["summary"] = "".join(re.findall(r"^\d.* in [\d.]+s.*", step.output, re.MULTILINE)[-1:])

    def short_run(self, preset: str, step: Step) -> None:
        self._train(step, preset, preset, self._budget.steps, self._budget.actors[preset])
        self._finished(step, preset, self._budget.device)

    def stop_and_resume(self, preset: str, step: Step) -> None:
        parts, whole, budget = f"{preset}-parts", f"{preset}-whole", self._budget
        self._train(
            step, parts, preset, 10**9, budget.resumed_actors, lambda: self._status(parts).get("updates", 0) > 0
        )
        steps = self._resume(step, parts, budget.device, budget.resumed_actors)
        self._train(step, whole, preset, steps, budget.resumed_actors)
        ours, theirs = (self._finished(step, run, budget.device)["weights_sha256"] for run in (whole, parts))
        step.figures["weights_sha256"] = ours
        require(ours == theirs, f"the resumed run ends on other weights: {theirs}")

    def gpu_actors(self, step: Step) -> None:
        """In one process the groups take turns with the GPU, and as actors they share it."""
        budget, hashes = self._budget, set()
        for actors in {0, budget.actors["ppo"]}:
            run, given = f"gpu-actors-{actors}", {"layout.actor_device": budget.device}
            self._train(step, run, "ppo", budget.steps, actors, given=given)
            hashes.add(self._finished(step, run, budget.device)["weights_sha256"])
        require(len(hashes) == 1, "the weights depend on the number of actors")

    def resume_on_cpu(self, preset: str, step: Step) -> None:
        require(self._status(preset).get("state") == "finished", f"needs the checkpoint of the step {preset}")
        self._resume(step, preset, "cpu", actors=0)

    def time_learner(self, variants: Sequence[str], step: Step) -> None:
        budget, rates = self._budget, {}
        flags = ["--presets", *budget.timed_presets, "--variants", *variants, "--rounds", budget.timed_rounds]
        try:
            step.python("-m", "benchmarks.learner", *flags, "--device", budget.device, env=budget.benchmark_env)
        finally:
            for preset, cells in re.findall(r"^\| `(.+)` \|(.+)\|$", step.output, re.MULTILINE):
                rates[preset] = dict(zip(variants, map(int, cells.replace(",", "").split("|")), strict=True))
            step.figures["steps_per_second"] = rates
        require(list(rates) == list(budget.timed_presets), "the benchmark did not print a row for every preset")

    def pong(self, step: Step) -> None:
        budget = self._budget
        flags = ["--preset", "ppo-gpu", "--run-dir", self._folder / "pong", "--stop-at-score", budget.score]
        flags += ["--device", budget.device, *_assignments(budget.settings.get("ppo-gpu", {}))]
        try:
            step.python("-m", "joyride", "train", "pong", *flags)
        finally:  # a run that falls short is the one whose figures are needed
            step.figures |= _figures(self._status("pong")) | progress(self._folder / "pong", budget.score)
        self._finished(step, "pong", budget.device)
        require(step.figures["seconds_to_score"] is not None, f"the run ended below a score of {budget.score}")

    def _train(
        self,
        step: Step,
        run: str,
        preset: str,
        steps: int,
        actors: int,
        stop_when: Callable[[], bool] | None = None,
        given: Mapping[str, object] | None = None,
    ) -> None:
        settings = {**SHORT, **SETTINGS[preset], **self._budget.settings.get(preset, {}), **(given or {})}
        flags = ["--preset", preset, "--run-dir", self._folder / run, "--steps", steps, "--actors", actors]
        flags += ["--device", self._budget.device, *_assignments(settings)]
        step.python("-m", "joyride", "train", "pong", *flags, stop_when=stop_when)

    def _resume(self, step: Step, run: str, device: str, actors: int) -> int:
        """Returns the step at which it ends."""
        before = self._status(run)
        step.figures["resumed_at_steps"] = start = before["agent_steps"]
        flags = ["--steps", start + self._budget.steps_after_resume, "--device", device, "--actors", actors]
        step.python("-m", "joyride", "resume", self._folder / run, *flags)
        after = self._finished(step, run, device)
        require(after["resumed_at_steps"] == start, f"it resumed at step {after['resumed_at_steps']}, not {start}")
        require(after["updates"] > before["updates"], "it learned nothing after the resume")
        return int(after["agent_steps"])

    def _finished(self, step: Step, run: str, device: str) -> dict[str, Any]:
        status = self._status(run)
        step.figures |= _figures(status)
        require_learned_on(device, status, _lines(self._folder / run / "metrics.jsonl"))
        return status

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


def progress(run: Path, score: float) -> dict[str, Any]:
    """When the mean of the last 20 episodes first reached the score, start-up included, and the curve up to there."""
    episodes, rows = _lines(run / "episodes.jsonl"), _lines(run / "metrics.jsonl")
    windows = (episodes[first : first + SCORED_EPISODES] for first in range(len(episodes) - SCORED_EPISODES + 1))
    reached = next((each[-1] for each in windows if statistics.fmean(row["score"] for row in each) >= score), {})
    points = rows[:: -max(1, math.ceil(len(rows) / CURVE_POINTS))][::-1]
    return {
        "score": score,
        "seconds_to_score": reached.get("seconds"),
        "steps_to_score": reached.get("agent_steps"),
        "curve": [{key: row[key] for key in CURVE if key in row} for row in points],
    }


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _figures(status: Mapping[str, Any]) -> dict[str, Any]:
    keys = "device", "agent_steps", "updates", "steps_per_second", "score_last20", "actor_restarts", "shard_restarts"
    return {key: status.get(key) for key in keys}


def _lines(path: Path) -> list[dict[str, Any]]:
    """A killed run may leave half a line at the end."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def _assignments(settings: Mapping[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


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


def _only(stages: Sequence[Stage], names: set[str]) -> list[Stage]:
    return [
        Stage(stage.ends_at, [{name: lane[name] for name in lane if name in names} for lane in stage.lanes])
        for stage in stages
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny budgets")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="for all steps together; default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="these steps, and `machine`")
    options = parser.parse_args(arguments)
    results = Path(os.environ.get("OUT") or "runs") / "gpu.json"
    heading = {"rehearsal": options.rehearse, "started": datetime.now(UTC).isoformat(timespec="seconds")}

    with tempfile.TemporaryDirectory(prefix="joyride-gpu-", ignore_cleanup_errors=True) as folder:
        stages = Checks(REHEARSAL if options.rehearse else Budget(), Path(folder)).stages(60 * options.minutes)
        if options.only:
            names = [name for stage in stages for lane in stage.lanes for name in lane]
            if not set(options.only) <= set(names):
                parser.error(f"--only: the steps are {', '.join(names)}")
            stages = _only(stages, {"machine", *options.only})
        runner = Runner(results, Path(folder), heading)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the steps' own sessions get none of them
            signal.signal(number, lambda *_: runner.cancelled.set())
        failed = runner.run(stages, width=max(2, cores() // 2))
    print(f"Failed: {', '.join(failed)}." if failed else "All steps passed.", f"The results are in {results}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
