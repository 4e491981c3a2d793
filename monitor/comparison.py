"""Groups runs into variants, compares their scores, and warns where the comparison is not fair."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.reference_scores import has_reference
from .aggregates import Estimate, estimates
from .saved_runs import SavedRun
from .status import RunInfo

# The settings that change the meaning of a score. Each gives None where it does not apply.
_PROTOCOL: dict[str, Callable[[RunInfo], Any]] = {
    "sticky actions": lambda c: c.env.sticky if c.env.kind == "atari" else None,
    "life loss": lambda c: c.env.life_loss if c.env.kind == "atari" else None,
    "episode cap": lambda c: c.env.max_episode_frames,
    "episode cap in evaluation": lambda c: c.eval.max_episode_frames or c.env.max_episode_frames,
    "budget": lambda c: c.steps,
    "stopping score": lambda c: "none" if c.stop_at_score is None else c.stop_at_score,
    "frame skip": lambda c: c.env.frame_skip if c.env.kind == "atari" else None,
    "no-op starts": lambda c: c.env.noop_max if c.env.kind == "atari" else None,
    "full action set": lambda c: c.env.full_action_set if c.env.kind == "atari" else None,
    "game mode": lambda c: _or_default(c.env.mode) if c.env.kind == "atari" else None,
    "difficulty": lambda c: (c.env.difficulty or 0) if c.env.kind == "atari" else None,
}
_NOT_COMPARED = ("seed", "preset", "env.id", "env.kind", "env.actions")


class Comparison:
    """A comparison of variants. A variant is a preset plus the settings in which its runs on one environment differ."""

    def __init__(self, runs: Sequence[SavedRun]) -> None:
        self.warnings: list[str] = []
        self._keys = [key for key in {k: None for run in runs for k in run.info.settings} if key not in _NOT_COMPARED]
        self.variants: dict[str, list[SavedRun]] = {}
        for name, members in sorted(self._grouped_into_variants(runs).items()):
            self.variants[name] = self._without_repeats(members)
        self.runs = [run for members in self.variants.values() for run in members]
        self.games = sorted({run.info.env.id for run in runs})
        self.info_keys = sorted({key for run in self.runs for key in run.episode_info})
        self.warnings += [*self._unfair(), *self._incomplete()]
        on_atari = [name for name, members in self.variants.items() if any(map(_has_reference, members))]
        referenced = sorted({run.info.env.id for run in self.runs if _has_reference(run)})
        self.common_games = [game for game in referenced if all(self.normalized_scores(v, game) for v in on_atari)]
        self.aggregates = {name: self._aggregated(name) for name in on_atari} if self.common_games else {}
        if left_out := [game for game in referenced if game not in self.common_games]:
            self.warnings.append(f"The aggregates leave out {', '.join(left_out)}, where some variant has no score.")

    def runs_of(self, variant: str, game: str) -> list[SavedRun]:
        return [run for run in self.variants[variant] if run.info.env.id == game]

    def scores(self, variant: str, game: str) -> list[float]:
        return [run.score for run in self.runs_of(variant, game) if run.score is not None]

    def normalized_scores(self, variant: str, game: str) -> list[float]:
        return [run.normalized_score for run in self.runs_of(variant, game) if run.normalized_score is not None]

    def info_values(self, variant: str, game: str, key: str) -> list[float]:
        return [run.episode_info[key] for run in self.runs_of(variant, game) if key in run.episode_info]

    def differing_settings(self) -> dict[str, list[str]]:
        """For each setting that is not the same in all runs, its values in each variant."""
        keys = [key for key in self._keys if len(self._distinct(self.runs, key)) > 1]
        return {key: [" / ".join(self._distinct(members, key)) for members in self.variants.values()] for key in keys}

    def protocol(self) -> dict[str, list[str]]:
        def cells(getter: Callable[[SavedRun], Any]) -> list[str]:
            return [" / ".join(sorted({text(getter(run)) for run in members})) for members in self.variants.values()]

        rows = {name: cells(lambda run, getter=getter: getter(run.info)) for name, getter in _PROTOCOL.items()}  # type: ignore[misc]
        return rows | {"evaluation": cells(_evaluation)}

    def _distinct(self, runs: Iterable[SavedRun], key: str) -> list[str]:
        return sorted({text(run.info.settings.get(key)) for run in runs})

    def _grouped_into_variants(self, runs: Sequence[SavedRun]) -> Mapping[str, list[SavedRun]]:
        cells, varied = defaultdict(list), defaultdict[str, set[str]](set)
        for run in runs:
            cells[run.info.preset, run.info.env.id].append(run)
        keys = self._keys
        hyperparameters = [key for key in keys if any(key in run.info.hyperparameters for run in runs)]
        for (preset, _), members in cells.items():
            varied[preset] |= {key for key in hyperparameters if len(self._distinct(members, key)) > 1}
            # Other settings, such as the budget, separate only runs that are otherwise identical.
            duplicates = defaultdict(list)
            for run in members:
                duplicates[run.info.seed, *(text(run.info.settings.get(key)) for key in hyperparameters)].append(run)
            for same in duplicates.values():
                varied[preset] |= {key for key in keys if len(self._distinct(same, key)) > 1}
        variants = defaultdict(list)
        for run in runs:
            values = run.info.settings
            parts = [f"{key}={text(values[key])}" for key in sorted(varied[run.info.preset]) if key in values]
            variants[" ".join([run.info.preset, *parts])].append(run)
        return variants

    def _without_repeats(self, runs: Sequence[SavedRun]) -> list[SavedRun]:
        """Keeps the longer of two runs with the same seed, since they are not independent samples."""
        kept: dict[tuple[str, int], SavedRun] = {}
        for run in sorted(runs, key=lambda run: -run.agent_steps):
            if (first := kept.setdefault((run.info.env.id, run.info.seed), run)) is not run:
                self.warnings.append(f"{run.path} repeats the settings and seed of {first.path}, and is left out.")
        return [kept[key] for key in sorted(kept)]

    def _unfair(self) -> Iterator[str]:
        for name, getter in _PROTOCOL.items():
            holders = defaultdict(list)
            for run in self.runs:
                if (value := getter(run.info)) is not None:
                    holders[text(value)].append(run.path.name)
            if len(holders) > 1:
                listed = "; ".join(f"{value} in {_abbreviated(names)}" for value, names in holders.items())
                yield f"Runs differ in {name}: {listed}."

    def _incomplete(self) -> Iterator[str]:
        seeds = {run.info.seed for run in self.runs}
        kinds = {run.info.env.id: (run.info.env.kind, run.info.env.actions) for run in self.runs}
        for variant, members in self.variants.items():
            variant_kinds = {kinds[run.info.env.id] for run in members}
            for game in [game for game in self.games if kinds[game] in variant_kinds]:
                if missing := sorted(seeds - {run.info.seed for run in self.runs_of(variant, game)}):
                    yield f"Missing seeds: {variant} on {game} lacks {', '.join(map(str, missing))}."
        if names := [f"{run.path.name} ({run.state})" for run in self.runs if run.state != "finished"]:
            yield f"Not finished, and scored as far as they got: {_abbreviated(names)}."
        if names := [run.path.name for run in self.runs if run.score is None]:
            yield f"No score yet: {_abbreviated(names)}."

    def _aggregated(self, variant: str) -> dict[str, Estimate]:
        """A variant's aggregate scores. Every game contributes the same number of seeds, so all weigh equally."""
        columns = [self.normalized_scores(variant, game) for game in self.common_games]
        seeds = min(map(len, columns))
        if seeds < max(map(len, columns)):
            self.warnings.append(
                f"The aggregates of {variant} use each game's first {seeds} seeds, as some have no more."
            )
        return estimates(np.array([column[:seeds] for column in columns]).T, self.common_games)


def text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "n/a" if value is None else value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _abbreviated(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _has_reference(run: SavedRun) -> bool:
    return has_reference(run.info.env)


def _or_default(mode: int | None) -> int | str:
    return "default" if mode is None else mode


def _evaluation(run: SavedRun) -> str:
    info = run.info
    if not info.eval.every_steps:
        return "off"
    if run.agent_steps < info.eval.every_steps:
        return f"none yet: the first is due at {info.eval.every_steps:,} steps"
    if "eval.epsilon" in info.settings:
        acting = f"ε = {info.eval.epsilon:g}" + " with noise" * info.eval.noisy
    elif "eval.greedy" in info.settings:
        acting = "greedy" if info.eval.greedy else "sampled actions"
    else:
        acting = "as the algorithm's policy acts"
    return f"{info.eval.episodes} episodes every {info.eval.every_steps:,} steps, {acting}"
