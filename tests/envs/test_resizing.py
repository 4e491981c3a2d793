import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from joyride.envs import resizing
from joyride.envs.resizing import ScreenResizer, resized
from joyride.envs.simulators.atari.environment import Atari
from tests.making import config_for


@pytest.mark.parametrize("height", [210, 214, 250])
@pytest.mark.parametrize("size", [(84, 84), (42, 42), (105, 80), (70, 53), (63, 84), (84, 200), (420, 84), (210, 160)])
@pytest.mark.parametrize("resize", ["area", "linear"])
def test_resizing_only_what_changed_gives_the_same_bits(height, size, resize):
    config = config_for("pong", None, {"env.size": size, "env.resize": resize}).env
    rng, screen = np.random.default_rng(0), np.zeros((height, 160), np.uint8)
    resizer, frames, expected = ScreenResizer(config), [], []
    for count in [*rng.integers(12, size=130), 0, 1, height]:
        screen[rng.choice(height, count, replace=False)] = rng.integers(256, size=(count, 160))
        frames.append(resizer(screen))
        expected.append(resized(screen, config))
    np.testing.assert_array_equal(frames, expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="OpenCV may round in another way")
@pytest.mark.parametrize(
    ("game", "size", "compiles"),
    [("pong", 84, True), ("battle_zone", 84, True), ("seaquest", 42, True), ("breakout", (21, 8), False)],
)
def test_games_give_opencvs_frames_and_the_usual_sizes_take_the_compiled_loop(monkeypatch, game, size, compiles):
    config = config_for(game, None, {"env.size": size}).env

    def run():
        atari, actions = Atari(config, np.random.default_rng(0)), np.random.default_rng(1).integers(4, size=400)
        return [atari.reset(), *(atari.step(action).frame for action in actions)], atari._resized._shrinker is not None

    frames, is_compiled = run()
    monkeypatch.setattr(resizing, "_PLAIN_SCREENS", 10**9)
    expected, is_oracle_compiled = run()
    assert (is_compiled, is_oracle_compiled) == (compiles, False)
    np.testing.assert_array_equal(frames, expected)


def test_screens_are_resized_with_the_compiler_switched_off():
    code = "from joyride.envs.resizing import _agrees; print(_agrees((210, 160), (84, 84)))"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "False\n"
