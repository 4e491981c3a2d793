"""Every setting of a run. docs/settings.md says what each one means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from joyride.core.numbers import Count, Fraction, NonNegative, Positive, PositiveCount, Real
from joyride.core.schedules import FractionSchedule, Schedule, constant


@dataclass(frozen=True)
class Only:
    """Marks a setting that has an effect only under a condition. Giving it otherwise is an error."""

    when: str
    holds: Callable[["Config"], bool]


ATARI = Only("to Atari games", lambda config: config.env.kind == "atari")
PICTURES = Only("to picture observations", lambda config: config.env.kind != "vector")
ON_POLICY = Only("to A2C and PPO", lambda config: not config.uses_replay)
PPO = Only("to PPO", lambda config: config.algo.name == "ppo")
MINIBATCHES = Only("to PPO and DQN", lambda config: config.algo.name != "a2c")
DQN = Only("to DQN", lambda config: config.uses_replay)
C51 = Only("with algo.distributional on", lambda config: config.algo.distributional)
NOT_C51 = Only("with algo.distributional off", lambda config: not config.algo.distributional)
NOISY = Only("with algo.noisy on", lambda config: config.algo.noisy)
PRIORITIZED = Only("with replay.prioritized on", lambda config: config.replay.prioritized)
TARGET_BY_STEPS = Only("where algo.target_every_updates is 0", lambda config: not config.algo.target_every_updates)
TWO_HEADS = Only("to A2C, PPO and dueling DQN", lambda config: not config.uses_replay or config.algo.dueling)
SKIPPING = Only("with env.frame_skip above 1", lambda config: config.env.frame_skip > 1)
OWN_SHARDS = Only("without layout.replay_servers", lambda config: not config.layout.replay_servers)
SERVERS = Only("with layout.replay_servers", lambda config: bool(config.layout.replay_servers))


def _listed(value: Any) -> Any:
    """A list may be written `a,b`, and a list of one without brackets."""
    if isinstance(value, str):
        return [part.strip(" '\"") for part in value.strip("[]").split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _height_and_width(value: Any) -> Any:
    sides = _listed(value.replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if len(sides) == 1 else sides


Width = Annotated[PositiveCount, Field(le=65_536)]
Side = Annotated[PositiveCount, Field(le=1024)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class EnvConfig(Section):
    id: str
    kind: Literal["atari", "picture", "vector"]
    count: Annotated[PositiveCount, Field(le=100_000)] = 8
    group_size: PositiveCount = 4
    stack: Annotated[PositiveCount, Field(le=64)] = 4
    clip_rewards: bool = True
    max_episode_frames: PositiveCount = 108_000
    size: Annotated[Size, PICTURES] = (84, 84)
    frame_skip: Annotated[PositiveCount, ATARI] = 4
    max_pool: Annotated[bool, ATARI, SKIPPING] = True
    noop_max: Annotated[Count, ATARI] = 30
    sticky: Annotated[Real, Field(ge=0, lt=1), ATARI] = 0.0
    life_loss: Annotated[bool, ATARI] = True
    fire_on_reset: Annotated[bool, ATARI] = True
    full_action_set: Annotated[bool, ATARI] = False

    @property
    def groups(self) -> list[range]:
        """The global environment indices of each group."""
        return [range(self.count)[first : first + self.group_size] for first in range(0, self.count, self.group_size)]

    @property
    def frames_per_step(self) -> int:
        return self.frame_skip if self.kind == "atari" else 1


class NetConfig(Section):
    encoder: Literal["nature", "small", "mlp"] = "nature"
    hidden: Annotated[tuple[Width, ...], BeforeValidator(_listed), Field(min_length=1)] = (512,)
    activation: Literal["relu", "tanh"] = "relu"
    layer_norm: bool = False
    init: Literal["orthogonal", "torch"] = "orthogonal"
    shared: Annotated[bool, TWO_HEADS] = True
    normalize_pixels: Annotated[bool, PICTURES] = False


class AlgoConfig(Section):
    name: Literal["a2c", "ppo", "dqn"] = "ppo"
    gamma: Fraction = 0.99
    rollout_steps: Annotated[PositiveCount, Field(le=1_000_000)] = 128
    pacing: Literal["lockstep"] = "lockstep"
    policy_lag: Annotated[Count, Field(le=8)] = 0
    optimizer: Literal["adam", "rmsprop"] = "adam"
    optimizer_eps: Positive = 1e-5
    lr: Schedule = constant(2.5e-4)
    max_grad_norm: NonNegative = 0.5
    minibatch_size: Annotated[PositiveCount, Field(le=65_536), MINIBATCHES] = 256

    gae_lambda: Annotated[Fraction, ON_POLICY] = 0.95
    value_weight: Annotated[NonNegative, ON_POLICY] = 0.5
    entropy_weight: Annotated[Schedule, ON_POLICY] = constant(0.01)
    normalize_advantages: Annotated[bool, ON_POLICY] = False
    epochs: Annotated[PositiveCount, PPO] = 4
    clip: Annotated[FractionSchedule, PPO] = constant(0.2)
    clip_value: Annotated[bool, PPO] = False

    steps_per_update: Annotated[Positive, DQN] = 4.0
    n_step: Annotated[PositiveCount, Field(le=64), DQN] = 1
    double: Annotated[bool, DQN] = False
    dueling: Annotated[bool, DQN] = False
    loss: Annotated[Literal["huber", "squared"], DQN, NOT_C51] = "huber"
    distributional: Annotated[bool, DQN] = False
    atoms: Annotated[Count, Field(ge=2, le=1024), DQN, C51] = 51
    value_min: Annotated[Real, DQN, C51] = -10.0
    value_max: Annotated[Real, DQN, C51] = 10.0
    noisy: Annotated[bool, DQN] = False
    noisy_sigma: Annotated[Positive, DQN, NOISY] = 0.5
    epsilon: Annotated[FractionSchedule, DQN] = Schedule(start=1.0, end=0.01, over_steps=1_000_000)
    epsilon_ladder: Annotated[NonNegative, DQN] = 0.0
    target_every_steps: Annotated[PositiveCount, DQN, TARGET_BY_STEPS] = 1000
    target_every_updates: Annotated[Count, DQN] = 0


class ReplayConfig(Section):
    capacity: Annotated[PositiveCount, DQN] = 1_000_000
    warmup_steps: Annotated[Count, DQN] = 80_000
    prioritized: Annotated[bool, DQN] = False
    alpha: Annotated[Fraction, DQN, PRIORITIZED] = 0.5
    beta: Annotated[FractionSchedule, DQN, PRIORITIZED] = Schedule(start=0.4, end=1.0)
    normalize: Annotated[Literal["batch", "memory"], DQN, PRIORITIZED] = "batch"
    actor_priorities: Annotated[bool, DQN, PRIORITIZED] = False
    priority_delay_updates: Annotated[PositiveCount, Field(le=64), DQN, PRIORITIZED] = 2


class LearnerConfig(Section):
    threads: Annotated[PositiveCount, Field(le=1024)] = 1
    bfloat16: bool = False
    deterministic: bool = True


class EvalConfig(Section):
    every_steps: Count = 250_000
    episodes: PositiveCount = 10
    greedy: Annotated[bool, ON_POLICY] = False
    epsilon: Annotated[Fraction, DQN] = 0.001
    noisy: Annotated[bool, DQN, NOISY] = False


class LogConfig(Section):
    every_steps: PositiveCount = 2000


class CheckpointConfig(Section):
    every_seconds: Positive = 300.0
    keep: PositiveCount = 3


class LayoutConfig(Section):
    actors: Count | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str = "local"
    actor_timeout_seconds: Positive = 30.0
    max_env_failures: Count = 3
    shards: Annotated[PositiveCount, Field(le=1024), DQN, OWN_SHARDS] = 1
    replay_servers: Annotated[tuple[str, ...], BeforeValidator(_listed), DQN] = ()
    replay_tls_ca: Annotated[str | None, DQN, SERVERS] = None


class Config(Section):
    preset: str
    seed: Count = 0
    steps: PositiveCount = 10_000_000
    stop_at_score: Real | None = None
    init_from: str | None = None
    env: EnvConfig
    net: NetConfig = NetConfig()
    algo: AlgoConfig = AlgoConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    layout: LayoutConfig = LayoutConfig()

    @property
    def uses_replay(self) -> bool:
        return self.algo.name == "dqn"

    @property
    def round_steps(self) -> int:
        return self.env.count * self.algo.rollout_steps

    @property
    def rounds(self) -> int:
        return -(-self.steps // self.round_steps)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.env.kind == "vector" and self.net.encoder != "mlp":
            raise ValueError(f"net.encoder = {self.net.encoder!r} needs pictures, but {self.env.id} gives vectors")
        if self.env.kind == "atari" and self.env.max_episode_frames <= self.env.noop_max + 2 * self.env.frame_skip:
            raise ValueError("env.max_episode_frames leaves no room to play after the no-ops of env.noop_max")
        if self.algo.value_min >= self.algo.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        if self.uses_replay and self.replay.warmup_steps > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({self.replay.warmup_steps:,}) is above "
                f"replay.capacity ({self.replay.capacity:,})"
            )
        if self.layout.actors == 0 and self.layout.address != "local":
            raise ValueError("layout.address has no effect with layout.actors = 0, which runs in one process")
        return self
