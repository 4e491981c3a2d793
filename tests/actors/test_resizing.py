import numpy as np
import pytest

from joyride.actors.resizing import ScreenResizer, resized
from tests.making import config_for


@pytest.mark.parametrize("height", [210, 214, 250])
@pytest.mark.parametrize("size", [(84, 84), (42, 42), (105, 80), (70, 53), (63, 84), (84, 200), (420, 84), (210, 160)])
@pytest.mark.parametrize("resize", ["area", "linear"])
def test_resizing_only_what_changed_gives_the_same_bits(height, size, resize):
    config = config_for("pong", None, {"env.size": size, "env.resize": resize}).env
    rng, screen = np.random.default_rng(0), np.zeros((height, 160), np.uint8)
    resizer, frames, expected = ScreenResizer(screen.shape, config), [], []
    for count in [0, 1, height, *rng.integers(12, size=30)]:
        screen[rng.choice(height, count, replace=False)] = rng.integers(256, size=(count, 160))
        frames.append(resizer(screen))
        expected.append(resized(screen, config))
    np.testing.assert_array_equal(frames, expected)
