"""Trains on the tasks of examples/memory.py, with and without an LSTM, and prints each model's score and steps.

CartPole is evaluated every 10k steps, and ends once that is nearly perfect. Its best model then plays new episodes.

On Cue, the final model plays 400 episodes. Both tasks have a stack of 1, and the networks have 64 units.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import joyride
from joyride.config.layers import Layer

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TASKS = {"cue": "examples.memory:Cue", "cartpole": "examples.memory:cart_pole_without_velocities"}
EPISODES = {"cue": 400, "cartpole": 20}
_SIZES = {"env.count": 16, "env.group_size": 16, "net.hidden": 64, "net.recurrent": "lstm", "net.recurrent_size": 64}
_SIZES |= {"net.normalize_vectors": True}
_OTHERS = _SIZES | {"algo.rollout_steps": 16, "algo.optimizer": "adam", "algo.lr": 3e-3, "algo.max_grad_norm": 1}
_ACTOR_CRITIC = _OTHERS | {"algo.optimizer_eps": 1e-5, "algo.entropy_weight": 0.05, "algo.gae_lambda": 0.8}


def _example(name: str) -> dict[str, Any]:
    return dict(Layer.of(name, tomllib.loads((EXAMPLES / name).read_text())).values)


# The settings, and each task's budget.
AGENTS = {
    "ppo-lstm": (_example("memory-ppo.toml"), {"cue": 30_000, "cartpole": 150_000}),
    "r2d2": (_example("memory-r2d2.toml"), {"cue": 30_000, "cartpole": 150_000}),
    "a2c": (_ACTOR_CRITIC | {"preset": "a2c"}, {"cue": 80_000}),
    "impala": (_ACTOR_CRITIC | {"preset": "impala"}, {"cue": 80_000}),
    "pqn": (_OTHERS | {"preset": "pqn"}, {"cue": 30_000}),
}


def _stop_when_solved(event: joyride.Event) -> None:
    if event.kind == "evaluation" and event.metrics["mean"] >= 490:
        event.stop()


def score_and_steps(agent: str, task: str, has_memory: bool, seed: int) -> tuple[float, int]:
    given, budgets = AGENTS[agent]
    settings = given | {"steps": budgets[task], "seed": seed, "learner.threads": 1}
    settings["eval.every_steps"] = 10_000 if task == "cartpole" else 0
    if not has_memory:
        del settings["net.recurrent_size"]
        settings["net.recurrent"] = None
    with tempfile.TemporaryDirectory() as folder:
        run = joyride.train(
            TASKS[task], settings=settings, run_dir=folder, actors=0, quiet=True, callback=_stop_when_solved
        )
        return joyride.evaluate(folder, episodes=EPISODES[task])["mean"], run.agent_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--memory", nargs="+", choices=["with", "without"], default=["with", "without"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    for agent in options.agents:
        for task in (task for task in options.tasks if task in AGENTS[agent][1]):
            for memory in options.memory:
                runs = (score_and_steps(agent, task, memory == "with", seed) for seed in options.seeds)
                scores = [f"{score:.4g} ({steps // 1000}k)" for score, steps in runs]
                print(f"| `{agent}` | {task} | {memory} |", " | ".join(scores), "|", flush=True)


if __name__ == "__main__":
    main()
