"""The checks before a run goes on in a folder, so that no earlier work is lost or passed off as this run's."""

from ..config import layers
from ..core.errors import InputError, warn
from ..storage import migrate
from ..storage.liveness import stored_status
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from .request import RunRequest
from .run import Run


def load(run: Run, request: RunRequest) -> bool:
    """Loads the folder's newest checkpoint, if it has one. Returns whether the run has work left."""
    stored = Provenance.stored_in(run.folder.path)
    request.provenance.require_values_of(stored, f"{run.folder.name} was trained")
    if (checkpoint := run.checkpoints.newest()) is None:
        _refuse_shared_checkpoints(run.folder)
        _refuse_without_checkpoint(run)
        return True
    run.load(checkpoint)
    has_work = not run.is_trained or bool(run.evaluations.backlog)
    _check_provenance(run, request.provenance, stored, has_work)
    if request.stored and not run.is_trained and request.stored.steps != run.config.steps:
        for key in layers.spanning_schedules(run.config):
            warn(f"{key} spans the run, so with its new length the run differs from one that had it from the start")
    return has_work and run.pool.weights.version <= run.config.rounds


def _refuse_shared_checkpoints(folder: RunFolder) -> None:
    owner = folder.owner()
    for checkpoint in folder.checkpoints().described():
        if owner and owner.is_copy_of_writer(checkpoint):
            raise InputError(
                f"{folder.name} shares its checkpoints with {checkpoint.run_folder}, which wrote them. To go on with "
                f"both, replace the link {folder.name / 'checkpoints'} by a copy of the folder that it leads to"
            )


def _refuse_without_checkpoint(run: Run) -> None:
    """A run that was killed before its first checkpoint starts again. One that has lost its checkpoints must not."""
    folder = run.folder
    if (link := folder.path / "checkpoints").is_symlink() and not link.exists():
        raise InputError(
            f"{folder.name / link.name} leads to {link.readlink()}, which is not there. Is its disk mounted?"
        )
    status = migrate.status(stored_status(folder.path), run.config.checkpoint.every_seconds)
    if folder.final_model.exists():
        raise InputError(f"{folder.name} holds a finished run but no checkpoint; use --init-from to build on it")
    logs = [path for path in folder.path.glob("*.jsonl") if path.stat().st_size]
    # Without a readable status, any result may have had a checkpoint.
    had_checkpoint = status["checkpoint_steps"] is not None if status else folder.best_model.exists() or bool(logs)
    if had_checkpoint:
        raise InputError(
            f"{folder.name} holds a run's results, but its checkpoints are gone. Put them back "
            "to resume it, choose another --run-dir, or pass --overwrite to train it again from the start"
        )
    if logs:
        warn(f"{folder.name} stopped before its first checkpoint, so it starts again from step 0")
        folder.best_model.unlink(missing_ok=True)


def _check_provenance(run: Run, provenance: Provenance, stored: Provenance | None, has_work: bool) -> None:
    name = run.folder.name
    modules = ", ".join(provenance.changes(stored))
    if stored is None and provenance.code:
        warn(f"{name} has no record of its code, so a change in {', '.join(provenance.code)} cannot be noticed")
    if modules and not has_work:
        raise InputError(
            f"the code of {modules} has changed since {name} was trained, so its result is the old code's, which is in "
            f"{name / 'code'}. Choose another --run-dir, or pass --overwrite to train it again"
        )
    if modules:
        warn(f"the code of {modules} has changed; the first {run.agent_steps:,} steps were taken with the old code")
    if has_work and (versions := provenance.changed_versions(stored)):
        warn(f"versions have changed ({', '.join(versions)}), so the weights may differ from an uninterrupted run's")
