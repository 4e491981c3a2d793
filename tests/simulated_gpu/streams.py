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
    def __init__(self, gpu):
        self._gpu, self.clock, self._outer = gpu, Clock(), []
        gpu.streams.append(self)

    def enqueue(self):
        self.clock[self] += 1
        return Work(self, self.clock[self])

    def wait_stream(self, stream):
        self.clock.merge(stream.clock)

    def wait_event(self, event):
        self.clock.merge(event.clock)

    def record_event(self, event=None):
        event = event or Event(self._gpu)
        event.record(self)
        return event

    def synchronize(self):
        self._gpu.wait("stream", self.clock)

    def __enter__(self):
        self._outer.append(self._gpu.thread.stream)
        self._gpu.thread.stream = self
        return self

    def __exit__(self, *_):
        self._gpu.thread.stream = self._outer.pop()


class Event:
    def __init__(self, gpu):
        self._gpu, self.clock = gpu, Clock()

    def record(self, stream=None):
        self.clock = (stream or self._gpu.thread.stream).clock.copy()

    def wait(self, stream=None):
        (stream or self._gpu.thread.stream).wait_event(self)

    def synchronize(self):
        self._gpu.wait("event", self.clock)

    def query(self):
        """Always done, so that polling ends."""
        self._gpu.finish(self.clock)
        return True
