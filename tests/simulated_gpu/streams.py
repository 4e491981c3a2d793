"""Streams and events. Vector clocks tell which work is sure to come before which."""

from collections import Counter
from typing import NamedTuple


class Work(NamedTuple):
    stream: "Stream"
    number: int


class Clock(Counter):
    """For each stream, the number of its last piece of work that is known to come first."""

    def has(self, work):
        return self[work.stream] >= work.number

    def merge(self, other):
        for stream, number in list(other.items()):
            self[stream] = max(self[stream], number)


class Stream:
    def __init__(self, gpu, device=None, priority=0):
        self._gpu, self.clock, self._outer = gpu, Clock(), []
        self.priority = priority
        self.cublas_workspace = object()
        self.capture = None  # the one that it takes part in
        gpu.streams.append(self)

    def enqueue(self):
        self.clock[self] += 1
        return Work(self, self.clock[self])

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def wait_event(self, event):
        if event.capture and event.capture is self._gpu.capture:
            event.capture.add_stream(self)
        elif self.capture:
            self.capture.fail("dependency created on uncaptured work in another stream")
        self.clock.merge(event.clock)

    def is_capturing(self):
        return self.capture is not None

    def record_event(self, event=None):
        event = event or Event(self._gpu)
        event.record(self)
        return event

    def synchronize(self):
        with self._gpu.thread.using(stream=self):
            self._gpu.wait("stream")

    def __enter__(self):
        self._outer.append(self._gpu.thread.stream)
        self._gpu.thread.stream = self
        return self

    def __exit__(self, *_):
        self._gpu.thread.stream = self._outer.pop()


class Event:
    def __init__(self, gpu, enable_timing=False, blocking=False):
        self._gpu, self.clock = gpu, Clock()
        self.capture = None  # the one in which it was last recorded

    def record(self, stream=None):
        stream = stream or self._gpu.thread.stream
        self.clock, self.capture = stream.clock.copy(), stream.capture

    def wait(self, stream=None):
        (stream or self._gpu.thread.stream).wait_event(self)

    def synchronize(self):
        self._check_outside_capture()
        self._gpu.wait("event", self.clock)

    def query(self):
        """Always done, so that polling ends."""
        self._check_outside_capture()
        self._gpu.finish(self.clock)
        return True

    def _check_outside_capture(self):
        if self.capture:
            self.capture.fail("operation not permitted on an event last recorded in a capturing stream")
        if capture := self._gpu.capture:
            capture.check_wait(is_for_captured_work=False)
