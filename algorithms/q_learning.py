"""What all Q-learning from replay shares: its settings, exploration and the target network's schedule."""

import math
from typing import Annotated, Any

from pydantic import Field

from ..core.algorithm import Algorithm
from ..core.fields import Count, NonNegative, Only, Positive, PositiveCount
from ..core.protocols import LearnerContext, PolicyContext, Progress
from ..core.schedules import FractionSchedule, Schedule, constant
from ..core.spaces import Array
from .policies import per_actor_epsilons

_BY_STEPS = Only("where algo.target_every_updates is 0", lambda algo: not algo.target_every_updates)
_SCORED_SHARE = 0.25  # with per-actor ε, the other environments explore too much to show what was learned


def _default_epsilon(settings: dict[str, Any]) -> Schedule:
    if settings.get("per_actor_epsilon"):
        return constant(0.4)
    return constant(0.0) if settings.get("noisy") else Schedule(start=1.0, end=0.01, over_steps=1_000_000)


class QLearning(Algorithm):
    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """The number of transitions in an update, or of sequences in R2D2."""
    steps_per_update: Positive = 4.0
    """The number of steps between updates. 0.5 makes two updates a step."""
    n_step: Annotated[PositiveCount, Field(le=64)] = 1
    """The number of steps in a return."""
    double: bool = False
    """Use double Q-learning. Not with Munchausen."""
    dueling: bool = False
    """Use dueling streams for the state's value and the actions' advantages."""
    per_actor_epsilon: NonNegative = 0.0
    """Ape-X's α, usually 7: environment i of N explores with ε^(1 + α i / (N - 1))."""
    epsilon: FractionSchedule = Field(default_factory=_default_epsilon)
    """The chance of a random action. A schedule.
    Default: 1 to 0.01 over 1M steps; 0 with `algo.noisy`; 0.4 with `algo.per_actor_epsilon`"""
    target_every_steps: Annotated[PositiveCount, _BY_STEPS] = 1000
    """The number of steps between updates of the target network."""
    target_every_updates: Count = 0
    """Above 0, the target network follows after this many updates instead."""
    target_tau: Annotated[Positive, Field(le=1)] = 1.0
    """The target network moves this share of the way to the online one. For soft updates, take 0.005 with
    `algo.target_every_updates=1`."""

    def epsilons(self, context: PolicyContext, at: Progress) -> Array:
        """The ε of each environment that a policy acts in."""
        return per_actor_epsilons(at.value(self.epsilon), self.per_actor_epsilon, context.envs, context.env_count)

    def refresh_target(self, context: LearnerContext, at: Progress) -> None:
        """Updates the target network if that is due. Each update ends with this."""
        every = self.target_every_updates
        if (at.index + 1) % every == 0 if every else at.is_due(self.target_every_steps):
            context.update_target(self.target_tau)

    def options(self) -> set[str]:
        two_heads = {"net.shared", "net.stream_hidden"} if self.dueling else set()
        return {"eval.epsilon", "env.action_mask"} | two_heads

    def metrics(self, at: Progress) -> dict[str, float]:
        return {"epsilon": at.value(self.epsilon)}

    def scored_envs(self, env_count: int) -> range:
        return range(env_count - math.ceil(env_count * _SCORED_SHARE) if self.per_actor_epsilon else 0, env_count)
