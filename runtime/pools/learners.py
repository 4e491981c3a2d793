"""Data-parallel learners (`--learners N`). The driver is rank 0; the other ranks are Ray actors."""

import contextlib
import datetime
import functools
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil
import torch
import torch.distributed as distributed
from torch._C._distributed_c10d import FileStore, Store, TCPStore  # torch.distributed hides them from mypy
from torch.distributed.distributed_c10d import _abort_process_group

from ...cluster.workers import Call, Host, Worker, WorkerLost, node_address, wait_for, wait_for_all
from ...config.schema import Config
from ...core.errors import InputError, logger
from ...core.experience import PackedRollout, Rollout, State
from ...core.machine import variables_set
from ...core.spaces import Spaces
from ...core.stopwatch import timing
from ...learner.data_parallel import LearnerLost, communicating
from ...learner.device import Device
from ...learner.replay_learner import ReplayLearner
from ...learner.rollout_learner import RolloutLearner
from ...monitor.status import Process
from ..roles import build_learner
from .supervisor import Supervisor, learner_timeout

_LEAVE_SECONDS = 5


class Replica:
    """A learner of rank 1 or above, which makes the same updates as the driver."""

    def __init__(self, config: Config, spaces: Spaces, rank: int) -> None:
        logger.disabled = True  # the driver gives the same warnings
        self._config = config
        self._rank = rank
        self._learner = build_learner(config, spaces, rank)

    def join(self, open_store: Callable[[], Store], state: State) -> None:
        self._learner.load_state_dict(state)
        _join_group(self._config, self._learner.context.device, open_store(), self._rank)

    def learn(self, *work: Any) -> None:
        with _aborting_on_error():
            self._learner.follow(*work)

    def hold(self, *rollouts: Rollout | PackedRollout) -> Rollout:
        assert isinstance(self._learner, RolloutLearner)
        return self._learner.hold(rollouts)

    def learn_sharded(self, *work: Any) -> None:
        assert isinstance(self._learner, RolloutLearner)
        with _aborting_on_error():
            self._learner.learn_sharded(*work)

    def metrics(self) -> None:
        with _aborting_on_error():
            self._learner.context.take_metrics()

    def ping(self) -> None:
        """Returns once all earlier calls are done."""

    def leave(self) -> None:
        distributed.destroy_process_group()

    def close(self) -> None:
        _abort_group()


class Replicas:
    """The driver's handle on the other ranks. Does nothing with a single learner."""

    def __init__(
        self, config: Config, spaces: Spaces, learner: RolloutLearner | ReplayLearner, supervisor: Supervisor
    ) -> None:
        self._config = config
        self._spaces = spaces
        self._learner = learner
        self._supervisor = supervisor
        self._seconds = learner_timeout(config.layout)
        self._workers: list[Worker] = []
        self._cleanup = contextlib.ExitStack()
        self._in_sync = False  # whether all ranks have joined, and made the same collective calls since
        self.processes: list[Process] = []
        needed = config.layout.learners
        gpus = torch.cuda.device_count() if learner.context.device.is_cuda else None
        if config.layout.address == "local" and gpus is not None and gpus < needed:
            raise InputError(f"{needed} learners need {needed} GPUs, but this machine has {gpus}")
        if needed > 1 and distributed.is_initialized():
            raise InputError("several learners need torch.distributed, which this program is using already")

    def start(self, host: Host) -> None:
        config = self._config
        device = self._learner.context.device
        if config.layout.learners == 1:
            return
        self._host = host
        layout = config.layout.model_copy(update={"device": device.torch.type})
        replica_config = config.model_copy(update={"layout": layout})
        self._workers = [
            host.spawn(Replica, replica_config, self._spaces, rank, cpus=1, gpus=int(device.is_cuda))
            for rank in range(1, config.layout.learners)
        ]
        with _lost_workers_named():
            started = [wait_for(worker.started, self._seconds, self._supervisor.check_stop) for worker in self._workers]
            restarts = self._supervisor.rollbacks.total()  # each of which starts all these learners again
            self.processes = [
                Process("learner", name, pid, rank, restarts) for rank, (name, pid) in enumerate(started, 1)
            ]
            store, open_store = self._rendezvous()
            state = host.share(self._learner.state_dict())
            joins = [worker.call("join", open_store, state) for worker in self._workers]
            _join_group(config, device, store, rank=0)
            for call in joins:
                wait_for(call, self._seconds)
        self._in_sync = True

    @timing("transfer")
    def share(self, value: Any) -> Any:
        """For a large argument of `doing`."""
        return self._host.share(value) if self._workers else None

    @timing("transfer")
    def hold(self, rollouts: Sequence[Call]) -> list[Rollout]:
        """Has each rank fetch its shard of a round's rollouts. Returns those shards, without their frames."""
        assert isinstance(self._learner, RolloutLearner)
        parallel = self._learner.context.parallel
        own, *others = (rollouts[parallel.shard(len(rollouts), rank)] for rank in range(parallel.size))
        calls = [worker.call("hold", *shard) for worker, shard in zip(self._workers, others, strict=True)]
        with _lost_workers_named("a learner, or a node that held a rollout,"):
            held = self._learner.hold(wait_for_all(self._host, own, self._seconds))
            return [held, *wait_for_all(self._host, calls, self._seconds)]

    @contextlib.contextmanager
    def doing(self, method: str, *work: Any) -> Iterator[None]:
        """Calls `method` on every replica, while the driver does the same work in the body of the `with`."""
        calls = [worker.call(method, *work) for worker in self._workers]
        self._in_sync = False
        try:
            yield
        except LearnerLost:
            with contextlib.suppress(WorkerLost, LearnerLost):
                for call in calls:
                    wait_for(call, seconds=1)  # raises the root cause, if a replica itself failed
            raise
        self._in_sync = True

    def stop(self) -> None:
        if self._workers:
            if self._in_sync:
                self._leave_together()
            _abort_group()
            self._host.stop(*self._workers)
        self._cleanup.close()

    def _leave_together(self) -> None:
        """Destroys the process group on all ranks, if all respond: NCCL blocks until every rank has destroyed it."""
        with contextlib.suppress(WorkerLost):
            for call in [worker.call("ping") for worker in self._workers]:
                wait_for(call, _LEAVE_SECONDS)
            leaving = [worker.call("leave") for worker in self._workers]
            distributed.destroy_process_group()
            for call in leaving:
                wait_for(call, _LEAVE_SECONDS)

    def _rendezvous(self) -> tuple[Store, Callable[[], Store]]:
        """The rendezvous store, and a function with which the other ranks open it."""
        if self._config.layout.address == "local":  # a TCPStore asks DNS for its peers' names, even on loopback
            path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix='joyride'))}/learners"
            return FileStore(path), functools.partial(FileStore, path)
        # By default the store would listen on every interface.
        listener = socket.create_server((node_address(), 0), family=_family(node_address()))
        address, port = listener.getsockname()[:2]
        store = TCPStore(address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
        return store, functools.partial(TCPStore, address, port, timeout=_timeout(self._config))


def _timeout(config: Config) -> datetime.timedelta:
    return datetime.timedelta(seconds=learner_timeout(config.layout))


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _join_group(config: Config, device: Device, store: Store, rank: int) -> None:
    """Joins the process group on Ray's network interface (loopback in a local run). Gloo would go by the host name."""
    address = node_address()
    names = [name for name, bound in psutil.net_if_addrs().items() if address in [each.address for each in bound]]
    variables = {key: name for key in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") for name in names[:1]}
    # A lost learner then raises in a collective's `wait`, where torch's watchdog would end the process.
    variables["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    backend = "cpu:gloo,cuda:nccl" if device.is_cuda else "gloo"
    gpu = device.torch if device.is_cuda else None  # makes NCCL connect now, while the variables are set
    if gpu is not None:
        torch.cuda.set_device(gpu)
    with variables_set(variables | dict(os.environ)), communicating():
        distributed.init_process_group(
            backend, timeout=_timeout(config), world_size=config.layout.learners, rank=rank, store=store, device_id=gpu
        )


def _abort_group() -> None:
    """Leaves the process group without waiting for the other ranks."""
    if distributed.is_initialized():
        _abort_process_group()


@contextlib.contextmanager
def _aborting_on_error() -> Iterator[None]:
    try:
        yield
    except Exception:
        _abort_group()  # otherwise the other ranks would wait for this one until their timeout
        raise


@contextlib.contextmanager
def _lost_workers_named(who: str = "a learner") -> Iterator[None]:
    try:
        yield
    except WorkerLost as loss:
        raise LearnerLost(f"{who} {loss}") from None
