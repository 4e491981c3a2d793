"""Each section of the settings but `algo`, which is the algorithm itself. docs/settings.md says what each key means."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from . import user_code
from .keywords import Keywords
from .numbers import Count, Fraction, NonNegative, Positive, PositiveCount, Real
from .schedules import FractionSchedule, Schedule
from .section import Only, Section, import_path, listed, name_or_path, option, stored_as

ATARI = Only("to Atari games", lambda env: env.kind == "atari", "env")
GYMNASIUM = Only(
    "to Gymnasium environments; an Atari game has settings of its own, such as env.mode, and ale_py.env:AtariEnv "
    "with env.kwargs.game runs one as a Gymnasium environment",
    lambda env: env.kind != "atari",
)
IMAGES = Only("to image observations", lambda env: env.has_images, "env")
RESIZED = Only("to images, and not to a grid, unless env.observation = 'image'", lambda env: not env.is_grid)
VECTORS = Only("to observations that hold a vector", lambda env: env.kind == "mixed" or not env.has_images, "env")
DISCRETE = Only("to discrete actions", lambda env: env.actions == "discrete", "env")
CONTINUOUS = Only("to Box actions", lambda env: env.actions == "continuous", "env")
ROLLOUTS = Only("to algorithms without replay", lambda algo: algo.replay_spec is None, "algo")
REPLAY = Only("to algorithms with replay", lambda algo: algo.replay_spec is not None, "algo")

SKIPPING = Only("with env.frame_skip above 1", lambda env: env.frame_skip > 1)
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
NORMALIZED_BONUS = Only("where icm.bonus_weight is none", lambda icm: icm.bonus_weight is None)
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


def _height_and_width(value: Any) -> Any:
    sides = listed(value.replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if len(sides) == 1 else sides


def _printable(key: str) -> str:
    if not key or not key.isprintable():
        raise ValueError("a key should be printable text")
    return key


InfoKeys = Annotated[tuple[Annotated[str, AfterValidator(_printable)], ...], BeforeValidator(listed)]
Width = Annotated[PositiveCount, Field(le=65_536)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(listed)]
Side = Annotated[PositiveCount, Field(le=1024)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]


class Wrapper(Section):
    """Without arguments it is written, and stored, as its name alone."""

    name: Annotated[str, AfterValidator(import_path)]
    kwargs: Keywords

    @model_validator(mode="before")
    @classmethod
    def _from_code(cls, value: Any) -> Any:
        if not (isinstance(value, str) or callable(value)):
            return value
        name, kwargs = user_code.path_and_keywords(value, "a wrapper")
        return {"name": name, "kwargs": kwargs}

    @model_serializer
    def _stored(self) -> Any:
        return {"name": self.name, "kwargs": self.kwargs} if self.kwargs else self.name


Wrappers = Annotated[tuple[Wrapper, ...], BeforeValidator(lambda value: () if value is None else listed(value))]


class EnvConfig(Section):
    id: str
    kind: Annotated[Literal["atari", "image", "vector", "mixed"], *stored_as(image="picture")]
    actions: Literal["discrete", "continuous"] = "discrete"
    observation: Literal["auto", "image", "grid", "vector", "dict", "ram"] = "auto"
    kwargs: Annotated[Keywords, GYMNASIUM]
    wrappers: Annotated[Wrappers, GYMNASIUM] = ()
    action_mask: Annotated[bool, DISCRETE, GYMNASIUM] = False
    action_heads: Annotated[
        Literal["joint", "separate"], DISCRETE, GYMNASIUM, ROLLOUTS, option("env.action_heads", "with a policy head")
    ] = "joint"
    count: Annotated[PositiveCount, Field(le=100_000)] = 8
    group_size: PositiveCount = 4
    stack: Annotated[PositiveCount, Field(le=64)] = 4
    clip_rewards: bool = True
    max_episode_frames: PositiveCount = 108_000
    info_keys: InfoKeys = ()
    size: Annotated[Size, IMAGES, RESIZED] = (84, 84)
    resize: Annotated[Literal["area", "linear"], IMAGES, RESIZED] = "area"
    frame_skip: Annotated[PositiveCount, ATARI] = 4
    max_pool: Annotated[bool, ATARI, IMAGES, SKIPPING] = True
    noop_max: Annotated[Count, ATARI] = 30
    sticky: Annotated[Real, Field(ge=0, lt=1), ATARI] = 0.0
    life_loss: Annotated[bool, ATARI] = True
    fire_on_reset: Annotated[bool, ATARI] = True
    full_action_set: Annotated[bool, ATARI] = False
    mode: Annotated[Count | None, ATARI] = None
    difficulty: Annotated[Count | None, ATARI] = None

    @property
    def groups(self) -> list[range]:
        """The global environment indices of each group."""
        return [range(self.count)[first : first + self.group_size] for first in range(0, self.count, self.group_size)]

    @property
    def has_images(self) -> bool:
        """Whether observations hold images or grids."""
        return self.kind != "vector" and self.observation != "ram"

    @property
    def is_grid(self) -> bool:
        """Whether planes keep their own size."""
        return self.observation in ("grid", "dict")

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
    std: Annotated[Literal["fixed", "learned", "state"], Field(alias="deviation"), CONTINUOUS, STD] = "learned"
    std_start: Annotated[Positive, Field(alias="deviation_start"), CONTINUOUS, STD] = 1.0
    std_floor: Annotated[Positive, Field(alias="deviation_floor"), CONTINUOUS, STD, TRAINED_STD] = 1e-6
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
    # Every run from before the bonus was normalised stores a `bonus_weight`, and so keeps its plain bonus.
    bonus_weight: Annotated[NonNegative | None, ICM] = None
    normalized_weight: Annotated[NonNegative, ICM, NORMALIZED_BONUS] = 1.0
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
    episodes: PositiveCount = 10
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
