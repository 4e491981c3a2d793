"""Batches are the same however they are decoded: on any number of cores, and with or without the compiled loop."""

import dataclasses
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from joyride.core.spaces import Spaces
from joyride.replay import decoder
from joyride.replay.records.chunks import ChunkReader, MalformedChunk, compressed_chunk, encode_chunk, transition_dtype
from joyride.replay.records.sequences import SequenceLayout, state_dtype
from tests.processes import TIMEOUT_SECONDS
from tests.replay.rig import SETTINGS, Rig, labelled_chunk

ATARI = Spaces((1, 84, 84), stack=4, action_count=6)
N_STEP = 3


def random_chunk(rng, spaces):
    """Its data, an offset, and the transition there."""
    length = rng.integers(1, 9)
    records = np.zeros(length, transition_dtype(spaces))
    records["action"] = rng.integers(6, size=records["action"].shape)
    records["steps"] = rng.integers(1, N_STEP + 1, length)
    records["return"], records["discount"] = rng.random((2, length))
    shape = length + N_STEP + spaces.stack - 1, *spaces.frame_shape
    frames = rng.integers(256, size=shape, dtype=np.uint8).astype(spaces.frame_dtype)
    offset = int(rng.integers(length))
    action, steps, n_step_return, discount = records[offset]
    before, after = (frames[start : start + spaces.stack] for start in (offset, offset + steps))
    data = encode_chunk(0, 0, records, [frames.tobytes()]).data
    return data, offset, (before, action, n_step_return, discount, after)


def decoded(monkeypatch, cores, chunks, offsets, **changes):
    """The batch, and the number of its parts."""
    monkeypatch.setattr(decoder, "usable_cpus", lambda: cores)
    parts = decoder.Decoder(dataclasses.replace(SETTINGS, **changes)).start(chunks, offsets, None)
    return [part.result() for part in parts][-1], len(parts)


@pytest.mark.parametrize(
    ("spaces", "cores", "prioritized", "parts"),
    [
        (ATARI, 2, True, 1),
        (ATARI, 4, True, 2),
        (ATARI, 16, True, 4),
        (ATARI, 16, False, 1),
        (Spaces((5000,), stack=1, action_count=3, continuous=True), 16, True, 4),
        (Spaces((1, 50, 50), stack=4, action_count=6), 16, True, 2),  # too small for the compiled loop
        (Spaces((4,), stack=1, action_count=6), 16, True, 1),
    ],
)
def test_transitions_are_shared_among_spare_cores(monkeypatch, spaces, cores, prioritized, parts):
    rng = np.random.default_rng(0)
    chunks, offsets, expected = zip(*(random_chunk(rng, spaces) for _ in range(71)), strict=True)
    batch, count = decoded(monkeypatch, cores, chunks, offsets, spaces=spaces, n_step=N_STEP, prioritized=prioritized)
    for ours, theirs in zip(batch, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert count == parts


def test_sequences_are_shared_among_spare_cores(monkeypatch):
    layout = SequenceLayout(ATARI, burn_in=20, length=60, state=state_dtype({"memory": np.zeros((1, 3))}))
    size = sum(array.nbytes for array in layout.empty(1))
    plain = [np.random.default_rng(seed).bytes(size) for seed in range(9)]
    chunks = [compressed_chunk(0, 0, 1, [each]).data for each in plain]
    batch, count = decoded(monkeypatch, 16, chunks, [0] * 9, spaces=ATARI, sequences=layout)
    assert [b"".join(array[row].tobytes() for array in batch) for row in range(9)] == plain
    assert count == 4


@pytest.mark.parametrize(("steps", "offset"), [(2, 0), (2**32 - 1, 0), (1, 10**6), (1, -1)])
def test_the_compiled_loop_never_reads_outside_a_chunk(steps, offset):
    """A restored chunk has been checked only for its size."""
    records = np.array([(0, steps, 0, 0)], transition_dtype(ATARI))
    chunk = encode_chunk(0, 0, records, [bytes(84 * 84)] * 5)
    with pytest.raises(MalformedChunk, match="too short"):
        ChunkReader(ATARI, N_STEP).gather([chunk.data], [offset])


def test_images_are_decoded_with_numba_switched_off():
    script = """
import numpy as np
from joyride.replay.records.chunks import ChunkReader, encode_chunk, transition_dtype
from joyride.core.spaces import Spaces

spaces = Spaces((1, 200, 200), 1, 2)
chunk = encode_chunk(0, 0, np.array([(0, 1, 0, 0)], transition_dtype(spaces)), [b"a" * 40_000, b"b" * 40_000])
print(ChunkReader(spaces, 1).gather([chunk.data], [0]).next_observations.mean())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert float(printed) == ord("b")


def test_a_batch_does_not_wait_for_priorities_that_it_does_not_see():
    """From a GPU they arrive only when their update is done, and the next batch should be there by then."""
    rig, delivered = Rig(priority_delay_updates=2), threading.Event()
    rig.add(labelled_chunk(range(8)))

    def slow():
        time.sleep(0.05)  # so that the next call is asked for meanwhile
        return np.ones(4)

    def after_the_third_batch():
        assert delivered.wait(TIMEOUT_SECONDS)
        return np.ones(4)

    samples = rig.replay.samples(range(4), 4, 1)
    rig.replay.update_priorities(next(samples), slow)
    rig.replay.update_priorities(next(samples), after_the_third_batch)
    next(samples)
    delivered.set()
    assert len(list(samples)) == 1
