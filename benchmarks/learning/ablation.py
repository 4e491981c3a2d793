"""Runs ICM and DrQ with and without, on five seeds of a task that suits each, and prints a table.

python -m benchmarks.learning.ablation icm drq drq-dqn
python -m benchmarks.learning.ablation icm-chase --seeds 1

A score is the mean of the episodes that ended in the last fifth of a run. The tasks, budgets and weights were chosen
on other seeds than these.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import joyride

SHARED = {"eval.every_steps": 0, "learner.threads": 1}
ICM = {"algo.bonus": "icm"}
DRQ = {"drq.enabled": True}
PPO_CHASE = {"env": "examples.chase:Chase", "config": "examples/chase.toml", "steps": "20k"}
Q_CHASE = {"env.size": 32, "env.stack": 1, "net.normalize_pixels": False, "algo.gamma": 0.9, "algo.n_step": 1}
Q_CHASE |= {"replay.warmup_steps": 1000, "algo.target_every_steps": 250, "algo.lr": 1e-3}
Q_CHASE |= {"algo.epsilon": {"start": 1, "end": 0.05, "over_steps": 5000}}

# Each study is the arguments of joyride.train, and the settings of each variant.
STUDIES: dict[str, tuple[dict[str, Any], dict[str, dict[str, Any]]]] = {
    "icm": ({"env": "MountainCar-v0", "steps": "60k"}, {"without": {}, "ICM": ICM}),
    "icm-chase": (PPO_CHASE, {"without": {}, "ICM": ICM}),
    "drq": (PPO_CHASE, {"without": {}, "DrQ": DRQ, "DrAC": DRQ | {"drq.mode": "drac"}}),
    "drq-dqn": (
        {"env": "examples.chase:Chase", "preset": "dqn-fast", "steps": "25k"},
        {"without": Q_CHASE, "DrQ": Q_CHASE | DRQ},
    ),
}


def late_score(arguments: dict[str, Any], settings: dict[str, Any], seed: int) -> float:
    """The mean score of the episodes that ended in the last fifth of a run."""
    with tempfile.TemporaryDirectory() as folder:
        result = joyride.train(**arguments, settings=SHARED | settings, seed=seed, run_dir=folder, actors=0, quiet=True)
        episodes = [json.loads(line) for line in Path(folder, "episodes.jsonl").read_text().splitlines()]
    return statistics.mean(each["score"] for each in episodes if each["agent_steps"] > 0.8 * result.agent_steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--variants", nargs="+", metavar="NAME", help="by default, all")
    options = parser.parse_args()
    for study in options.studies:
        arguments, variants = STUDIES[study]
        for name, settings in variants.items():
            if options.variants and name not in options.variants:
                continue
            scores = [late_score(arguments, settings, seed) for seed in options.seeds]
            spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
            cells = [study, name, *(f"{score:.2f}" for score in scores), f"{statistics.mean(scores):.2f}{spread}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
