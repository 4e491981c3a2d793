"""Checks that the working tree still trains as the commits did that made the curves in benchmarks/curves/.

    python -m benchmarks.learning.check_curves [FILE ...]

It runs each curve's command for 2,048 steps under both, and compares weights and logs as same_weights.py does.
A longer warm-up is cut to half of those steps. It exits with 1 if they differ, or if either side cannot run.
"""

import argparse
import contextlib
import itertools
import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks.learning.baselines import AS_RECORDED, recorded_curves
from benchmarks.peers.sides import config_of
from joyride.config.files import read_assignments
from tests.oracles import same_weights
from tests.oracles.same_weights_cases import Case, case, variant

STEPS = 2048


def origin(curve: Path) -> tuple[str, Case]:
    """The commit that a curve names, and a short run of its command, with any warm-up cut to leave updates."""
    (_, commit), command = (shlex.split(line.removeprefix("#")) for line in curve.read_text().splitlines()[:2])
    env, preset = command[2], command[command.index("--preset") + 1]
    settings = read_assignments([value for flag, value in itertools.pairwise(command) if flag == "--set"])
    config = config_of(env, preset, settings)
    if config.algo.replay_spec and config.replay.warmup_steps >= STEPS:
        settings["replay.warmup_steps"] = STEPS // 2
    return commit, case(env, preset, STEPS, settings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("curves", metavar="FILE", type=Path, nargs="*", default=recorded_curves())
    curves = parser.parse_args().curves
    origins = [origin(curve) for curve in curves]
    with tempfile.TemporaryDirectory() as folder:
        then = (outcome for commit, run in origins for outcome in same_weights.run_commit(commit, [run], Path(folder)))
        todays = [variant(origin(curve)[1], AS_RECORDED.get(curve.parent.name, {})) for curve in curves]
        with contextlib.closing(same_weights.run_cases(todays, Path(folder))) as now:
            return same_weights.report([curve.stem for curve in curves], then, now, needs_old=True)


if __name__ == "__main__":
    sys.exit(main())
