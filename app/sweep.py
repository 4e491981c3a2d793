"""`joyride sweep`: executes the planned runs, several at a time, each in a separate process."""

import contextlib
import itertools
import json
import operator
import os
import shlex
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from ..config import layers
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from ..core.files import write_atomically
from ..core.machine import usable_cpus, usable_memory
from ..monitor.saved_runs import SWEEP_FILE, planned_folders, read_status
from ..monitor.sweep_table import Row, SweepTable
from ..runtime.provenance import Provenance
from ..runtime.run_folder import RunFolder
from ..runtime.signals import Interrupted, StopRequest
from .sweep_plan import Planned

_PROCESS_BYTES = 700 * 10**6
_TRANSITION_BYTES = 700  # above what the worst-compressing of eight Atari games takes
_TICK_SECONDS = 0.5


class Outcome(NamedTuple):
    exit_status: int
    problems: list[str]


def sweep(runs: Sequence[Planned], out: Path, jobs: int | None, dry_run: bool, quiet: bool = False) -> Outcome:
    """Executes the runs that are not finished."""
    rows = {run.folder: _row(run) for run in runs}
    waiting = deque(run for run in runs if rows[run.folder].state == "waiting")
    table = SweepTable(list(rows.values()), quiet)
    for note in (note for run in runs for note in run.notes):
        warn(note)
    if dry_run:
        table.close()
        return Outcome(0, [])
    jobs = jobs or min((_capacity(config) for config in _distinct_demands(waiting)), default=1)
    stop, running = StopRequest(), dict[int, tuple[Planned, subprocess.Popen[bytes]]]()

    def poll() -> None:
        for slot, (run, process) in list(running.items()):
            if _update(rows[run.folder], run, process.poll()):
                running.pop(slot)[1].communicate()
        table.show()
        time.sleep(_TICK_SECONDS if running else 0)

    with _claimed(out, runs), stop.listening(), contextlib.closing(table):
        table.say(f"{len(waiting)} of {len(runs)} runs to do, {jobs} at a time, in {out}")
        try:
            while waiting or running:
                stop.check()
                while waiting and len(running) < jobs:
                    slot, run = next(slot for slot in itertools.count() if slot not in running), waiting.popleft()
                    running[slot] = run, _start(run, slot)
                poll()
        except Interrupted as interruption:
            for _, process in running.values():
                process.terminate()
            while running:
                poll()
            return Outcome(128 + interruption.signal_number, [])
    table.show_means()
    table.say(f"next: joyride report {shlex.quote(str(out))}")
    problems = [f"{row.name}: {row.problem or row.state}" for row in rows.values() if row.state != "finished"]
    return Outcome(int(bool(problems)), problems)


def _row(run: Planned) -> Row:
    if run.config is None:
        return Row(run.folder.name, "failed", 0, problem=run.problem)
    status = read_status(run.folder)
    row = Row(
        run.folder.name,
        "waiting",
        run.config.rounds * run.config.round_steps,
        status.get("agent_steps", 0),
        status.get("score_last20"),
    )
    stored = RunFolder(run.folder).stored_config()
    limits = operator.attrgetter("steps", "stop_at_score", "stop_after_seconds")
    has_same_limits = stored is not None and limits(stored) == limits(run.config)
    if status.get("state") == "finished" and (row.steps >= row.budget or has_same_limits):
        row.state = "finished"
        if changed := Provenance.of(run.config).changed_modules(Provenance.stored_in(run.folder)):
            row.state, row.problem = (
                "failed",
                f"it was trained with other code in {', '.join(changed)}; choose another --out",
            )
    return row


def _update(row: Row, run: Planned, exit_status: int | None) -> bool:
    """Refreshes the run's row from its status file. True once the run has ended."""
    status = read_status(run.folder)
    row.steps, row.score = status.get("agent_steps", 0), status.get("score_last20")
    row.speed = status.get("steps_per_second", 0.0)
    row.state = {None: "running", 0: "finished", 143: "stopped", -15: "stopped"}.get(exit_status, "failed")
    if row.state == "failed":
        last_lines = _log(run).read_text(errors="replace").splitlines()[-1:]
        cause = " ".join((status.get("error") or "").split()) or "".join(last_lines)
        cause = f"killed by signal {-exit_status}" if exit_status and exit_status < 0 else cause
        row.problem = f"{cause.removeprefix('joyride: ')} (see {_log(run)})"
    return exit_status is not None


def _log(run: Planned) -> Path:
    return run.folder.parent / "logs" / f"{run.folder.name}.log"


def _start(run: Planned, slot: int) -> subprocess.Popen[bytes]:
    """Starts a run with the planned config, even if the user's config file has changed since.

    The process gets a new session, so that Ctrl-C reaches it only once, through the sweep.
    """
    assert run.config is not None
    config_file, port = _log(run).with_suffix(".toml"), run.config.layout.metrics_port
    config_file.write_text(layers.to_toml(run.config), "utf-8")
    options = [
        f"--config={config_file}",
        f"--run-dir={run.folder}",
        *([f"--metrics-port={port + slot}"] if port else []),
    ]
    # The caller's script may define the environment or the loss, and lie outside the working folder.
    path = [*filter(None, [os.environ.get("PYTHONPATH")]), *user_code.folders_of(run.config.import_paths)]
    variables = os.environ | ({"PYTHONPATH": os.pathsep.join(path)} if path else {})
    with _log(run).open("ab") as log:
        command = [sys.executable, "-P", "-m", "joyride.app.sweep_run", "train", *options, "--", run.env]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True, env=variables
        )


def _distinct_demands(runs: Sequence[Planned]) -> list[Config]:
    """One config for each distinct demand on the machine."""
    configs = [run.config for run in runs if run.config]
    return list({(c.layout, c.learner, c.replay, c.steps, c.acts_while_learning): c for c in configs}.values())


def _capacity(config: Config) -> int:
    """How many such runs fit at once. Learners always run on this machine; on a cluster the actors do not."""
    layout, limits = config.layout, []
    if layout.replay_servers:
        return 1  # a server holds one run
    actors, cores = layout.actors or 0, config.learner.threads * layout.learners
    memory = _PROCESS_BYTES * layout.learners
    if layout.address == "local":
        cores = cores + actors if config.acts_while_learning else max(cores, actors)
        memory += _PROCESS_BYTES * (actors + 2 * bool(actors))
        memory += _TRANSITION_BYTES * min(config.replay.capacity, config.steps) if config.algo.replay_spec else 0
    else:
        from ..runtime import cluster

        limits.append(cluster.free_cpus(layout.address) // (actors + layout.learners - 1))
    return max(1, min(*limits, usable_cpus() // cores, usable_memory() // memory))


@contextlib.contextmanager
def _claimed(out: Path, runs: Sequence[Planned]) -> Iterator[None]:
    """Locks the folder and records the planned runs, so that a report can tell which are missing."""
    if RunFolder(out).holds_run:
        raise InputError(f"{out} is a run folder; choose another --out")
    with contextlib.ExitStack() as stack:
        try:
            (out / "logs").mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(out / "logs/.lock", blocking=False))
            names = sorted({path.name for path in [*planned_folders(out), *(run.folder for run in runs if run.config)]})
            write_atomically(out / SWEEP_FILE, json.dumps({"runs": names}, indent=2).encode())
        except filelock.Timeout:
            raise InputError(f"{out} is in use by another sweep") from None
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}") from None
        yield
