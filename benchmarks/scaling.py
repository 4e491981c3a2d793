"""Measures what each actor's round costs the driver, the network and the shards, at up to 32 actors.

python -m benchmarks.scaling    # takes about 10 GB of memory

Actors hand out recorded Pong frames instead of emulating, with a tiny network, and nothing is learned. Times are CPU
times, since so many actors share the cores.
"""

import argparse
import functools
import pickle
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import psutil
import ray
import ray.cloudpickle

from joyride.config import presets
from joyride.config.layers import Layer
from joyride.config.schema import Config
from joyride.core.experience import Rollout, Weights
from joyride.core.machine import keep_freed_memory
from joyride.core.spaces import Array
from joyride.envs.catalog import EnvironmentMaker, look_up
from joyride.networks.weights import export_weights
from joyride.replay.settings import ReplaySettings
from joyride.runtime import cluster
from joyride.runtime.asynchronous import AsynchronousPool
from joyride.runtime.faults import Faults
from joyride.runtime.ray_workers import OnRay, _RayCall, _RayWorker
from joyride.runtime.roles import build_network
from joyride.runtime.shards import Shards, lane_of
from joyride.runtime.synchronous import SynchronousPool
from joyride.runtime.workers import Worker

TINY = {
    "net.encoder": "convolutions",
    "net.convolutions": [{"channels": 1, "kernel": 1, "stride": 28}],
    "net.hidden": 1,
}
SHARDS = 2


def config_of(env: str, preset: str, settings: dict[str, Any]) -> Config:
    entry = look_up(env)
    return presets.new_config([Layer("benchmark", {"env.id": entry.id, **entry.implied, "preset": preset, **settings})])


@functools.cache
def pong_frames() -> list[Array]:
    rng = np.random.default_rng(0)
    game = EnvironmentMaker(config_of("pong", "ppo", {}).env).make(rng)
    return [game.reset()[0], *(game.step(int(rng.integers(6))).frame[0] for _ in range(500))]


class Recording(gymnasium.Env[Array, np.int64]):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        self.position = self.start = (seed or 0) % 100
        return pong_frames()[self.position], {}

    def step(self, action: np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self.position += 1
        return pong_frames()[self.position], 0.0, self.position == self.start + 400, False, {}


class Reusing(OnRay):
    """Gives stopped processes their next role, since starting 32 anew for each row would take most of the time."""

    def __init__(self) -> None:
        super().__init__(0, is_cluster=False)
        self._idle: list[Any] = []

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: int = 0) -> Worker:
        if not self._idle:
            return super().spawn(role, *arguments)
        actor = self._idle.pop()
        return _RayWorker(actor, _RayCall(actor.build.remote(self._code, ray.cloudpickle.dumps((role, arguments)))))

    def stop(self, *workers: Any) -> None:
        ray.get([worker.actor.call.remote("close") for worker in workers])
        self._idle += [worker.actor for worker in workers]


def measure(host: Reusing, name: str, actors: int, steps: int) -> None:
    preset, _, group_size = name.partition(":")
    size = int(group_size or config_of("pong", preset, {}).env.group_size)
    given = TINY | {"env.count": actors * size, "env.group_size": size}
    given |= {"layout.address": "a cluster", "layout.actor_timeout_seconds": 600}
    config = config_of("benchmarks.scaling:Recording", preset, given)
    # As on Atari, where a snapshot comes every 512 steps. Other environments send one with each round.
    environments, host.actors, shards = EnvironmentMaker(config.env), actors, None
    environments.config = config.env.model_copy(update={"kind": "atari"})
    weights = Weights(0, export_weights(build_network(config, environments.spaces, initialize=True)))
    if config.algo.replay_spec:
        settings = ReplaySettings("benchmark", 0, environments.spaces, 3, 1_000_000, True, 0.6, "batch", 2)
        shards = Shards(config.layout.model_copy(update={"shards": SHARDS}), settings, host)
    pacing = AsynchronousPool if config.algo.is_asynchronous else SynchronousPool
    pool = pacing(config, environments, Faults(config.layout, print), weights)
    pool.start(host, shards.sink if shards else lambda: None)

    def run_round() -> list[Any]:
        results = pool.gather(lambda: None)
        if shards:
            shards.replay.commit(pool.weights.version, [(lane_of(config, r.group), r.round_index) for r in results])
        else:
            Rollout.concatenate([result.rollout for result in results if result.rollout])
        pool.publish(Weights(pool.weights.version + 1, weights.arrays))
        return results

    def clocks() -> Array:
        processes = [psutil.Process(process.pid).cpu_times() for process in (shards.processes if shards else [])]
        sent = sum(shard.bytes for shard in shards.replay.stats()) if shards else 0
        return np.array([time.thread_time(), time.process_time(), sum(p.user + p.system for p in processes), sent])

    while not all(stats.steps for stats in pool.stats):
        run_round()
    before, rounds = clocks(), max(4, steps // config.round_steps)
    results = [result for _ in range(rounds) for result in run_round()]
    loop, driver, shard_seconds, shard_bytes = (clocks() - before) / len(results)
    driver_bytes = np.mean([len(pickle.dumps(result)) for result in results])
    cells = [
        name,
        actors,
        size * config.algo.rollout_steps,
        *(f"{1e3 * s:.2f}" for s in (loop, driver, shard_seconds)),
    ]
    print("|", " | ".join(map(str, [*cells, f"{driver_bytes / 1e3:.1f}", f"{shard_bytes / 1e3:.1f}"])), "|", flush=True)
    pool.stop()
    if shards:
        shards.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", nargs="+", type=int, default=[4, 32])
    parser.add_argument(
        "--presets", nargs="+", default=["a2c", "a2c:64", "ppo", "impala", "apex"], help="each NAME or NAME:GROUP_SIZE"
    )
    parser.add_argument("--steps", type=int, default=40_000, help="for each row")
    options = parser.parse_args()
    keep_freed_memory()
    print("| Preset | Actors | Steps | Loop ms | Driver ms | Shard ms | kB to the driver | kB to shards |")
    with cluster.connected(config_of("pong", "ppo", {"layout.actors": 40, "env.count": 160}), 0, print, lambda: None):
        host = Reusing()
        for preset in options.presets:
            for actors in options.actors:
                measure(host, preset, actors, options.steps)


if __name__ == "__main__":
    main()
