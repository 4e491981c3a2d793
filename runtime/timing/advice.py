"""One line on what would make a run faster, from the split of its time, its layout and the machine."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from ...cluster.cores import env_worker_count, learner_cores
from ...config.presets import MAX_LEARNER_THREADS
from ...config.schema import Config

SHORTEST_SECONDS = 30  # of a run that is worth speeding up: Ray alone takes several to start
_SMALLEST_SHARE = 0.15  # that is worth a remedy
_RAY_SECONDS = 0.01  # what a round on Ray costs beyond the actors' work, on the high side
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

    @property
    def is_local(self) -> bool:
        return self.config.layout.address == "local"

    @property
    def cores_for_actors(self) -> int:
        """Beyond those that the run has."""
        return self.free_cores(self.acting_cores + learner_cores(self.config, self.cuda))

    def free_cores(self, taken: int) -> int:
        """Beyond those `taken`. Cores that other programs keep busy are not free."""
        return max(0, min(self.cpus - taken, round(self.idle_cpus)))


class IdleCores:
    """How many of the machine's cores have been idle, on average."""

    def __init__(self) -> None:
        self._idle_seconds = psutil.cpu_times().idle
        self._started_at = time.monotonic()

    @property
    def count(self) -> float:
        return float(psutil.cpu_times().idle - self._idle_seconds) / max(1.0, time.monotonic() - self._started_at)


def advice(run: Situation) -> str:
    """A remedy for the largest part that has one. One that changes what is learned comes only if there is no other."""
    if run.run_seconds < SHORTEST_SECONDS:
        return "the run is too short for any change to pay"
    shares = run.shares
    causes = [
        (run.acting_share, "the simulator and inference take", _for_acting(run)),
        (shares["forward_backward"], "the forward and backward passes take", _for_learning(run)),
        (shares["transfer"], "transfer takes", _for_transfer(run)),
        (shares["replay"], "replay takes", None),
        (shares["evaluation"], "evaluation takes", _for_evaluation(run)),
        (shares["checkpoints"], "checkpoints take", _for_checkpoints(run)),
        (shares["clips"], "clips take", "--set eval.clip_steps=0" if run.config.eval.clip_steps else None),
        (shares["other"], "logging and other work take", None),
    ]
    causes.sort(key=lambda cause: cause[0], reverse=True)
    for share, what, remedy in causes:
        if remedy and share >= _SMALLEST_SHARE:
            return f"{what} {share:.0%} of the time; try {remedy}"
    share, what, _ = causes[0]
    if remedy := _changing_what_is_learned(run):
        return f"{what} {share:.0%} of the time; try {remedy}, which changes what is learned"
    return f"{what} {share:.0%} of the time, and no setting is likely to make this run faster here"


def _for_acting(run: Situation) -> str | None:
    config = run.config
    groups = len(config.env.groups)
    actors = max(1, run.actors)
    if not run.is_local:
        return f"--actors {groups}, if the cluster has the CPUs" if actors < groups and not config.acts_on_gpu else None
    free = run.cores_for_actors
    reason = f"as {free} cores are free" if free > 1 else "as a core is free"
    more = min(groups, actors + free // max(1, run.env_workers))
    # A synchronous round waits for the actor with the most groups.
    left = actors / more if config.algo.is_asynchronous else math.ceil(groups / more) / math.ceil(groups / actors)
    if (1 - left) * run.acting_share * run.round_seconds > _RAY_SECONDS and not config.acts_on_gpu:
        return f"--actors {more}, {reason}"
    if free and run.shares["simulator"] >= _SMALLEST_SHARE and (count := _best_env_workers(run)) > run.env_workers:
        return f"--env-workers {count}, {reason}"
    return None


def _best_env_workers(run: Situation) -> int:
    """What a start would choose, with the measured time of a step."""
    actors = max(1, run.actors)
    step_seconds = run.shares["simulator"] / run.steps_per_second * run.acting_cores
    layout = run.config.layout.model_copy(update={"actors": None, "env_workers": None})
    unchosen = run.config.model_copy(update={"layout": layout})
    cores_of_each = (run.acting_cores + run.cores_for_actors) // actors
    return env_worker_count(unchosen, actors, cores_of_each, lambda: step_seconds)


def _for_learning(run: Situation) -> str | None:
    config = run.config
    if run.cuda or config.layout.learners > 1 or not config.env.has_images:
        return None
    threads = config.learner.threads
    acting_cores = run.acting_cores if config.acts_while_learning and run.actors else 0
    more = min(threads + run.free_cores(threads + acting_cores), MAX_LEARNER_THREADS)
    return f"--set learner.threads={more}{_ROUNDING_CHANGES}" if more >= 1.5 * threads else None


def _for_transfer(run: Situation) -> str | None:
    config = run.config
    layout = config.layout
    transfer = run.shares["transfer"]
    if layout.learners > 1 and transfer > (layout.learners - 1) * run.shares["forward_backward"]:
        return f"--learners 1{_ROUNDING_CHANGES}"
    needs_ray = not run.is_local or layout.learners > 1 or layout.evaluators
    saved = transfer - (run.acting_cores - 1) * run.acting_share
    # Where acting overlaps learning, the split does not show all of it.
    if run.actors and not (needs_ray or config.acts_while_learning) and saved >= _SMALLEST_SHARE:
        return "--actors 0, as the rounds are too small to gain from other processes"
    return None


def _for_evaluation(run: Situation) -> str | None:
    settings = run.config.eval
    # Until then, the time may have gone to the evaluation that ends a run.
    if 0 < 4 * settings.every_steps <= run.agent_steps:
        return f"--set eval.every_steps={4 * settings.every_steps}, which leaves training as it is"
    if settings.episodes > 1:
        return f"--set eval.episodes={math.ceil(settings.episodes / 4)}, which leaves training as it is"
    return None


def _for_checkpoints(run: Situation) -> str | None:
    settings = run.config.checkpoint
    timed_steps = settings.every_seconds * run.steps_per_second
    if 0 < settings.every_steps < min(run.agent_steps, timed_steps):
        return f"--set checkpoint.every_steps={4 * settings.every_steps}, at the risk of losing more to a crash"
    if timed_steps < run.agent_steps:
        return f"--set checkpoint.every_seconds={4 * settings.every_seconds:g}, at the risk of losing more to a crash"
    return None


def _changing_what_is_learned(run: Situation) -> str | None:
    config = run.config
    learning = run.shares["forward_backward"]
    overlap = 0 if config.acts_while_learning or config.acts_on_gpu else min(run.acting_share, learning)
    has_cores = not run.is_local or run.cores_for_actors >= config.learner.threads * config.layout.learners
    if has_cores and overlap >= _SMALLEST_SHARE and overlap * run.round_seconds > 2 * _RAY_SECONDS:
        flag = "" if run.actors else "--actors 1 "
        return f"{flag}--set algo.policy_lag=1 to act while learning"
    return "a smaller network or fewer updates" if learning > 0.5 else None
