"""Runs the target network on the next batch, in a second thread, while the learner updates on this one."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch
from torch import nn

from ..core.protocols import Observation
from ..replay.records.transitions import Sample


class Lookahead:
    """A call of the target network on a batch's next observation takes the output that is waiting for it.

    Each thread computes on one core, so no bit changes.
    """

    def __init__(self, target: nn.Module, next_observation: Callable[[Sample[Any]], Observation]) -> None:
        self._forward, self._next_observation = target.forward, next_observation
        self._waiting: list[tuple[Observation, Future[Any]]] = []  # of this batch and the next
        target.forward = self._take
        target.register_load_state_dict_pre_hook(lambda *_: self._discard())

    def over(self, samples: Iterator[Sample[Any]]) -> Generator[tuple[Sample[Any], Observation], None, None]:
        """Each sample with its next observation. It draws one ahead, so priorities would come a batch late."""
        with ThreadPoolExecutor(1, "lookahead", torch.set_num_threads, (1,)) as helper:
            try:
                current = None
                for sample in samples:
                    observation = self._next_observation(sample)
                    self._waiting = [*self._waiting[-1:], (observation, helper.submit(self._forward, observation))]
                    if current:
                        yield current
                    current = sample, observation
                if current:
                    yield current
            finally:
                self._discard()

    def _take(self, observation: Observation) -> Any:
        for waiting, output in self._waiting:
            if waiting is observation:
                return output.result()
        wait([output for _, output in self._waiting])  # a network is not made for two calls at once
        return self._forward(observation)

    def _discard(self) -> None:
        """Waits first, since the target's weights may be about to change."""
        wait([output for _, output in self._waiting])
        self._waiting = []
