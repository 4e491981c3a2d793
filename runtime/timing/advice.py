"""One line on what would make a run faster, from the split of its time, its layout and the machine."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import psutil
from torch import nn

from ...cluster.cores import env_worker_count, learner_cores
from ...config.presets import MAX_LEARNER_THREADS
from ...config.schema import Config
from ...core import machine
from ...core.spaces import Spaces
from ...learner.device import wants_gpu

SHORTEST_SECONDS = 30  # of a run that is worth speeding up: Ray alone takes several to start
_SMALLEST_SHARE = 0.15  # that is worth a remedy
_RAY_SECONDS = 0.01  # what a round on Ray costs beyond the actors' work, on the high side
_FREQUENT_LOG_SECONDS = 0.02
_LEARNING_CHANGES = ", which changes what is learned"
_ROUNDING_CHANGES = ", which changes only the rounding"


@dataclass(frozen=True)
class Situation:
    config: Config
    shares: Mapping[str, float]
    agent_steps: int
    steps_per_second: float
    actors: int  # processes of their own, so 0 in one process
    env_workers: int  # of each actor
    cpus: int
    idle_cpus: float  # on the whole machine, on average over the run
    cuda: bool  # whether the learner uses a GPU
    has_spare_gpu: bool  # one that would pay for this network

    @property
    def acting_share(self) -> float:
        return self.shares["simulator"] + self.shares["inference"]

    @property
    def round_seconds(self) -> float:
        return self.config.round_steps / self.steps_per_second

    @property
    def run_seconds(self) -> float:
        return min(self.config.steps / self.steps_per_second, self.config.stop_after_seconds or math.inf)

    @property
    def acting_cores(self) -> int:
        return max(1, self.actors) * max(1, self.env_workers)

    def free_cores(self, taken: int) -> int:
        """Beyond those `taken`. Cores that other programs keep busy are not free."""
        return max(0, min(self.cpus - taken, round(self.idle_cpus)))


class _Remedy(NamedTuple):
    text: str
    changes_learning: bool = False


class IdleCores:
    """How many of the machine's cores have been idle, on average."""

    def __init__(self) -> None:
        self._idle_seconds = psutil.cpu_times().idle
        self._started_at = time.monotonic()

    @property
    def count(self) -> float:
        return float(psutil.cpu_times().idle - self._idle_seconds) / max(1.0, time.monotonic() - self._started_at)


def has_gpu_for(network: nn.Module, spaces: Spaces) -> bool:
    return machine.has_nvidia_driver() and wants_gpu("auto", network, spaces)


def advice(run: Situation) -> str:
    """A remedy for the largest part that has one. One that changes what is learned comes only if there is no other."""
    if run.run_seconds < SHORTEST_SECONDS:
        return "the run is too short for any change to pay"
    shares = run.shares
    causes: list[tuple[float, str, Callable[[Situation], Iterator[_Remedy]]]] = [
        (run.acting_share, "the simulator and inference take", _for_acting),
        (shares["forward_backward"], "the forward and backward passes take", _for_learning),
        (shares["transfer"], "transfer takes", _for_transfer),
        (shares["replay"], "replay takes", _for_replay),
        (shares["evaluation"], "evaluation takes", _for_evaluation),
        (shares["checkpoints"], "checkpoints take", _for_checkpoints),
        (shares["clips"], "clips take", _for_clips),
        (shares["other"], "logging and other work take", _for_other),
    ]
    causes.sort(key=lambda cause: cause[0], reverse=True)
    found = [
        (f"{what} {share:.0%} of the time", remedy)
        for share, what, remedies in causes
        if share >= _SMALLEST_SHARE
        for remedy in remedies(run)
    ]
    if not found:
        share, what, _ = causes[0]
        return f"{what} {share:.0%} of the time, and no setting is likely to make this run faster here"
    cause, remedy = min(found, key=lambda each: each[1].changes_learning)
    return f"{cause}; try {remedy.text}{_LEARNING_CHANGES if remedy.changes_learning else ''}"


def _for_acting(run: Situation) -> Iterator[_Remedy]:
    config = run.config
    env = config.env
    actors = max(1, run.actors)
    is_local = config.layout.address == "local"
    free = run.free_cores(run.acting_cores + learner_cores(config, run.cuda)) if is_local else 0
    if is_local:
        yield from _on_free_cores(run, free)
    elif actors < len(env.groups) and not config.acts_on_gpu:
        yield _Remedy(f"--actors {len(env.groups)}, if the cluster has the CPUs")
    if not config.acts_while_learning and run.shares["forward_backward"] >= _SMALLEST_SHARE:
        overlapped = min(run.acting_share, run.shares["forward_backward"]) * run.round_seconds
        has_cores = not is_local or free >= config.learner.threads * config.layout.learners
        if has_cores and overlapped > 2 * _RAY_SECONDS and not config.acts_on_gpu:
            flag = "" if run.actors else "--actors 1 "
            yield _Remedy(f"{flag}--set algo.policy_lag=1 to act while learning", changes_learning=True)
    size = math.ceil(env.count / actors)
    saved = run.shares["inference"] * (1 - env.group_size / size)  # where a pass costs much the same for any batch
    if saved >= _SMALLEST_SHARE and (config.acts_on_gpu or not env.has_images) and not config.algo.is_asynchronous:
        yield _Remedy(f"--set env.group_size={size} for fewer, larger passes of the network", changes_learning=True)


def _on_free_cores(run: Situation, free: int) -> Iterator[_Remedy]:
    config = run.config
    groups = len(config.env.groups)
    actors = max(1, run.actors)
    cores = f"as {free} cores are free" if free > 1 else "as a core is free"
    more = min(groups, actors + free // max(1, run.env_workers))
    # A synchronous round waits for the actor with the most groups.
    left = actors / more if config.algo.is_asynchronous else math.ceil(groups / more) / math.ceil(groups / actors)
    if (1 - left) * run.acting_share * run.round_seconds > _RAY_SECONDS and not config.acts_on_gpu:
        yield _Remedy(f"--actors {more}, {cores}")
    if free and run.shares["simulator"] >= _SMALLEST_SHARE:
        step_seconds = run.shares["simulator"] / run.steps_per_second * run.acting_cores
        layout = config.layout.model_copy(update={"actors": None, "env_workers": None})
        unchosen = config.model_copy(update={"layout": layout})
        cores_of_each = (run.acting_cores + free) // actors
        count = env_worker_count(unchosen, actors, cores_of_each, lambda: step_seconds)
        if count > run.env_workers:
            yield _Remedy(f"--env-workers {count}, {cores}")


def _for_learning(run: Situation) -> Iterator[_Remedy]:
    config = run.config
    algo = config.algo
    threads = config.learner.threads
    if run.has_spare_gpu:
        yield _Remedy(f"--device cuda{_ROUNDING_CHANGES}")
    if run.cuda and not config.learner.graphs and config.layout.learners == 1 and not algo.custom_loss:
        yield _Remedy("--set learner.graphs=true")
    if config.env.has_images and not run.cuda and config.layout.learners == 1:
        acting_cores = run.acting_cores if config.acts_while_learning and run.actors else 0
        more = min(threads + run.free_cores(threads + acting_cores), MAX_LEARNER_THREADS)
        if more >= 1.5 * threads:
            yield _Remedy(f"--set learner.threads={more}{_ROUNDING_CHANGES}")
    yield from _fewer_updates(config)


def _fewer_updates(config: Config) -> Iterator[_Remedy]:
    if config.has_custom_algorithm:  # which may mean something else by these names
        return
    if (epochs := getattr(config.algo, "epochs", 1)) > 1:
        yield _Remedy(f"--set algo.epochs={epochs // 2} for fewer updates", changes_learning=True)
    if spec := config.algo.replay_spec:
        steps = 2 * spec.steps_per_update
        yield _Remedy(f"--set algo.steps_per_update={steps:g} for fewer updates", changes_learning=True)


def _for_transfer(run: Situation) -> Iterator[_Remedy]:
    config = run.config
    layout = config.layout
    transfer = run.shares["transfer"]
    if layout.learners > 1 and transfer > (layout.learners - 1) * run.shares["forward_backward"]:
        yield _Remedy(f"--learners 1{_ROUNDING_CHANGES}")
    needs_ray = layout.address != "local" or layout.learners > 1 or layout.evaluators
    saved = transfer - (run.acting_cores - 1) * run.acting_share
    # Where acting overlaps learning, the split does not show all of it.
    if run.actors and not (needs_ray or config.acts_while_learning) and saved >= _SMALLEST_SHARE:
        yield _Remedy("--actors 0, as the rounds are too small to gain from other processes")


def _for_replay(run: Situation) -> Iterator[_Remedy]:
    config = run.config
    if config.replay.prioritized and config.replay.priority_delay_updates == 1:
        yield _Remedy("--set replay.priority_delay_updates=2 to fetch batches ahead", changes_learning=True)
    yield from _fewer_updates(config)


def _for_evaluation(run: Situation) -> Iterator[_Remedy]:
    settings = run.config.eval
    # Until then, the time may have gone to the evaluation that ends a run.
    if 0 < 4 * settings.every_steps <= run.agent_steps:
        yield _Remedy(f"--set eval.every_steps={4 * settings.every_steps}, which leaves training as it is")
    elif settings.episodes > 1:
        yield _Remedy(f"--set eval.episodes={math.ceil(settings.episodes / 4)}, which leaves training as it is")


def _for_checkpoints(run: Situation) -> Iterator[_Remedy]:
    settings = run.config.checkpoint
    if 0 < settings.every_steps < min(run.agent_steps, settings.every_seconds * run.steps_per_second):
        yield _Remedy(f"--set checkpoint.every_steps={4 * settings.every_steps}, at the risk of losing more to a crash")
    elif settings.every_seconds * run.steps_per_second < run.agent_steps:
        seconds = 4 * settings.every_seconds
        yield _Remedy(f"--set checkpoint.every_seconds={seconds:g}, at the risk of losing more to a crash")


def _for_clips(run: Situation) -> Iterator[_Remedy]:
    if run.config.eval.clip_steps:
        yield _Remedy("--set eval.clip_steps=0")


def _for_other(run: Situation) -> Iterator[_Remedy]:
    steps = max(run.config.log.every_steps, run.config.round_steps)
    if steps / run.steps_per_second < _FREQUENT_LOG_SECONDS:
        yield _Remedy(f"--set log.every_steps={10 * steps}")
