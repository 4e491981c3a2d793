"""What an algorithm's policy and update are given, and what they return. docs/extending.md shows them in use."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

import numpy as np

from .schedules import Schedule
from .sections import DrqConfig, EvalConfig, NetConfig
from .spaces import Array, Spaces

if TYPE_CHECKING:
    from torch import Tensor, nn

Tensors: TypeAlias = dict[str, "Tensor"]
# Named parts: `image`, uint8 [B, stack, channels, height, width], and `vector`, float32 [B, stack, size].
# A grid is an `image` too, and float32 if its values do not fit in bytes. Under `env.observation = "dict"` each key
# is a part instead, `observation/KEY`. Under `env.action_mask` there is also `action_mask`, bool [B, actions].
Observation: TypeAlias = Mapping[str, "Tensor"]
Columns: TypeAlias = Mapping[str, Array | Observation]  # each [T, B, ...], or a rollout's `next_observations()`
# Some of what a learner trains: a module, or a prefix of the tensors' names, such as `encoder` or `critics.0`.
Part: TypeAlias = "nn.Module | str"
Module = TypeVar("Module", bound="nn.Module")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# A step's terms, alone or with what else the update needs of it.
Stepped = TypeVar("Stepped", bound="Tensors | tuple[Tensors, Any]")


@dataclass(frozen=True)
class Progress:
    """How far the run is."""

    agent_steps: int
    budget: int  # agent steps in all
    index: int = 0  # in a learner, how many calls of its update came before this one
    previous_steps: int = 0  # and `agent_steps` at the last of them

    def value(self, schedule: Schedule | float) -> float:
        """It also takes a number, which `algo.gamma` and `algo.n_step` are unless they change."""
        return schedule.at(self.agent_steps, self.budget) if isinstance(schedule, Schedule) else schedule

    def is_due(self, every_steps: int) -> bool:
        """Whether a period of that many agent steps has ended since the previous update."""
        return self.agent_steps // every_steps > self.previous_steps // every_steps


@dataclass(frozen=True)
class TimeStep:
    """The input of a policy, for B environments. The last two fields are 0 where `first` is true, and None where the
    caller does not know them: `joyride.Policy` may get no reward, and the ONNX graph of a stateless policy has neither.
    """

    observation: Observation
    first: Tensor  # whether this observation starts an episode
    previous_action: Tensor | None
    previous_reward: Tensor | None

    def with_state(self, state: Mapping[str, Tensor]) -> Observation:
        """What a recurrent network takes: the observation, with the other fields and the state as further parts.

        With more rows than the state has, they are that many sequences, one after the other.
        """
        fields = {"first": self.first, "previous_action": self.previous_action, "previous_reward": self.previous_reward}
        return {**self.observation, **{name: part for name, part in fields.items() if part is not None}, **state}


@dataclass(frozen=True)
class PolicyOutput:
    actions: Array  # indices [B] or, with separate heads, [B, parts]; or [B, size] with -1 and 1 for a Box's bounds
    extras: Mapping[str, Array] = field(default_factory=dict)  # each [B, ...], for the update to read from the rollout
    state: Tensors = field(default_factory=dict)  # for the next step

    def with_state(self, state: Tensors) -> PolicyOutput:
        return PolicyOutput(self.actions, self.extras, state) if state or self.state else self


@dataclass(frozen=True)
class PolicyContext:
    spaces: Spaces
    rng: np.random.Generator  # for every random choice, so that actions do not depend on the process
    envs: range  # the environments that the policy acts in, of the run's `env_count`
    env_count: int
    evaluation: EvalConfig | None  # None in training


class ActingPolicy(abc.ABC):
    """Chooses actions with a network. It is made anew for each rollout, so its memory has to be in its state."""

    def initial_state(self, batch_size: int) -> Tensors:
        """The state before the first step, each part [B, ...]. Later episodes are marked by `TimeStep.first`."""
        return {}

    @abc.abstractmethod
    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        """The network's outputs by name, with the greedy `action` first, and the next state. It uses only torch and
        draws nothing, since ONNX export and videos call it too."""

    @abc.abstractmethod
    def act(self, step: TimeStep, state: Tensors, at: Progress) -> PolicyOutput: ...


class Draws(NamedTuple):
    """The random part of a policy's step."""

    noise: Tensors | None  # for the pass over the network; None where the actions need no pass
    choose: Callable[[Tensors], PolicyOutput]  # from the pass's outputs, on the CPU

    def needs_pass(self, state: Tensors) -> bool:
        """A policy with a state has to see every step."""
        return self.noise is not None or bool(state)


class SplitPolicy(ActingPolicy):
    """A policy that keeps its draws apart from its pass over the network, so that a GPU can replay the pass."""

    @abc.abstractmethod
    def draw(self, step: TimeStep, at: Progress) -> Draws: ...

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        """The pass: a pure function of its tensors and the weights."""
        return self.outputs(step, state)

    def act(self, step: TimeStep, state: Tensors, at: Progress) -> PolicyOutput:
        draws = self.draw(step, at)
        if not draws.needs_pass(state):
            return draws.choose({})
        outputs, state = self.forward(step, state, draws.noise or {})
        return draws.choose(outputs).with_state(state)


class ValuePrediction(NamedTuple):
    """What an algorithm expects to follow B steps, in the units of the rewards that its update is given."""

    values: Tensor  # [B]
    bonus: float = 0.0  # the mean of what it adds to the reward of each later step, such as an entropy term


class RolloutBatch(Protocol):
    """A round's rollouts. Its arrays are NumPy's, [T, B, ...]. Its methods give tensors with one row a step.

    Every learner has the whole arrays, but only its share of the rows. So rows cannot be reshaped to [T, B].
    With `net.recurrent` or `RolloutSpec(sequences=True)`, rows come as whole sequences, one for each environment, and
    observations are as `TimeStep.with_state` gives them.
    """

    actions: Array
    rewards: Array
    discounts: Array  # γ, or 0 after a termination
    episode_over: Array  # also after a time limit, where the discount stays γ
    first: Array  # these three as in `TimeStep`
    previous_actions: Array
    previous_rewards: Array
    extras: Mapping[str, Array]
    policy_state: Mapping[str, Array]  # [B, ...], before the first step

    def next_values(self, values: Array, value_of: Callable[[Observation], Tensor]) -> Array:
        """The value of each step's next observation. Most are in `values`; `value_of` gives those at the end of the
        rollout and at time limits. Each learner calls it on its own share of them, so it must not draw for each row."""

    def minibatches(
        self, columns: Columns, epochs: int, size: int, standardize: Collection[str] = ()
    ) -> Iterator[tuple[Observation, dict[str, Any]]]:
        """Shuffled steps or sequences, with their rows of each column [T, B, ...]. The columns named in `standardize`
        get a mean of 0 and a std of 1 in each minibatch."""

    def observations(self) -> Observation:
        """This learner's share of all steps, for an algorithm that makes one update a round."""

    def next_observations(self) -> Observation:
        """What each row of `observations()` led to. Where an episode ended, that is its final observation. It has no
        recurrent state. Give it to `minibatches` as a column, and each minibatch has its rows under that name."""

    def tensors(self, columns: Columns, standardize: Collection[str] = ()) -> dict[str, Any]:
        """Columns [T, B, ...], with the rows of `observations()`."""

    def arrays(self, *tensors: Tensor) -> Sequence[Array]:
        """The reverse of `tensors`, for one number a step: [T, B], from the rows of all learners."""


@dataclass(frozen=True)
class TransitionBatch:
    """N-step transitions from replay. The usual target is return + discount × the next observation's value."""

    observation: Observation
    actions: Tensor  # [B], like all but the observations; or [B, size] for a Box
    returns: Tensor  # the discounted sum of the n rewards
    discounts: Tensor  # γ^n, or 0 after a termination
    next_observation: Observation
    weights: Tensor  # importance weights, by which each transition's loss is to be multiplied


@dataclass(frozen=True)
class SequenceBatch:
    """B sequences from replay, each of T steps after its burn-in. An episode may start at any step."""

    policy_state: Tensors  # the actor's, before the burn-in
    burn_in: TimeStep | None  # B sequences of rows, one after the other
    steps: TimeStep  # likewise, with T + 1 rows each: the last is there to bootstrap from
    actions: Tensor  # [B, T], like the next three
    rewards: Tensor
    discounts: Tensor  # γ, or 0 after a termination
    is_step: Tensor  # false for the final observation at a time limit, which is also only there to bootstrap from
    weights: Tensor  # [B], importance weights


class LearnerContext(Protocol):
    """Trains and checkpoints for an algorithm. Only it knows of devices and of other learners."""

    spaces: Spaces
    net: NetConfig  # the `net.*` settings, for modules that are built like the network
    env_count: int
    drq: DrqConfig
    kept: dict[str, nn.Module]  # what `keep` was given, by name

    @property
    def rng(self) -> np.random.Generator:
        """A generator for the current call of the update. It is the same on all learners, so it is for what the whole
        batch shares, such as parameter noise."""

    def draw(self, sample: Callable[[np.random.Generator, int], Array]) -> Tensor:
        """Random numbers for each row or sequence of the batch, the same on any device and for any number of learners.

        `sample(rng, batch_size)` gives them for the whole batch, and each learner keeps its own rows."""

    def step(self, function: Callable[..., Stepped], *arguments: Any) -> Stepped:
        """Calls `function(*arguments)`, and minimises the terms that it returns. It may also return a pair, of the
        terms and anything else, such as priorities. `step` returns the same, without gradients.

        A GPU replays all of that as a CUDA graph, which runs no Python. So give it the same function every time, and
        pass all that changes as arguments: tensors and floats, also inside dicts, tuples and batches. The floats then
        reach the function as tensors."""

    @property
    def uses_graphs(self) -> bool:
        """Whether `step` may replay a graph. If not, its arguments may also be tensors with a gradient."""

    def minimize(self, terms: Mapping[str, Tensor]) -> None:
        """One optimiser step on the mean of `terms["loss"]`, for every parameter that it gives a gradient. The mean
        of every term is logged under its name. It is never a graph."""

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the rows of all learners, without a gradient. Each gets the same, so it may decide a branch."""

    def log(self, **values: float) -> None:
        """Logs each value's mean over the round and the learners."""

    def target_network(self, kept: nn.Module | None = None) -> nn.Module:
        """A frozen copy of the network, or of a kept module. It starts from the weights before the first update, and
        is checkpointed."""

    def update_target(self, tau: float = 1.0) -> None:
        """Moves each target network's parameters by `tau` of the way to the trained ones, and copies the buffers."""

    def keep(self, name: str, module: Module, lr: float | Schedule | None = None) -> Module:
        """Has a module trained and checkpointed with the network. Actors and model files do not get it. `lr` is as in
        `set_lr`."""

    def set_lr(self, part: Part, lr: float | Schedule) -> None:
        """Gives a part a learning rate of its own. A number falls in proportion as `algo.lr` falls from its highest."""

    def reset(self, *parts: Part, share: float = 1.0) -> None:
        """Moves the parts' parameters, by default the network's, `share` of the way to fresh initial values, and starts
        their optimiser state anew. Frozen parameters, buffers and target networks stay as they are."""

    def augmented(self, observations: Sequence[Observation]) -> list[Observation]:
        """Each with DrQ's random shifts. Call it once for each optimiser step."""

    def compiled(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """Marks a loss that `learner.compile` may compile, as it does the network. Floats may reach it as tensors."""


# An algorithm's update. With replay, it returns the batch's new priorities [B].
Update: TypeAlias = (
    Callable[[RolloutBatch, Progress], None]
    | Callable[[TransitionBatch, Progress], "Tensor"]
    | Callable[[SequenceBatch, Progress], "Tensor"]
)
