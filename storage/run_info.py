"""Extracts from a config the `RunInfo` that logs, the display, metrics and reports use.

Building a config imports its algorithm, and so torch. A run therefore stores what only its config knows, for readers.
"""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import layers, presets
from ..config.keys import is_hyperparameter
from ..config.schema import Config
from ..core.errors import InputError
from ..core.files import write_atomically
from ..core.sections import EvalConfig
from ..envs.config import EnvConfig, task_share
from ..monitor.status import ReplayInfo, RunInfo

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

FILE = "info.json"
# Published curves are matched on the first three, and the others only pick random streams.
_NOT_CHANGES = {"env.sticky", "env.mode", "env.difficulty", "seed", "env.group_size"}
_OF_EVALUATION = {"eval.epsilon", "eval.noisy", "eval.greedy"}


def run_info(config: Config) -> RunInfo:
    values = layers.to_values(config)
    replay = config.algo.replay_spec
    info = RunInfo(
        preset=config.preset,
        method=presets.method_name(values),
        seed=config.seed,
        steps=config.steps,
        round_steps=config.round_steps,
        stop_at_score=config.stop_at_score,
        env=config.env,
        eval=config.eval,
        scored_envs=config.algo.scored_envs(config.env.count),
        replay=ReplayInfo(config.replay.warmup_steps, replay.batch_size, replay.steps_per_update) if replay else None,
        settings=values,
        hyperparameters=frozenset(filter(is_hyperparameter, values)),
        changed=_changed(config),
        time_limit=_time_limit(config.env),
        solved_score=_solved_score(config.env),
    )
    names = config.env.tasks
    if len(names) == 1:
        return info
    scored = info.scored_envs
    if len(scored) < len(names):  # every task needs one
        scored = range(max(scored.stop, len(names)))[-len(names) :]
    facts = {}
    for index, name in enumerate(names):
        env = config.env.of_task(name)
        own = range(index, scored.stop, len(names))
        own = own[len(range(index, scored.start, len(names))) :]
        facts[name] = {"scored_envs": _ends(own), "time_limit": _time_limit(env), "solved_score": _solved_score(env)}
    return _with_tasks(replace(info, scored_envs=range(0), time_limit=None, solved_score=None), facts)


def store_info(folder: Path, info: RunInfo) -> None:
    stored = {
        "round_steps": info.round_steps,
        "scored_envs": _ends(info.scored_envs),
        "replay": info.replay and asdict(info.replay),
        "changed": None if info.changed is None else sorted(info.changed),
        "time_limit": info.time_limit,
        "solved_score": info.solved_score,
    }
    if info.tasks:
        stored["tasks"] = {
            name: {
                "scored_envs": _ends(task.scored_envs),
                "time_limit": task.time_limit,
                "solved_score": task.solved_score,
            }
            for name, task in info.tasks.items()
        }
    write_atomically(folder / FILE, json.dumps(stored, indent=2).encode())


def stored_info(folder: Path, settings: Mapping[str, Any]) -> RunInfo | None:
    """From the folder's file and its stored settings. None if the file is missing, or either is damaged."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads((folder / FILE).read_bytes())
        sections = layers.nested(settings)
        info = RunInfo(
            preset=settings["preset"],
            method=presets.method_name(settings),
            seed=int(settings["seed"]),
            steps=int(settings["steps"]),
            round_steps=int(stored["round_steps"]),
            stop_at_score=settings.get("stop_at_score"),
            env=EnvConfig.model_validate(sections["env"]),
            eval=EvalConfig.model_validate(sections["eval"]),
            scored_envs=range(*stored["scored_envs"]),
            replay=stored["replay"] and ReplayInfo(**stored["replay"]),
            settings=settings,
            hyperparameters=frozenset(filter(is_hyperparameter, settings)),
            changed=None if stored["changed"] is None else frozenset(stored["changed"]),
            time_limit=stored["time_limit"],
            solved_score=stored["solved_score"],
        )
        return _with_tasks(info, stored.get("tasks", {}))
    return None


def _with_tasks(info: RunInfo, facts: Mapping[str, Mapping[str, Any]]) -> RunInfo:
    tasks = {
        name: replace(
            info,
            env=info.env.of_task(name),
            scored_envs=range(*own["scored_envs"]),
            time_limit=own["time_limit"],
            solved_score=own["solved_score"],
            share=task_share(info.env.tasks, name, info.env.count),
        )
        for name, own in facts.items()
    }
    return replace(info, tasks=tasks)


def _ends(envs: range) -> list[int]:
    return [envs.start, envs.stop, envs.step]


def _changed(config: Config) -> frozenset[str] | None:
    """The settings in which a run is not its preset. The budget counts only if a schedule spans it."""
    if not config.env.is_benchmark or len(config.env.tasks) > 1:
        return None
    given = {"env.id": config.env.id, "env.kind": config.env.kind, "preset": config.preset}
    try:
        preset = presets.new_config([layers.Layer("the run", given)])
    except InputError:  # the preset is unknown, or made for other environments
        return None
    ours = layers.to_values(config)
    theirs = layers.to_values(preset)
    keys = {key for key in ours | theirs if is_hyperparameter(key) or key in _OF_EVALUATION} - _NOT_CHANGES
    keys |= {"steps"} if layers.spanning_schedules(config) else set()
    changed = {key for key in keys if ours.get(key) != theirs.get(key)}
    of_evaluation = {key for key in ours if key.startswith("eval.env.")} - {"eval.env.info_keys"}
    return frozenset(changed | {key for key in of_evaluation if ours[key] != ours.get(key.removeprefix("eval."))})


def _spec(env: EnvConfig) -> "EnvSpec | None":
    """From the registry, since a report imports none of a run's code."""
    import gymnasium  # slow to import, and `joyride status` needs none of it

    return gymnasium.registry.get(env.id.rpartition(":")[2])


def _time_limit(env: EnvConfig) -> int | None:
    """A wrapper may change what a step is."""
    spec = _spec(env)
    limit = env.kwargs.get("max_episode_steps") or spec.max_episode_steps if spec and not env.wrappers else None
    return limit if isinstance(limit, int) and limit > 0 else None


def _solved_score(env: EnvConfig) -> float | None:
    """It holds only for the environment as it is registered."""
    spec = _spec(env)
    if not spec or env.wrappers or env.kwargs or env.max_episode_frames < (spec.max_episode_steps or 0):
        return None
    return None if spec.reward_threshold is None else float(spec.reward_threshold)
