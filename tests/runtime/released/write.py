"""Adds the run folders and expected outputs that are missing, as a released commit makes them. It replaces nothing.

python -m tests.runtime.released.write 94e5630 format-1
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import joyride
from benchmarks import frozen
from tests.runtime.released import behaviour, envs

DOTS, MIXED, MIXED_BOX = (f"{envs.__name__}:{name}" for name in ("Dots", "MixedDots", "MixedDotsWithBoxActions"))
SHARED = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.lr": 0.003, "net.hidden": 16}
SHARED |= {"net.init": "kaiming", "learner.threads": 1, "eval.every_steps": 0, "checkpoint.keep": 1, "steps": 320}
# The last feature map is 3 × 4 × 5 channels, so the order of flattening matters.
IMAGES = {"env.size": [9, 11], "env.stack": 2, "net.encoder": "convolutions"}
IMAGES |= {"net.convolutions": [{"channels": 4, "kernel": 3, "stride": 2}, {"channels": 5, "kernel": 2}]}
PPO = {"algo.minibatch_size": 16, "algo.epochs": 2}
DQN = {"replay.capacity": 256, "replay.warmup_steps": 64, "algo.steps_per_update": 8, "algo.minibatch_size": 16}
DQN |= {"algo.target_every_steps": 170}  # the checkpoint's target network is old, and is refreshed after the resume
ASYNC = {"algo.pacing": "free", "algo.batch_envs": 2}
ICM = {"icm.enabled": True, "icm.features": 2, "icm.bonus_weight": 1, "algo.normalize_rewards": True}
ICM_BUFFER = {"icm.batch_size": 16, "icm.steps_per_update": 16, "icm.capacity": 128}
NORMALIZED = {"net.normalize_pixels": True, "net.normalize_vectors": True}
C51 = {"algo.atoms": 7, "algo.value_min": -4, "algo.value_max": 4, "net.hidden": 12}
ONE_CONVOLUTION = {"net.convolutions": [{"channels": 2, "kernel": 5, "stride": 4}]}  # as ICM's layers are wide
RUNS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "ppo-image": (DOTS, "ppo", IMAGES | PPO | {"net.shared": False, "net.layer_norm": True, "algo.policy_lag": 1}),
    "ppo-learned-std-icm": (f"{envs.__name__}:VectorDotsWithBoxActions", "ppo", PPO | ICM | ICM_BUFFER),
    "ppo-mixed-normalized": (MIXED_BOX, "ppo", IMAGES | PPO | NORMALIZED | {"net.activation": "tanh"}),
    "impala-mixed-state-std": (MIXED_BOX, "impala", IMAGES | ASYNC | {"net.deviation": "state", "algo.lr": 3e-4}),
    "a2c-muon": ("CartPole-v1", "a2c", {"algo.optimizer": "muon", "net.activation": "tanh"}),
    "rainbow-image": (DOTS, "rainbow", IMAGES | DQN | C51 | {"net.normalize_pixels": True}),
    "dqn-mixed-async-icm": (
        MIXED,
        "dqn",
        IMAGES | ONE_CONVOLUTION | DQN | ASYNC | ICM | NORMALIZED | {"algo.epsilon": 0.4, "algo.epsilon_ladder": 2},
    ),
}

VECTOR_BOX, TINY = f"{envs.__name__}:VectorDotsWithBoxActions", {"net.hidden": 8}
LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 4}
UNTIMED_DQN = {key: value for key, value in DQN.items() if key != "algo.target_every_steps"}
SEQUENCES = {"algo.sequence_length": 8, "algo.burn_in": 2, "algo.minibatch_size": 4, "algo.target_every_updates": 20}
SEQUENCES |= {"algo.batch_envs": 2, "net.stream_hidden": 4, "algo.n_step": 2}
FORMAT_2: dict[str, tuple[str, str, dict[str, Any]]] = {
    "qr-dqn-cartpole": ("CartPole-v1", "qr-dqn", DQN | TINY | {"algo.quantiles": 5}),
    "iqn-cartpole": ("CartPole-v1", "iqn", DQN | TINY),
    "pqn-cartpole": ("CartPole-v1", "pqn", PPO | TINY),
    "r2d2-cartpole": ("CartPole-v1", "r2d2", UNTIMED_DQN | TINY | LSTM | SEQUENCES),
    "sac-box": (VECTOR_BOX, "sac", UNTIMED_DQN | TINY | {"algo.random_steps": 64}),
    "ppo-grid-lstm": (DOTS, "ppo-grid", PPO | TINY | LSTM | ONE_CONVOLUTION | {"net.encoder": "convolutions"}),
    "a2c-normalized-icm": ("CartPole-v1", "a2c", TINY | ICM_BUFFER | {"icm.enabled": True, "icm.features": 2}),
}
FORMAT_3: dict[str, tuple[str, str, dict[str, Any]]] = {
    "ppo-vector-icm": ("CartPole-v1", "ppo-vector", PPO | TINY | ICM_BUFFER | {"icm.enabled": True, "icm.features": 2}),
    "rainbow-cartpole": ("CartPole-v1", "rainbow", DQN | TINY | {"algo.atoms": 7}),
    "r2d2-cartpole": FORMAT_2["r2d2-cartpole"],
    "sac-box": FORMAT_2["sac-box"],
}


def runs_of(format_name: str) -> dict[str, tuple[str, str, dict[str, Any]]]:
    if format_name == "format-2":
        return with_segments() | FORMAT_2
    return {"format-1": RUNS, "format-3": FORMAT_3}[format_name]


def with_segments() -> dict[str, tuple[str, str, dict[str, Any]]]:
    """Format 2 adds replay's segment files, which are made tiny here."""
    from joyride.replay import shard
    from joyride.storage import saved_replay

    shard.PAGE_BYTES, saved_replay.SEGMENT_BYTES = 1000, 3000
    env, preset, settings = RUNS["rainbow-image"]
    return {"rainbow-segments": (env, preset, settings | {"layout.shards": 2, "checkpoint.every_steps": 128})}


def inputs_for(run: Path) -> behaviour.Arrays:
    env, count = behaviour.config_of(run)["env"], 64
    if env["kind"] == "atari":
        return {
            "observation": np.random.default_rng(0).integers(256, size=(count, env["stack"], *env["size"]), dtype="u1")
        }
    name = env["id"].rpartition(":")[2]
    instance = getattr(envs, name)() if ":" in env["id"] else gymnasium.make(name)
    instance.action_space.seed(0)
    seen = [instance.reset(seed=0)[0]]
    while len(seen) < count:
        seen.append(instance.step(instance.action_space.sample())[0] if len(seen) % 8 else instance.reset()[0])
    rows = [each if isinstance(each, dict) else {"observation": each} for each in seen]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def main(commit: str, format_name: str) -> None:
    if not Path(joyride.__file__).is_relative_to(frozen.install(commit)):
        assert os.environ.get("PYTHONPATH") != str(frozen.install(commit)), f"{joyride.__file__} shadows {commit}"
        os.execve(sys.executable, sys.orig_argv, frozen.environment(commit))
    folder = Path(__file__).parent / format_name
    folder.mkdir(exist_ok=True)
    for name, (env, preset, settings) in runs_of(format_name).items():
        if not (folder / name).exists():
            run = Path(tempfile.mkdtemp(), name)  # a checkpoint states where it was written
            joyride.train(env, preset, settings=SHARED | settings, run_dir=run, actors=0, device="cpu", quiet=True)
            for file in ("imports.json", "command.json", "provenance.json"):  # of the machine, and of code that changes
                (run / file).unlink(missing_ok=True)
            shutil.rmtree(run / "code", ignore_errors=True)
            shutil.move(run, folder / name)
    for run in folder.iterdir():
        if run.is_dir() and not behaviour.expected_file(run).exists():
            with tempfile.TemporaryDirectory() as scratch:
                parts = {
                    "inputs": (inputs := inputs_for(run)),
                    "greedy": behaviour.greedy_actions(run, inputs),
                    "evaluation": behaviour.evaluation(run),
                    "outputs": behaviour.network_outputs(run, Path(scratch, "new"))
                    if behaviour.takes_loss(run)
                    else {},
                    "continuation": behaviour.continuation(run, Path(scratch, "resumed")),
                }
            arrays = {f"{part}/{name}": array for part, named in parts.items() for name, array in named.items()}
            np.savez_compressed(behaviour.expected_file(run), allow_pickle=False, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
