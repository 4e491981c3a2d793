"""Runs the whole product on a real GPU, in under 8 minutes, and writes one file of results.

    make gpu [ARGS="--only pong --minutes 20"]
    make gpu ARGS=--rehearse    # the same steps on the CPU, with tiny budgets

The steps, and what they check:

    ppo, rainbow, sac, ...   Each built-in algorithm trains and evaluates with its policy on the card, as do recurrent,
                             masked and Gaussian policies, DrQ and ICM.
    NAME-eager               learner.graphs=false ends on the same bits. IMPALA is asynchronous, and is left out.
    NAME-2-workers, NAME-3-workers, NAME-ray-actors, NAME-resumed
                             Stepping processes, Ray actors, and a stop and resume change no bit of ppo or rainbow.
    NAME-on-cpu              A GPU's checkpoint resumes on the CPU.
    compiled                 A run with learner.compile trains.
    tests, compiled-tests    The tests that need a card pass.
    PRESET-memory            From a run's second quarter to its last, neither host nor GPU memory grows by over 64 MB.
    updates                  An update's time, as a graph and eagerly.
    pong                     The seconds until ppo-gpu has a mean of 18 over 20 episodes, without sticky actions.
    speed                    benchmarks.peers.versus, with short windows, two layouts and one arrangement of each peer.

A run that warns of a failed capture fails its step. The other steps go on, and the exit status is then 1.
After each step, gpu.json is rewritten with the card, the versions and the figures, in the folder $OUT or else in runs.

`make gpu` installs nothing, so it works offline. It uses .venv, or any PYTHON= with pytest and Joyride's dependencies.
A rehearsal leaves out the CUDA tests and torch.compile.
"""

import argparse
import signal
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.gpu.budget import REHEARSAL, Budget
from benchmarks.gpu.checks import Checks
from benchmarks.gpu.steps import Runner, Stage, results_folder
from joyride.core.machine import usable_cpus

MINUTES = 7.7  # leaves room to start, and to end a step that overruns
LAYOUTS = {
    "2-workers": {"layout.env_workers": 2},
    "3-workers": {"layout.env_workers": 3},
    "ray-actors": {"layout.actors": 2},
}


def stages_of(budget: Budget, folder: Path, seconds: float) -> list[Stage]:
    """Steps whose speed is measured run alone. Of those that run side by side, the longest start first."""
    checks = Checks(budget, folder)
    steps = {
        "compiled-tests": partial(checks.tests, "slow"),
        "compiled": partial(checks.trains_with, "ppo", {"learner.compile": True}),
        **{f"{family}-resumed": partial(checks.stop_and_resume, family) for family in budget.across_layouts},
        **{family: partial(checks.trains, family) for family in budget.families},
        **{f"{preset}-memory": partial(checks.flat_memory, preset) for preset in budget.memory_steps},
        "tests": partial(checks.tests, "not slow"),
    }
    for family in budget.across_layouts:
        steps |= {f"{family}-{name}": partial(checks.same_bits, family, given) for name, given in LAYOUTS.items()}
        steps[f"{family}-on-cpu"] = partial(checks.resume_on_cpu, family)
    for family in budget.against_eager:
        steps[f"{family}-eager"] = partial(checks.same_bits, family, {"learner.graphs": False})
    return [
        Stage(0.15 * seconds, [{"machine": checks.machine}, {"kernels": checks.kernels}]),
        Stage(0.36 * seconds, [{name: step} for name, step in steps.items()]),
        Stage(0.45 * seconds, [{"updates": checks.time_updates}]),
        Stage(0.60 * seconds, [{"pong": checks.pong}]),
        Stage(seconds, [{"speed": checks.speed}]),
    ]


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
    parser.add_argument("--jobs", type=int, default=max(2, 3 * usable_cpus() // 4), help="steps that run side by side")
    options = parser.parse_args(arguments)
    results = results_folder() / "gpu.json"
    heading = {"rehearsal": options.rehearse, "started": datetime.now(UTC).isoformat(timespec="seconds")}

    with tempfile.TemporaryDirectory(prefix="joyride-gpu-", ignore_cleanup_errors=True) as folder:
        stages = stages_of(REHEARSAL if options.rehearse else Budget(), Path(folder), 60 * options.minutes)
        if options.only:
            names = [name for stage in stages for lane in stage.lanes for name in lane]
            if not set(options.only) <= set(names):
                parser.error(f"--only: the steps are {', '.join(names)}")
            stages = _only(stages, {"machine", *options.only})
        runner = Runner(results, Path(folder), heading)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the steps' own sessions get none of them
            signal.signal(number, lambda *_: runner.cancelled.set())
        failed = runner.run(stages, width=options.jobs)
    print(f"Failed: {', '.join(failed)}." if failed else "All steps passed.", f"The results are in {results}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
