"""Mirrors the TensorBoard logs to Weights & Biases, which its environment variables, such as WANDB_MODE, configure."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import InputError, import_extra, warn
from .status import RunInfo

_AXIS = "agent_steps"  # W&B's built-in step must never decrease, but evaluations arrive late


class WandbMirror:
    """The run folder has all the logs, so a failure of W&B ends the mirror, and not the run."""

    def __init__(
        self, project: str, info: RunInfo, folder: Path, wandb_id: str, is_resumed: bool, sweep: Path | None
    ) -> None:
        self._wandb = import_extra("wandb", "wandb")
        self._run: Any = None
        self._has_failed = False
        try:
            self._run = self._wandb.init(
                project=project,
                id=wandb_id,
                name=folder.absolute().name,
                group=os.environ.get("WANDB_RUN_GROUP") or (sweep.name if sweep else None),
                dir=folder,
                config={key: value for key, value in info.settings.items() if not key.startswith("layout.")},
                allow_val_change=True,
                resume="allow",
                reinit="create_new",
                settings=self._wandb.Settings(console="off", silent=True),
            )
            self._run.define_metric("*", step_metric=_AXIS)
        except (self._wandb.Error, OSError, ValueError) as error:
            if not is_resumed and self._is_the_users_to_mend(error):
                raise InputError(f"log.wandb_project: {' '.join(str(error).split())}") from None
            self._give_up(error)

    def scalars(self, agent_steps: int, values: Mapping[str, float]) -> None:
        if not self._has_failed:
            with self._surviving():
                self._run.log({**values, _AXIS: agent_steps})

    def clip(self, agent_steps: int, name: str, gif: bytes) -> None:
        if not self._has_failed:
            with self._surviving():
                self._run.log({name: self._wandb.Video(io.BytesIO(gif), format="gif"), _AXIS: agent_steps})

    def close(self, failed: bool) -> None:
        if self._run is not None:
            with self._surviving():
                self._run.finish(exit_code=int(failed))

    def _is_the_users_to_mend(self, error: Exception) -> bool:
        errors = self._wandb.errors
        return isinstance(error, errors.UsageError | errors.AuthenticationError | ValueError)  # as from WANDB_MODE

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the death of W&B's own process raises several kinds
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if not self._has_failed:
            warn(f"W&B failed ({' '.join(str(error).split())}); the run goes on, and logs only to its folder")
        self._has_failed = True
