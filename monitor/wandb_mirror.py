"""Mirrors the TensorBoard logs to Weights & Biases, which its environment variables, such as WANDB_MODE, configure."""

import io
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import InputError, import_extra
from .status import RunInfo

_AXIS = "agent_steps"  # W&B's built-in step must never decrease, but evaluations arrive late


class WandbMirror:
    def __init__(self, project: str, info: RunInfo, folder: Path, run_id: str) -> None:
        self._wandb = import_extra("wandb", "wandb")
        try:
            self._run = self._wandb.init(
                project=project,
                id=run_id,
                name=folder.absolute().name,
                dir=folder,
                config={key: value for key, value in info.settings.items() if not key.startswith("layout.")},
                allow_val_change=True,
                resume="allow",
                reinit="create_new",
                settings=self._wandb.Settings(console="off", silent=True),
            )
        except self._wandb.Error as error:
            raise InputError(f"log.wandb_project: {' '.join(str(error).split())}") from None
        self._run.define_metric("*", step_metric=_AXIS)

    def scalars(self, agent_steps: int, values: Mapping[str, float]) -> None:
        self._run.log({**values, _AXIS: agent_steps})

    def clip(self, agent_steps: int, name: str, gif: bytes) -> None:
        self._run.log({name: self._wandb.Video(io.BytesIO(gif), format="gif"), _AXIS: agent_steps})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
