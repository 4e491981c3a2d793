"""Starts a private Ray on loopback, or joins a cluster."""

import contextlib
import logging
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator

import ray
import ray.cloudpickle

from ..config.schema import Config
from ..core.errors import InputError, RunError, warn
from ..core.machine import SHARED_MEMORY_FIX, format_bytes, free_shared_memory, usable_cpus, variables_set
from . import ray_compat
from .cores import env_worker_count, local_actor_count, local_cores_of_each
from .ray_workers import OnRay, RayWatch
from .resources import (
    cluster_cpus_of_each,
    cpu_actor_count,
    gpu_actor_counts,
    hold_own_gpu,
    require_resources,
    reserved_learner_gpus,
)

_MIN_OBJECT_STORE_BYTES = 256 * 2**20
_MAX_MACOS_OBJECT_STORE_BYTES = 2 * 2**30  # Ray refuses more there, and spills the rest to disk
_MAX_SOCKET_FOLDER_LENGTH = 20  # Ray's socket paths have to fit in 107 bytes
_CONNECT_SECONDS = 10


def check_sendable(name: str, code: object) -> None:
    try:
        ray.cloudpickle.dumps(code)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to actors ({error}); define it in an importable file, or use --actors 0"
        ) from None


@contextlib.contextmanager
def connected(
    config: Config,
    bytes_in_flight: int,
    poll: Callable[[], None],
    cuda: bool = False,
    may_lack_nodes: bool = False,
    step_seconds: Callable[[], float] = lambda: 0.0,
) -> Iterator[OnRay]:
    """Starts or joins Ray. A Ray that the calling program has already started is used as it is, and left running."""
    layout, processes, sharing = config.layout, {}, None
    with contextlib.ExitStack() as stack:
        if layout.address == "local":
            actors = local_actor_count(config, usable_cpus(), cuda)
            cores = local_cores_of_each(config, actors, cuda)
            others = layout.learners - 1 + layout.shards
            if not ray.is_initialized():
                _start_local(stack, actors + others, bytes_in_flight)
                processes = ray_compat.own_processes()
        else:
            stack.enter_context(joined(layout.address))
            if not may_lack_nodes:
                require_resources(config, cuda, poll)
            if config.acts_on_gpu:
                actors, sharing = gpu_actor_counts(config, cuda, may_lack_nodes)
            else:
                actors = cpu_actor_count(config)
            cores = cluster_cpus_of_each(config, actors, cuda)
            if reserved_learner_gpus(config, cuda):
                hold_own_gpu(stack)
        env_workers = env_worker_count(config, actors, cores, step_seconds)
        host = OnRay(actors, layout.address != "local", RayWatch(processes, _shut_down), sharing, env_workers)
        stack.callback(host.ask_for_room, actors=0)  # the calling program may stay on the cluster
        yield host


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(_shut_down)
            _join(address)
        yield


def object_store_bytes(bytes_in_flight: int) -> int:
    wanted = max(_MIN_OBJECT_STORE_BYTES, 3 * bytes_in_flight)
    return min(wanted, _MAX_MACOS_OBJECT_STORE_BYTES) if sys.platform == "darwin" else wanted


def _start_local(stack: contextlib.ExitStack, workers: int, bytes_in_flight: int) -> None:
    store_bytes = object_store_bytes(bytes_in_flight)
    free = free_shared_memory()
    on_disk = free is not None and free < 1.1 * store_bytes
    if free is not None and on_disk:
        warn(
            f"/dev/shm has {format_bytes(free)} free and Ray needs {format_bytes(store_bytes)}, "
            f"so it uses the disk, which is slower; {SHARED_MEMORY_FIX}"
        )
    with _failed_start_explained():
        try:
            stack.enter_context(_private_ray(workers, store_bytes, on_disk))
        except Exception:  # now and then a raylet does not come up, as when one of its agents is late
            stack.enter_context(_private_ray(workers, store_bytes, on_disk))


@contextlib.contextmanager
def _private_ray(workers: int, store_bytes: int, on_disk: bool) -> Iterator[None]:
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= _MAX_SOCKET_FOLDER_LENGTH else "/tmp"
    folder = tempfile.mkdtemp(prefix="joyride", dir=parent)
    # Ray's processes join the reaper's process group, so they survive a signal to the driver's group and can still
    # be checkpointed. The reaper kills them when its stdin closes, which happens however the driver exits.
    reap = ["sh", "-c", 'read _; rm -rf "$0"; kill -KILL 0', folder]
    with subprocess.Popen(reap, stdin=subprocess.PIPE, process_group=0) as reaper, contextlib.ExitStack() as stack:
        stack.callback(ray_compat.forget_token)
        stack.callback(_shut_down)
        with ray_compat.loopback_only(), ray_compat.in_process_group(reaper.pid), ray_compat.noticing_a_dead_raylet():
            _init(
                address="local",
                num_cpus=workers,
                num_gpus=0,
                include_dashboard=False,
                object_store_memory=store_bytes,
                _temp_dir=folder,
                _plasma_directory=folder if on_disk else None,
            )
        yield


@contextlib.contextmanager
def _failed_start_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(
            f"Ray could not start ({' '.join(str(error).split())[:300]}). Check the limits on open files, threads and "
            "memory (`ulimit -a`) and the space in the temporary folder, or train without Ray, by --actors 0"
        ) from error


def _join(address: str) -> None:
    try:
        host, _, port = address.rpartition(":")
        if port.isdigit() and "://" not in host:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with variables_set(ray_compat.QUIET):
            _init(address=address)
    except (OSError, OverflowError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        problem = " ".join(str(error).split())
        if type(error) is ConnectionError:  # all that an older Ray says of a wrong token
            problem += " Check that RAY_AUTH_TOKEN holds the cluster's token"
        raise InputError(f"cannot join the Ray cluster at {address}: {problem}") from None


def _init(**options: object) -> None:
    with _keeping_sigterm(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)  # type: ignore[arg-type]


def _shut_down() -> None:
    with _keeping_sigterm():
        ray.shutdown()


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Keeps the current SIGTERM handler, because Ray's would exit without a checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    with ray_compat.without_sigterm_handler():
        yield
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
