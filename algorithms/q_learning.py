"""What DQN and R2D2 share: the settings of Q-learning from replay, ε-greedy exploration, and the target network."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from ..core.algorithm import Algorithm
from ..core.fields import Condition, Count, NonNegative, Positive, PositiveCount
from ..core.protocols import LearnerContext, PolicyContext, Progress
from ..core.schedules import FractionSchedule, ReturnSteps, Schedule, constant
from ..core.spaces import Array

_BY_STEPS = Condition("where algo.target_every_updates is 0", lambda algo: not algo.target_every_updates)
_SCORED_SHARE = 0.25  # with per-actor ε, the other environments explore too much to show what was learned


class QLearning(Algorithm):
    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """The number of transitions in an update, or of R2D2's sequences."""
    steps_per_update: Positive = 4.0
    """The number of steps between updates. 0.5 makes two updates a step."""
    n_step: ReturnSteps = 1
    """The number of steps in a return. It may be a schedule."""
    double: bool = False
    """Use double Q-learning. Not with Munchausen."""
    dueling: bool = False
    """Use dueling streams for the state's value and the actions' advantages."""
    target_every_steps: Annotated[PositiveCount, _BY_STEPS] = 1000
    """The number of steps between updates of the target network."""
    target_every_updates: Count = 0
    """Above 0, the target network follows after this many updates instead."""
    target_tau: Annotated[Positive, Field(le=1)] = 1.0
    """The target network moves this share of the way to the online one. For soft updates, take 0.005 with
    `algo.target_every_updates=1`."""
    per_actor_epsilon: NonNegative = 0.0
    """Ape-X's α, usually 7: environment i of N explores with ε^(1 + α i / (N - 1))."""

    if TYPE_CHECKING:
        epsilon: FractionSchedule  # a subclass declares it, after the settings that its default follows from

    def epsilons(self, context: PolicyContext, at: Progress) -> Array:
        """The ε of each of a policy's environments (Horgan et al. 2018)."""
        positions = np.array(context.envs) / max(context.env_count - 1, 1)
        return np.asarray(at.value(self.epsilon) ** (1 + self.per_actor_epsilon * positions))

    def update_target_if_due(self, context: LearnerContext, at: Progress) -> None:
        if self.target_every_updates:
            is_due = (at.index + 1) % self.target_every_updates == 0
        else:
            is_due = at.is_due(self.target_every_steps)
        if is_due:
            context.update_target(self.target_tau)

    def options(self) -> set[str]:
        options = {"eval.epsilon", "env.action_mask"}
        if self.dueling:
            options |= {"net.shared", "net.stream_hidden"}
        return options

    def metrics(self, at: Progress) -> dict[str, float]:
        return {"epsilon": at.value(self.epsilon)}

    def scored_envs(self, env_count: int) -> range:
        """The environments that explore least, or all where they explore alike."""
        if not self.per_actor_epsilon:
            return range(env_count)
        return range(env_count - math.ceil(env_count * _SCORED_SHARE), env_count)


def default_epsilon(settings: dict[str, Any]) -> Schedule:
    """From the algorithm's settings that are declared before `epsilon`."""
    if settings.get("per_actor_epsilon"):
        return constant(0.4)
    if settings.get("noisy"):
        return constant(0.0)
    return Schedule(start=1.0, end=0.01, over_steps=1_000_000)
