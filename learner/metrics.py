"""The loss terms of a round's updates, kept on the device until the round ends."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.errors import InputError, RunError, warn
from ..core.stopwatch import PARTS
from ..networks.weights import download
from .data_parallel import DataParallel

# What a run logs beside an algorithm's terms.
RESERVED_NAMES = frozenset(
    {"agent_steps", "seconds", "updates", "score", "score_last20", "length", "grad_norm", "lr", "policy_lag", "epsilon"}
    | {"steps_per_second", "acting", "learning", "waiting", "seconds_left"}
    | {f"time_split/{part}" for part in PARTS if part != "actors"}
    | {"replay_size", "replay_bytes", "replay_lost"}
)


class Diverged(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"training diverged by update {updates:,}: {what} became NaN or infinite. "
            "Those weights were neither published nor saved; check the size of the environment's rewards and "
            "observations, or try a lower algo.lr"
        )


def check_names(names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"a logged term is named {name!r}; a name has to be text")
        if name in RESERVED_NAMES:
            raise InputError(f"a logged term is named {name!r}, which is a built-in metric; rename it")


def as_numbers(values: Mapping[str, float]) -> dict[str, float]:
    numbers = {}
    for name, value in values.items():
        try:
            numbers[name] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"the logged term {name!r} is {value!r}, but has to be one number") from None
    return numbers


class Means(NamedTuple):
    """Named numbers in one tensor."""

    names: tuple[str, ...]
    values: Tensor

    @staticmethod
    def of(terms: Mapping[str, Tensor]) -> "Means":
        return Means(tuple(terms), torch.stack([value.detach().float() for value in terms.values()]))


class Metrics:
    def __init__(self, parallel: DataParallel) -> None:
        self._parallel = parallel
        self.must_be_finite = {"loss", "grad_norm"}
        self._names: list[str] = []
        self._tensors: list[Tensor] = []
        self._values: dict[str, list[float]] = defaultdict(list)
        self._warned: set[str] = set()

    def add_means(self, means: Means, batch_size: int) -> None:
        """Takes means over this rank's shard of a batch. Nothing waits for the device or for other ranks."""
        names, values = means
        self._names += names
        self._tensors.append(values if self._parallel.size == 1 else values.mul_(self._parallel.share(batch_size)))

    def add_values(self, values: Mapping[str, float]) -> None:
        for name, value in as_numbers(values).items():
            self._values[name].append(value)

    def take(self, updates: int) -> dict[str, float]:
        """Means over the ranks, since the last call. All ranks have to call it together."""
        logged: dict[str, list[float]] = defaultdict(list)
        for of_rank in self._parallel.all_gather_json(self._values):  # a branch may log a name on only some ranks
            for name, numbers in of_rank.items():
                logged[name] += numbers
        if self._tensors:
            terms = download(self._parallel.all_reduce(torch.cat(self._tensors)))().tolist()
            for name, value in zip(self._names, terms, strict=True):
                logged[name].append(value)
        values = {name: np.array(each) for name, each in logged.items()}
        self._names = []
        self._tensors = []
        self._values = defaultdict(list)

        not_finite = [name for name, each in values.items() if not np.isfinite(each).all()]
        if diverged := [name for name in not_finite if name in self.must_be_finite]:
            raise Diverged(", ".join(diverged), updates)
        for name in not_finite:
            values[name] = values[name][np.isfinite(values[name])]
            if name not in self._warned:
                self._warned.add(name)
                warn(f"the logged term {name!r} is NaN or infinite at times; its mean leaves those values out")
        return {name: float(each.mean()) for name, each in values.items() if len(each)}
