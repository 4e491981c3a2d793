"""A sweep's plan.json, from which `joyride resume` plans the sweep again."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ..config import layers, presets
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, RunError, command_for, warn
from ..core.experience import State
from ..core.files import write_atomically
from ..runtime import request
from ..storage import migrate
from ..storage.code.own_code import OwnCode
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from ..storage.sweep_folder import planned_folders
from .plan import PlannedRun, layout_defaults, strict_in, usable_or_current

_FILE = "plan.json"


class _Record(BaseModel):
    """Of one run."""

    format: int
    env: str
    settings: dict[str, Any]
    grid: tuple[str, ...]
    working_folder: str
    import_folders: list[str]
    initial_weights: str | None
    code: dict[str, str]
    variables: dict[str, str] | None


def store(out: Path, runs: Sequence[PlannedRun]) -> None:
    """Adds to what earlier commands have planned in the folder."""
    provenances: dict[tuple[str, ...], Provenance] = {}
    records = _records(out)
    for run in runs:
        if run.config is None or run.working_folder is None:
            continue
        if (code := (run.config.env.id, *run.config.import_paths)) not in provenances:
            provenances[code] = _provenance(run.config)
        record = _Record(
            format=migrate.FORMAT_VERSION,
            env=run.env,
            settings=layers.to_values(run.config),
            grid=run.grid,
            working_folder=str(run.working_folder),
            import_folders=user_code.folders_of(run.config.import_paths),
            initial_weights=run.initial_weights,
            code=provenances[code].code,
            variables=provenances[code].variables,
        )
        records[run.name] = dict(record)
    write_atomically(out / _FILE, json.dumps(records).encode())


def replan(out: Path, assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[PlannedRun]:
    """Every run that was planned in the folder, with what the command changes of its limits and layout."""
    given = request.user_layers([], assignments, flags)
    records = _records(out)
    code = OwnCode(captures_script=True)
    if not (folders := planned_folders(out)):
        raise InputError(f"{out} lists no runs; repeat its `joyride sweep` command")
    runs = []
    for folder in folders:
        record = _checked(records.get(folder.name), out)
        runs.append(_recorded(folder, record, code) if record else _unrecorded(folder, code))
    runs.sort(key=lambda run: run.config.seed if run.config else 0)  # as in a new plan
    used: set[str] = set()
    for index, run in enumerate(runs):
        if run.config:
            config = _continued(run, strict_in(given, set()))
            used |= layers.to_values(config).keys()
            runs[index] = replace(run, config=config)
    if used and (unused := layers.merged(given).keys() - used):  # a run says why it has no use for them
        _continued(next(run for run in runs if run.config), strict_in(given, unused))
    for warning in code.edit_warnings():
        warn(warning)
    captured = code.captured()
    return [replace(run, code=captured) for run in runs]


def resume_command(out: Path, runs: Sequence[PlannedRun], jobs: int | None) -> str:
    """With the layout that was given, since a sweep remembers it no more than a run does."""
    given = {}
    for run in runs:
        if run.config:
            layout = run.config.layout.model_dump(exclude_defaults=True)
            values = {f"layout.{name}": value for name, value in layout.items()}
            defaults = layout_defaults([Layer("the run", values)]).values
            for key in (values.keys() - run.grid) & set(presets.OF_THE_MACHINE):
                if values[key] != defaults.get(key):
                    given[key] = values[key]
    options = ["--jobs", str(jobs)] if jobs else []
    for key, value in sorted(given.items()):
        options += ["--set", f"{key}={value}"]
    return command_for("resume", out, *options)


def _records(out: Path) -> dict[str, State]:
    """Empty for a sweep of a release that kept no plan."""
    try:
        return dict(json.loads((out / _FILE).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError):
        warn(f"{out / _FILE} cannot be read, so only the runs that have started are known")
        return {}


def _checked(stored: Any, out: Path) -> _Record | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(KeyError, TypeError, ValidationError):
        migrate.refuse_newer(stored["format"], out)
        return _Record.model_validate(stored)
    return None


def _recorded(folder: Path, record: _Record, code: OwnCode) -> PlannedRun:
    """The user's code is imported in the folder where the sweep began."""
    working_folder = usable_or_current(Path(record.working_folder))
    settings = migrate.config(record.settings, record.format)
    try:
        with contextlib.chdir(working_folder):
            user_code.look_in(record.import_folders)
            config = layers.build([Layer(str(folder.parent / _FILE), settings, from_user=False)])
            _hold(code, config)
        RunFolder(folder).stored_config()
    except (InputError, RunError) as problem:
        return PlannedRun(folder, record.env, None, str(problem))
    return PlannedRun(
        folder,
        record.env,
        config,
        notes=_code_notes(folder.parent, config, record),
        initial_weights=record.initial_weights,
        grid=record.grid,
        working_folder=working_folder,
    )


def _unrecorded(folder: Path, code: OwnCode) -> PlannedRun:
    """A run that has started holds its own settings."""
    run = RunFolder(folder)
    user_code.look_in(run.import_folders())
    try:
        if (config := run.stored_config()) is None:
            raise InputError("it has not started, and the sweep has no plan for it; repeat the `joyride sweep` command")
        _hold(code, config)
    except (InputError, RunError) as problem:
        return PlannedRun(folder, "", None, str(problem))
    return PlannedRun(folder, config.env.id, config)


def _hold(code: OwnCode, config: Config) -> None:
    code.hold_environment(config.env.id)
    code.hold_environment(config.eval_env.id)
    code.add_run(config)


def _provenance(config: Config) -> Provenance:
    code = OwnCode()
    code.add_run(config)
    return Provenance.of_code(code)


def _code_notes(out: Path, config: Config, record: _Record) -> tuple[str, ...]:
    """A run that has yet to start has no record of its own, by which it would notice other code."""
    if not record.code:
        return ()
    planned = Provenance(record.code, {}, variables=record.variables)
    now = _provenance(config)
    now.require_values_of(planned, f"{out} was planned")
    changed = ", ".join(now.changes(planned))
    return (f"the code of {changed} has changed since {out} was planned",) if changed else ()


def _continued(run: PlannedRun, given: list[Layer]) -> Config:
    """As for a single run, but with a sweep's default layout, and with the layout that the grid compares."""
    assert run.config is not None
    planned = layers.to_values(run.config)
    kept = {key: planned[key] for key in planned.keys() & {*run.grid, "layout.learners"}}
    chosen = [Layer(str(run.folder), kept, from_user=False), *given]
    return presets.continued_config(run.config, [layout_defaults(chosen), *chosen], str(run.folder))
