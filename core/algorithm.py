"""The base class of algorithms, and the kinds of experience that one can learn from."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from .fields import (
    Condition,
    Count,
    Keywords,
    NonNegative,
    Positive,
    PositiveCount,
    Real,
    Section,
    import_path,
    listed,
    name_or_path,
    option,
)
from .protocols import (
    ActingPolicy,
    LearnerContext,
    PolicyContext,
    Progress,
    Tensors,
    TimeStep,
    TransitionBatch,
    Update,
    ValuePrediction,
)
from .schedules import Discount, DiscountSchedule, RateSchedule, Schedule, lowest
from .sections import NetConfig
from .spaces import Spaces

if TYPE_CHECKING:
    from ..envs.config import EnvConfig

if TYPE_CHECKING:
    from torch import Tensor, nn

_OPTIMIZERS = ("adam", "radam", "rmsprop", "muon")
# The rest of `torch.optim`, but for LBFGS, which needs a closure, and SparseAdam.
TORCH_OPTIMIZERS = {
    name.lower(): name
    for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "AdamW", "ASGD", "NAdam", "Rprop", "SGD")
}
_BUILT_IN = Condition(
    "to adam, radam, rmsprop and muon; the others take algo.optimizer_kwargs.eps",
    lambda algo: algo.optimizer in _OPTIMIZERS,
)
_NO_EPS = Condition("without algo.optimizer_kwargs.eps", lambda algo: "eps" not in algo.optimizer_kwargs)
_NO_BETAS = Condition("without algo.optimizer_kwargs.betas", lambda algo: "betas" not in algo.optimizer_kwargs)
_TAKES_KEYWORDS = Condition(
    "to torch's optimisers and your own, such as torch.optim:RMSprop",
    lambda algo: algo.optimizer not in ("rmsprop", "muon"),
)
_CUSTOM_LOSS = Condition("with algo.custom_loss", lambda algo: algo.custom_loss is not None)
_BONUS = Condition("with algo.bonus", lambda algo: algo.has_bonus)
_NORMALIZED = Condition("with algo.normalize_rewards on", lambda algo: algo.normalize_rewards)
_ADAM = Condition("to Adam, RAdam and Muon", lambda algo: algo.optimizer in ("adam", "radam", "muon"))
_MUON = Condition("to Muon", lambda algo: algo.optimizer == "muon")
_RMSPROP = Condition("to RMSProp", lambda algo: algo.optimizer == "rmsprop")
_ASYNCHRONOUS = Condition("with algo.pacing = 'asynchronous'", lambda algo: algo.is_asynchronous)
_Decay = Annotated[Real, Field(ge=0, lt=1)]
_Pacing = Literal["synchronous", "asynchronous"]


def _optimizer_name(value: Any) -> Any:
    """Takes the names of torch's classes too. Its RMSprop and Muon are not Joyride's `rmsprop` and `muon`."""
    if value in ("RMSprop", "Muon"):
        return f"torch.optim:{value}"
    return value.lower() if isinstance(value, str) and value.lower() in ("adam", "radam", *TORCH_OPTIMIZERS) else value


_Optimizer = Annotated[
    str,
    BeforeValidator(_optimizer_name),
    name_or_path("optimiser", (*_OPTIMIZERS, *TORCH_OPTIMIZERS), "my_file:MyOptimizer"),
]


def _refuse_code(value: Any) -> Any:
    if callable(value):
        raise ValueError("takes a name; pass a class as bonus=, and rename any method `bonus` of your algorithm")
    return value


_Bonus = Annotated[str, BeforeValidator(_refuse_code), name_or_path("bonus", ("icm",), "my_file:MyBonus")]


@dataclass(frozen=True)
class RolloutSpec:
    """The update is called once a round, with a `RolloutBatch`."""

    sequences: bool = False  # keeps each environment's steps together and in order, as `net.recurrent` does by itself


@dataclass(frozen=True)
class TransitionSpec:
    """The update is called once every `steps_per_update` agent steps, with a `TransitionBatch` from replay."""

    batch_size: int
    steps_per_update: float
    n_step: int | Schedule = 1
    drops_policy_state: bool = False  # allows a policy with a state that the update does not need, as for exploration
    # The update gives `next_observation` to the target network, and changes that network only by `update_target`.
    static_target: bool = False

    def __post_init__(self) -> None:
        if lowest(self.n_step) < 1:
            raise ValueError(f"transitions need an n_step from 1, not {lowest(self.n_step):g}")


@dataclass(frozen=True)
class SequenceSpec:
    """The update is called once every `steps_per_update` agent steps, with a `SequenceBatch` from replay.

    A sequence starts every `length` steps, so only its burn-in overlaps with the one before.
    """

    batch_size: int
    steps_per_update: float
    length: int
    burn_in: int = 0

    def __post_init__(self) -> None:
        if self.length < 1 or self.burn_in < 0:
            raise ValueError(f"sequences need a length from 1 and a burn-in from 0, not {self.length}, {self.burn_in}")


class Algorithm(Section):
    """An algorithm's fields are its `algo.*` settings. Those here are the ones that every algorithm has."""

    model_config = ConfigDict(validate_default=True)

    default_preset: ClassVar[str | None] = None  # for a run that names the algorithm and no preset
    takes_box_actions: ClassVar[bool] = False
    takes_discrete_actions: ClassVar[bool] = True
    obeys_net_std: ClassVar[bool] = True
    squashes_actions: ClassVar[bool] = False  # into -1 to 1, so each dimension of a Box needs a range

    name: str
    """The algorithm: `a2c`, `ppo`, `dqn`, `qr-dqn`, `iqn`, `r2d2`, `pqn`, `sac`, or `my_file:MyAlgorithm`.
    Default: the preset's"""
    gamma: Discount = 0.99
    """The discount factor. It may be a schedule."""
    rollout_steps: Annotated[PositiveCount, Field(le=1_000_000)] = 128
    """How many steps each environment takes in a round."""
    pacing: _Pacing = "synchronous"
    """Whether a round waits for every environment (`synchronous`) or takes the first to arrive (`asynchronous`)."""
    batch_envs: Annotated[PositiveCount | None, _ASYNCHRONOUS] = None
    """In asynchronous mode, how many environments' rollouts make a round. Default: `env.count`"""
    policy_lag: Annotated[Count, Field(le=8)] = 0
    """How many rounds old the actors' weights are, up to 8. From 1, acting overlaps learning. In asynchronous mode, how
    many requests wait behind each group's current one."""
    optimizer: _Optimizer = "adam"
    """The optimiser: `adam`, `radam`, `rmsprop`, `muon`, another of torch's such as `adamw`, or an import path."""
    optimizer_kwargs: Annotated[Keywords, _TAKES_KEYWORDS]
    """A keyword table of arguments for the optimiser, such as `weight_decay`. Not for `rmsprop` or `muon`."""
    optimizer_eps: Annotated[Positive, _BUILT_IN, _NO_EPS] = 1e-5
    """The ε of `adam`, `radam`, `rmsprop` and `muon`."""
    adam_betas: Annotated[tuple[_Decay, _Decay], BeforeValidator(listed), _ADAM, _NO_BETAS] = (0.9, 0.999)
    """The decay rates of Adam and RAdam. The first is also Muon's momentum."""
    rmsprop_start: Annotated[NonNegative, _RMSPROP] = 1.0
    """The initial value of RMSProp's mean square."""
    muon_scale: Annotated[Positive, _MUON] = 1.0
    """The root mean square of Muon's steps is about this times `algo.lr`."""
    lr: RateSchedule = RateSchedule.model_validate(2.5e-4)
    """The learning rate. A schedule."""
    max_grad_norm: NonNegative = 0.5
    """Gradients are clipped to this norm; 0 turns that off."""
    normalize_rewards: bool = False
    """Divide rewards by a running measure of the returns.
    Default: off; on for unclipped rewards in Joyride's own presets and C51"""
    clamp_rewards: Annotated[bool, _NORMALIZED] = False
    """Clamp a normalised reward to ±10. Otherwise the divisor grows until the reward fits."""
    custom_loss: Annotated[
        Annotated[str, AfterValidator(import_path)] | None, option("algo.custom_loss", "whose loss can be replaced")
    ] = None
    """Your own loss for A2C, PPO or DQN, as `my_file:loss`."""
    loss_kwargs: Annotated[Keywords, _CUSTOM_LOSS]
    """A keyword table of arguments for the custom loss."""
    bonus: _Bonus | None = None
    """A module that adds to the rewards that are learned from: `icm` for curiosity, or `my_file:MyBonus`."""
    bonus_kwargs: Annotated[Keywords, _BONUS]
    """A keyword table of arguments for the bonus. ICM takes `features`, the size of its encoded state (64; 6 for
    vectors), and `forward_weight`, the forward loss's share β of its own loss (0.2)."""

    @abc.abstractmethod
    def experience(self) -> RolloutSpec | TransitionSpec | SequenceSpec: ...

    @abc.abstractmethod
    def network(self, net: NetConfig, spaces: Spaces) -> nn.Module:
        """The network that actors get, and that model files store."""

    @abc.abstractmethod
    def policy(self, network: Any, context: PolicyContext) -> ActingPolicy: ...

    @abc.abstractmethod
    def learner(self, network: Any, context: LearnerContext) -> Update:
        """The update. Only the network and what `context` keeps are checkpointed, so it may have no other state."""

    def options(self) -> set[str]:
        """The optional settings that the algorithm obeys, such as `eval.epsilon`. Setting any other is an error."""
        return set()

    def metrics(self, at: Progress) -> dict[str, float]:
        """Values to log in every round, also in one without an update. An exploration rate is named `epsilon`."""
        return {}

    def value_prediction(
        self, step: TimeStep, outputs: Tensors, actions: Tensor, kept: Callable[[str], nn.Module]
    ) -> ValuePrediction | None:
        """For the metric `predicted_value`, from the policy's outputs and the actions that were taken.

        All is on the CPU. `kept` gives a copy of a module that the learner keeps.
        """
        if "value" in outputs and outputs["value"].numel() == len(actions):
            return ValuePrediction(outputs["value"])
        if "q_values" in outputs and outputs["q_values"].ndim == 2 and actions.ndim == 1:
            return ValuePrediction(outputs["q_values"].gather(1, actions[:, None]))
        return None

    def warnings(self, env: EnvConfig) -> Iterable[str]:
        """Messages for the start of a run."""
        return ()

    def unclipped_defaults(self, chosen: Set[str]) -> dict[str, object]:
        """Defaults for a new run whose rewards may have any size. `chosen` has the keys that the user set."""
        return {}

    def scored_envs(self, env_count: int) -> range:
        """The environments whose episodes count towards the training score."""
        return range(env_count)

    def priorities(self, network: Any, batch: TransitionBatch) -> Tensor:
        """An actor's priorities for new transitions, under the option `replay.actor_priorities`."""
        raise NotImplementedError(f"{self.name} lists replay.actor_priorities among its options, but has no priorities")

    @property
    def has_bonus(self) -> bool:
        return isinstance(self.bonus, str)  # a user's algorithm may have a number of that name

    @property
    def is_asynchronous(self) -> bool:
        return self.pacing == "asynchronous"

    @property
    def replay_spec(self) -> TransitionSpec | SequenceSpec | None:
        """None where the experience goes straight to the learner."""
        return None if isinstance(experience := self.experience(), RolloutSpec) else experience

    @field_validator("gamma")
    @classmethod
    def _as_discount(cls, gamma: float | Schedule) -> float | Schedule:
        """For a subclass that declares it as a plain `Schedule`."""
        return DiscountSchedule.model_validate(gamma.model_dump()) if type(gamma) is Schedule else gamma

    @model_validator(mode="after")
    def _check_optimizer(self) -> Self:
        if "lr" in self.optimizer_kwargs:
            raise ValueError("algo.optimizer_kwargs.lr would be ignored: the learning rate is algo.lr")
        return self
