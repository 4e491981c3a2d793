import numpy as np
import pytest

from joyride.replay.store import ChunkStore


@pytest.mark.parametrize("capacity", [1, 5, 16, 100, 333])
@pytest.mark.parametrize("first_id", [0, 12345])
def test_the_store_matches_a_plain_list(capacity, first_id):
    rng, store, model = np.random.default_rng(capacity), ChunkStore(capacity, first_id), []
    index_bytes = store.nbytes
    one = ChunkStore(1)
    one.add([b""], np.array([1]))
    overhead = one.nbytes - ChunkStore(1).nbytes
    for _ in range(100):
        lengths = rng.integers(1, 17, rng.integers(0, 5))
        chunks = [rng.bytes(rng.integers(8, 40)) for _ in lengths]
        store.add(chunks, lengths)
        model += [(chunk, offset) for chunk, length in zip(chunks, lengths, strict=True) for offset in range(length)]

        live, end_id = model[-capacity:], first_id + len(model)
        ids = np.arange(end_id - len(live), end_id)
        assert len(store) == len(live)
        assert list(zip(*store.locate(ids), strict=True)) == live
        assert store.ids_in(ids % capacity).tolist() == ids.tolist()
        assert np.flatnonzero(store.holds(np.arange(end_id + 5))).tolist() == ids.tolist()

        live_chunks = list(dict(live))
        assert store.nbytes == index_bytes + sum(len(chunk) + overhead for chunk in live_chunks)
        read, cursor = [], store.oldest_chunk_id
        while cursor < end_id:
            assert store.starts_chunk(cursor)
            page, page_lengths = store.read(cursor, max_bytes=60)
            read += page
            cursor += int(page_lengths.sum())
        assert (read, cursor) == (live_chunks, end_id)
