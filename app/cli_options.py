"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; repeatable.")]
Steps = Annotated[str | None, typer.Option(metavar="N", help="Total agent steps: 500k, 2M, 2e6.")]
StopAtScore = Annotated[
    float | None, typer.Option(metavar="SCORE", help="Stop when the mean of the last 20 episodes reaches this.")
]
StopAfterSeconds = Annotated[
    float | None, typer.Option(metavar="N", help="Stop after this much wall time, over all resumes.")
]
Actors = Annotated[int | None, typer.Option(help="Actor processes; 0 runs in one process. Default: fits the CPUs.")]
EnvWorkers = Annotated[
    int | None, typer.Option(help="Processes that step each actor's environments. Default: fits the CPUs.")
]
Shards = Annotated[int | None, typer.Option(help="Replay shards, for the presets that learn from replay.")]
Learners = Annotated[int | None, typer.Option(help="Data-parallel learners, one per GPU. Default: 1.")]
MetricsPort = Annotated[int | None, typer.Option(help="Serve Prometheus metrics on this port; 0 picks a free one.")]
AllowImport = Annotated[
    bool, typer.Option("--allow-import", help="Let a model file import the code of its environment and encoder.")
]
ActorDevice = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Where the policy acts.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="The learner's device.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: a private one on loopback.")]
ConfigFile = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A TOML or YAML file of settings; a later one wins.")
]
InitFrom = Annotated[Path | None, typer.Option(metavar="MODEL", help="Start from this model's weights.")]
Episodes = Annotated[int | None, typer.Option(metavar="N", help="Default: the run's eval.episodes.")]
OtherEnv = Annotated[str | None, typer.Option("--env", metavar="ENV", help="Another environment with the same spaces.")]
Greedy = Annotated[bool, typer.Option("--greedy", help="Always take the best action.")]
ModelPath = Annotated[Path, typer.Argument(metavar="DIR_OR_MODEL", help="A run folder, a model file or a checkpoint.")]
