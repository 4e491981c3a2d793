import numpy as np
import pytest
import zstandard

from joyride.core.spaces import Spaces
from joyride.replay.records.chunks import (
    CHUNK_STEPS,
    ChunkReader,
    MalformedChunk,
    decode_chunk,
    encode_chunk,
    transition_dtype,
)

SPACES = Spaces(frame_shape=(1, 1, 2), stack=2, action_count=3)
# Length 2; (action 2, 2 steps, return 1.5, discount 0.25); (action 0, 1 step, return -1, discount 0); four frames.
PLAIN = bytes.fromhex("02000000 02000000020000000000c03f0000803e 0000000001000000000080bf00000000 0101 0202 0303 0404")
STORED = b"\x28\xb5\x2f\xfd\x20\x2c\x61\x01\x00" + PLAIN  # a Zstandard frame of one raw block


def data_of(record=(0, 1, 0.0, 0.5), frames=3):
    return encode_chunk(0, 0, np.array([record], transition_dtype(SPACES)), [b"ab"] * frames).data


def test_the_stored_format_stays_readable():
    reader = ChunkReader(SPACES, n_step=2)
    reader.check(STORED, 2)
    transitions = reader.gather([STORED, STORED], [0, 1])
    assert transitions.observations[:, :, 0, 0, 0].tolist() == [[1, 2], [2, 3]]
    assert transitions.next_observations[:, :, 0, 0, 0].tolist() == [[3, 4], [3, 4]]
    assert transitions.actions.tolist() == [2, 0]
    assert transitions.returns.tolist() == [1.5, -1]
    assert transitions.discounts.tolist() == [0.25, 0]


def test_encoding_writes_the_documented_layout():
    records = np.array([(2, 2, 1.5, 0.25), (0, 1, -1, 0)], transition_dtype(SPACES))
    chunk = encode_chunk(7, 9, records, [bytes([value, value]) for value in (1, 2, 3, 4)])
    assert (chunk.env, chunk.sequence, len(chunk), chunk.priorities) == (7, 9, 2, None)
    assert zstandard.decompress(chunk.data) == PLAIN


def test_decoded_arrays_are_writable_contiguous_and_typed():
    chunk = encode_chunk(0, 0, np.array([(0, 1, 0, 0)] * 2, transition_dtype(SPACES)), [b"ab"] * 4)
    arrays = list(decode_chunk(chunk, SPACES, 1))
    assert [array.dtype.name for array in arrays] == ["uint8", "int64", "float32", "float32", "uint8"]
    assert all(array.flags.writeable and array.flags.c_contiguous for array in arrays)


BAD_CHUNKS = {
    "empty": (b"", 1),
    "not zstandard": (b"not a chunk", 1),
    "truncated": (data_of()[:-1], 1),
    "trailing bytes": (data_of() + b"x", 1),
    "two frames": (data_of() * 2, 1),
    "declares a huge size": (zstandard.compress(bytes(10**7)), 1),
    "declares no size": (zstandard.ZstdCompressor(write_content_size=False).compress(PLAIN), 2),
    "holds more than it declares": (STORED[:5] + b"\x28" + STORED[6:], 2),
    "shorter than its records": (zstandard.compress(b"\x01"), 1),
    "another length": (STORED, 1),
    "no transitions": (data_of(), 0),
    "too many transitions": (data_of(), CHUNK_STEPS + 1),
    "a frame missing": (data_of(frames=2), 1),
    "a frame too many": (data_of(frames=4), 1),
    "unknown action": (data_of((3, 1, 0, 0.5)), 1),
    "no steps": (data_of((0, 0, 0, 0.5), frames=2), 1),
    "more steps than n": (data_of((0, 3, 0, 0.5), frames=5), 1),
    "NaN return": (data_of((0, 1, np.nan, 0.5)), 1),
    "discount above one": (data_of((0, 1, 0, 1.5)), 1),
}


@pytest.mark.parametrize("case", BAD_CHUNKS)
def test_a_malformed_chunk_is_refused(case):
    with pytest.raises(MalformedChunk):
        ChunkReader(SPACES, n_step=2).check(*BAD_CHUNKS[case])


def test_whatever_passes_the_check_can_be_decoded():
    rng, reader, passed = np.random.default_rng(0), ChunkReader(SPACES, n_step=2), 0
    for _ in range(2000):
        data = bytearray(STORED)
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            reader.check(bytes(data), 2)
        except MalformedChunk:
            continue
        assert np.isfinite(reader.gather([bytes(data)] * 2, [0, 1]).returns).all()
        passed += 1
    assert 0 < passed < 2000
