"""Settings that change as a run goes on. A schedule is a pure function of the step, so it has no state to save."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, model_serializer, model_validator

from .fields import Count, NonNegative, PositiveCount


class Schedule(BaseModel):
    """Constant: `0.1`. Linear: `{start = 1, end = 0.1, over_steps = "1M"}`, over the whole run where `over_steps`
    is left out. With `shape = "cosine"`, half a cosine wave takes the line's place. Piecewise linear:
    `[[0, 1], ["1M", 0.1], ["5M", 0.01]]`. The last value holds from then on."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: NonNegative | None = None
    end: NonNegative | None = None
    over_steps: PositiveCount | None = None
    shape: Literal["linear", "cosine"] = "linear"
    points: tuple[tuple[Count, NonNegative], ...] = ()

    def at(self, step: int, run_steps: int) -> float:
        if self.shape == "cosine":
            done = min(step / (self.over_steps or run_steps), 1)
            return float(np.interp(math.cos(math.pi * done), (-1, 1), np.array([self.end, self.start])))
        points = self.points or ((0, self.start), (self.over_steps or run_steps, self.end))
        return float(np.interp(step, *np.array(points, dtype=np.float64).T))

    @property
    def highest(self) -> float:
        return max(self.start or 0.0, self.end or 0.0, *(value for _, value in self.points))

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return {"points": value}
        return value if isinstance(value, dict | Schedule) else {"points": [(0, value)]}

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        linear = self.start is not None and self.end is not None and not self.points
        piecewise = self.points and (self.start, self.end, self.over_steps, self.shape) == (None, None, None, "linear")
        if not (linear or piecewise):
            raise ValueError("should be a number, {start, end, over_steps} or a list of [step, value] pairs")
        if any(later <= earlier for (earlier, _), (later, _) in pairwise(self.points)):
            raise ValueError("should have steps that rise")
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
        rises_again = bool(self.end) or any(value for at, value in self.points if at > step)
        is_zero = self.at_update(update, step, run_steps) == 0
        return self.highest > 0 and step < run_steps and is_zero and not rises_again

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        if (self.over_updates and self.over_steps) or (self.points and (self.over_updates or self.floor)):
            raise ValueError("should have start and end, with either over_steps or over_updates")
        return self


def constant(value: float) -> Schedule:
    return Schedule(points=((0, value),))


def _at_most_one(schedule: Schedule) -> Schedule:
    if schedule.highest > 1:
        raise ValueError("should stay between 0 and 1")
    return schedule


FractionSchedule = Annotated[Schedule, AfterValidator(_at_most_one)]
