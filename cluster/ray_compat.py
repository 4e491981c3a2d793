"""Every use of Ray's private names. They are why pyproject.toml allows only versions of Ray that were checked."""

import contextlib
import functools
import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray._private import ray_constants, services, state, utils, worker
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from ..core.machine import variables_set

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # some paths report even when it is switched off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working folder
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # would treat SIGTERM as a crash
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds all to loopback on Linux too
    "RAY_worker_niceness": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # would hide the GPUs from the other learners
}


class RayletDied(Exception):
    """No RuntimeError, which Ray would take to mean that the raylet is still starting."""


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray started in this context listens only on loopback and contacts no outside address."""
    forget_token()
    # Without a token, Ray would write one into the home folder, and say so.
    has_token = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    with (
        variables_set(QUIET | _LOCAL | ({} if has_token else {"RAY_AUTH_TOKEN": secrets.token_hex()})),
        # It would print Ray's own account of each fault, beside ours.
        _replaced(worker, "listen_error_messages", _do_nothing),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard off its process starts, and asks metadata addresses which cloud this is.
        _replaced(Node, "start_api_server", _do_nothing),
        # A local run needs no autoscaler or log monitor, and each takes most of a second to start.
        _replaced(Node, "start_monitor", _do_nothing),
        _replaced(Node, "start_log_monitor", _do_nothing),
    ):
        yield


def forget_token() -> None:
    """Makes the next Ray that this process starts or joins read its token anew."""
    AuthenticationTokenLoader.instance().reset_cache()


def own_processes() -> dict[str, subprocess.Popen[bytes]]:
    """The raylet and the GCS server of the Ray that this process has started."""
    processes = worker.global_worker.node.all_processes  # type: ignore[union-attr]
    return {name: processes[name][0].process for name in ("raylet", "gcs_server")}


def in_process_group(leader: int) -> contextlib.AbstractContextManager[None]:
    """Ray processes started in this context join the process group of `leader`."""
    return _replaced(services, "ConsolePopen", functools.partial(services.ConsolePopen, process_group=leader))


@contextlib.contextmanager
def noticing_a_dead_raylet() -> Iterator[None]:
    """A start fails at once, with the raylet's last words. Ray would wait half a minute, and not give them."""
    start_raylet, get_node = Node.start_raylet, services.get_node
    nodes: list[Node] = []

    def start(node: Node, *arguments: Any, **options: Any) -> None:
        nodes.append(node)
        start_raylet(node, *arguments, **options)

    def look_up(*arguments: Any) -> Any:
        (node,) = nodes
        if (code := node.all_processes["raylet"][0].process.poll()) is not None:
            log = "".join(file.read_text(errors="replace") for file in Path(node.get_logs_dir_path()).glob("raylet.*"))
            failed_check = "".join(re.findall(r"Check failed: .*", log)[:1])
            raise RayletDied(f"its raylet ended with code {code}. {failed_check}")
        return get_node(*arguments)  # type: ignore[no-untyped-call]

    with _replaced(Node, "start_raylet", start), _replaced(services, "get_node", look_up):
        yield


def without_sigterm_handler() -> contextlib.AbstractContextManager[None]:
    return _replaced(utils, "set_sigterm_handler", _do_nothing)


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)  # raises if Ray no longer has the name
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    return None


def free_resources_by_node() -> dict[str, dict[str, float]]:
    return state.available_resources_per_node()  # type: ignore[no-any-return]
