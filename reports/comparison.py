"""Compares the scores of variants, and warns where the comparison is not fair."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core.errors import collected_warnings
from ..reader.bands import Band, band
from ..reader.curves import SCORE, Axis, Curve
from ..reader.equal_steps import at_equal_steps
from ..reader.redaction import Redaction
from ..reader.variants import differing, distinct, grouped, taken_for_seeds
from . import protocol
from .labels import abbreviated, labelled
from .options import Labels
from .scored_runs import ScoredRun
from .suites import suites_of


class Comparison:
    def __init__(self, runs: Sequence[ScoredRun], labels: Labels = ()) -> None:
        self.warnings: list[str] = []
        scored = {run.saved: run for run in runs}
        self._redacted = Redaction(scored)
        groups = {self._redacted(name): [scored[each] for each in members] for name, members in grouped(scored).items()}
        self.labels = labelled(list(groups), labels)
        self.variants = {label: self._without_repeats(groups[name]) for name, label in self.labels.items()}
        self.runs = [run for members in self.variants.values() for run in members]
        self.games = sorted({run.info.env.id for run in runs})
        self.info_keys = sorted({key for run in self.runs for key in run.episode_info})

        self.steps: dict[str, int | None] = {}  # at which each game's runs are compared; None for their ends
        self.compared: dict[str, list[ScoredRun]] = {name: [] for name in self.variants}  # scored at that step
        for game in self.games:
            self._compare_on(game)

        self.warnings += protocol.differences(self.runs)
        self.warnings += [*self._seeds(), *self._unfinished(), *self._verdicts()]
        with collected_warnings() as left_out:
            self.suites = suites_of(self.compared)
        self.warnings += left_out

    def runs_of(self, variant: str, game: str) -> list[ScoredRun]:
        return [run for run in self.variants[variant] if run.info.env.id == game]

    def band(self, variant: str, game: str, axis: Axis, metric: str = SCORE) -> Band:
        return band([run.plotted[metric] for run in self.runs_of(variant, game) if metric in run.plotted], axis)

    def scores(self, variant: str, game: str) -> list[float]:
        return [run.score for run in self._compared_of(variant, game) if run.score is not None]

    def normalized_scores(self, variant: str, game: str) -> list[float]:
        return [run.normalized_score for run in self._compared_of(variant, game) if run.normalized_score is not None]

    def info_values(self, variant: str, game: str, key: str) -> list[float]:
        infos = [run.episode_info for run in self._compared_of(variant, game)]
        return [info[key] for info in infos if key in info]

    def differing_settings(self) -> dict[str, list[str]]:
        """For each setting that is not the same in all runs, its values in each variant."""
        variants = [[run.saved for run in members] for members in self.variants.values()]
        keys = differing(run.saved for run in self.runs)
        return {key: [self._redacted(" / ".join(distinct(members, key))) for members in variants] for key in keys}

    def _compare_on(self, game: str) -> None:
        members = {name: self.runs_of(name, game) for name in self.variants}
        curves = {name: {run.saved: _as_far_as_scored(run) for run in runs} for name, runs in members.items()}
        equal = at_equal_steps(curves)
        self.steps[game] = equal.steps
        for name, runs in members.items():
            self.compared[name] += [run.at(equal.steps) for run in runs if run.saved in equal.scores]

    def _compared_of(self, variant: str, game: str) -> list[ScoredRun]:
        return [run for run in self.compared[variant] if run.info.env.id == game]

    def _without_repeats(self, runs: Sequence[ScoredRun]) -> list[ScoredRun]:
        """Keeps the longer of two runs with the same seed, since they are not independent samples."""
        kept: dict[tuple[str, int], ScoredRun] = {}
        for run in sorted(runs, key=lambda run: -run.agent_steps):
            if (first := kept.setdefault((run.info.env.id, run.info.seed), run)) is not run:
                self.warnings.append(f"{run.path} repeats the settings and seed of {first.path}, and is left out.")
        return [kept[key] for key in sorted(kept)]

    def _seeds(self) -> Iterator[str]:
        seeds = {run.info.seed for run in self.runs}
        kinds = {run.info.env.id: (run.info.env.kind, run.info.env.actions) for run in self.runs}
        for variant, members in self.variants.items():
            variant_kinds = {kinds[run.info.env.id] for run in members}
            for game in [game for game in self.games if kinds[game] in variant_kinds]:
                if missing := sorted(seeds - {run.info.seed for run in self.runs_of(variant, game)}):
                    yield f"Missing seeds: {variant} on {game} lacks {', '.join(map(str, missing))}."
            for key in taken_for_seeds([run.saved for run in members]):
                yield f"{key} differs from seed to seed in {variant}, so it is taken for a part of the seed."

    def _unfinished(self) -> Iterator[str]:
        if names := [f"{run.saved.name} ({run.saved.state})" for run in self.runs if run.saved.state != "finished"]:
            yield f"Not finished: {abbreviated(names)}."
        if games := [f"{game} at {steps:,} steps" for game, steps in self.steps.items() if steps is not None]:
            yield f"Scores are compared at equal steps: {abbreviated(games)}."
        compared = {run.saved for members in self.compared.values() for run in members}
        if names := [run.saved.name for run in self.runs if run.score is not None and run.saved not in compared]:
            yield f"Left out of the scores, since they have none at the step of the others: {abbreviated(names)}."
        if names := [run.saved.name for run in self.runs if run.score is None]:
            yield f"No score yet: {abbreviated(names)}."

    def _verdicts(self) -> Iterator[str]:
        names = defaultdict(list)
        for run in self.runs:
            for verdict in run.saved.health:
                names[verdict.code].append(run.saved.name)
        for code, each in names.items():
            yield f"Health says {code}: {abbreviated(each)}."


def _as_far_as_scored(run: ScoredRun) -> Curve:
    """Training goes on during an evaluation, so a run may have passed a step at which it has no score yet."""
    curve = run.curve
    return curve._replace(end_steps=curve.steps[-1]) if run.kind == "evaluation" and len(curve.steps) else curve
