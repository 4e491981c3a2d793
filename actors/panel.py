"""Draws a policy's action scores and value beside a video frame."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..core.spaces import Array

_WIDTH, _MARGIN, _LINE = 260, 10, 16
_CURVE_HEIGHT, _CURVE_STEPS = 60, 120
_BACKGROUND, _TEXT, _BAR, _CHOSEN = (24, 24, 28), (225, 225, 225), (96, 104, 120), (86, 180, 233)


class ActionScores(NamedTuple):
    meaning: str  # what the numbers are, such as "Q-value"
    numbers: Array  # one for each action
    shares: Array  # the lengths of their bars, from 0 to 1
    chosen: int | None
    value: float | None


def with_panel(image: Array, action_names: Sequence[str], scores: Sequence[ActionScores]) -> Array:
    """The image with a panel: bars for the latest step's action scores, and a curve of recent values.

    If not all actions fit, those with the highest scores are shown.
    """
    now, height = scores[-1], max(len(image), 210)
    panel = np.full((height, _WIDTH, 3), _BACKGROUND, np.uint8)
    curve_top = height - _MARGIN - _CURVE_HEIGHT

    def write(text: str, x: int, y: int) -> None:
        cv2.putText(panel, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TEXT, 1, cv2.LINE_8)

    write(now.meaning, _MARGIN, _LINE)
    rows = range(2 * _LINE + 4, curve_top - _LINE, _LINE)
    shown = np.sort(np.argsort(-now.shares, kind="stable")[: len(rows)])
    for y, action in zip(rows, shown.tolist(), strict=False):
        write(action_names[action][:13], _MARGIN, y)
        colour = _CHOSEN if action == now.chosen else _BAR
        cv2.rectangle(panel, (120, y - 9), (120 + round(80 * float(now.shares[action])), y), colour, cv2.FILLED)
        write(f"{now.numbers[action]:.2f}", 208, y)

    if now.value is not None:
        write(f"value {now.value:.2f}", _MARGIN, curve_top - 6)
        values = np.array([each.value for each in scores[-_CURVE_STEPS:]])
        heights = (values - values.min()) / max(np.ptp(values), 0.1)
        across = _MARGIN + np.arange(len(values)) * (_WIDTH - 2 * _MARGIN) / _CURVE_STEPS
        points = np.stack([across, curve_top + (1 - heights) * _CURVE_HEIGHT], 1).astype(np.int32)
        cv2.polylines(panel, [points], False, _CHOSEN)
    return np.hstack([np.pad(image, [(0, height - len(image)), (0, 0), (0, 0)]), panel])
