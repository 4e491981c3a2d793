"""Measures what actors cost the driver's loop and the links of a cluster. Needs root, and 10 GB of memory.

    python -m benchmarks.cluster.scaling [--actors 64] [ROW...]

Each Ray node is a host of its own on this machine. The run is a real one, but for two things: its actors hand out
recorded Pong rollouts, and nothing is learned. Times are CPU times, since so many processes share the cores.

The network is tiny, and there are no stepping processes. Each row is measured once, over six rollouts of each actor.
Times are for one rollout: the loop is the thread that also runs the learner, and the driver is its whole process.
Bytes are for one agent step, as the hosts' interfaces count them. They leave out gradients, which with several learners
are by far the most traffic. Only in a row that ends in `:batches` do the learners fetch and decode batches from replay.

The projected number of actors is that at which the driver's busiest thread takes a whole core. It assumes 1,000 steps a
second from each actor, and a learner that takes no time.
"""

import argparse
import itertools
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import ray
import ray.cloudpickle

import joyride
from benchmarks.cluster.hosts import Hosts
from benchmarks.cluster.playback import Playback
from benchmarks.cluster.ray_nodes import RayNodes
from joyride.algorithms.a2c import A2C
from joyride.algorithms.dqn import DQN
from joyride.algorithms.ppo import PPO
from joyride.algorithms.r2d2 import R2D2
from joyride.cluster import connect
from joyride.cluster.ray_workers import OnRay, RayWatch, _Process, _RayCall, _RayWorker
from joyride.cluster.workers import Worker
from joyride.config.schema import Config
from joyride.core.algorithm import Algorithm
from joyride.core.experience import GroupResult, Weights
from joyride.core.journal import Journal
from joyride.core.spaces import Array
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.weights import export_weights
from joyride.replay.records.chunks import Chunk
from joyride.runtime.pools.learners import Replica
from joyride.runtime.roles import build_actor
from joyride.runtime.run import Run

LEARNER_HOSTS, ACTOR_HOSTS = 3, 8
TINY = {
    "net.encoder": "convolutions",
    "net.convolutions": [{"channels": 1, "kernel": 1, "stride": 28}],
    "net.hidden": 1,
}
REPLAY = {"replay.warmup_steps": 1, "replay.capacity": "200k", "layout.shards": 2}
PRESETS: dict[str, dict[str, Any]] = {
    "ppo-gpu": {"algo.name": "benchmarks.cluster.scaling:IdlePPO", "net.normalize_pixels": False},
    "impala": {"algo.name": "benchmarks.cluster.scaling:IdleA2C"},
    "apex": REPLAY | {"algo.name": "benchmarks.cluster.scaling:IdleDQN"},
    "r2d2": REPLAY | {"algo.name": "benchmarks.cluster.scaling:IdleR2D2"},
}
ROWS = ["ppo-gpu:8:1", *(f"ppo-gpu:64:{learners}" for learners in (1, 2, 4))]
ROWS += ["impala:16:1", *(f"impala:128:{learners}" for learners in (1, 2, 4))]
ROWS += ["apex:8:1", "apex:16:1", "r2d2:8:1", "r2d2:32:1", "impala:16:1:weights"]
ROUNDS_IN_A_CYCLE = 2  # of all groups, in asynchronous mode; with 1,000 actors a round would have still more rollouts
WARM_UP_CYCLES, CYCLES = 2, 6


def idle(algorithm: type[Algorithm]) -> type[Algorithm]:
    """Its update does nothing but give priorities."""

    def learner(*_: object) -> Any:
        return lambda batch, at: getattr(batch, "weights", None)

    return type(
        f"Idle{algorithm.__name__}", (algorithm,), {"learner": learner, "__module__": "benchmarks.cluster.scaling"}
    )


IdlePPO, IdleA2C, IdleDQN, IdleR2D2 = map(idle, (PPO, A2C, DQN, R2D2))


class Recorder(list[Chunk]):
    def insert(self, round_index: int, chunks: Sequence[Chunk], lane: int = 0) -> None:  # type: ignore[override]
        self[:] = chunks


def recorded(config: Config, environments: EnvironmentMaker) -> list[tuple[GroupResult, list[Chunk]]]:
    """A real actor's rounds up to its first snapshot after 100 steps; only the last, if each has a snapshot."""
    actor, sink, rounds = build_actor(config, environments), Recorder(), []
    actor.restore({0: Journal()})
    weights, skipped = Weights(0, export_weights(actor.agent)), 100 // config.algo.rollout_steps
    for index in itertools.count():
        rounds.append((actor.collect(index, weights, sink)[0], list(sink)))
        if index > skipped and rounds[-1][0].snapshot:
            return rounds[-1:] if rounds[-2][0].snapshot else rounds
    raise AssertionError


class Cluster(OnRay):
    """Gives each further learner a host to itself. Stopped processes get their next role, to save time."""

    def __init__(self, addresses: Sequence[str]) -> None:
        super().__init__(0, True, RayWatch({}, ray.shutdown))
        learners, others = addresses[:LEARNER_HOSTS], addresses[LEARNER_HOSTS:]
        self._addresses = {True: itertools.cycle(learners), False: itertools.cycle(others)}
        self._idle: dict[object, list[Any]] = defaultdict(list)
        self._roles: dict[Any, object] = {}
        self._recordings: dict[object, Any] = {}

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: float = 0) -> Worker:
        if role is build_actor:
            if (key := (arguments[0].algo.name, arguments[0].env.group_size)) not in self._recordings:
                self._recordings[key] = recorded(*arguments[:2])
            role, arguments = Playback, (self._recordings[key],)
        if self._idle[role]:
            actor = self._idle[role].pop()
        else:
            resources = {f"node:{next(self._addresses[role is Replica])}": 0.001}
            self._roles[actor := _Process.options(num_cpus=0, resources=resources).remote()] = role
        started = actor.build.remote(self._joyride, self._code, ray.cloudpickle.dumps((role, arguments)))
        return _RayWorker(actor, _RayCall(started, self._watch), self._watch)

    def free_cpus(self) -> int:
        return 0

    def stop(self, *workers: Any) -> None:
        ray.get([worker.actor.call.remote(("close",)) for worker in workers])
        for worker in reversed(workers):
            self._idle[self._roles[worker.actor]].append(worker.actor)


def link_bytes(pid: int) -> list[int]:
    """Received and sent by the host of that process."""
    numbers = Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()
    return [int(numbers[0]), int(numbers[8])]


def measure(host: Cluster, row: str, actors: int) -> None:
    preset, size, learners, *extras = row.split(":")
    settings = PRESETS[preset] | ({} if "weights" in extras else TINY)
    settings |= {"env.group_size": size, "env.count": actors * int(size)}
    if "layout.shards" in settings and "batches" not in extras:
        settings["algo.steps_per_update"] = 1e9
    settings |= {"eval.every_steps": 0, "learner.threads": 1, "layout.actor_timeout_seconds": 600}
    cycle = 1 if preset == "ppo-gpu" else ROUNDS_IN_A_CYCLE
    if cycle > 1:
        settings["algo.batch_envs"] = settings["env.count"] // cycle
    host.actors, clocks, publish = actors, list[Array](), Run._publish
    threads: list[dict[int, float]] = []

    def publish_and_read_clocks(run: Run) -> None:
        publish(run)
        weights = run.pool.weights
        if len(clocks) < WARM_UP_CYCLES and not all(stats.steps for stats in run.pool.stats):
            return
        if weights.version % cycle == 0:
            pids = [os.getpid(), *(each.pid for each in run.training.processes if each.role == "learner")]
            links = [*link_bytes(pids[0]), link_bytes(pids[-1])[0]]
            threads.append({each.id: each.user_time + each.system_time for each in psutil.Process().threads()})
            clocks.append(np.array([time.thread_time(), time.process_time(), *links]))
        if len(clocks) == WARM_UP_CYCLES + CYCLES:
            raise Measured(run.config.algo.rollout_steps * int(size), sum(a.nbytes for a in weights.arrays.values()))

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(connect, "OnRay", return_value=host),
        mock.patch.object(Run, "_publish", publish_and_read_clocks),
    ):
        try:
            flags = {"actors": actors, "learners": int(learners), "address": "auto", "quiet": True}
            joyride.train("pong", preset, settings=settings, steps=10**9, run_dir=folder, **flags)
        except Measured as measured:
            steps, weight_bytes = measured.args
    loop, driver, received, sent, learner = (clocks[-1] - clocks[WARM_UP_CYCLES - 1]) / CYCLES / actors
    first, last = threads[WARM_UP_CYCLES - 1], threads[-1]
    other = max(last[id] - first.get(id, 0) for id in last if id != threading.get_native_id()) / CYCLES / actors
    cells = [
        " ".join([f"`{preset}`", *extras]),
        size,
        steps,
        learners,
        *(f"{1e3 * t:.2f}" for t in (loop, other, driver)),
    ]
    cells += [f"{steps / 1e3 / max(loop, other):,.0f}", *(f"{count / steps:.0f}" for count in (received, sent))]
    print("|", " | ".join(map(str, cells)), "|", f"{learner / steps:.0f}" * (learners != "1"), "|", flush=True)
    if "weights" in extras:
        print(f"In a cycle the driver's host sent {sent * actors / weight_bytes:.1f} times the weights' size.")


class Measured(Exception):
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, help="PRESET:GROUP_SIZE:LEARNERS[:weights|:batches]")
    parser.add_argument("--actors", type=int, default=64)
    parser.add_argument("--addresses", nargs="+", help=argparse.SUPPRESS)  # given to the driver, on the head
    options = parser.parse_args()
    if options.addresses:
        print("| Preset | Group | Steps | Learners | Loop | Other thread | Driver | Actors | In | Out | Learner |")
        with connect.joined("auto"):
            host = Cluster(options.addresses)
            for row in options.rows:
                measure(host, row, options.actors)
        return
    names = ["head", *(f"node{number}" for number in range(LEARNER_HOSTS + ACTOR_HOSTS))]
    with tempfile.TemporaryDirectory() as folder, Hosts(Path(folder), names) as hosts:
        nodes, addresses = RayNodes(hosts, options.actors, 300 * 2**20), list(hosts.addresses.values())[1:]
        arguments = "-m", "benchmarks.cluster.scaling", *sys.argv[1:], "--addresses", *addresses
        sys.exit(nodes.python(*arguments, stdout=None, stderr=None).wait())


if __name__ == "__main__":
    main()
