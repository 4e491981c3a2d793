"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import contextlib
import importlib.metadata
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.errors import InputError, RunError
from . import cli_results
from .cli_output import escape_unencodable, print_document, prints_to_stderr
from .preloading import lasting_imports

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
ActorDevice = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Where the policy acts.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="The learner's device.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: a private one on loopback.")]
ConfigFile = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A TOML or YAML file of settings; a later one wins.")
]
Jobs = Annotated[int | None, typer.Option(min=1, help="How many runs of a sweep go at once. Default: all that fit.")]
Profile = Annotated[bool, typer.Option("--profile", help="Trace a few rounds to profile.json, which Perfetto opens.")]
ShownFolders = Annotated[
    list[Path] | None, typer.Argument(metavar="DIR", help="Runs, or folders with runs. Default: ./runs.")
]
InitFrom = Annotated[Path | None, typer.Option(metavar="FILE", help="Start from a run, a model or a state dict.")]
InitOnly = Annotated[
    list[str] | None, typer.Option(metavar="PREFIX", help="Load only these tensors, such as encoder; repeatable.")
]

app = typer.Typer(
    help="Train reinforcement-learning agents on Atari and Gymnasium environments.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"joyride {importlib.metadata.version('joyride')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _flags(context: typer.Context) -> dict[str, Any]:
    """The command's options that stand for a setting. Typer needs each as a parameter, too."""
    from ..runtime.request import Layout

    names = ["preset", "seed", "init_from", "steps", "stop_at_score", "stop_after_seconds", *Layout.__annotations__]
    return {name: context.params.get(name) for name in names} | {"init_only": context.params.get("init_only") or None}


@app.command()
def train(
    context: typer.Context,
    env: Annotated[
        str, typer.Argument(help="pong, ALE/Pong-v5, CartPole-v1, module:Id-v0, my_env:make or pong,breakout.")
    ],
    preset: Annotated[str | None, typer.Option(help="See `joyride presets`. Default: a PPO that suits ENV.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Steps = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
    stop_at_score: StopAtScore = None,
    stop_after_seconds: StopAfterSeconds = None,
    init_from: InitFrom = None,
    init_only: InitOnly = None,
    run_dir: Annotated[Path | None, typer.Option(help="Default: runs/ENV-PRESET-seedN, one for each command.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Delete the folder's run, and start again.")] = False,
    actors: Actors = None,
    env_workers: EnvWorkers = None,
    shards: Shards = None,
    learners: Learners = None,
    device: Device = None,
    actor_device: ActorDevice = None,
    address: Address = None,
    metrics_port: MetricsPort = None,
    profile: Profile = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved config as TOML, and stop.")] = False,
) -> None:
    """Train an agent, or resume the run in its folder."""
    with lasting_imports():
        from ..config import files as config_files
        from ..config import layers
        from ..runtime import request
        from . import api

    given = config_files.read_assignments(assignments or [])
    with prints_to_stderr() if dry_run else contextlib.nullcontext():
        run = request.to_train(env, run_dir, config or [], given, _flags(context), overwrite)
    if dry_run:
        print_document(layers.to_toml(run.config))
    else:
        api.run_request(replace(run, profile=profile), quiet=False)


@app.command()
def resume(
    context: typer.Context,
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run or a sweep.")],
    assignments: Assignments = None,
    steps: Steps = None,
    stop_at_score: StopAtScore = None,
    stop_after_seconds: StopAfterSeconds = None,
    jobs: Jobs = None,
    actors: Actors = None,
    env_workers: EnvWorkers = None,
    shards: Shards = None,
    learners: Learners = None,
    device: Device = None,
    actor_device: ActorDevice = None,
    address: Address = None,
    metrics_port: MetricsPort = None,
    profile: Profile = False,
) -> None:
    """Continue a run or a sweep from where it was last saved."""
    with lasting_imports():
        from ..config import files as config_files
        from ..runtime import request
        from ..storage.sweep_folder import holds_sweep
        from . import api

    given = config_files.read_assignments(assignments or [])
    if holds_sweep(run_dir):
        from ..sweeps.queue import sweep as run_sweep
        from ..sweeps.saved_plan import replan

        if profile:
            raise InputError(f"--profile is for one run, and {run_dir} holds a sweep")
        with prints_to_stderr():
            runs = replan(run_dir, given, _flags(context))
        raise typer.Exit(run_sweep(runs, run_dir, jobs, dry_run=False).exit_status)
    if jobs is not None:
        raise InputError(f"--jobs is for a sweep, and {run_dir} holds none")
    run = request.to_resume(run_dir, given, _flags(context))
    api.run_request(replace(run, profile=profile), quiet=False)


@app.command()
def status(
    folders: ShownFolders = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list up to date, until Ctrl-C.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each run's folder and status as JSON.")] = False,
) -> None:
    """List runs and sweeps, with their progress and health."""
    from .status import show

    show(folders or [], as_json, watch)


@app.command()
def stop(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run or a sweep.")]) -> None:
    """Save and end a run or a sweep, and wait until it has ended."""
    from ..storage import stopping

    stopping.stop(folder)


@app.command()
def sweep(
    context: typer.Context,
    envs: Annotated[list[str], typer.Argument(metavar="ENV...", help="As for train, or atari5, atari100k, atari57.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The parent of the runs' folders.")],
    seeds: Annotated[str, typer.Option("--seeds", "--seed", help="As in 1,2,3 or 1-5.")] = "0",
    presets: Annotated[list[str] | None, typer.Option("--preset", help="One, or several to compare: a,b.")] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to compare; repeatable.")] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    steps: Steps = None,
    stop_at_score: StopAtScore = None,
    stop_after_seconds: StopAfterSeconds = None,
    init_from: InitFrom = None,
    init_only: InitOnly = None,
    jobs: Jobs = None,
    actors: Annotated[int | None, typer.Option(help="For each run. Default: 0, or 1 on a cluster.")] = None,
    env_workers: EnvWorkers = None,
    shards: Shards = None,
    learners: Learners = None,
    device: Device = None,
    actor_device: ActorDevice = None,
    address: Address = None,
    metrics_port: Annotated[
        int | None, typer.Option(help="Runs serve metrics on this port and those above it.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and stop.")] = False,
) -> None:
    """Train several environments, presets, settings and seeds.

    Every combination is a run, and pong+breakout is one agent for both games.
    `joyride resume` continues a sweep, and a repeated command can add to it.
    """
    with lasting_imports():
        from ..config.files import read_assignments
        from ..sweeps.plan import plan, read_grid, read_seeds, split
        from ..sweeps.queue import sweep as run_sweep

    axes = read_grid(grid or [])
    given = read_assignments(assignments or [])
    flags = _flags(context)
    with prints_to_stderr():
        runs = plan(split(envs), split(presets or []), axes, read_seeds(seeds), out, config or [], given, flags)
    raise typer.Exit(run_sweep(runs, out, jobs, dry_run).exit_status)


app.command("eval")(cli_results.evaluate)
for command in (cli_results.play, cli_results.record, cli_results.export, cli_results.report):
    app.command()(command)


@app.command()
def dashboard(
    folders: ShownFolders = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 picks a free one. Default: 8470, if it is free.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets other machines connect, if they have the printed token.")
    ] = "127.0.0.1",
) -> None:
    """Serve a live web page of the runs in these folders."""
    from ..dashboard.server import serve

    serve(folders or [Path("runs")], host, port)


@app.command()
def presets(name: Annotated[str | None, typer.Argument(help="Print this preset's settings.")] = None) -> None:
    """List the presets."""
    from ..config import presets

    if name is None:
        print(presets.overview())
    else:
        print_document(presets.preset_text(name))


@app.command()
def settings(
    word: Annotated[str, typer.Argument(help="Only the settings with this word, or of my_file:MyAlgorithm.")] = "",
) -> None:
    """List the settings, with their defaults and meanings."""
    from ..config import reference

    width = min(shutil.get_terminal_size().columns, 120)
    print(reference.as_text(reference.search(word), width))


@app.command()
def doctor() -> None:
    """Check this machine, and print the fix for each problem."""
    from .doctor import examine

    findings = list(examine())
    for finding in findings:
        print(f"{'PROBLEM' if finding.fix else 'ok':<9}{finding.topic:<10}{finding.fact}")
        if finding.fix:
            print(f"{'':<9}{'fix:':<10}{finding.fix}")
    raise typer.Exit(1 if any(finding.fix for finding in findings) else 0)


@app.command()
def replay_server(
    host: Annotated[str, typer.Option(help="Beyond loopback, JOYRIDE_REPLAY_TOKEN must be set.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free port.")] = 50051,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate; turns TLS on.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    metrics_port: MetricsPort = None,
    metrics_host: Annotated[str, typer.Option(help="The address to serve metrics on.")] = "127.0.0.1",
) -> None:
    """Serve one replay shard.

    Point a run at it with --set layout.replay_servers=HOST:PORT.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC would log a busy port, which our error reports too
    from ..monitor import prometheus
    from ..replay.service import serve

    metrics = prometheus.ServerMetrics()
    server = serve(host, port, os.environ.get("JOYRIDE_REPLAY_TOKEN"), tls_cert, tls_key, metrics.observe)

    def collect() -> Iterator[Any]:
        state = server.shard.state()
        return metrics.collect(state.size, state.memory_bytes, state.inserted)

    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        lines = [f"replay server listening on {server.address}"]
        if metrics_port is not None:
            lines.append(f"metrics at {stack.enter_context(prometheus.serving(metrics_host, metrics_port, collect))}")
        print("\n".join(lines), flush=True)
        server.wait()


def main() -> None:
    escape_unencodable()
    try:
        sys.exit(app(prog_name="joyride", standalone_mode=False))
    except (InputError, RunError) as error:
        print(f"joyride: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except typer.TyperException as error:
        print(error.format_message() if len(sys.argv) == 1 else f"joyride: {error.format_message()}", file=sys.stderr)
        sys.exit(2)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(128 + signal.SIGINT)
