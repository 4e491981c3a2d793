"""Counts what the host launches for one update, with and without CUDA graphs, on the simulated GPU."""

from typing import Any

from benchmarks.speed.learner import config_of, rounds_of
from tests.simulated_gpu.simulation import simulated_gpu

# Smaller tensors, with the same layers and the same number of updates in a round.
SMALL = {"layout.device": "cuda", "env.size": 52, "net.hidden": 32, "learner.threads": 1}
PRESETS: dict[str, dict[str, Any]] = {
    "ppo-gpu": {"env.count": 2, "algo.minibatch_size": 16},
    "ppo": {"algo.rollout_steps": 8, "algo.minibatch_size": 16},
    "a2c": {},
    "dqn": {"algo.minibatch_size": 4},
    "rainbow": {"algo.minibatch_size": 4},
    "btr": {"algo.minibatch_size": 4, "net.resnet_channels": [4, 4, 4]},
}


def launches(preset: str, graphs: bool) -> float:
    with simulated_gpu() as gpu:
        context, learn = rounds_of(config_of(preset, SMALL | PRESETS[preset] | {"learner.graphs": graphs}))
        index = 0
        while context.updates < 3:  # until the graph is captured
            learn(index)
            index += 1
        before, updates = gpu.counts.copy(), context.updates
        learn(index)
        counts = gpu.counts - before
    return (counts.operators.total() + counts.replays.total()) / (context.updates - updates)


def main() -> None:
    print("| Preset | With `learner.graphs=false` | With graphs |\n|---|---|---|")
    for preset in PRESETS:
        print(f"| `{preset}` | {launches(preset, False):,.0f} | {launches(preset, True):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
