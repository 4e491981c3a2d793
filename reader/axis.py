"""What a curve is plotted against. It stands alone, so that `joyride --help` needs no NumPy."""

from typing import Literal

Axis = Literal["steps", "frames", "seconds"]
