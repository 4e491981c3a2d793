"""Trains rl_games' PPO on EnvPool with the hyperparameters of one of Joyride's presets, until it is stopped.

benchmarks/peers/sides.py starts it, and reads the same progress lines from it as from a Joyride run.
"""

import argparse
import json
import tomllib
from pathlib import Path
from typing import Any

from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_COMPILE_MODES = {"rl_games": False, "rl_games-compiled": "default", "rl_games-graphs": "reduce-overhead"}


class Progress(AlgoObserver):
    def __init__(self, path: Path) -> None:
        self._path, self._updates = path, 0

    def after_init(self, algo: Any) -> None:
        self._algo = algo
        algo.optimizer.register_step_post_hook(self._count_update)

    def _count_update(self, *_: Any) -> None:
        self._updates += 1

    def after_print_stats(self, *_: Any) -> None:
        with self._path.open("a") as file:
            print(json.dumps({"agent_steps": self._algo.frame, "updates": self._updates}), file=file)


def envpool_name(game: str) -> str:
    return f"{game.title().replace('_', '')}-v5"


def parameters(config: dict[str, Any], folder: Path, arrangement: str, cores: int) -> dict[str, Any]:
    on_gpu, count = config["layout"]["device"] == "cuda", config["env"]["count"]
    envpool = {"env_name": envpool_name(config["env"]["id"]), "env_type": "gymnasium", "episodic_life": True}
    envpool["num_threads"] = min(count, cores)  # it would count cores that a container may not use
    algo, layer = config["algo"], {"activation": "relu", "initializer": {"name": "default"}}
    convolutions = [{"filters": c, "kernel_size": k, "strides": s, "padding": 0} for c, k, s in _NATURE]
    network = {"name": "actor_critic", "separate": False, "space": {"discrete": None}, "mlp": layer | {"units": [512]}}
    network["cnn"] = layer | {"type": "conv2d", "permute_input": False, "convs": convolutions}
    settings = {
        "name": "benchmark",
        "train_dir": str(folder),
        "device": "cuda:0" if on_gpu else "cpu",
        "torch_compile": _COMPILE_MODES[arrangement],
        "mixed_precision": False,
        "env_name": "envpool",
        "env_config": envpool,
        "num_actors": count,
        "horizon_length": algo["rollout_steps"],
        "minibatch_size": algo["minibatch_size"],
        "mini_epochs": algo["epochs"],
        "reward_shaper": {"min_val": -1, "max_val": 1},
        "normalize_input": False,
        "normalize_advantage": True,
        "gamma": algo["gamma"],
        "tau": algo["gae_lambda"],
        "learning_rate": algo["lr"]["start"],
        "lr_schedule": None,
        "truncate_grads": True,
        "grad_norm": algo["max_grad_norm"],
        "entropy_coef": algo["entropy_weight"],
        "critic_coef": 2 * algo["value_weight"],  # it halves the value loss
        "e_clip": algo["clip"],
        "clip_value": algo["clip_value"],
        "save_best_after": 10**9,  # so that no checkpoint is timed
    }
    kinds = {"algo": {"name": "a2c_discrete"}, "model": {"name": "discrete_a2c"}}
    threads = "auto" if on_gpu else cores  # its own choice leaves the cores to the emulators
    return {"params": kinds | {"seed": 1, "torch_threads": threads, "network": network, "config": settings}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="what `joyride train --dry-run` printed")
    parser.add_argument("progress", type=Path)
    parser.add_argument("arrangement", choices=_COMPILE_MODES)
    parser.add_argument("cores", type=int)
    options = parser.parse_args()
    config = tomllib.loads(options.config.read_text())
    runner = Runner(Progress(options.progress))  # which turns on TF32 and cuDNN's autotuning
    runner.load(parameters(config, options.progress.parent, options.arrangement, options.cores))
    runner.run({"train": True})


if __name__ == "__main__":
    main()
