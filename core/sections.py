"""The sections of the settings, but for `env` and `algo`. docs/settings.md says what each key means."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from .fields import (
    Count,
    Fraction,
    Keywords,
    NonNegative,
    Only,
    Positive,
    PositiveCount,
    Section,
    listed,
    name_or_path,
    option,
)
from .schedules import FractionSchedule, Schedule

IMAGES = Only("to image observations", lambda env: env.has_images, "env")
VECTORS = Only("to observations that hold a vector", lambda env: env.kind == "mixed" or not env.has_images, "env")
DISCRETE = Only("to discrete actions", lambda env: env.actions == "discrete", "env")
CONTINUOUS = Only("to Box actions", lambda env: env.actions == "continuous", "env")
ROLLOUTS = Only("to algorithms without replay", lambda algo: algo.replay_spec is None, "algo")
REPLAY = Only("to algorithms with replay", lambda algo: algo.replay_spec is not None, "algo")

STD = Only("to algorithms that do not choose their own std", lambda algo: algo.obeys_net_std, "algo")
TRAINED_STD = Only("where net.std is not fixed", lambda net: net.std != "fixed")
CONVOLUTIONS = Only("with net.encoder = 'convolutions'", lambda net: net.encoder == "convolutions")
RESNET = Only("with net.encoder = 'resnet'", lambda net: net.encoder == "resnet")
RECURRENT = Only("with net.recurrent", lambda net: net.recurrent is not None)
CUSTOM_ENCODER = Only("to a custom net.encoder", lambda net: net.has_custom_encoder)
HIDDEN = Only("where net.hidden has a layer, or with net.recurrent", lambda net: bool(net.hidden or net.recurrent))
UNNORMALIZED = Only("with net.normalize_pixels off", lambda net: not net.normalize_pixels)
PRIORITIZED = Only("with replay.prioritized on", lambda replay: replay.prioritized)
ICM = Only("with icm.enabled on", lambda icm: icm.enabled)
NORMALIZED_BONUS = Only("with icm.normalize on", lambda icm: icm.normalize)
DRQ = Only("with drq.enabled on", lambda drq: drq.enabled)
DRAC = Only("with drq.mode = 'drac'", lambda drq: drq.mode == "drac")
EVALUATED = Only("with eval.every_steps above 0", lambda evaluation: evaluation.every_steps > 0)
CLUSTER = Only("with layout.address", lambda layout: layout.address != "local")
ON_RAY = Only("where layout.actors is not 0", lambda layout: layout.actors != 0)
METRICS = Only("with layout.metrics_port", lambda layout: layout.metrics_port is not None)
NO_SERVERS = Only("without layout.replay_servers", lambda layout: not layout.replay_servers)
SERVERS = Only("with layout.replay_servers", lambda layout: bool(layout.replay_servers))

_TWO_HEADS = "with two heads, as in an actor-critic or with algo.dueling on"
_ENCODERS = ("nature", "small", "resnet", "grid", "mlp", "convolutions")


Width = Annotated[PositiveCount, Field(le=65_536)]
Widths = Annotated[tuple[Width, ...], Field(max_length=1024), BeforeValidator(listed)]
Side = Annotated[PositiveCount, Field(le=1024)]


class Convolution(Section):
    channels: Annotated[PositiveCount, Field(le=4096)]
    kernel: Side
    stride: Side = 1
    padding: Annotated[Count, Field(le=1024)] | Literal["same"] = 0
    pool: Side = 1


class NetConfig(Section):
    encoder: Annotated[str, name_or_path("encoder", _ENCODERS, "my_file:MyEncoder")] = "nature"
    encoder_kwargs: Annotated[Keywords, CUSTOM_ENCODER] = Field(default_factory=dict)
    convolutions: Annotated[tuple[Convolution, ...], CONVOLUTIONS] = ()
    resnet_channels: Annotated[Widths, Field(min_length=1), RESNET] = (16, 32, 32)
    resnet_pool: Annotated[Side | None, RESNET] = None
    spectral_norm: Annotated[bool, RESNET] = False
    hidden: Widths = (512,)
    recurrent: Annotated[Literal["lstm"] | None, option("net.recurrent", "that learn from sequences")] = None
    recurrent_size: Annotated[Width, option("net.recurrent", "that learn from sequences"), RECURRENT] = 128
    stream_hidden: Annotated[Widths, option("net.stream_hidden", _TWO_HEADS)] = ()
    activation: Literal["relu", "tanh"] = "relu"
    layer_norm: bool = False
    init: Literal["orthogonal", "xavier", "kaiming", "torch"] = "orthogonal"
    shared: Annotated[bool, option("net.shared", _TWO_HEADS), HIDDEN] = True
    normalize_pixels: Annotated[bool, IMAGES] = False
    scale_pixels: Annotated[bool, IMAGES, UNNORMALIZED] = True
    normalize_vectors: Annotated[bool, VECTORS] = False
    std: Annotated[Literal["fixed", "learned", "state"], CONTINUOUS, STD] = "learned"
    std_start: Annotated[Positive, CONTINUOUS, STD] = 1.0
    std_floor: Annotated[Positive, CONTINUOUS, STD, TRAINED_STD] = 1e-6
    kernels: bool | None = None

    @property
    def has_custom_encoder(self) -> bool:
        return ":" in self.encoder


class ReplayConfig(Section):
    capacity: Annotated[PositiveCount, REPLAY] = 1_000_000
    warmup_steps: Annotated[Count, REPLAY] = 80_000
    prioritized: Annotated[bool, REPLAY] = False
    alpha: Annotated[Fraction, REPLAY, PRIORITIZED] = 0.5
    beta: Annotated[FractionSchedule, REPLAY, PRIORITIZED] = Schedule(start=0.4, end=1.0)
    normalize: Annotated[Literal["batch", "memory"], REPLAY, PRIORITIZED] = "batch"
    actor_priorities: Annotated[
        bool, REPLAY, PRIORITIZED, option("replay.actor_priorities", "whose actors can compute priorities")
    ] = False
    priority_delay_updates: Annotated[PositiveCount, Field(le=64), REPLAY, PRIORITIZED] = 2


class IcmConfig(Section):
    enabled: bool = False
    features: Annotated[Width, ICM] = 64
    weight: Annotated[NonNegative, ICM] = 1.0
    normalize: Annotated[bool, ICM] = True
    balance: Annotated[bool, ICM, NORMALIZED_BONUS] = True
    forward_weight: Annotated[Fraction, ICM] = 0.2
    lr: Annotated[Positive, ICM] = 1e-3
    batch_size: Annotated[Width, ICM, ROLLOUTS] = 256
    capacity: Annotated[PositiveCount, ICM, ROLLOUTS] = 100_000
    steps_per_update: Annotated[PositiveCount, ICM, ROLLOUTS] = 256


class DrqConfig(Section):
    enabled: Annotated[bool, option("drq.enabled", "that have a DrQ loss")] = False
    pad: Annotated[Side, DRQ] = 2
    mode: Annotated[Literal["average", "drac"], DRQ, option("drq.mode", "with a policy head")] = "average"
    drac_weight: Annotated[NonNegative, DRQ, option("drq.mode", "with a policy head"), DRAC] = 0.1
    copies: Annotated[PositiveCount, Field(le=16), DRQ, option("drq.copies", "that learn Q-values")] = 2


class LearnerConfig(Section):
    threads: Annotated[PositiveCount, Field(le=1024)] = 1
    bfloat16: bool = False
    compile: bool = False
    deterministic: bool = True
    graphs: bool = True


class EvalConfig(Section):
    every_steps: Count = 250_000
    episodes: Annotated[PositiveCount, Field(le=1_000_000)] = 10
    seed: Count | None = None
    max_episode_frames: PositiveCount | None = None
    clip_steps: Annotated[Count, EVALUATED] = 0
    best_by: Literal["evaluation", "training"] = "evaluation"
    greedy: Annotated[bool, option("eval.greedy", "that sample their actions")] = False
    epsilon: Annotated[Fraction, option("eval.epsilon", "with an ε-greedy policy")] = 0.001
    noisy: Annotated[bool, option("eval.noisy", "with algo.noisy on")] = False


class LogConfig(Section):
    every_steps: PositiveCount = 2000
    wandb_project: str | None = None


class CheckpointConfig(Section):
    every_seconds: Positive = 300.0
    every_steps: Count = 0
    keep: PositiveCount = 3


class LayoutConfig(Section):
    actors: Count | None = None
    env_workers: Annotated[Count, Field(le=4096)] | None = None
    evaluators: Annotated[Annotated[PositiveCount, Field(le=4096)] | None, ON_RAY] = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    actor_device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str = "local"
    nodes: Annotated[PositiveCount, CLUSTER] = 1
    learners: Annotated[PositiveCount, Field(le=256)] = 1
    metrics_port: Annotated[Count, Field(le=65_535)] | None = None
    metrics_host: Annotated[str, METRICS] = "127.0.0.1"
    actor_timeout_seconds: Positive = 30.0
    max_env_failures: Count = 3
    shards: Annotated[PositiveCount, Field(le=1024), REPLAY, NO_SERVERS] = 1
    replay_servers: Annotated[tuple[str, ...], BeforeValidator(listed), REPLAY] = ()
    replay_tls_ca: Annotated[str | None, REPLAY, SERVERS] = None
