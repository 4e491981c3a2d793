"""Trains on the tasks of examples/memory.py, with and without an LSTM, and prints each final model's mean score."""

import argparse
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import joyride
from joyride.config.layers import Layer

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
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


def final_score(agent: str, task: str, has_memory: bool, seed: int) -> float:
    given, budgets = AGENTS[agent]
    settings = given | {"steps": budgets[task], "seed": seed, "eval.every_steps": 0, "learner.threads": 1}
    if not has_memory:
        del settings["net.recurrent_size"]
        settings["net.recurrent"] = None
    with tempfile.TemporaryDirectory() as folder:
        joyride.train(TASKS[task], settings=settings, run_dir=folder, actors=0, quiet=True)
        model = Path(folder) / "final.safetensors"
        return float(joyride.evaluate(model, episodes=EPISODES[task], allow_import=True)["mean"])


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
                scores = [f"{final_score(agent, task, memory == 'with', seed):.4g}" for seed in options.seeds]
                print(f"| `{agent}` | {task} | {memory} |", " | ".join(scores), "|", flush=True)


if __name__ == "__main__":
    main()
