"""Sequences in replay, against a list of all that the policy saw."""

import dataclasses

import numpy as np
import pytest

from joyride.core import codec
from joyride.core.experience import Rollout
from joyride.core.spaces import Spaces
from joyride.replay.records.chunks import MalformedChunk
from joyride.replay.records.sequences import SequenceLayout, SequenceReader, SequenceWriter, stack_indices, state_dtype


def played(rng, spaces, steps):
    """One step at a time: its rollout, whether a restore cuts the episode after it, and the rows that it adds."""
    stack, clock, first = None, 0, True
    for t in range(steps):
        if first:
            clock += 1
            stack, previous = [clock] * spaces.stack, (0, 0)
        action = rng.random(spaces.action_count).astype(np.float32) if spaces.continuous else rng.integers(3)
        reward, (terminated, over, is_cut) = float(rng.integers(-9, 9)), rng.random(3) < [0.2, 0.2, 0.05]
        clock += 1
        after = [*stack[1:], clock]
        rows = [(stack, t, first, *previous, True, action, reward, terminated)]
        if (over and not terminated) or (is_cut and not over):
            rows.append((after, t + 1, False, action, reward, False, 0, 0, False))
        indices = np.arange(2 * spaces.stack).reshape(2, 1, 1, -1)
        columns = (np.array([[each]]) for each in (action, reward, terminated, over, first, *previous))
        states = {"count": np.int64([[t, -t]])}, {"count": np.int64([[[t + 1, -t - 1]]])}
        yield Rollout(np.float32([*stack, *after])[:, None], *indices, *columns, {}, [0], *states), is_cut, rows
        stack, previous, first = after, (action, reward), over or is_cut


@pytest.mark.parametrize("seed", range(24))
def test_sequences_are_windows_on_the_rows_also_across_cuts_and_restores(seed):
    rng = np.random.default_rng(seed)
    spaces = Spaces((1,), int(rng.integers(1, 5)), 3, continuous=seed % 4 == 0)
    burn_in, length = int(rng.integers(7)), int(rng.integers(1, 6))
    layout = SequenceLayout(spaces, burn_in, length, state_dtype({"count": np.int64([[0, 0]])}))
    writer, chunks, rows = SequenceWriter(0, layout), [], []
    for rollout, is_cut, added in played(rng, spaces, 60):
        chunks, rows = chunks + writer.write(rollout, 0), rows + added
        if is_cut or rng.random() < 0.2:
            saved, writer = codec.encode(writer.state_dict()), SequenceWriter(0, layout)
            writer.load_state_dict(codec.decode(saved))
        chunks += writer.cut() if is_cut else []

    assert [chunk.sequence for chunk in chunks] == list(range(len(chunks)))
    assert 0 <= len(chunks) - (len(rows) - burn_in - 1) // length <= 1
    frames, table, states = SequenceReader(layout).gather([chunk.data for chunk in chunks], [0] * len(chunks))
    for number, index in enumerate(stack_indices(table["first"], spaces.stack)):
        window = rows[number * length :][: layout.rows]
        assert states[number]["count"].tolist() == [window[0][1], -window[0][1]]
        for place, (stack, _, *fields) in enumerate(window):
            assert frames[number, index[place], 0].tolist() == stack
            known = fields[:3] if place == layout.rows - 1 else fields  # the last row has taken no step yet
            assert all(np.all(ours == theirs) for ours, theirs in zip(table[number, place], known, strict=False))


def test_a_sequence_of_another_layout_is_refused():
    spaces = Spaces((1,), 1, 3)
    layout = SequenceLayout(spaces, 0, 2, state_dtype({}))
    writer = SequenceWriter(0, layout)
    chunk, *_ = (c for rollout, *_ in played(np.random.default_rng(0), spaces, 5) for c in writer.write(rollout, 0))
    assert SequenceReader(layout).gather([chunk.data], [0]).frames.shape == (1, 3, 1)
    with pytest.raises(MalformedChunk, match=r"does not fit sequences of 1 \+ 2"):
        SequenceReader(dataclasses.replace(layout, burn_in=1)).gather([chunk.data], [0])
