"""Runs the target network on the next batch, in a second thread, while the learner updates on this one."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch
from torch import nn

from ..core.protocols import Observation
from ..replay.records.transitions import Sample
from .wrapper import wrapped


class Lookahead:
    """A call of its `network` on a batch's next observation takes the target's output that is waiting for it.

    Each thread computes on one core, so no bit changes.
    """

    def __init__(self, target: nn.Module) -> None:
        self.network = wrapped(target, self._take)
        self._forward = target.forward
        self._waiting: list[tuple[Observation, Future[Any]]] = []  # of this batch and the next

    def over(
        self, samples: Iterator[Sample[Any]], next_observation: Callable[[Sample[Any]], Observation]
    ) -> Generator[tuple[Sample[Any], Observation], None, None]:
        """Each sample with its next observation. It draws one ahead, so priorities would come a batch late."""
        with ThreadPoolExecutor(1, "lookahead", torch.set_num_threads, (1,)) as helper:
            try:
                current = None
                for sample in samples:
                    observation = next_observation(sample)
                    output = helper.submit(self._forward, observation)
                    self._waiting = [*self._waiting[-1:], (observation, output)]
                    if current:
                        yield current
                    current = sample, observation
                if current:
                    yield current
            finally:
                self.discard()

    def _take(self, observation: Observation) -> Any:
        for waiting, output in self._waiting:
            if waiting is observation:
                return output.result()
        wait([output for _, output in self._waiting])  # a network is not made for two calls at once
        return self._forward(observation)

    def discard(self) -> None:
        """Waits for the second thread and drops its outputs. Call it before the target's weights change."""
        wait([output for _, output in self._waiting])
        self._waiting = []
