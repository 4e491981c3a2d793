"""What a run tells its callback."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

EventKind: TypeAlias = Literal["progress", "evaluation", "checkpoint"]


@dataclass(frozen=True)
class Event:
    """`metrics` is a line of evaluations.jsonl for an evaluation, and otherwise the latest line of metrics.jsonl."""

    kind: EventKind
    agent_steps: int
    metrics: Mapping[str, Any]
    stop: Callable[[], None] = field(repr=False)  # the run saves, and returns its result, before another round


Callback: TypeAlias = Callable[[Event], object]
