"""The commands `play`, `export`, `sweep` and `report`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from .cli_options import (
    Address,
    AllowImport,
    Assignments,
    ConfigFile,
    Device,
    InitFrom,
    Learners,
    ModelPath,
    Shards,
    Steps,
    StopAtScore,
)


def play(
    path: ModelPath,
    out: Annotated[Path, typer.Option(help="An .mp4 or a .gif.")] = Path("game.mp4"),
    seed: int = 0,
    explain: Annotated[bool, typer.Option("--explain", help="Show the action scores and the value.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Default: the whole episode.")] = None,
    allow_import: AllowImport = False,
) -> None:
    """Record an episode as a video."""
    from . import models
    from .play import record

    model = models.open_model(path, allow_import, to_play=True)
    outcome = record(*models.evaluation_setup(model, seed, episodes=None), model.weights, out, explain, max_steps)
    print(f"wrote {out}: {outcome}")


def export(
    path: ModelPath,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    allow_import: AllowImport = False,
) -> None:
    """Write a model as ONNX."""
    from . import models

    model = models.open_model(path, allow_import, to_play=False)

    from .export import export_onnx

    export_onnx(model, onnx)
    print(f"wrote {onnx}")


def sweep(
    envs: Annotated[list[str], typer.Argument(metavar="ENV...", help="As for train, or atari5, atari100k, atari57.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The parent of the runs' folders.")],
    seeds: Annotated[str, typer.Option("--seeds", "--seed", help="As in 1,2,3 or 1-5.")] = "0",
    presets: Annotated[list[str] | None, typer.Option("--preset", help="One, or several to compare: a,b.")] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to compare; repeatable.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Steps = None,
    stop_at_score: StopAtScore = None,
    init_from: InitFrom = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at once. Default: as many as fit.")] = None,
    actors: Annotated[int | None, typer.Option(help="For each run. Default: 0, or 1 on a cluster.")] = None,
    shards: Shards = None,
    learners: Learners = None,
    device: Device = None,
    address: Address = None,
    metrics_port: Annotated[
        int | None, typer.Option(help="Runs serve metrics on this port and those above it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and stop.")] = False,
) -> None:
    """Train every combination of environments, presets, settings and seeds. Run it again to resume or extend it."""
    from . import request, sweep_plan
    from .sweep import sweep as run_sweep

    flags = {"steps": steps, "stop_at_score": stop_at_score, "init_from": init_from}
    layout = request.Layout(actors, shards, learners, device, address, metrics_port)
    runs = sweep_plan.plan(
        envs, presets or [], grid or [], seeds, out, config or [], assignments or [], flags | layout.flags()
    )
    raise typer.Exit(run_sweep(runs, out, jobs, dry_run))


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders with runs under them.")],
    out: Annotated[Path, typer.Option(help="The HTML page. CSV files and figures go beside it.")] = Path("report.html"),
    score: Annotated[Literal["training", "evaluation"], typer.Option(help="Which episodes to score by.")] = "training",
) -> None:
    """Compare runs on one page."""
    from ..monitor.report import write_report
    from ..runtime.run_folder import RunFolder
    from ..runtime.run_info import run_info

    files, warnings = write_report(
        folders, out, score, lambda folder: run_info(RunFolder(folder).read_config(import_algorithm=False))
    )
    for warning in warnings:
        print(f"joyride: {warning}", file=sys.stderr)
    print("\n".join(f"wrote {file}" for file in files))
