"""The options of `joyride report`. docs/sweeps.md says what each means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..core.errors import InputError, unknown
from ..reader.axis import Axis as Axis

BandKind = Literal["ci", "range", "seeds", "none"]
Labels = Mapping[str, str] | Sequence[str]  # the second as OLD=NEW
FULL_WIDTH = 6.75  # inches: the text of a two-column paper
_WIDTHS = (2.5, 30)


@dataclass(frozen=True)
class ReportOptions:
    metrics: Sequence[str] = ()
    labels: Labels = ()
    published: bool = False
    human: bool = False
    band: BandKind = "ci"
    smooth: int | None = None
    axis: Axis = "steps"
    width: float = FULL_WIDTH

    def __post_init__(self) -> None:
        for name, value, kind in (("band", self.band, BandKind), ("axis", self.axis, Axis)):
            if value not in get_args(kind):
                raise InputError(unknown(name, str(value), get_args(kind)))
        if self.smooth is not None and (not isinstance(self.smooth, int) or self.smooth < 1):
            raise InputError(f"smooth should be a whole number of at least 1, not {self.smooth!r}")
        if not (isinstance(self.width, int | float) and _WIDTHS[0] <= self.width <= _WIDTHS[1]):
            raise InputError(f"width should be from {_WIDTHS[0]} to {_WIDTHS[1]} inches, not {self.width!r}")
        values = self.labels.values() if isinstance(self.labels, Mapping) else ()
        for name, texts in (("metric", self.metrics), ("label", [*self.labels, *values])):
            if wrong := [text for text in texts if not isinstance(text, str)]:
                raise InputError(f"a {name} should be text, not {wrong[0]!r}")

    @property
    def axes(self) -> list[Axis]:
        """The chosen axis, and then the others that every report has."""
        always: tuple[Axis, ...] = ("steps", "seconds")
        return [self.axis, *(axis for axis in always if axis != self.axis)]
