"""The settings that change the meaning of a score: a table of them, and warnings where runs differ."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..config.layers import evaluation_conditions
from ..monitor.status import RunInfo
from ..reader.redaction import Redaction
from ..reader.variants import text
from .labels import abbreviated
from .scored_runs import ScoredRun

_CONDITIONS = "conditions in evaluation"
_AS_IN_TRAINING = "as in training"


def _cap(info: RunInfo, frames: int) -> str:
    if info.env.counts_emulator_frames:
        return f"{frames:,} frames"
    if info.time_limit is None:
        return f"{frames:,} steps, or the environment's own limit"
    return f"{min(frames, info.time_limit):,} steps"


def _env_setting(name: str, unset: object = None) -> Callable[[RunInfo], Any]:
    def getter(info: RunInfo) -> Any:
        if not info.env.applies(name):
            return None
        value = getattr(info.env, name)
        return unset if value is None else value

    return getter


# Each gives None where it does not apply.
_PROTOCOL: dict[str, Callable[[RunInfo], Any]] = {
    "sticky actions": _env_setting("sticky"),
    "life loss": _env_setting("life_loss"),
    "episode cap": lambda c: _cap(c, c.env.max_episode_frames),
    "budget": lambda c: f"{int(c.share * c.steps):,} steps",
    "stopping score": lambda c: "none" if c.stop_at_score is None else c.stop_at_score,
    "frame skip": _env_setting("frame_skip"),
    "no-op starts": _env_setting("noop_max"),
    "full action set": _env_setting("full_action_set"),
    "game mode": _env_setting("mode", unset="default"),
    "difficulty": _env_setting("difficulty", unset=0),
    _CONDITIONS: lambda c: evaluation_conditions(c.settings) or _AS_IN_TRAINING,
}


def table(variants: Mapping[str, Sequence[ScoredRun]]) -> dict[str, list[str]]:
    """For each setting that applies to some run, its value in each variant."""
    getters: dict[str, Callable[[ScoredRun], Any]] = {
        name: lambda run, getter=getter: getter(run.info)  # type: ignore[misc]
        for name, getter in _PROTOCOL.items()
    }
    rows = {name: [_cell(runs, getter) for runs in variants.values()] for name, getter in getters.items()}
    if set(rows[_CONDITIONS]) == {_AS_IN_TRAINING}:
        del rows[_CONDITIONS]
    rows["evaluation"] = [_cell(runs, _evaluation) for runs in variants.values()]
    return {name: cells for name, cells in rows.items() if set(cells) != {text(None)}}


def differences(runs: Sequence[ScoredRun]) -> Iterator[str]:
    for name, getter in _PROTOCOL.items():
        holders = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
        for run in runs:
            # Outside Atari, each environment has a cap of its own.
            is_own = name == "episode cap" and not run.info.env.counts_emulator_frames
            among = run.info.env.id if is_own else ""
            if (value := getter(run.info)) is not None:
                holders[among][Redaction([run.saved])(value)].append(run.saved.name)
        for values in holders.values():
            if len(values) > 1:
                listed = "; ".join(f"{value} in {abbreviated(names)}" for value, names in values.items())
                yield f"Runs differ in {name}: {listed}."


def _cell(runs: Sequence[ScoredRun], getter: Callable[[ScoredRun], Any]) -> str:
    """The value, or each of several with the environments that have it."""
    envs = defaultdict[str, dict[str, None]](dict)
    for run in runs:
        if (value := getter(run)) is not None:
            envs[Redaction([run.saved])(value)][run.info.env.id] = None
    if len({tuple(names) for names in envs.values()}) > 1:
        return "; ".join(f"{value} on {abbreviated(list(names))}" for value, names in envs.items())
    return " / ".join(sorted(envs)) or text(None)


def _evaluation(run: ScoredRun) -> str:
    info = run.info
    if not info.eval.every_steps:
        return "off"
    every = int(info.share * info.eval.every_steps)
    if run.agent_steps < every:
        return f"none yet: the first is due at {every:,} steps"
    if "eval.epsilon" in info.settings:
        acting = f"ε = {info.eval.epsilon:g}"
        if info.eval.noisy:
            acting += " with noise"
    elif "eval.greedy" in info.settings:
        acting = "greedy" if info.eval.greedy else "sampled actions"
    else:
        acting = "as the algorithm's policy acts"
    return f"{info.eval.episodes} episodes every {every:,} steps, {acting}"
