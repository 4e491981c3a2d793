"""Starts a sweep's runs on this machine, as many at once as fit."""

from collections.abc import Sequence

from ..cluster.command import Command, RunProcess
from ..cluster.cores import ENV_WORKER_BYTES
from ..cluster.fork_server import ForkServer
from ..config.schema import Config
from ..core.machine import usable_cpus, usable_memory

_PROCESS_BYTES = 700 * 10**6
_TRANSITION_BYTES = 700  # above what the worst-compressing of eight Atari games takes


class ThisMachine:
    def __init__(self, configs: Sequence[Config], jobs: int | None) -> None:
        self.jobs = jobs or max(1, min(map(self._capacity, configs), default=1))
        self._servers: dict[object, ForkServer] = {}

    def start(self, command: Command, config: Config, running: Sequence[RunProcess]) -> RunProcess | None:
        """None if the run has to wait for another to end."""
        key = command.folder, *command.import_folders
        if key not in self._servers or not self._servers[key].is_alive:
            self._servers[key] = ForkServer(command)
        return self._servers[key].start(command)

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    def _capacity(self, config: Config) -> int:
        return runs_that_fit(config, usable_cpus(), usable_memory())


def runs_that_fit(config: Config, cpus: int, memory: int) -> int:
    """On one machine. On a cluster, actors and shards are elsewhere."""
    layout = config.layout
    if layout.replay_servers:
        return 1  # a server holds one run
    actors = layout.actors or 0
    cores = config.learner.threads * layout.learners
    needed = _PROCESS_BYTES * layout.learners
    if layout.address == "local":
        env_workers = max(1, actors) * (layout.env_workers or 0)
        stepping = max(actors, env_workers)
        cores = cores + stepping if config.acts_while_learning else max(cores, stepping)
        needed += ENV_WORKER_BYTES * env_workers
        needed += _PROCESS_BYTES * (actors + 2 * bool(actors))
        if config.algo.replay_spec:
            needed += _TRANSITION_BYTES * min(config.replay.capacity, config.steps)
    return min(cpus // cores, memory // needed)
