"""The share of a run's time that goes to waiting for evaluation, with one evaluator and with the default number.

    python -m benchmarks.speed.evaluation_wait

A step sleeps instead of computing, as if each process had a core of its own.
"""

import argparse
import socket
import tempfile
import time
import urllib.request
from typing import Any

import gymnasium
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import joyride
from joyride.core.spaces import Array

STEP_SECONDS, EPISODE_STEPS, ACTORS = 0.01, 500, 4
# As 30 actors do by default with episodes of 2,000 steps, training keeps two and a half evaluators busy.
SETTINGS = {"env.count": ACTORS, "env.group_size": 1, "algo.rollout_steps": 100, "net.hidden": 8, "learner.threads": 1}
SETTINGS |= {"eval.every_steps": 3200, "eval.episodes": 4}


class Long(gymnasium.Env[Array, np.int64]):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        time.sleep(STEP_SECONDS)
        self.steps += 1
        return np.zeros(1, np.float32), float(action), self.steps == EPISODE_STEPS, False, {}


def measure(evaluators: int | None, steps: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    metrics: dict[str, float] = {}

    def scrape(event: joyride.Event) -> None:
        if event.kind == "checkpoint":  # the last comes after the last evaluation
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}") as page:
                families = text_string_to_metric_families(page.read().decode())
            metrics.update({sample.name: sample.value for family in families for sample in family.samples})

    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        joyride.train(
            "benchmarks.speed.evaluation_wait:Long",
            "a2c",
            settings=SETTINGS | {"layout.evaluators": evaluators},
            steps=steps,
            run_dir=folder,
            actors=ACTORS,
            metrics_port=port,
            callback=scrape,
            quiet=True,
        )
        seconds = time.monotonic() - started
    count, waited = metrics["joyride_evaluators"], metrics["joyride_evaluation_wait_seconds_total"]
    print(f"| {evaluators or 'default'} | {count:.0f} | {seconds:.0f} s | {waited / seconds:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=96_000)
    steps = parser.parse_args().steps
    print("| `layout.evaluators` | Evaluators at the end | Whole run | Waiting for evaluation |")
    for evaluators in (None, 1):
        measure(evaluators, steps)


if __name__ == "__main__":
    main()
