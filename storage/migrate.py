"""Turns a stored config, state or model description into today's form. Nothing else knows that there were others.

Every reader calls one of these pure functions first, with the format that its file states.

- A setting is new, or its default changes: give the value that earlier runs had in `_BEFORE_4`.
- A setting is renamed: add it to `config/keys.py`, which serves old files and old commands alike.
- A checkpoint has a new or renamed entry: fill it in, or rename it, in `state`.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from ..config.keys import current_settings
from ..core.errors import InputError
from ..core.experience import State

FORMAT_VERSION = 4  # of run folders, checkpoints and model files

# What runs of formats 1 to 3 had, where that is not today's default.
_BEFORE_4: dict[str, Any] = {
    "env.wrappers": [],
    "env.vectorized": False,
    "env.fire_on_life_loss": False,
    "net.freeze": [],
    "algo.c51_priority": "kl",
    "algo.priority_offset": 0.0,
}

# What the first release did, for the settings that came after it.
_FIRST_RELEASE = {
    "env.actions": "discrete",
    "env.action_heads": "joint",
    "env.action_mask": False,
    "env.observation": "auto",
    "env.resize": "area",
    "net.normalize_vectors": False,
    "net.scale_pixels": True,
    "net.stream_hidden": [],
    "algo.adam_betas": [0.9, 0.999],
    "algo.munchausen": False,
    "algo.normalize_rewards": False,
    "algo.random_env_steps": 0,
    "algo.rmsprop_start": 1.0,
    "algo.target_tau": 1.0,
    "algo.vtrace": False,
    "drq.enabled": False,
    "eval.best_by": "evaluation",
}


def refuse_newer(version: int, source: object) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{source} has format {version}, newer than this Joyride reads; upgrade Joyride")


def config(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Takes and gives flat `section.key` settings. A config that is already in today's form stays as it is."""
    if version == FORMAT_VERSION:
        return dict(stored)
    values: dict[str, Any] = {}
    for key, value in stored.items():
        values |= current_settings(key, value)
    if values.get("algo.bonus") is None:  # from `icm.enabled`, which every run stored
        values.pop("algo.bonus", None)
    if version < 3:
        values = _with_explicit_reading(_old_values(values) | values, values.get("env.kind"))
    return _BEFORE_4 | values


def _with_explicit_reading(settings: Mapping[str, Any], kind: str | None) -> dict[str, Any]:
    """Outside Atari, a stored `auto` took `uint8` planes for images as they were, and all else for a vector."""
    if settings.get("env.observation") != "auto" or kind in (None, "atari"):
        return dict(settings)
    return {**settings, "env.observation": "vector" if kind == "vector" else "uint8_image"}


def _old_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What a run of format 1 or 2 had for the settings that it does not store. Those without effect are dropped later.

    Such a run stores every setting of its time that had an effect, but for those that were None by default.
    """
    values: dict[str, Any] = {
        "env.action_range": [-1.0, 1.0],
        "net.relative_floor": False,
        "algo.clamp_rewards": True,
        "bonus.balance": False,
    }
    if "env.observation" not in stored:
        values |= _FIRST_RELEASE
    return values


def command(stored: State, kind: str | None) -> State:
    """What the command that began a run chose. It states no format, and today's names stay as they are.

    `kind` is the run's `env.kind`.
    """
    settings: dict[str, Any] = {}
    for key, value in stored["settings"].items():
        settings |= current_settings(key, value)
    return stored | {"settings": _with_explicit_reading(settings, kind)}


def provenance(record: State, read_copy: Callable[[str, str], bytes | None]) -> State:
    """A record of a run's code. `read_copy` gives the run's copy of a module, by its name and its stored digest."""
    record = {"detail": int(record.get("objects", False))} | record
    if "format" in record:
        return record
    # Earlier digests were of syntax trees and variables, and left out some files. Of a notebook they kept other text.
    copies = {name: read_copy(name, digest) for name, digest in record["code"].items()}
    code = {
        name: hashlib.sha256(text).hexdigest()
        for name, text in copies.items()
        if text is not None and not name.startswith("__main__.")
    }
    return record | {"format": FORMAT_VERSION, "code": code, "complete": not record["code"]}


def manifest(stored: State) -> State:
    """A checkpoint's manifest. It keeps its format, which is that of the state too."""
    if stored["format"] >= 3:
        return stored
    return {"previous": None, "damaged": [], "run_id": None} | stored


def marker(stored: State) -> State:
    """A run folder's run.json. It keeps its format, which is that of config.toml too."""
    if stored["joyride_format"] >= 3:
        return stored
    return stored | {"anonymous_checkpoints": True}


def status(stored: State, checkpoint_seconds: float) -> State:
    """The first release does not state the step of its last checkpoint, but it was due after `checkpoint_seconds`."""
    if not stored or "checkpoint_steps" in stored:
        return stored
    was_early = stored.get("state") == "running" and stored.get("seconds", 0) < checkpoint_seconds
    return stored | {"checkpoint_steps": None if was_early else stored.get("agent_steps", 0)}


def health(stored_status: State) -> Any:
    """The verdicts in a status. Before format 4 there were none, but the error tells if the run diverged."""
    if "health" in stored_status:
        return stored_status["health"]
    error = str(stored_status.get("error"))
    return [{"code": "diverged", "message": error}] if error.startswith("training diverged") else []


def state(stored: State, version: int) -> State:
    """A checkpoint's state."""
    if version == FORMAT_VERSION:
        return stored
    state: State = _copied(stored)
    state["config"] = config(state["config"], version)
    if version < 3:
        _state_to_3(state)
    _rename(state["training"]["learner"], "curiosity", "bonus")
    _rename(state["training"]["learner"], "curiosity_buffer", "bonus_buffer")
    state["diagnostics"] = None
    state["judge"] = {"verdicts": []}
    episode_stats = state["recorder"]["episode_stats"]
    episode_stats["overdue"] = [[env, 0] for env in episode_stats["overdue"]]
    return state


def _state_to_3(state: State) -> None:
    state["spaces"] = _spaces(state["spaces"])
    state.setdefault("raw_spaces", None)
    state.setdefault("device", None)

    pool = state["pool"]
    _rename(pool, "played", "collected")
    for journal in pool["journals"]:
        journal.setdefault("policy_state", {})
        if journal["snapshot"]:
            _group_to_3(journal["snapshot"]["group"])

    evaluations = state["evaluations"]
    evaluations.setdefault("best_training_score", None)
    evaluations |= {"fresh_score": None, "is_confirming": False}

    recorder = state["recorder"]
    _rename(recorder, "scoreboard", "episode_stats")
    _rename(recorder, "pace", "throughput")
    recorder["episode_stats"].setdefault("recent_infos", [])
    recorder["episode_stats"] |= {
        "has_begun": False,
        "starts": [],
        "uncounted": [],
        "overdue": [],
        "longest": 0,
        "overflow_score": None,
        "in_order": len(recorder["episode_stats"]["recent"]),
    }

    _rename(state["training"], "tally", "counters")
    _learner_to_3(state["training"]["learner"], state["config"])


def _group_to_3(group: State) -> None:
    group.setdefault("previous_actions", 0)  # no policy of the first release reads these two
    group.setdefault("previous_rewards", 0)
    for environment in group["environments"]:
        _rename(environment, "held", "last_action")
        if emulator := environment.get("emulator"):
            environment["emulator"] = {"state": emulator, "seed": 0, "start": emulator, "history": b""}


def _learner_to_3(learner: State, settings: Mapping[str, Any]) -> None:
    learner.setdefault("modules", {})
    learner.setdefault("module_targets", {})
    if "target" in learner and settings.get("algo.normalize_rewards"):
        # It had a copy of the reward scaler, which nothing read.
        learner["target"] = {key: array for key, array in learner["target"].items() if not key.startswith("rewards.")}
    # The first release's optimisers had one group each, with no state of its own.
    optimizers = 2 if settings.get("algo.optimizer") == "muon" else 1
    learner.setdefault("optimizer_groups", [[{}]] * optimizers)
    if "curiosity" in learner:
        learner["curiosity"].setdefault("optimizer_groups", [[{}]])


def model(description: State) -> State:
    """The description in a model file."""
    description = {"feature_order": {}} | description  # earlier files have their tensors in the run's own order
    if (version := description["format"]) == FORMAT_VERSION:
        return description
    return description | {
        "format": FORMAT_VERSION,
        "config": config(description["config"], version),
        "spaces": _spaces(description["spaces"]),
        "raw_spaces": {name: _raw_space(space) for name, space in description["raw_spaces"].items()},
    }


def _spaces(stored: State) -> State:
    spaces = {
        "continuous": False,
        "packed_image": [],
        "grid_bounds": [],
        "image_dtype": "uint8",
        "action_parts": [],
        "masked": False,
        "keyed": [],
    } | stored
    _rename(spaces, "packed_picture", "packed_image")
    return spaces


def _raw_space(space: State) -> State:
    """The first release states only a Box's dtype."""
    if space["type"] == "parts":
        return space | {"parts": [[key, _raw_space(part)] for key, part in space["parts"]]}
    return {"dtype": "int8" if space["type"] == "bits" else "int64"} | space


def _rename(table: State, old: str, new: str) -> None:
    if old in table:
        table[new] = table.pop(old)


def _copied(tree: Any) -> Any:
    """New tables and lists around the same arrays, which may be large."""
    if isinstance(tree, dict):
        return {key: _copied(value) for key, value in tree.items()}
    return list(map(_copied, tree)) if isinstance(tree, list) else tree
