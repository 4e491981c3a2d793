"""Fetches and decodes batches ahead of the learner, in an order that timing cannot change.

With a priority delay of d, batch k sees the priorities of the batches up to k - d. At d = 1 the learner waits for every
batch, and a larger d lets fetching overlap learning. All priorities are applied by the end of a round's updates.

With several learners, the driver draws only keys and weights, and each learner reads its own rows' chunks.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ..core.errors import RunError
from .decoder import Decoder, Decoding
from .records.transitions import Sample
from .sampler import CompressedBatch, PriorityUpdate, Sampler
from .settings import ReplaySettings

PendingUpdate: TypeAlias = Callable[[], PriorityUpdate]
_Drawn: TypeAlias = tuple[CompressedBatch, Decoding]

_DRAWS_PER_CALL = 512  # a call has a fixed cost, so batches that wait for no priorities share one


class Part(NamedTuple):
    """What one of several learners takes of each batch."""

    rows: slice  # the only ones whose chunks are fetched
    announce: Callable[[CompressedBatch], None]  # is given each batch as soon as it is drawn, on another thread


class Prefetcher:
    """One thread makes every call, in the order they were asked for. That alone makes sampling reproducible."""

    def __init__(self, settings: ReplaySettings, sampler: Sampler) -> None:
        self._settings = settings
        self._sampler = sampler
        self._fetcher = ThreadPoolExecutor(1, thread_name_prefix="replay-fetch")
        self._decoder = Decoder(settings)
        self._unsent: list[PendingUpdate] | None = None  # a list while `samples` runs

    def update(self, update: PendingUpdate) -> None:
        if self._unsent is None:
            self._sampler.update([update()])
        else:
            self._unsent.append(update)

    def samples(
        self, updates: range, batch_size: int, beta: float, part: Part | None
    ) -> Generator[Sample[Any], None, None]:
        if self._unsent is not None:
            raise RuntimeError("finish or close one call of samples() before the next")
        batch_steps = batch_size * self._settings.record_steps
        per_call = max(1, _DRAWS_PER_CALL // batch_steps)
        # `ahead` batches are asked for at the start, and `stride` more each time that many have been used.
        if self._settings.prioritized:
            ahead, stride = self._settings.priority_delay_updates, 1
        else:
            ahead, stride = max(2 * per_call, self._decoder.threads + 1), per_call
        fetches: deque[Future[list[_Drawn]]] = deque()
        drawn: deque[_Drawn] = deque()
        failures: list[Exception] = []
        unsent: list[PendingUpdate] = []
        self._unsent = unsent
        rows, announce = part or Part(slice(None), lambda _: None)

        def fetch(wanted: range, pending: Sequence[PendingUpdate]) -> list[_Drawn]:
            if failures:
                raise failures[0]  # instead of waiting for an unresponsive shard once more for each queued call
            try:
                batches = self._sampler.draw(wanted, batch_size, beta, [each() for each in pending], part is None)
                for batch in batches:
                    announce(batch)
                chunks = self._sampler.read([(batch.chunks[rows], batch.keys[rows]) for batch in batches])
            except Exception as error:
                failures.append(error)
                raise
            # In the queue, a lone batch could land behind a call that waits for priorities from the GPU.
            if_small = self._fetcher if len(batches) > 1 else None
            return [
                (batch, self._decoder.start(own, batch.offsets[rows], if_small))
                for batch, own in zip(batches, chunks, strict=True)
            ]

        def ask_for(wanted: range) -> None:
            for start in range(0, len(wanted), per_call):
                fetches.append(self._fetcher.submit(fetch, wanted[start : start + per_call], unsent.copy()))
                unsent.clear()

        try:
            ask_for(updates[:ahead])
            for used in range(1, len(updates) + 1):
                if not drawn:
                    drawn.extend(fetches[0].result())
                    fetches.popleft()
                if part and len(drawn) == 1 and fetches:  # so that the other learners hear of the next batch in time
                    wait([fetches[0]])
                batch, decoding = drawn[0]
                records, *_ = [future.result() for future in decoding]
                drawn.popleft()  # only now, so that all its parts are awaited if one fails
                yield Sample(records, batch.weights, batch.keys)
                if used % stride == 0:
                    ask_for(updates[used + ahead - stride : used + ahead])
        except GeneratorExit:
            # Closed early, often because of another error, which a lost shard or a bad priority must not hide.
            with suppress(RunError):
                wait(fetches)
                if not failures:
                    self._sampler.update([update() for update in unsent])
        else:
            self._sampler.update([update() for update in unsent])
        finally:
            self._unsent = None
            wait(fetches)
            drawn.extend(each for done in fetches if not done.exception() for each in done.result())
            wait([future for _, decoding in drawn for future in decoding])
