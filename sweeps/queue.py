"""`joyride sweep`: executes the planned runs, several at a time, each in a separate process."""

import contextlib
import itertools
import operator
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cluster.command import Command, NodeLost, RunProcess
from ..config import layers
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, command_for, warn
from ..reader.saved_run import SavedRun
from ..runtime.signals import Interrupted, Stopped, StopRequest
from ..storage import stopping, sweep_folder
from ..storage.initial_weights import InitialWeights
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from ..storage.sweep_folder import error_of, launch_mark_of, log_of
from . import saved_plan
from .machine import ThisMachine
from .plan import PlannedRun
from .table import Row, SweepTable

_MAX_LOST_NODES = 5  # for one run
_LOCK_SECONDS = 180
_TICK_SECONDS = 0.5
_TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)  # after saving, and before it could


class Outcome(NamedTuple):
    exit_status: int
    problems: list[str]
    out: Path  # where the sweep's folder is now


def sweep(runs: Sequence[PlannedRun], out: Path, jobs: int | None, dry_run: bool, quiet: bool = False) -> Outcome:
    """Executes the runs that are not finished."""
    rows = {run.name: _row(run) for run in runs}
    waiting = [run for run in runs if rows[run.name].state == "waiting"]
    table = SweepTable(list(rows.values()), quiet)
    for note in dict.fromkeys(note for run in runs for note in run.notes):
        warn(note)
    if dry_run:
        table.close()
        return Outcome(0, [], out)
    stop = StopRequest()
    with (
        sweep_folder.claimed(out, [run.folder for run in runs if run.config]) as handle,
        stopping.taking_requests(handle) as own_id,
        _machines(waiting, jobs, out) as machines,
        contextlib.closing(machines),
        stop.listening(),
        contextlib.closing(table),
    ):
        saved_plan.store(out, runs)
        table.say(f"{len(waiting)} of {len(runs)} runs to do, {machines.jobs} at a time, in {out}")
        queue = _Queue(out, handle, waiting, rows, machines, table)
        try:
            while queue.waiting or queue.running:
                if stopping.is_asked(handle, own_id):  # now, or it could start a run in place of one that has stopped
                    stop.ask()
                stop.check()
                queue.stop_runs(stopping.runs_to_stop(handle, own_id))
                queue.start_more()
                queue.wait()
                queue.poll()
            ending = None
        except (Interrupted, Stopped) as request:
            queue.stop()
            ending = request
    if ending is None:
        table.show_means()
    if ending or any(row.state == "stopped" for row in rows.values()):
        table.say(f"next: {saved_plan.resume_command(queue.out, runs, jobs)}")
    else:
        table.say(f"next: {command_for('report', queue.out)}")
    if ending:
        return Outcome(128 + ending.signal_number if isinstance(ending, Interrupted) else 0, [], queue.out)
    unfinished = [row for name, row in rows.items() if row.state != "finished" and name not in queue.stopped]
    problems = [f"{row.name}: {row.problem or row.state}" for row in unfinished]
    return Outcome(int(bool(problems)), problems, queue.out)


class _Queue:
    def __init__(
        self,
        out: Path,
        handle: Path,
        waiting: Sequence[PlannedRun],
        rows: dict[str, Row],
        machines: ThisMachine,
        table: SweepTable,
    ) -> None:
        self.out = out
        self._handle = handle  # leads to the folder also after a rename
        self.waiting = list(waiting)
        self._rows = rows
        self._machines = machines
        self._table = table
        self.running: dict[int, tuple[PlannedRun, RunProcess]] = {}  # by slot
        self.stopped: set[str] = set()  # by `joyride stop`, which is no failure
        self._lost_at: dict[str, list[float]] = defaultdict(list)
        for name, row in rows.items():
            if row.state == "failed":
                self._fail(name, row.problem)

    def start_more(self) -> None:
        while len(self.running) < self._machines.jobs and (run := next(filter(self._is_free, self.waiting), None)):
            assert run.config is not None
            if problem := _other_initial_weights(run):
                self._fail(run.name, problem)
                self.waiting.remove(run)
                continue
            slot = next(slot for slot in itertools.count() if slot not in self.running)
            others = [process for _, process in self.running.values()]
            try:
                process = self._machines.start(_command(run, slot), run.config, others)
            except OSError as error:
                self._fail(run.name, f"it cannot be started: {error}")
                self.waiting.remove(run)
                continue
            if process is None:
                return
            self.waiting.remove(run)
            self.running[slot] = run, process
            with contextlib.suppress(OSError):  # it only tells readers
                launch_mark_of(self._handle / run.name).touch()

    def poll(self) -> None:
        for slot, (run, process) in list(self.running.items()):
            try:
                exit_status = process.poll()
                self._update(run.name, exit_status)
                if exit_status is None:
                    continue
            except NodeLost:
                self._lost(run)
            del self.running[slot]
            with contextlib.suppress(OSError):
                launch_mark_of(self._handle / run.name).unlink()
            process.communicate()
        self._table.show()

    def wait(self) -> None:
        """For a tick, or until a run ends."""
        deadline = time.monotonic() + _TICK_SECONDS
        with contextlib.suppress(NodeLost):  # the next poll finds it again
            while time.monotonic() < deadline and all(each.poll() is None for _, each in self.running.values()):
                time.sleep(_TICK_SECONDS / 25)
        self._follow_folder()

    def stop_runs(self, folders: Sequence[Path]) -> None:
        """Ends these runs, or leaves them out. It takes a second call to confirm that a running one has ended."""
        processes = {run.name: process for run, process in self.running.values()}
        for folder in folders:
            name = folder.name
            if name in processes:
                if name not in self.stopped:
                    processes[name].terminate()  # it may not have its folder yet, and so no request of its own
                self.stopped.add(name)
                continue
            for run in [run for run in self.waiting if run.name == name]:
                self.waiting.remove(run)
                self._rows[name].state = "stopped"
                self.stopped.add(name)
            stopping.confirm_stop(folder)

    def stop(self) -> None:
        for _, process in self.running.values():
            process.terminate()
        while self.running:
            self.wait()
            self.poll()

    def _follow_folder(self) -> None:
        """A run follows its folder when that is moved, and so does the sweep."""
        location = self._handle.resolve()
        if location == self.out.resolve() or not location.is_dir():
            return
        self.out = location
        self.waiting = [run.moved_to(location) for run in self.waiting]
        self.running = {slot: (run.moved_to(location), process) for slot, (run, process) in self.running.items()}
        for name, row in self._rows.items():
            row.saved = SavedRun(location / name)

    def _update(self, name: str, exit_status: int | None) -> None:
        """Refreshes a run's row from its folder and its process."""
        row = self._rows[name]
        row.saved.refresh()
        if exit_status is None:
            row.state = "running"
        elif exit_status in _TERMINATED:
            row.state = "stopped"
        elif exit_status:
            self._fail(name, _why_failed(row.saved, exit_status))
        elif row.saved.state != "finished" and row.saved.agent_steps <= row.budget:
            row.state = "stopped"
            self.stopped.add(name)
        else:
            row.state = "finished"

    def _fail(self, name: str, problem: str) -> None:
        self._rows[name].state = "failed"
        self._rows[name].problem = problem
        with contextlib.suppress(OSError):  # the table says it all the same
            error_of(self._handle / name).write_text(problem + "\n", "utf-8", "backslashreplace")

    def _lost(self, run: PlannedRun) -> None:
        row = self._rows[run.name]
        times = self._lost_at[run.name]
        times.append(time.monotonic())
        if len(times) > _MAX_LOST_NODES:
            self._fail(run.name, f"its node was lost {len(times)} times (see {log_of(run.folder)})")
            return
        warn(f"{row.name} lost its node; it will go on from its last checkpoint")
        row.state = "waiting"
        self.waiting.insert(0, run)

    def _is_free(self, run: PlannedRun) -> bool:
        """A run whose node was lost may still be saving, and a network file system is slow to free its lock."""
        times = self._lost_at.get(run.name)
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
        weights = InitialWeights.load(run.within / run.config.init_from).sha256()
    except InputError as error:
        return str(error)
    if not weights.endswith(run.initial_weights):
        return f"{run.config.init_from} has changed since the sweep began; start from a copy that stays as it is"
    return None


def _why_failed(saved: SavedRun, exit_status: int) -> str:
    log = log_of(saved.path)
    if exit_status < 0:
        return f"killed by signal {-exit_status} (see {log})"
    last_lines = log.read_text(errors="replace").splitlines()[-1:] if log.exists() else []
    cause = " ".join((saved.status.get("error") or "").split()) or "".join(last_lines)
    return f"{cause.removeprefix('joyride: ') or f'exit status {exit_status}'} (see {log})"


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
