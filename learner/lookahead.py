"""Lets a second thread fetch and evaluate the next batch while the first descends on this one."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

import torch
from torch import Tensor

from ..core.transitions import Sample

_Fetched: TypeAlias = tuple[Sample, Tensor | None] | None


class Lookahead:
    """Yields each sample, with what `evaluate` made of it if `start_next` was called since the one before."""

    def __init__(self, samples: Generator[Sample, None, None], evaluate: Callable[[Sample], Tensor]) -> None:
        self._samples, self._evaluate = samples, evaluate
        self._helper = ThreadPoolExecutor(1, "lookahead", torch.set_num_threads, (1,))
        self._next: Future[_Fetched] | None = None

    def __iter__(self) -> Iterator[tuple[Sample, Tensor | None]]:
        while fetched := self._next.result() if self._next else self._fetch(evaluate=False):
            self._next = None
            yield fetched

    def start_next(self) -> None:
        self._next = self._helper.submit(self._fetch, evaluate=True)

    def close(self) -> None:
        """Closes the samples too, on the thread that may still be fetching one."""
        closing = self._helper.submit(self._samples.close).result if self._next else self._samples.close
        self._helper.shutdown()
        closing()

    def _fetch(self, evaluate: bool) -> _Fetched:
        if (sample := next(self._samples, None)) is None:
            return None
        return sample, self._evaluate(sample) if evaluate else None
