"""The interface of one environment, from which `SerialBatch` makes a batch."""

from typing import Any, NamedTuple, Protocol

from ..core.errors import RunError
from ..core.experience import Info, State
from ..core.spaces import Array


class Step(NamedTuple):
    frame: Array
    reward: float  # raw
    terminated: bool
    truncated: bool
    life_lost: bool = False
    score: float | None = None  # the episode's return so far, where that may not be the sum of its rewards
    info: Info | None = None  # at an episode's end


class Environment(Protocol):
    def reset(self) -> Array: ...

    def step(self, action: Any) -> Step:
        """Takes one step. `action` is an index, or a list of floats."""

    def state_dict(self) -> State: ...

    def restore(self, state: State) -> bool:
        """Restores a snapshot. False if the environment could not be brought back to that state."""

    def close(self) -> None: ...


class EnvironmentFailure(RunError):
    """A user's environment raised, or returned something unusable. The message holds its traceback."""
