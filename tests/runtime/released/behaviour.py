"""What a run folder does, measured through the public API. write.py stores it, and test_released.py measures again."""

import json
import shutil
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import joyride
from joyride.storage.model_file import Model

Arrays = dict[str, NDArray[Any]]
_seen: list[dict[str, Tensor]] = []


def expected_file(run: Path) -> Path:
    return run.with_name(f"{run.name}.npz")


def config_of(run: Path) -> dict[str, Any]:
    return tomllib.loads((run / "config.toml").read_text())


def greedy_actions(run: Path, inputs: Arrays) -> Arrays:
    """`inputs` holds a series of observations, or one series for each key of a Dict."""
    policy = joyride.load(run / "final.safetensors")
    rows = [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    reward = {"reward": 1.0} if config_of(run)["algo"]["name"] == "r2d2" else {}
    return {"actions": np.array([policy.act(row.get("observation", row), greedy=True, **reward) for row in rows])}


def evaluation(run: Path) -> Arrays:
    episodes = 1 if config_of(run)["env"]["kind"] == "atari" else 3
    return {"scores": np.array(joyride.evaluate(run, episodes=episodes)["scores"])}


def recording_loss(batch: Any) -> dict[str, Tensor]:
    if isinstance(batch, joyride.QBatch):
        _seen.append({"online": batch.online(batch.observations)})
    else:
        seen = {name: getattr(batch, name) for name in ("values", "actor_values", "actor_log_probs")}
        if batch.actions.is_floating_point():
            _seen.append(seen | {"mean": batch.policy.mean, "log_deviation": batch.policy.log_std})
        else:
            _seen.append(seen | {"log_probs": batch.policy.log_probs})
    _seen[-1] = {name: tensor.detach().clone() for name, tensor in _seen[-1].items()}
    return batch.default_loss()  # type: ignore[no-any-return]


def takes_loss(run: Path) -> bool:
    """Whether a custom loss can look at the network's outputs."""
    return config_of(run)["algo"]["name"] in ("a2c", "ppo", "dqn")


def network_outputs(run: Path, scratch: Path) -> Arrays:
    """What the final model gives for the first batch of a new run, whose observations follow from the seed."""
    config = config_of(run)
    short = {"steps": 96, "replay.warmup_steps": 64} if "replay" in config else {"steps": 1}
    _seen.clear()
    joyride.train(
        config["env"]["id"],
        config=run / "config.toml",
        settings=short | {"eval.every_steps": 0},
        init_from=run / "final.safetensors",
        loss=recording_loss,
        run_dir=scratch,
        device="cpu",
        quiet=True,
    )
    return {name: tensor.numpy() for name, tensor in _seen[0].items()}


def continuation(run: Path, scratch: Path) -> Arrays:
    """The weights after one more round, or 48 steps with replay, and what was logged on the way."""
    shutil.copytree(run, scratch)
    config = config_of(run)
    steps = config["steps"] + (48 if "replay" in config else 1)
    result = joyride.resume(scratch, steps=steps, actors=0, device="cpu", quiet=True)
    weights = Model.load(scratch / "final.safetensors").weights
    arrays = {f"weights/{name}": array for name, array in weights.arrays.items()}
    arrays["updates"] = np.array(result.updates)
    for log, keys in (("episodes", ("score", "length")), ("metrics", ("loss", "icm_forward_loss", "replay_size"))):
        added = (scratch / f"{log}.jsonl").read_text().removeprefix((run / f"{log}.jsonl").read_text())
        rows = [json.loads(line) for line in added.splitlines()]
        arrays |= {f"{log}/{key}": np.array([row[key] for row in rows if key in row]) for key in keys}
    return arrays
