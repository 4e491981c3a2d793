"""What slows a GPU learner, counted by the line of code that caused it."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import torch

_TORCH = str(Path(torch.__file__).parent)


@dataclass
class Counts:
    waits: Counter = field(default_factory=Counter)  # of the host for the device
    uploads: Counter = field(default_factory=Counter)
    downloads: Counter = field(default_factory=Counter)
    operators: Counter = field(default_factory=Counter)  # by name; roughly the kernel launches, so none inside a graph
    captures: Counter = field(default_factory=Counter)
    replays: Counter = field(default_factory=Counter)

    def add(self, kind, why):
        getattr(self, kind)[f"{_caller()} {why}"] += 1

    def totals(self):
        return {kind: counter.total() for kind, counter in vars(self).items()}

    def copy(self):
        return Counts(*(counter.copy() for counter in vars(self).values()))

    def __sub__(self, earlier):
        return Counts(*(counter - getattr(earlier, kind) for kind, counter in vars(self).items()))


def _caller():
    frame = sys._getframe()
    while frame.f_back and _is_torch_or_simulator(Path(frame.f_code.co_filename)):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_torch_or_simulator(path):
    is_simulator = path.parent == Path(__file__).parent and not path.name.startswith(("test_", "plugins"))
    return is_simulator or path.is_relative_to(_TORCH)
