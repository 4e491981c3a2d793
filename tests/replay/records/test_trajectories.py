import numpy as np
import pytest

from joyride.core.protocols import Progress
from joyride.core.schedules import Schedule
from joyride.core.spaces import Spaces
from joyride.replay.records.chunks import MalformedChunk
from joyride.replay.records.trajectories import ReturnSettings
from tests.replay.naive import expected_rows, play, rows_of

SETTINGS = ReturnSettings(Schedule(start=10, end=1), Schedule(start=0, end=9 / 16))


@pytest.mark.parametrize("spaces", [Spaces((1, 3, 3), 4, 5), Spaces((2,), 1, 5)])
def test_what_was_written_once_gives_the_transitions_of_any_n_and_discount(spaces):
    steps = [
        step._replace(reward=float(np.float32(step.reward))) for step in play(np.random.default_rng(0), spaces, 200)
    ]
    writer = SETTINGS.writer(spaces, 0)
    drawn = [(chunk.data, row) for step in steps for chunk in writer.add(*step) for row in range(len(chunk))]
    records = SETTINGS.reader(spaces).gather(*zip(*drawn, strict=True))
    for step in range(10):
        rows = rows_of(SETTINGS.transitions(records, Progress(step, 9)))
        assert rows == expected_rows(steps, spaces, n_step=10 - step, gamma=step / 16)

    with pytest.raises(MalformedChunk, match="too short"):
        SETTINGS.reader(spaces).gather([drawn[0][0]], [8])
