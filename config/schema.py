"""Every setting of a run. docs/settings.md says what each one means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..core.errors import unknown
from ..core.numbers import Count, Fraction, NonNegative, Positive, PositiveCount, Real
from ..core.schedules import FractionSchedule, RateSchedule, Schedule, constant


@dataclass(frozen=True)
class Only:
    """Marks a setting that has an effect only under a condition. Giving it otherwise is an error."""

    when: str
    holds: Callable[["Config"], bool]


ATARI = Only("to Atari games", lambda config: config.env.kind == "atari")
PICTURES = Only("to picture observations", lambda config: config.env.kind != "vector")
VECTORS = Only("to observations that hold a vector", lambda config: config.env.kind in ("vector", "mixed"))
DISCRETE = Only("to discrete actions", lambda config: config.env.actions == "discrete")
CONTINUOUS = Only("to Box actions", lambda config: config.env.actions == "continuous")
TRAINED_DEVIATION = Only("where net.deviation is not fixed", lambda config: config.net.deviation != "fixed")
OWN_CONVOLUTIONS = Only("with net.encoder = 'convolutions'", lambda config: config.net.encoder == "convolutions")
ADAM = Only("to Adam and Muon", lambda config: config.algo.optimizer != "rmsprop")
MUON = Only("to Muon", lambda config: config.algo.optimizer == "muon")
RMSPROP = Only("to RMSProp", lambda config: config.algo.optimizer == "rmsprop")
HIDDEN = Only("where net.hidden has a layer", lambda config: bool(config.net.hidden))
EVALUATED = Only("with eval.every_steps above 0", lambda config: config.eval.every_steps > 0)
CLUSTER = Only("with layout.address", lambda config: config.layout.address != "local")
ICM = Only("with icm.enabled on", lambda config: config.icm.enabled)
DRQ = Only("with drq.enabled on", lambda config: config.drq.enabled)
DRAC = Only("with drq.mode = 'drac'", lambda config: config.drq.mode == "drac")
FREE = Only("with algo.pacing = 'free'", lambda config: config.algo.pacing == "free")
A2C = Only("to A2C", lambda config: config.algo.name == "a2c")
VTRACE = Only("with algo.vtrace on", lambda config: config.algo.vtrace)
METRICS = Only("with layout.metrics_port", lambda config: config.layout.metrics_port is not None)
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


def _import_path(value: str) -> str:
    module, _, member = value.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *member.split(".")]):
        raise ValueError("should be an import path, such as my_file:name for `name` in my_file.py")
    return value


def _encoder(value: str) -> str:
    built_in = ("nature", "small", "mlp", "convolutions")
    if ":" not in value and value not in built_in:
        raise ValueError(f"{unknown('encoder', value, built_in)} Your own is named as my_file:MyEncoder")
    return value if value in built_in else _import_path(value)


Width = Annotated[PositiveCount, Field(le=65_536)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(_listed)]
Decay = Annotated[Real, Field(ge=0, lt=1)]
Side = Annotated[PositiveCount, Field(le=1024)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class EnvConfig(Section):
    id: str
    kind: Literal["atari", "picture", "vector", "mixed"]
    actions: Literal["discrete", "continuous"] = "discrete"
    count: Annotated[PositiveCount, Field(le=100_000)] = 8
    group_size: PositiveCount = 4
    stack: Annotated[PositiveCount, Field(le=64)] = 4
    clip_rewards: bool = True
    max_episode_frames: PositiveCount = 108_000
    size: Annotated[Size, PICTURES] = (84, 84)
    resize: Annotated[Literal["area", "linear"], PICTURES] = "area"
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


class Convolution(Section):
    channels: Annotated[PositiveCount, Field(le=4096)]
    kernel: Side
    stride: Side = 1
    padding: Annotated[Count, Field(le=1024)] | Literal["same"] = 0
    pool: Side = 1


class NetConfig(Section):
    encoder: Annotated[str, AfterValidator(_encoder)] = "nature"
    convolutions: Annotated[tuple[Convolution, ...], OWN_CONVOLUTIONS] = ()
    hidden: Widths = (512,)
    stream_hidden: Annotated[Widths, TWO_HEADS] = ()
    activation: Literal["relu", "tanh"] = "relu"
    layer_norm: bool = False
    init: Literal["orthogonal", "xavier", "kaiming", "torch"] = "orthogonal"
    shared: Annotated[bool, TWO_HEADS, HIDDEN] = True
    normalize_pixels: Annotated[bool, PICTURES] = False
    normalize_vectors: Annotated[bool, VECTORS] = False
    deviation: Annotated[Literal["fixed", "learned", "state"], CONTINUOUS] = "learned"
    deviation_start: Annotated[Positive, CONTINUOUS] = 1.0
    deviation_floor: Annotated[Positive, CONTINUOUS, TRAINED_DEVIATION] = 1e-6

    @property
    def has_own_encoder(self) -> bool:
        return ":" in self.encoder


class AlgoConfig(Section):
    name: Literal["a2c", "ppo", "dqn"] = "ppo"
    gamma: Fraction = 0.99
    rollout_steps: Annotated[PositiveCount, Field(le=1_000_000)] = 128
    pacing: Literal["lockstep", "free"] = "lockstep"
    batch_envs: Annotated[PositiveCount | None, FREE] = None
    policy_lag: Annotated[Count, Field(le=8)] = 0
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    optimizer_eps: Positive = 1e-5
    adam_betas: Annotated[tuple[Decay, Decay], BeforeValidator(_listed), ADAM] = (0.9, 0.999)
    rmsprop_start: Annotated[NonNegative, RMSPROP] = 1.0
    muon_scale: Annotated[Positive, MUON] = 1.0
    lr: RateSchedule = RateSchedule.model_validate(2.5e-4)
    max_grad_norm: NonNegative = 0.5
    minibatch_size: Annotated[PositiveCount, Field(le=65_536), MINIBATCHES] = 256
    normalize_rewards: bool = False
    custom_loss: Annotated[str, AfterValidator(_import_path)] | None = None

    gae_lambda: Annotated[Fraction, ON_POLICY] = 0.95
    value_weight: Annotated[NonNegative, ON_POLICY] = 0.5
    entropy_weight: Annotated[Schedule, ON_POLICY] = constant(0.01)
    normalize_advantages: Annotated[bool, ON_POLICY] = False
    random_env_steps: Annotated[Count, ON_POLICY, DISCRETE] = 0
    vtrace: Annotated[bool, A2C] = False
    vtrace_rho: Annotated[Positive, A2C, VTRACE] = 1.0
    vtrace_c: Annotated[Positive, A2C, VTRACE] = 1.0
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


class IcmConfig(Section):
    enabled: bool = False
    features: Annotated[Width, ICM] = 64
    bonus_weight: Annotated[NonNegative, ICM] = 0.01
    forward_weight: Annotated[Fraction, ICM] = 0.2
    lr: Annotated[Positive, ICM] = 1e-3
    batch_size: Annotated[Width, ICM, ON_POLICY] = 256
    capacity: Annotated[PositiveCount, ICM, ON_POLICY] = 100_000
    steps_per_update: Annotated[PositiveCount, ICM, ON_POLICY] = 256


class DrqConfig(Section):
    enabled: bool = False
    pad: Annotated[Side, DRQ] = 2
    mode: Annotated[Literal["average", "drac"], DRQ, ON_POLICY] = "average"
    drac_weight: Annotated[NonNegative, DRQ, ON_POLICY, DRAC] = 0.1
    copies: Annotated[PositiveCount, Field(le=16), DRQ, DQN] = 2


class LearnerConfig(Section):
    threads: Annotated[PositiveCount, Field(le=1024)] = 1
    bfloat16: bool = False
    compile: bool = False
    deterministic: bool = True


class EvalConfig(Section):
    every_steps: Count = 250_000
    episodes: PositiveCount = 10
    seed: Count | None = None
    max_episode_frames: PositiveCount | None = None
    clip_steps: Annotated[Count, EVALUATED] = 0
    best_by: Literal["evaluation", "training"] = "evaluation"
    greedy: Annotated[bool, ON_POLICY] = False
    epsilon: Annotated[Fraction, DQN] = 0.001
    noisy: Annotated[bool, DQN, NOISY] = False


class LogConfig(Section):
    every_steps: PositiveCount = 2000
    wandb_project: str | None = None


class CheckpointConfig(Section):
    every_seconds: Positive = 300.0
    every_steps: Count = 0
    keep: PositiveCount = 3


class LayoutConfig(Section):
    actors: Count | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str = "local"
    nodes: Annotated[PositiveCount, CLUSTER] = 1
    learners: Annotated[PositiveCount, Field(le=256)] = 1
    metrics_port: Annotated[Count, Field(le=65_535)] | None = None
    metrics_host: Annotated[str, METRICS] = "127.0.0.1"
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
    icm: IcmConfig = IcmConfig()
    drq: DrqConfig = DrqConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    layout: LayoutConfig = LayoutConfig()

    @property
    def uses_replay(self) -> bool:
        return self.algo.name == "dqn"

    @property
    def round_envs(self) -> int:
        """How many environments' rollouts make a round."""
        return (self.algo.pacing == "free" and self.algo.batch_envs) or self.env.count

    @property
    def round_steps(self) -> int:
        return self.round_envs * self.algo.rollout_steps

    @property
    def acts_while_learning(self) -> bool:
        return self.algo.policy_lag > 0 or self.algo.pacing == "free"

    @property
    def is_bound_by_updates(self) -> bool:
        """Whether so many pictures are drawn from replay for each step that acting is a small part of the work."""
        draws = self.algo.minibatch_size / self.algo.steps_per_update
        return self.uses_replay and self.env.kind != "vector" and draws > 4

    @property
    def can_look_ahead(self) -> bool:
        """Whether it pays to run the target network on a second thread, and its output depends on the batch alone."""
        varies = self.algo.noisy or self.drq.enabled or self.algo.custom_loss or self.net.has_own_encoder
        return self.is_bound_by_updates and not varies and not self.learner.compile and self.layout.learners == 1

    @property
    def import_paths(self) -> list[str]:
        """The user's own code that the run names."""
        return [path for path in (self.env.id, self.net.encoder, self.algo.custom_loss or "") if ":" in path]

    @property
    def rounds(self) -> int:
        return -(-self.steps // self.round_steps)

    def lane_of(self, group: int) -> int:
        """Where replay stages a group's chunks."""
        return group + 1 if self.algo.pacing == "free" else 0

    def falls_due(self, every_steps: int, agent_steps: int) -> bool:
        """Whether the round that ended at `agent_steps` completed a period. A period of 0 never ends."""
        return every_steps > 0 and agent_steps % every_steps < self.round_steps

    @model_validator(mode="after")
    def _check_environment(self) -> Self:
        env, net = self.env, self.net
        if env.kind == "vector" and net.encoder != "mlp" and ":" not in net.encoder:
            raise ValueError(f"net.encoder = {net.encoder!r} needs pictures, but {env.id} gives vectors")
        if env.kind == "vector" and self.drq.enabled:
            raise ValueError(f"DrQ (drq.enabled) needs pictures, but {env.id} gives vectors")
        if env.actions == "continuous" and self.uses_replay:
            raise ValueError(f"DQN needs discrete actions, but {env.id} has Box actions; try --preset ppo-continuous")
        for section, cap in (("env", env.max_episode_frames), ("eval", self.eval.max_episode_frames)):
            if env.kind == "atari" and cap and cap <= env.noop_max + 2 * env.frame_skip:
                raise ValueError(f"{section}.max_episode_frames leaves no room to play after env.noop_max no-ops")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.net.encoder == "convolutions" and not self.net.convolutions:
            raise ValueError("net.encoder = 'convolutions' needs net.convolutions")
        if TRAINED_DEVIATION.holds(self) and self.net.deviation_floor >= self.net.deviation_start:
            raise ValueError("net.deviation_floor should be below net.deviation_start")
        if self.algo.value_min >= self.algo.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        if self.uses_replay and self.replay.warmup_steps > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({self.replay.warmup_steps:,}) is above "
                f"replay.capacity ({self.replay.capacity:,})"
            )
        size = self.env.group_size
        if self.algo.pacing == "free" and (self.env.count % size or self.round_envs % size):
            raise ValueError("with free pacing, env.group_size has to divide both env.count and algo.batch_envs")
        return self

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        layout = self.layout
        if layout.actors == 0 and layout.address != "local":
            raise ValueError("layout.address has no effect with layout.actors = 0, which runs in one process")
        if layout.actors == 0 and layout.learners > 1:
            raise ValueError("layout.learners above 1 needs more processes than the one of layout.actors = 0")
        if layout.learners > self._smallest_batch:
            raise ValueError(f"layout.learners is above the {self._smallest_batch} samples of a batch")
        return self

    @property
    def _smallest_batch(self) -> int:
        if self.uses_replay:
            return self.algo.minibatch_size
        parts = -(-self.round_steps // self.algo.minibatch_size) if self.algo.name == "ppo" else 1
        return min(self.round_steps // parts, self.icm.batch_size if self.icm.enabled else self.round_steps)
