"""The commands `eval`, `play`, `record`, `export` and `report`."""

import json
import statistics
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..reports.options import FULL_WIDTH, Axis, BandKind
from .cli_output import print_document, prints_to_stderr
from .preloading import lasting_imports

ModelPath = Annotated[Path, typer.Argument(metavar="DIR_OR_MODEL", help="A run folder, a model file or a checkpoint.")]
Episodes = Annotated[int | None, typer.Option(metavar="N", help="Default: the run's eval.episodes.")]
OtherEnv = Annotated[
    str | None, typer.Option("--env", metavar="ENV", help="One task, or another with the same spaces.")
]
Greedy = Annotated[bool, typer.Option("--greedy", help="Always take the best action.")]
AllowImport = Annotated[
    bool, typer.Option("--allow-import", help="Let a model file import the code of its environment and encoder.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An env.* or eval.* setting; repeatable.")
]


def evaluate(
    path: ModelPath,
    episodes: Episodes = None,
    seed: int = 0,
    env: OtherEnv = None,
    assignments: Assignments = None,
    greedy: Greedy = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    allow_import: AllowImport = False,
    evaluators: Annotated[
        int | None, typer.Option(min=1, help="The most processes for a long evaluation; by default one for each core.")
    ] = None,
) -> None:
    """Evaluate a run, a model or a checkpoint."""
    with lasting_imports():
        from ..config.files import read_assignments
        from ..core.machine import usable_cpus
        from ..models.evaluate import Evaluation

    with prints_to_stderr():
        evaluation = Evaluation.of(path, allow_import, seed, episodes, env, read_assignments(assignments or []), greedy)
    if as_json:
        with prints_to_stderr():
            summary = evaluation.summary(evaluators or usable_cpus())
        print_document(json.dumps(summary) + "\n")
        return
    where = " with ".join(filter(None, [evaluation.config.env.id, evaluation.conditions]))
    print(f"model: {evaluation.model.source}, from step {evaluation.model.agent_steps:,}, on {where}", flush=True)
    _print_summary(evaluation.summary(evaluators or usable_cpus()))


def record(
    path: ModelPath,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset's folder, which must not exist yet.")],
    episodes: Episodes = None,
    seed: int = 0,
    env: OtherEnv = None,
    assignments: Assignments = None,
    greedy: Greedy = False,
    allow_import: AllowImport = False,
) -> None:
    """Write episodes as a Minari dataset."""
    with lasting_imports():
        from ..config.files import read_assignments
        from ..models.dataset import record_dataset
        from ..models.evaluate import Evaluation

    evaluation = Evaluation.of(path, allow_import, seed, episodes, env, read_assignments(assignments or []), greedy)
    _print_summary(record_dataset(evaluation, out))
    print(f"wrote {out}; load it with minari.MinariDataset({str(out / 'data')!r})")


def _print_summary(summary: dict[str, Any]) -> None:
    if "tasks" in summary:
        for name, own in summary["tasks"].items():
            print(f"\ntask: {name}")
            _print_summary(own)
        return
    scores = summary["scores"]
    print("scores:", ", ".join(f"{score:g}" for score in scores))
    print(f"mean: {summary['mean']:,.2f} over {len(scores)} episodes, {summary['truncated']} truncated")
    print(f"spread: std {statistics.pstdev(scores):,.2f}, from {min(scores):g} to {max(scores):g}")
    if summary["human_normalized"] is not None:
        print(f"human-normalised: {summary['human_normalized']:.1%}")
    for key, mean in summary.get("info", {}).items():
        print(f"{key}: {mean:g}")


def play(
    path: ModelPath,
    out: Annotated[Path, typer.Option(help="An .mp4 or a .gif.")] = Path("game.mp4"),
    seed: int = 0,
    env: OtherEnv = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the action scores and the value.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Default: the whole episode.")] = None,
    assignments: Assignments = None,
    allow_import: AllowImport = False,
) -> None:
    """Record an episode as a video."""
    with lasting_imports():
        from ..config.files import read_assignments
        from ..models.evaluate import Evaluation, record_video

    evaluation = Evaluation.of(path, allow_import, seed, env=env, settings=read_assignments(assignments or []))
    print(f"wrote {out}: {record_video(evaluation, out, explain, max_steps)}")


def export(
    path: ModelPath,
    onnx: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an ONNX graph.")] = None,
    torch: Annotated[Path | None, typer.Option(metavar="FILE.pt2", help="Write a torch.export program.")] = None,
    allow_import: AllowImport = False,
) -> None:
    """Write a model for ONNX Runtime, or for torch alone."""
    with lasting_imports():
        from . import api_results

    for file in api_results.export(path, onnx=onnx, torch=torch, allow_import=allow_import):
        print(f"wrote {file}")


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders with runs under them.")],
    out: Annotated[Path, typer.Option(help="The HTML page. CSV files and figures go beside it.")] = Path("report.html"),
    score: Annotated[
        Literal["training", "evaluation"],
        typer.Option(metavar="training|evaluation", help="Which episodes to score by."),
    ] = "training",
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also plot a logged term or a key of info; repeatable.")
    ] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a variant; repeatable.")] = None,
    published: Annotated[bool, typer.Option("--published", help="Draw the published curves that match.")] = False,
    human: Annotated[bool, typer.Option("--human", help="Draw the human tester's score on Atari games.")] = False,
    band: Annotated[
        BandKind,
        typer.Option(
            metavar="ci|range|seeds|none",
            help="Around the mean: its 95% confidence interval, the seeds' range, or each seed.",
        ),
    ] = "ci",
    smooth: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Average curves over N episodes (default: 20), or evaluations or logged lines (default: 1).",
        ),
    ] = None,
    axis: Annotated[
        Axis, typer.Option(metavar="steps|frames|seconds", help="What curves are plotted against.")
    ] = "steps",
    width: Annotated[
        float, typer.Option(metavar="INCHES", help="Of the figures. One column of a paper is about 3.25.")
    ] = FULL_WIDTH,
) -> None:
    """Compare runs on one page."""
    from . import api_results

    files = api_results.report(
        folders,
        out,
        score=score,
        metric=metric,
        label=label,
        published=published,
        human=human,
        band=band,
        smooth=smooth,
        axis=axis,
        width=width,
    )
    print("\n".join(f"wrote {file}" for file in files))
