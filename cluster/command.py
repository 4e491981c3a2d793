"""The process of one of a sweep's runs, as any machine can start it."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..storage.code.code_capture import UserCode


class NodeLost(Exception):
    """The node on which a command ran is gone."""


class RunProcess(Protocol):
    """A command that was started: on this machine or on another node."""

    def poll(self) -> int | None:
        """The exit status, once there is one. Raises NodeLost."""

    def terminate(self) -> None: ...

    def communicate(self) -> object: ...


@dataclass(frozen=True)
class Command:
    """`joyride train`, which here also saves and ends when its stdin closes."""

    env: str
    options: Sequence[str]
    log: Path
    folder: Path  # its working folder
    import_folders: Sequence[str]
    code: UserCode  # the first thing on its stdin

    @property
    def arguments(self) -> list[str]:
        return ["train", *self.options, "--", self.env]

    def start(self, variables: Mapping[str, str], prefix: Sequence[str]) -> subprocess.Popen[bytes]:
        process = self.start_program(self.arguments, subprocess.PIPE, variables, prefix)
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its exit status and its log say why
            pickle.dump(self.code, process.stdin)
            process.stdin.flush()
        return process

    def start_program(
        self, arguments: Sequence[str], stdin: int, variables: Mapping[str, str], prefix: Sequence[str] = ()
    ) -> subprocess.Popen[bytes]:
        """The process gets a new session, so that Ctrl-C reaches it only once, through the sweep."""
        path = os.pathsep.join([*filter(None, [variables.get("PYTHONPATH")]), *self.import_folders])
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [*prefix, sys.executable, "-P", "-m", "joyride.app.sweep_run", *arguments],
                stdin=stdin,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**variables, **({"PYTHONPATH": path} if path else {})},
                start_new_session=True,
            )
