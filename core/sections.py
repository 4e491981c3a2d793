"""The sections of the settings, but for `env` and `algo`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from .fields import (
    Condition,
    Count,
    Fraction,
    Keywords,
    NonNegative,
    Positive,
    PositiveCount,
    Section,
    listed,
    name_or_path,
    option,
)
from .schedules import FractionSchedule, Schedule

IMAGES = Condition("to image observations", lambda env: env.has_images, "env")
VECTORS = Condition("to observations that hold a vector", lambda env: env.kind == "mixed" or not env.has_images, "env")
VECTORS_OR_GRIDS = Condition("to vectors and grids", lambda env: VECTORS.holds(env) or env.is_grid, "env")
DISCRETE = Condition("to discrete actions", lambda env: env.actions == "discrete", "env")
CONTINUOUS = Condition("to Box actions", lambda env: env.actions == "continuous", "env")
ROLLOUTS = Condition("to algorithms without replay", lambda algo: algo.replay_spec is None, "algo")
REPLAY = Condition("to algorithms with replay", lambda algo: algo.replay_spec is not None, "algo")

STD = Condition("to algorithms that do not choose their own std", lambda algo: algo.obeys_net_std, "algo")
TRAINED_STD = Condition("where net.std is not fixed", lambda net: net.std != "fixed")
CONVOLUTIONS = Condition("with net.encoder = 'convolutions'", lambda net: net.encoder == "convolutions")
RESNET = Condition("with net.encoder = 'resnet'", lambda net: net.encoder == "resnet")
NORMALIZED_CONVOLUTIONS = Condition(
    "with net.layer_norm on and built-in convolutions other than hadamax",
    lambda net: net.layer_norm and not net.has_custom_encoder and net.encoder not in ("mlp", "hadamax"),
)
RECURRENT = Condition("with net.recurrent", lambda net: net.recurrent is not None)
CUSTOM_ENCODER = Condition("to a custom net.encoder", lambda net: net.has_custom_encoder)
HIDDEN = Condition("where net.hidden has a layer, or with net.recurrent", lambda net: bool(net.hidden or net.recurrent))
UNNORMALIZED = Condition("with net.normalize_pixels off", lambda net: not net.normalize_pixels)
NORMALIZED = Condition(
    "with net.normalize_vectors or net.normalize_pixels on", lambda net: net.normalize_vectors or net.normalize_pixels
)
PRIORITIZED = Condition("with replay.prioritized on", lambda replay: replay.prioritized)
BONUS = Condition("with algo.bonus", lambda algo: algo.has_bonus, "algo")
NORMALIZED_BONUS = Condition("with bonus.normalize on", lambda bonus: bonus.normalize)
DRQ = Condition("with drq.enabled on", lambda drq: drq.enabled)
DRAC = Condition("with drq.mode = 'drac'", lambda drq: drq.mode == "drac")
EVALUATED = Condition("with eval.every_steps above 0", lambda evaluation: evaluation.every_steps > 0)
CLUSTER = Condition("with layout.address", lambda layout: layout.address != "local")
ON_RAY = Condition("where layout.actors is not 0", lambda layout: layout.actors != 0)
METRICS = Condition("with layout.metrics_port", lambda layout: layout.metrics_port is not None)
NO_SERVERS = Condition("without layout.replay_servers", lambda layout: not layout.replay_servers)
SERVERS = Condition("with layout.replay_servers", lambda layout: bool(layout.replay_servers))

_TWO_HEADS = "with two heads, as in an actor-critic or with algo.dueling on"
_ENCODERS = ("nature", "small", "resnet", "hadamax", "grid", "mlp", "convolutions")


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
    """The first layers: `nature`, `small`, `resnet`, `hadamax`, `grid`, `mlp` (none), `convolutions`, or
    `my_file:MyEncoder`.
    Default: `nature`; `grid` for grids, `mlp` for vectors"""
    encoder_kwargs: Annotated[Keywords, CUSTOM_ENCODER] = Field(default_factory=dict)
    """A keyword table of arguments for a custom encoder."""
    convolutions: Annotated[tuple[Convolution, ...], CONVOLUTIONS] = ()
    """The layers of the encoder `convolutions`, as in `[{channels = 32, kernel = 8, stride = 4}]`. A layer may also
    have `padding` (a number or `same`) and `pool` (the side of a max-pool after it)."""
    resnet_channels: Annotated[Widths, Field(min_length=1), RESNET] = (16, 32, 32)
    """The channels of each stage of the encoder `resnet`."""
    resnet_pool: Annotated[Side | None, RESNET] = None
    """A max-pool after the ResNet's last stage shrinks longer sides to this."""
    spectral_norm: Annotated[bool, RESNET] = False
    """Divide each convolution of the residual blocks by its largest singular value."""
    hidden: Widths = (512,)
    """The widths of the layers after the encoder; `[]` for none."""
    recurrent: Annotated[Literal["lstm"] | None, option("net.recurrent", "that learn from sequences")] = None
    """`lstm` puts an LSTM after the hidden layers, in A2C, PPO, PQN and R2D2."""
    recurrent_size: Annotated[Width, option("net.recurrent", "that learn from sequences"), RECURRENT] = 128
    """The width of the LSTM."""
    stream_hidden: Annotated[Widths, option("net.stream_hidden", _TWO_HEADS)] = ()
    """The widths of further layers that policy and value, or the dueling streams, each have for themselves."""
    activation: Literal["relu", "tanh", "gelu"] = "relu"
    """The activation function: `relu`, `tanh` or `gelu` (in its tanh form)."""
    layer_norm: bool = False
    """Normalise each hidden layer before its activation. PQN also normalises each convolution."""
    layer_norm_over: Annotated[
        Literal["all", "channels"],
        option("net.layer_norm_over", "that normalise convolutions"),
        NORMALIZED_CONVOLUTIONS,
    ] = "all"
    """PQN normalises a convolution over `all` its outputs, or over the `channels` at each pixel."""
    init: Literal["orthogonal", "xavier", "kaiming", "torch", "chainerrl"] = "orthogonal"
    """How weights start: `orthogonal` (gain √2), `xavier` (uniform), `kaiming` (normal), or `torch` for torch's
    default. The first three zero the biases and scale a policy's head by 0.01. `chainerrl` is `torch` with LeCun
    normal convolutions, whose biases are 0.1."""
    shared: Annotated[bool, option("net.shared", _TWO_HEADS), HIDDEN] = True
    """Policy and value, or the dueling streams, share their hidden layers. They always share the encoder."""
    normalize_pixels: Annotated[bool, IMAGES] = False
    """Standardise each pixel or cell by running statistics."""
    scale_pixels: Annotated[bool, IMAGES, UNNORMALIZED] = True
    """Scale each pixel or cell to between 0 and 1, unless it is standardised."""
    normalize_vectors: Annotated[bool, VECTORS] = False
    """Standardise each element of a vector by running statistics. Default: off; on in Joyride's own presets"""
    relative_floor: Annotated[bool, VECTORS_OR_GRIDS, NORMALIZED] = True
    """Lower the floor under a running std where it would hide tiny numbers, or a grid's values within loose bounds."""
    std: Annotated[Literal["fixed", "learned", "state"], CONTINUOUS, STD] = "learned"
    """The standard deviation of A2C's and PPO's Gaussian policy: `fixed`, `learned`, or `state` to depend on the
    observation."""
    std_start: Annotated[Positive, CONTINUOUS, STD] = 1.0
    """The fixed or initial standard deviation, where 1 is half the action's range."""
    std_floor: Annotated[Positive, CONTINUOUS, STD, TRAINED_STD] = 1e-6
    """The lowest standard deviation."""
    freeze: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Prefixes of the parameters that are not trained, such as `encoder` or `encoder,hidden.0`."""
    kernels: bool | None = None
    """Use Joyride's CPU kernels, which change only rounding. Their convolutions have no second derivative.
    Default: on; off with `algo.custom_loss`"""

    @property
    def has_custom_encoder(self) -> bool:
        return ":" in self.encoder


class ReplayConfig(Section):
    capacity: Annotated[PositiveCount, REPLAY] = 1_000_000
    """How many steps replay holds, over all shards."""
    warmup_steps: Annotated[Count, REPLAY] = 80_000
    """How many steps are collected before the first update."""
    prioritized: Annotated[bool, REPLAY] = False
    """Sample in proportion to priority."""
    alpha: Annotated[Fraction, REPLAY, PRIORITIZED] = 0.5
    """The exponent of the priorities."""
    beta: Annotated[FractionSchedule, REPLAY, PRIORITIZED] = Schedule(start=0.4, end=1.0)
    """The exponent of the importance weights. A schedule, read once a round."""
    normalize: Annotated[Literal["batch", "memory"], REPLAY, PRIORITIZED] = "batch"
    """Divide importance weights by the largest in the `batch`, or in the whole `memory`."""
    actor_priorities: Annotated[
        bool, REPLAY, PRIORITIZED, option("replay.actor_priorities", "whose actors can compute priorities")
    ] = False
    """Actors give new transitions their TD error as priority, instead of the highest priority."""
    priority_delay_updates: Annotated[PositiveCount, Field(le=64), REPLAY, PRIORITIZED] = 2
    """How many updates later a batch's new priorities take effect."""


def bonus_prefix(name: object) -> str:
    """Starts the names of a bonus's metrics, as in `icm_bonus`, or `counts_bonus` for `my_file:Counts`."""
    return f"{str(name).rpartition(':')[2].lower()}_"


class BonusConfig(Section):
    weight: Annotated[NonNegative, BONUS] = 1.0
    """The bonus of `algo.bonus` is multiplied by this."""
    normalize: Annotated[bool, BONUS] = True
    """Divide the bonus by its running root mean square."""
    balance: Annotated[bool, BONUS, NORMALIZED_BONUS] = True
    """Give the normalised bonus a mean of 0 and the scale of the task's returns."""
    lr: Annotated[Positive, BONUS] = 1e-3
    """The learning rate of the Adam that trains a bonus's parameters."""
    batch_size: Annotated[Width, BONUS, ROLLOUTS] = 256
    """How many transitions the bonus is given at a time. Only without replay."""
    capacity: Annotated[PositiveCount, BONUS, ROLLOUTS] = 100_000
    """How many recent transitions its parameters are trained on. Only without replay."""
    steps_per_update: Annotated[PositiveCount, BONUS, ROLLOUTS] = 256
    """The number of steps between their updates. Only without replay."""


class DrqConfig(Section):
    enabled: Annotated[bool, option("drq.enabled", "that have a DrQ loss")] = False
    """Learn from randomly shifted images, in A2C, PPO, DQN, QR-DQN or IQN."""
    pad: Annotated[Side, DRQ] = 2
    """The largest shift, in pixels."""
    mode: Annotated[Literal["average", "drac"], DRQ, option("drq.mode", "with a policy head")] = "average"
    """A2C and PPO `average` the plain and shifted losses, or add the regulariser of `drac`."""
    drac_weight: Annotated[NonNegative, DRQ, option("drq.mode", "with a policy head"), DRAC] = 0.1
    """The weight of DrAC's regulariser."""
    copies: Annotated[PositiveCount, Field(le=16), DRQ, option("drq.copies", "that learn Q-values")] = 2
    """How many shifted copies of each observation DQN, QR-DQN and IQN learn from."""


class LearnerConfig(Section):
    threads: Annotated[PositiveCount, Field(le=1024)] = 1
    """The threads of each learner, at most 2 on a GPU. It changes the last bits of the weights.
    Default: chosen from the CPU count"""
    bfloat16: bool = False
    """Run the learner's networks in bfloat16. Weights, losses, actors, an LSTM and R2D2's burn-in stay float32."""
    compile: bool = False
    """Use `torch.compile`. It changes the last bits of the weights, and on a CPU needs a C++ compiler."""
    deterministic: bool = True
    """On CUDA, use only deterministic kernels. A layer that has none is an error."""
    graphs: bool = True
    """Run each update, and each pass of the policy, as one graph: on CUDA, and on a CPU for a small network."""


class EvalConfig(Section):
    every_steps: Count = 250_000
    """The number of steps between evaluations; 0 turns them off."""
    episodes: Annotated[PositiveCount, Field(le=1_000_000)] = 10
    """The number of episodes in an evaluation."""
    seed: Count | None = None
    """Decides the episodes of evaluations, which never share a random stream with training. Default: `seed`"""
    env: Keywords = Field(default_factory=dict)
    """`eval.env.KEY` is `env.KEY` for evaluation only, as in `eval.env.sticky`, `eval.env.max_episode_frames` or
    `eval.env.kwargs.num_levels`."""
    clip_steps: Annotated[Count, EVALUATED] = 0
    """Log this many first steps of each evaluation as a video clip."""
    best_by: Literal["evaluation", "training"] = "evaluation"
    """The best model has the highest score in `evaluation`, or over 20 episodes of `training` at a checkpoint."""
    greedy: Annotated[bool, option("eval.greedy", "that sample their actions")] = False
    """A2C, PPO and SAC take the most probable action instead of sampling."""
    epsilon: Annotated[Fraction, option("eval.epsilon", "with an ε-greedy policy")] = 0.001
    """The chance of a random action when Q-learning is evaluated."""
    noisy: Annotated[bool, option("eval.noisy", "with algo.noisy on")] = False
    """Keep the noise of noisy layers on."""


class LogConfig(Section):
    every_steps: PositiveCount = 2000
    """The number of steps between rows of `metrics.jsonl` and points in TensorBoard."""
    clips: bool = True
    """Keep a short video of the agent in `clip.gif`, within 2% of the run's time."""
    wandb_project: str | None = None
    """Also log to this project of Weights & Biases."""


class CheckpointConfig(Section):
    every_seconds: Positive = 300.0
    """The time between checkpoints, checked at the end of each round."""
    every_steps: Count = 0
    """Above 0, a checkpoint is also written every this many steps."""
    keep: PositiveCount = 3
    """How many of the newest checkpoints are kept."""


class LayoutConfig(Section):
    actors: Count | None = None
    """The number of actors, at most one for each group. 0 runs everything in one process.
    Default: the free CPUs; 0 where Ray would only slow the run"""
    env_workers: Annotated[Count, Field(le=4096)] | None = None
    """How many processes step each actor's environments. With 0, the actor does.
    Default: the CPUs still free, where that is faster"""
    evaluators: Annotated[Annotated[PositiveCount, Field(le=4096)] | None, ON_RAY] = None
    """How many processes play evaluation episodes. Default: 1; up to one for each actor while evaluation is behind"""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner computes: `cpu` or `cuda`. `auto` takes a GPU if there is one, except for vector observations
    with under 250,000 parameters."""
    actor_device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the policy acts: `cpu` or `cuda`. `auto` takes the CPU."""
    address: str = "local"
    """A Ray cluster to join. There, each actor and each stepping process reserves a CPU."""
    nodes: Annotated[PositiveCount, CLUSTER] = 1
    """On a cluster that is still starting, wait up to two minutes for this many nodes."""
    learners: Annotated[PositiveCount, Field(le=256)] = 1
    """The number of data-parallel learners."""
    metrics_port: Annotated[Count, Field(le=65_535)] | None = None
    """Serve Prometheus metrics on this port. 0 picks a free one."""
    metrics_host: Annotated[str, METRICS] = "127.0.0.1"
    """The address to serve Prometheus metrics on."""
    actor_timeout_seconds: Positive = 30.0
    """The least time that a silent actor or stepping process is waited for."""
    max_env_failures: Count = 3
    """How many errors from a custom environment a run survives, for each actor and hour."""
    shards: Annotated[PositiveCount, Field(le=1024), REPLAY, NO_SERVERS] = 1
    """The number of shards that replay is split into."""
    replay_servers: Annotated[tuple[str, ...], BeforeValidator(listed), REPLAY] = ()
    """Replay servers to use as the shards, as `HOST:PORT,...`."""
    replay_tls_ca: Annotated[str | None, REPLAY, SERVERS] = None
    """The PEM certificate that vouches for the replay servers. It turns TLS on."""
