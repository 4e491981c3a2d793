import numpy as np
import pytest
import zstandard

from joyride.core.spaces import Spaces
from joyride.replay.records.chunk_writer import ChunkWriter
from joyride.replay.records.chunks import CHUNK_STEPS, ChunkReader, decode_chunk
from tests.replay.naive import expected_rows, play, rows_of

COUNTER = Spaces(frame_shape=(1,), stack=2, action_count=2)
IMAGES = Spaces(frame_shape=(2, 3, 5), stack=4, action_count=6)
VECTORS = Spaces(frame_shape=(3,), stack=1, action_count=2)


def step(writer, frame, next_frame, reward=1.0, terminated=False, over=False):
    return writer.add(np.float32([frame]), 0, reward, np.float32([next_frame]), terminated, over)


def table(chunks, n_step):
    """A row of (observation, return, discount, next observation) for each transition."""
    return [
        (t.observations[i, :, 0].tolist(), t.returns[i], t.discounts[i], t.next_observations[i, :, 0].tolist())
        for t in (decode_chunk(chunk, COUNTER, n_step) for chunk in chunks)
        for i in range(len(t.actions))
    ]


def test_a_time_limit_bootstraps_from_the_final_frame_and_not_the_reset_frame():
    writer = ChunkWriter(0, COUNTER, n_step=3, gamma=0.9)
    chunks = step(writer, 1, 2) + step(writer, 2, 3, over=True) + step(writer, 100, 101, reward=100, over=True)
    assert table(chunks, 3) == [
        ([1, 1], pytest.approx(1.9), pytest.approx(0.81), [2, 3]),
        ([1, 2], 1, pytest.approx(0.9), [2, 3]),
        ([100, 100], 100, pytest.approx(0.9), [100, 101]),
    ]


def test_no_transition_joins_two_episodes():
    writer, chunks = ChunkWriter(0, COUNTER, n_step=1, gamma=0.5), []
    for _ in range(2):
        chunks += step(writer, 0, 1) + step(writer, 1, 2, terminated=True, over=True)
    assert table(chunks, 1) == [([0, 0], 1, 0.5, [0, 1]), ([0, 1], 1, 0, [1, 2])] * 2


def test_a_lost_life_cuts_the_return_but_not_the_stack():
    writer = ChunkWriter(0, COUNTER, n_step=3, gamma=0.5)
    chunks = step(writer, 1, 2) + step(writer, 2, 3, terminated=True) + step(writer, 3, 4, reward=100, over=True)
    assert table(chunks, 3) == [([1, 1], 1.5, 0, [2, 3]), ([1, 2], 1, 0, [2, 3]), ([2, 3], 100, 0.5, [3, 4])]


@pytest.mark.parametrize("count", [0, 1, CHUNK_STEPS, CHUNK_STEPS + 1])
@pytest.mark.parametrize("n_step", [1, 3])
def test_cut_is_a_time_limit(count, n_step):
    cut, limited = ChunkWriter(0, COUNTER, n_step, 0.5), ChunkWriter(0, COUNTER, n_step, 0.5)
    chunks = [chunk for t in range(count) for chunk in step(cut, t, t + 1)] + cut.cut()
    expected = [chunk for t in range(count) for chunk in step(limited, t, t + 1, over=t == count - 1)]
    assert chunks + step(cut, 50, 51, over=True) == expected + step(limited, 50, 51, over=True)


@pytest.mark.parametrize("spaces", [IMAGES, VECTORS])
@pytest.mark.parametrize("n_step", [1, 3, 20])
def test_chunks_match_whole_stacks_under_random_actions(spaces, n_step):
    steps = play(np.random.default_rng(n_step), spaces, 600)
    writer = ChunkWriter(5, spaces, n_step, gamma=0.9)
    chunks = [chunk for one in steps for chunk in writer.add(*one)]
    for sequence, chunk in enumerate(chunks):
        assert (chunk.env, chunk.sequence) == (5, sequence)
        ChunkReader(spaces, n_step).check(chunk.data, len(chunk))
    rows = [row for chunk in chunks for row in rows_of(decode_chunk(chunk, spaces, n_step))]
    assert rows == expected_rows(steps, spaces, n_step, gamma=0.9)


def test_a_writer_restored_at_every_step_writes_the_same_chunks():
    steady, restored = ChunkWriter(0, IMAGES, 3, 0.9), ChunkWriter(0, IMAGES, 3, 0.9)
    for one in play(np.random.default_rng(0), IMAGES, 200):
        state, restored = restored.state_dict(), ChunkWriter(0, IMAGES, 3, 0.9)
        restored.load_state_dict(state)
        assert restored.add(*one) == steady.add(*one)


def test_frames_are_copied_out_of_a_reused_buffer():
    writer, buffer = ChunkWriter(0, COUNTER, 1, 0.5), np.float32([1])
    writer.add(buffer, 0, 0.0, buffer, False, False)
    buffer[:] = 9
    assert table(writer.cut(), 1) == [([1, 1], 0, 0.5, [1, 1])]


def test_a_chunk_holds_each_frame_once():
    writer = ChunkWriter(0, COUNTER, n_step=3, gamma=0.5)
    _, second = [chunk for t in range(2 * CHUNK_STEPS + 2) for chunk in step(writer, t, t + 1)]
    frames = np.frombuffer(zstandard.decompress(second.data)[4 + 16 * CHUNK_STEPS :], np.float32)
    assert frames.tolist() == list(range(CHUNK_STEPS - 1, 2 * CHUNK_STEPS + 3))
