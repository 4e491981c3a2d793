"""Compares the scores of variants, and warns where the comparison is not fair."""

from collections.abc import Iterator, Sequence

from ..core.errors import collected_warnings
from . import protocol
from .options import Labels
from .saved_runs import SavedRun
from .suites import suites_of
from .variants import abbreviated, compared_keys, distinct, grouped, labelled


class Comparison:
    def __init__(self, runs: Sequence[SavedRun], labels: Labels = ()) -> None:
        self.warnings: list[str] = []
        groups = grouped(runs)
        self.labels = labelled(list(groups), labels)
        self.variants = {label: self._without_repeats(groups[name]) for name, label in self.labels.items()}
        self.runs = [run for members in self.variants.values() for run in members]
        self.games = sorted({run.info.env.id for run in runs})
        self.info_keys = sorted({key for run in self.runs for key in run.episode_info})
        self.warnings += [*protocol.differences(self.runs), *self._incomplete()]
        with collected_warnings() as left_out:
            self.suites = suites_of(self.variants)
        self.warnings += left_out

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
        keys = [key for key in compared_keys(self.runs) if len(distinct(self.runs, key)) > 1]
        return {key: [" / ".join(distinct(members, key)) for members in self.variants.values()] for key in keys}

    def _without_repeats(self, runs: Sequence[SavedRun]) -> list[SavedRun]:
        """Keeps the longer of two runs with the same seed, since they are not independent samples."""
        kept: dict[tuple[str, int], SavedRun] = {}
        for run in sorted(runs, key=lambda run: -run.agent_steps):
            if (first := kept.setdefault((run.info.env.id, run.info.seed), run)) is not run:
                self.warnings.append(f"{run.path} repeats the settings and seed of {first.path}, and is left out.")
        return [kept[key] for key in sorted(kept)]

    def _incomplete(self) -> Iterator[str]:
        seeds = {run.info.seed for run in self.runs}
        kinds = {run.info.env.id: (run.info.env.kind, run.info.env.actions) for run in self.runs}
        for variant, members in self.variants.items():
            variant_kinds = {kinds[run.info.env.id] for run in members}
            for game in [game for game in self.games if kinds[game] in variant_kinds]:
                if missing := sorted(seeds - {run.info.seed for run in self.runs_of(variant, game)}):
                    yield f"Missing seeds: {variant} on {game} lacks {', '.join(map(str, missing))}."
        if names := [f"{run.path.name} ({run.state})" for run in self.runs if run.state != "finished"]:
            yield f"Not finished, and scored as far as they got: {abbreviated(names)}."
        if names := [run.path.name for run in self.runs if run.score is None]:
            yield f"No score yet: {abbreviated(names)}."
