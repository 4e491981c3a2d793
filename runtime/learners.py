"""`--learners N`: the driver is learner 0, and the others are Ray actors that make the same updates in step with it."""

import contextlib
import datetime
import functools
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch
import torch.distributed as distributed
from torch._C._distributed_c10d import FileStore, Store, TCPStore  # torch.distributed hides them from mypy
from torch.distributed.distributed_c10d import _abort_process_group

from ..config.schema import Config
from ..core.errors import InputError
from ..core.experience import State
from ..core.spaces import Spaces
from ..learner.data_parallel import LearnerLost, communicating
from ..learner.device import Device
from ..learner.replay_learner import ReplayLearner
from ..learner.rollout_learner import RolloutLearner
from ..monitor.status import Process
from .roles import build_learner
from .variables import variables_set
from .workers import Host, Worker, WorkerLost, wait_for

_TIMEOUT_FACTOR = 4  # times layout.actor_timeout_seconds
_LEAVE_SECONDS = 5


class Replica:
    """The role of every learner but rank 0."""

    def __init__(self, config: Config, spaces: Spaces, rank: int) -> None:
        self._config, self._rank = config, rank
        self._learner = build_learner(config, spaces, rank)

    def join(self, open_store: Callable[[], Store], state: State) -> None:
        self._learner.load_state_dict(state)
        _join_group(self._config, self._learner.context.device, open_store(), self._rank)

    def learn(self, *work: Any) -> None:
        with _aborting_on_error():
            self._learner.follow(*work)

    def metrics(self) -> None:
        with _aborting_on_error():
            self._learner.context.take_metrics()

    def ping(self) -> None:
        """Answers once all earlier work is done."""

    def leave(self) -> None:
        distributed.destroy_process_group()

    def close(self) -> None:
        _abort_group()


class Replicas:
    """The driver's side. With one learner, it does nothing."""

    def __init__(self, config: Config, spaces: Spaces, learner: RolloutLearner | ReplayLearner) -> None:
        self._config, self._spaces, self._learner = config, spaces, learner
        self._workers: list[Worker] = []
        self._cleanup = contextlib.ExitStack()
        self._in_step = False  # whether all have joined, and made the same collective calls since
        self.processes: list[Process] = []
        needed, gpus = config.layout.learners, torch.cuda.device_count() if learner.context.device.is_cuda else None
        if config.layout.address == "local" and gpus is not None and gpus < needed:
            raise InputError(f"{needed} learners need {needed} GPUs, but this machine has {gpus}")
        if needed > 1 and distributed.is_initialized():
            raise InputError("several learners need torch.distributed, which this program is using already")

    def start(self, host: Host, poll: Callable[[], None]) -> None:
        config, device = self._config, self._learner.context.device
        if config.layout.learners == 1:
            return
        self._host, self._seconds = host, _timeout(config).total_seconds()
        alike = config.model_copy(update={"layout": config.layout.model_copy(update={"device": device.torch.type})})
        self._workers = [
            host.spawn(Replica, alike, self._spaces, rank, cpus=1, gpus=int(device.is_cuda))
            for rank in range(1, config.layout.learners)
        ]
        with _lost_workers_named():
            started = [wait_for(worker.started, self._seconds, poll) for worker in self._workers]
            self.processes = [Process("learner", *process) for process in started]
            store, open_store = self._rendezvous()
            state = host.share(self._learner.state_dict())
            joins = [worker.call("join", open_store, state) for worker in self._workers]
            _join_group(config, device, store, rank=0)
            for call in joins:
                wait_for(call, self._seconds)
        self._in_step = True

    @contextlib.contextmanager
    def doing(self, method: str, *work: Any) -> Iterator[None]:
        """They do this work while the driver does it too."""
        shared = [self._host.share(part) for part in work] if self._workers else []
        calls = [worker.call(method, *shared) for worker in self._workers]
        self._in_step = False
        try:
            yield
        except LearnerLost:
            with contextlib.suppress(WorkerLost, LearnerLost):
                for call in calls:
                    wait_for(call, seconds=1)  # raises the cause, where one of them failed on its own
            raise
        self._in_step = True

    def stop(self) -> None:
        if self._workers:
            if self._in_step:
                self._leave_together()
            _abort_group()
            self._host.stop(*self._workers)
        self._cleanup.close()

    def _leave_together(self) -> None:
        """NCCL waits until every rank destroys the group, so that is tried only if all of them answer."""
        with contextlib.suppress(WorkerLost):
            for call in [worker.call("ping") for worker in self._workers]:
                wait_for(call, _LEAVE_SECONDS)
            leaving = [worker.call("leave") for worker in self._workers]
            distributed.destroy_process_group()
            for call in leaving:
                wait_for(call, _LEAVE_SECONDS)

    def _rendezvous(self) -> tuple[Store, Callable[[], Store]]:
        """The store through which learners find each other, and how the others open it."""
        if self._config.layout.address == "local":  # a TCPStore asks DNS for its peers' names, even on loopback
            path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix='joyride'))}/learners"
            return FileStore(path), functools.partial(FileStore, path)
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((_node_address(), 0), family=_family(_node_address()))
        address, port = listener.getsockname()[:2]
        store = TCPStore(address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
        return store, functools.partial(TCPStore, address, port, timeout=_timeout(self._config))


def _timeout(config: Config) -> datetime.timedelta:
    return datetime.timedelta(seconds=_TIMEOUT_FACTOR * config.layout.actor_timeout_seconds)


def _node_address() -> str:
    import ray

    return str(ray.util.get_node_ip_address())


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _join_group(config: Config, device: Device, store: Store, rank: int) -> None:
    """On the interface that Ray uses, which in a local run is loopback. Gloo would go by the host's name."""
    address = _node_address()
    names = [name for name, bound in psutil.net_if_addrs().items() if address in [each.address for each in bound]]
    chosen = {key: name for key in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") for name in names[:1]}
    chosen["TORCH_NCCL_BLOCKING_WAIT"] = "1"  # a lost learner then raises, where NCCL would abort the process
    backend = "cpu:gloo,cuda:nccl" if device.is_cuda else "gloo"
    gpu = device.torch if device.is_cuda else None  # makes NCCL connect now, while the variables are set
    if gpu is not None:
        torch.cuda.set_device(gpu)
    with variables_set(chosen | dict(os.environ)), communicating():
        distributed.init_process_group(
            backend, timeout=_timeout(config), world_size=config.layout.learners, rank=rank, store=store, device_id=gpu
        )


def _abort_group() -> None:
    """Leaves without waiting for the other ranks."""
    if distributed.is_initialized():
        _abort_process_group()


@contextlib.contextmanager
def _aborting_on_error() -> Iterator[None]:
    try:
        yield
    except Exception:
        _abort_group()  # or the others would wait for this rank until their time is up
        raise


@contextlib.contextmanager
def _lost_workers_named() -> Iterator[None]:
    try:
        yield
    except WorkerLost as loss:
        raise LearnerLost(f"a learner {loss}") from None
