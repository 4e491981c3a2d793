"""`joyride sweep`: executes the planned runs, several at a time, each in a separate process."""

import contextlib
import itertools
import operator
import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cluster.command import Command, NodeLost, RunProcess
from ..config import layers
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from ..reader.saved_run import SavedRun
from ..runtime.signals import Interrupted, Stopped, StopRequest
from ..storage import stopping, sweep_folder
from ..storage.model_file import Model
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from ..storage.sweep_folder import log_of
from . import saved_plan
from .machine import ThisMachine
from .plan import PlannedRun
from .table import Row, SweepTable

_MAX_LOST_NODES = 5  # for one run
_LOCK_SECONDS = 180
_TICK_SECONDS = 0.5


class Outcome(NamedTuple):
    exit_status: int
    problems: list[str]


def sweep(runs: Sequence[PlannedRun], out: Path, jobs: int | None, dry_run: bool, quiet: bool = False) -> Outcome:
    """Executes the runs that are not finished."""
    rows = {run.folder: _row(run) for run in runs}
    waiting = [run for run in runs if rows[run.folder].state == "waiting"]
    table = SweepTable(list(rows.values()), quiet)
    for note in dict.fromkeys(note for run in runs for note in run.notes):
        warn(note)
    if dry_run:
        table.close()
        return Outcome(0, [])
    stop = StopRequest()
    with (
        sweep_folder.claimed(out, [run.folder for run in runs if run.config]),
        stopping.taking_requests(out.absolute()) as own_id,
        _machines(waiting, jobs, out) as machines,
        stop.listening(),
        contextlib.closing(table),
    ):
        saved_plan.store(out, runs)
        table.say(f"{len(waiting)} of {len(runs)} runs to do, {machines.jobs} at a time, in {out}")
        queue = _Queue(waiting, rows, machines, table)
        try:
            while queue.waiting or queue.running:
                if stopping.is_asked(out, own_id):  # now, or it could start a run in place of one that has stopped
                    stop.ask()
                stop.check()
                queue.stop_runs(stopping.runs_to_stop(out, own_id))
                queue.start_more()
                queue.poll()
            ending = None
        except (Interrupted, Stopped) as request:
            queue.stop()
            ending = request
    if ending is None:
        table.show_means()
    if ending or any(row.state == "stopped" for row in rows.values()):
        table.say(f"next: {saved_plan.resume_command(out, runs, jobs)}")
    else:
        table.say(f"next: joyride report {shlex.quote(str(out))}")
    if ending:
        return Outcome(128 + ending.signal_number if isinstance(ending, Interrupted) else 0, [])
    unfinished = [row for folder, row in rows.items() if row.state != "finished" and folder not in queue.stopped]
    problems = [f"{row.name}: {row.problem or row.state}" for row in unfinished]
    return Outcome(int(bool(problems)), problems)


class _Queue:
    def __init__(
        self, waiting: Sequence[PlannedRun], rows: dict[Path, Row], machines: ThisMachine, table: SweepTable
    ) -> None:
        self.waiting = list(waiting)
        self._rows = rows
        self._machines = machines
        self._table = table
        self.running: dict[int, tuple[PlannedRun, RunProcess]] = {}  # by slot
        self.stopped: set[Path] = set()  # by `joyride stop`, which is no failure
        self._lost_at: dict[Path, list[float]] = defaultdict(list)

    def start_more(self) -> None:
        while len(self.running) < self._machines.jobs and (run := next(filter(self._is_free, self.waiting), None)):
            assert run.config is not None
            if problem := _other_initial_weights(run):
                self._rows[run.folder].state = "failed"
                self._rows[run.folder].problem = problem
                self.waiting.remove(run)
                continue
            slot = next(slot for slot in itertools.count() if slot not in self.running)
            process = self._machines.start(_command(run, slot), run.config, [each for _, each in self.running.values()])
            if process is None:
                return
            self.waiting.remove(run)
            self.running[slot] = run, process

    def poll(self) -> None:
        for slot, (run, process) in list(self.running.items()):
            try:
                exit_status = process.poll()
                _update(self._rows[run.folder], run, exit_status)
                if exit_status is None:
                    continue
                if exit_status == 0 and self._rows[run.folder].state == "stopped":
                    self.stopped.add(run.folder)
            except NodeLost:
                self._lost(run)
            del self.running[slot]
            process.communicate()
        self._table.show()
        time.sleep(_TICK_SECONDS if self.running or self._lost_at else 0)

    def stop_runs(self, folders: Sequence[Path]) -> None:
        """Ends these runs, or leaves them out. It takes a second call to confirm that a running one has ended."""
        processes = {run.folder: process for run, process in self.running.values()}
        for folder in folders:
            if folder in processes:
                if folder not in self.stopped:
                    processes[folder].terminate()  # it may not have its folder yet, and so no request of its own
                self.stopped.add(folder)
                continue
            for run in [run for run in self.waiting if run.folder == folder]:
                self.waiting.remove(run)
                self._rows[folder].state = "stopped"
                self.stopped.add(folder)
            stopping.confirm_stop(folder)

    def stop(self) -> None:
        for _, process in self.running.values():
            process.terminate()
        while self.running:
            self.poll()

    def _lost(self, run: PlannedRun) -> None:
        row = self._rows[run.folder]
        times = self._lost_at[run.folder]
        times.append(time.monotonic())
        if len(times) > _MAX_LOST_NODES:
            row.state = "failed"
            row.problem = f"its node was lost {len(times)} times (see {log_of(run.folder)})"
            return
        warn(f"{row.name} lost its node; it will go on from its last checkpoint")
        row.state = "waiting"
        self.waiting.insert(0, run)

    def _is_free(self, run: PlannedRun) -> bool:
        """A run whose node was lost may still be saving, and a network file system is slow to free its lock."""
        times = self._lost_at.get(run.folder)
        return not times or time.monotonic() - times[-1] > _LOCK_SECONDS or not RunFolder(run.folder).is_claimed


@contextlib.contextmanager
def _machines(runs: Sequence[PlannedRun], jobs: int | None, out: Path) -> Iterator[ThisMachine]:
    configs = _distinct_demands(runs)
    if len(addresses := {config.layout.address for config in configs}) != 1 or addresses == {"local"}:
        yield ThisMachine(configs, jobs)
        return
    from ..cluster import connect  # Ray takes a second to import
    from .nodes import Cluster

    with connect.joined(*addresses):
        yield Cluster(configs, jobs, out, runs)


def _row(run: PlannedRun) -> Row:
    saved = SavedRun(run.folder)
    if run.config is None:
        return Row(saved, "failed", 0, run.problem)
    row = Row(saved, "waiting", run.config.rounds * run.config.round_steps)
    stored = RunFolder(run.folder).stored_config()
    limits = operator.attrgetter("steps", "stop_at_score", "stop_after_seconds")
    has_same_limits = stored is not None and limits(stored) == limits(run.config)
    if saved.state == "finished" and (saved.agent_steps >= row.budget or has_same_limits):
        row.state = "finished"
        if changed := Provenance.changes_since(run.folder, run.config):
            row.state = "failed"
            row.problem = f"it was trained with other code in {', '.join(changed)}; choose another --out"
    return row


def _other_initial_weights(run: PlannedRun) -> str | None:
    """Why a run that has yet to start would not start from the weights that the sweep began with."""
    if not (run.config and run.config.init_from and run.initial_weights) or RunFolder(run.folder).checkpoints().paths():
        return None
    try:
        weights = Model.load(run.within / run.config.init_from).weights.sha256()
    except InputError as error:
        return str(error)
    if weights != run.initial_weights:
        return f"{run.config.init_from} has changed since the sweep began; start from a copy that stays as it is"
    return None


def _update(row: Row, run: PlannedRun, exit_status: int | None) -> None:
    """Refreshes the run's row from its folder."""
    saved = row.saved
    saved.refresh()
    row.state = {None: "running", 0: "finished", 143: "stopped", -15: "stopped"}.get(exit_status, "failed")
    if exit_status == 0 and saved.state != "finished" and saved.agent_steps <= row.budget:
        row.state = "stopped"
    if row.state == "failed":
        last_lines = log_of(run.folder).read_text(errors="replace").splitlines()[-1:]
        cause = " ".join((saved.status.get("error") or "").split()) or "".join(last_lines)
        if exit_status and exit_status < 0:
            cause = f"killed by signal {-exit_status}"
        row.problem = f"{cause.removeprefix('joyride: ')} (see {log_of(run.folder)})"


def _command(run: PlannedRun, slot: int) -> Command:
    """With the planned config, even if the user's config file has changed since."""
    assert run.config is not None
    config_file = log_of(run.folder).with_suffix(".toml")
    port = run.config.layout.metrics_port
    config_file.write_text(layers.to_toml(run.config), "utf-8")
    options = [f"--config={config_file.absolute()}", f"--run-dir={run.folder.absolute()}"]
    if port:
        options.append(f"--metrics-port={port + slot}")
    # The caller's script may define the environment or the loss, and lie outside the working folder.
    folders = user_code.folders_of(run.config.import_paths)
    return Command(run.env, options, log_of(run.folder).absolute(), run.within, folders, run.code)


def _distinct_demands(runs: Sequence[PlannedRun]) -> list[Config]:
    """One config for each distinct demand on the machine."""
    configs = [run.config for run in runs if run.config]
    demand = operator.attrgetter("layout", "learner", "replay", "steps", "acts_while_learning")
    return list({(*demand(config), *config.import_paths): config for config in configs}.values())
