"""Spreads a sweep's runs over a cluster's nodes and GPUs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..cluster import jobs
from ..cluster.command import Command, RunProcess
from ..cluster.workers import gpu_fraction
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from .machine import ThisMachine, runs_that_fit
from .plan import PlannedRun


class Cluster(ThisMachine):
    """Puts each learner on the least busy node that sees the sweep's folder. Actors go anywhere."""

    def __init__(self, configs: Sequence[Config], at_once: int | None, out: Path, runs: Sequence[PlannedRun]) -> None:
        if any(config.acts_on_gpu for config in configs):
            raise InputError(
                "a sweep over a cluster gives the GPUs to its learners, so it takes no --actor-device cuda"
            )
        code = {Path(folder) for config in configs for folder in user_code.folders_of(config.import_paths)}
        self._nodes, blind = jobs.nodes_that_see(out.absolute(), [*{run.within for run in runs}, *code])
        if blind:
            warn(f"{blind} of the cluster's nodes lack {out}, the working folder or the runs' code, so get only actors")
        self._gpus = sum(node.gpus for node in self._nodes)
        self._free_cpus, self._all_cpus = jobs.cpus()
        super().__init__(configs, at_once)
        self._per_gpu = math.ceil(min(self.jobs, len(runs)) / max(self._gpus, 1))

    def start(self, command: Command, config: Config, running: Sequence[RunProcess]) -> RunProcess | None:
        lost_cpus = self._all_cpus - jobs.cpus()[1]
        if running and lost_cpus > 0 and (len(running) + 1) * _cpus_of(config) > self._free_cpus - lost_cpus:
            return None
        if not (nodes := jobs.still_alive(self._candidates(config))):
            return super().start(command, config, running)
        taken = [each.node for each in running if isinstance(each, jobs.RemoteProcess)]
        command = replace(command, options=[*command.options, f"--address={jobs.head_address()}"])
        if not self._wants_gpu(config):
            return jobs.RemoteProcess(command, min(nodes, key=lambda node: (taken.count(node) + 1) / node.cpus), 0)
        node = min(nodes, key=lambda node: taken.count(node) / node.gpus)
        if taken.count(node) >= self._per_gpu * node.gpus:  # the others were lost
            return None
        return jobs.RemoteProcess(command, node, gpu_fraction(self._per_gpu))

    def _wants_gpu(self, config: Config) -> bool:
        return config.layout.device == "cuda" or (
            config.layout.device == "auto" and (self._gpus > 0 or torch.cuda.is_available())
        )

    def _candidates(self, config: Config) -> list[jobs.Node]:
        """Empty if the run stays on this machine."""
        if config.layout.replay_servers:  # their addresses and their token are given for this machine
            return []
        if not self._wants_gpu(config):
            return self._nodes
        # Several learners reserve their own GPUs.
        return [node for node in self._nodes if node.gpus and config.layout.learners == 1]

    def _capacity(self, config: Config) -> int:
        learners = sum(runs_that_fit(config, node.cpus, node.memory) for node in self._candidates(config))
        return min(learners or super()._capacity(config), self._free_cpus // _cpus_of(config))


def _cpus_of(config: Config) -> int:
    """What a run reserves."""
    layout = config.layout
    return (layout.actors or 1) * (1 + (layout.env_workers or 0)) + layout.learners - 1
