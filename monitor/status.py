"""A run's status: the content of status.json, and everything that the display shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypeVar

from ..core.sections import EvalConfig
from ..envs.config import EnvConfig

RunState: TypeAlias = Literal["running", "finished", "interrupted", "failed", "killed"]
Phase: TypeAlias = Literal["starting", "warm-up", "training", "evaluating", "saving", "stopped"]
ScoreKind: TypeAlias = Literal["training", "evaluation"]
VerdictCode: TypeAlias = Literal[
    "diverged",
    "entropy_collapsed",
    "not_learning",
    "q_too_high",
    "dormant",
    "few_updates",
    "stalled",
    "below_published",
]
INFO = "info/"  # starts the name of each metric that comes from `info`
TASK = "task/"  # with several tasks, `task/NAME/` starts the name of each metric that comes from episodes
MAIN_TERMS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "q_value", "td_error")  # on the display
_T = TypeVar("_T")


def task_prefix(task: str) -> str:
    return f"{TASK}{task}/"


def of_task(values: Mapping[str, _T], task: str) -> dict[str, _T]:
    """Logged values as a run on that task alone would name them."""
    prefix = task_prefix(task)
    shared = {name: value for name, value in values.items() if not name.startswith(TASK)}
    return shared | {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def scores_text(scores: Mapping[str, float | None]) -> str:
    """Takes them by task. A single task needs no name."""
    return ", ".join(f"{task} {score:,.2f}".lstrip() for task, score in scores.items() if score is not None)


@dataclass(frozen=True)
class ReplayInfo:
    warmup_steps: int
    batch_size: int
    steps_per_update: float


@dataclass(frozen=True)
class RunInfo:
    """What logs, the display, metrics and reports know of a run's config."""

    preset: str
    method: str  # the preset, with any algorithm or loss that is not the preset's
    seed: int
    steps: int
    round_steps: int
    stop_at_score: float | None
    env: EnvConfig
    eval: EvalConfig
    scored_envs: range  # with several tasks, empty: each has its own
    replay: ReplayInfo | None
    settings: Mapping[str, Any]  # every active setting, as plain data
    hyperparameters: frozenset[str]  # the keys of the settings that affect what is learned
    changed: frozenset[str] | None = None  # the keys in which an Atari run is not its preset; None if not known
    time_limit: int | None = None  # a Gymnasium environment's own cap on an episode, if it is known
    solved_score: float | None = None  # its `reward_threshold`
    tasks: Mapping[str, "RunInfo"] = field(default_factory=dict)  # if there are several
    share: float = 1.0  # of the run's steps, that a task takes

    def as_scored(self, kind: ScoreKind) -> "RunInfo":
        """With the `env` in which that kind of score is made. On another id the run is no preset's."""
        if kind == "training" or not self.eval.env:
            return self
        env = self.env.changed_by(self.eval.env)
        return replace(self, env=env, changed=self.changed if env.id == self.env.id else None)

    def in_whole_rounds(self, steps: int) -> int:
        return -(-steps // self.round_steps) * self.round_steps


@dataclass(frozen=True)
class Process:
    role: Literal["learner", "actor", "env_worker", "shard", "evaluator"]
    host: str
    pid: int
    index: int = 0  # among those of its role
    restarts: int = 0  # since the command started


@dataclass(frozen=True)
class Verdict:
    """Something that is wrong with a run."""

    code: VerdictCode
    message: str  # the evidence, and what to try


@dataclass(frozen=True)
class TaskStatus:
    score_last20: float | None
    best_eval_score: float | None
    health: list[Verdict]


@dataclass(frozen=True)
class Status:
    state: RunState
    phase: Phase
    agent_steps: int
    frames: int
    updates: int
    seconds: float
    steps_per_second: float
    score_last20: float | None
    best_eval_score: float | None
    weights_sha256: str | None
    resumed_at_steps: int
    actor_restarts: int
    device: str
    checkpoint_steps: int | None = None
    error: str | None = None
    shard_restarts: int = 0
    replay_size: int = 0
    replay_bytes: int = 0
    replay_lost: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    time_shares: dict[str, float] = field(default_factory=dict)
    time_split: dict[str, float] = field(default_factory=dict)
    advice: str | None = None
    why_no_clip: str | None = None
    processes: list[Process] = field(default_factory=list)
    evaluators: list[Process] = field(default_factory=list)
    rollbacks: int = 0  # in this process
    health: list[Verdict] = field(default_factory=list)  # empty for a healthy run
    tasks: dict[str, TaskStatus] = field(default_factory=dict)  # if there are several; the run then has no scores

    def score_text(self, name: str) -> str:
        """`score_last20` or `best_eval_score`. Empty if there is none."""
        scores = {task: getattr(each, name) for task, each in self.tasks.items()} or {"": getattr(self, name)}
        return scores_text(scores)


@dataclass
class ActorStats:
    """One actor's counters, since this process started."""

    groups: int = 0
    steps: int = 0
    busy_seconds: float = 0.0
    restarts: int = 0


@dataclass(frozen=True)
class ShardHealth:
    is_up: bool
    size: int
    bytes: int
    calls: int
    call_seconds: float
    restarts: int


@dataclass(frozen=True)
class RunStats:
    """The input to the Prometheus metrics: the status, and more detail."""

    status: Status
    new_updates: int  # since this process started
    latest: Mapping[str, float]  # each training metric's last value
    seconds_spent: Mapping[str, float]
    actors: Sequence[ActorStats]
    shards: Sequence[ShardHealth]
    checkpoint_age_seconds: float
    checkpoint_interval_seconds: float
    gpu_memory_bytes: int
    checkpoint_seconds: float = 0.0  # for which training has paused
    evaluation_backlog: int = 0
    evaluation_wait_seconds: float = 0.0
    episode_info: Mapping[str, float] = field(default_factory=dict)  # means over the last episodes
    diagnostics: Mapping[str, float] = field(default_factory=dict)  # the last value of each
