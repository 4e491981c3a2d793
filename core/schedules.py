"""Settings that change as a run goes on. A schedule is a pure function of the step, so it has no state to save."""

import math
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_serializer,
    model_validator,
)

from .fields import Count, Fraction, NonNegative, PositiveCount

_MOST_STEPS = 64  # in an n-step return


class Schedule(BaseModel):
    """Constant: `0.1`. Linear: `{start = 1, end = 0.1, over_steps = "1M"}`, over the whole run where `over_steps`
    is left out. `shape` puts another curve in the line's place, and with `every_steps` it starts again after each
    such period. Piecewise linear: `[[0, 1], ["1M", 0.1], ["5M", 0.01]]`. The last value holds from then on."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: NonNegative | None = None
    end: NonNegative | None = None
    over_steps: PositiveCount | None = None
    shape: Literal["linear", "cosine", "exponential"] = "linear"
    every_steps: PositiveCount | None = None
    points: tuple[tuple[Count, NonNegative], ...] = ()

    _limit: ClassVar[float] = 0.0  # an exponential schedule multiplies its distance from this

    def at(self, step: int, run_steps: int) -> float:
        if self.start is None or self.end is None:
            return float(np.interp(step, *np.array(self.points, dtype=np.float64).T))
        if self.every_steps:
            step %= self.every_steps
        span = self.over_steps or self.every_steps or run_steps
        done = min(step / span, 1)
        if self.shape == "cosine":
            return float(np.interp(math.cos(math.pi * done), (-1, 1), (self.end, self.start)))
        if self.shape == "exponential" and 0 < done < 1:
            first = self.start - self._limit
            return self._limit + first * math.pow((self.end - self._limit) / first, done)
        return float(np.interp(step, (0, span), (self.start, self.end)))

    @property
    def highest(self) -> float:
        return max(self._values)

    @property
    def lowest(self) -> float:
        return min(self._values)

    @property
    def _values(self) -> list[float]:
        return [value for _, value in self.points] or [self.start or 0.0, self.end or 0.0]

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return {"points": value}
        return value if isinstance(value, dict | Schedule) else {"points": [(0, value)]}

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        linear = self.start is not None and self.end is not None and not self.points
        others = self.start, self.end, self.over_steps, self.every_steps
        piecewise = self.points and set(others) == {None} and self.shape == "linear"
        if not (linear or piecewise):
            raise ValueError("should be a number, {start, end, over_steps} or a list of [step, value] pairs")
        if any(later <= earlier for (earlier, _), (later, _) in pairwise(self.points)):
            raise ValueError("should have steps that rise")
        if self.shape == "exponential" and self._limit in (self.start, self.end):
            raise ValueError(f"cannot start or end at {self._limit:g} with shape = 'exponential'")
        return self

    @model_serializer
    def _shortest_form(self) -> Any:
        if self.points:
            return self.points[0][1] if len(self.points) == 1 else [list(point) for point in self.points]
        return {name: value for name, value in self if value not in (None, (), "linear")}


class RateSchedule(Schedule):
    """A learning rate may also count updates, and stop at a floor: `{start, end, over_updates, floor}`."""

    over_updates: PositiveCount | None = None
    floor: NonNegative | None = None

    def at_update(self, update: int, step: int, run_steps: int) -> float:
        rate = self.at(update, self.over_updates) if self.over_updates else self.at(step, run_steps)
        return max(rate, self.floor or 0.0)

    def has_ended(self, update: int, step: int, run_steps: int) -> bool:
        """Whether it has fallen to 0 for the steps that are left."""
        rises_again = bool(self.end or self.every_steps) or any(value for at, value in self.points if at > step)
        is_zero = self.at_update(update, step, run_steps) == 0
        return self.highest > 0 and step < run_steps and is_zero and not rises_again

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        if self.over_updates and self.every_steps:
            raise ValueError("cannot start again with every_steps, since over_updates counts updates")
        if (self.over_updates and self.over_steps) or (self.points and (self.over_updates or self.floor)):
            raise ValueError("should have start and end, with either over_steps or over_updates")
        return self


class DiscountSchedule(Schedule):
    """With `shape = "exponential"` it is 1 - γ that is multiplied, and so the horizon."""

    _limit: ClassVar[float] = 1.0

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        _at_most_one(self)
        return self


def highest(setting: float | Schedule) -> float:
    return setting.highest if isinstance(setting, Schedule) else setting


def lowest(setting: float | Schedule) -> float:
    return setting.lowest if isinstance(setting, Schedule) else setting


def constant(value: float) -> Schedule:
    return Schedule(points=((0, value),))


def _at_most_one(schedule: Schedule) -> Schedule:
    if schedule.highest > 1:
        raise ValueError("should stay between 0 and 1")
    return schedule


FractionSchedule = Annotated[Schedule, AfterValidator(_at_most_one)]


def _within_steps(schedule: Schedule) -> Schedule:
    if schedule.lowest < 1 or schedule.highest > _MOST_STEPS:
        raise ValueError(f"should stay between 1 and {_MOST_STEPS}")
    return schedule


def _form(value: Any) -> str:
    return "schedule" if isinstance(value, dict | list | tuple | Schedule) else "number"


def _number_if_constant(value: Any) -> Any:
    """A schedule of one point is stored as a number, so it has to be one from the start."""
    if isinstance(value, Schedule):
        value = value.model_dump()
    match value:
        case [[_, number]] | {"points": [[_, number]]}:
            return number
    return value


# These two stay plain numbers where they are constant. What reads an n from a schedule rounds it.
Discount = Annotated[
    Annotated[Fraction, Tag("number")] | Annotated[DiscountSchedule, Tag("schedule")],
    Discriminator(_form),
    BeforeValidator(_number_if_constant),
]
ReturnSteps = Annotated[
    Annotated[PositiveCount, Field(le=_MOST_STEPS), Tag("number")]
    | Annotated[Schedule, AfterValidator(_within_steps), Tag("schedule")],
    Discriminator(_form),
    BeforeValidator(_number_if_constant),
]
