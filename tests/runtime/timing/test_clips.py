"""The clips that a run records by itself."""

import importlib
import itertools
import os
import random
import sys
import types

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from joyride.actors import video
from joyride.envs.catalog import look_up
from joyride.runtime.timing import clips
from tests.making import SMALL_IMAGES, SMALL_Q, config_for, status_of, train
from tests.runtime.timing.costly import spend

SMALL = {"env.count": 2, "algo.rollout_steps": 4, "net.hidden": 8, "log.every_steps": 1}
PONG = SMALL | {"env.size": 42, "net.encoder": "small"}
ROUND = 8


class Fading(gymnasium.Env):
    """Its image is as red as its episode is long."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 255, (10, 10, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        assert render_mode is None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = np.zeros((10, 10, 3), np.uint8)
        return self.image.copy(), {}

    def step(self, action):
        self.image[..., 0] += 1
        return self.image.copy(), 0.0, self.image[0, 0, 0] == 100, False, {}


class Noisy(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 8)

    def forward(self, inputs):
        return super().forward(inputs) + torch.rand(1) + np.random.rand() + random.random()


@pytest.fixture(autouse=True)
def whole_short_clips(monkeypatch, clock):
    """However slow the machine is."""
    gif = video.gif
    for module in ("video", "evaluation"):
        monkeypatch.setattr(f"joyride.actors.{module}.gif", lambda images, rate, _: gif(images, rate))
    monkeypatch.setattr(clips, "_PLAYED_STEPS", 3)


def each_round_takes(seconds):
    return lambda event: spend(seconds * (event.kind == "progress"))


def frames_of(folder):
    with Image.open(folder / "clip.gif") as clip:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(clip)]


@pytest.mark.parametrize(("env", "settings", "height"), [("pong", PONG, 210), ("CartPole-v1", SMALL, 400)])
def test_a_long_run_gets_a_clip_that_changes_no_bit(tmp_path, capfd, env, settings, height):
    variables = dict(os.environ)
    on, off = (
        train(tmp_path / str(on), env, "a2c", settings | {"log.clips": on}, steps=24, callback=each_round_takes(60))
        for on in (True, False)
    )
    assert on.weights_sha256 == off.weights_sha256
    assert [len(frame) for frame in frames_of(on.run_dir)] == [height] * 4
    assert status_of(on.run_dir)["why_no_clip"] is None
    assert not (off.run_dir / "clip.gif").exists()
    assert capfd.readouterr() == ("", "")
    assert os.environ.get("SDL_VIDEODRIVER") == variables.get("SDL_VIDEODRIVER")


def test_a_clip_leaves_the_global_generators_as_they_were(tmp_path):
    def outcome(on):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        settings = SMALL | {"log.clips": on, "net.encoder": "tests.runtime.timing.test_clips:Noisy"}
        run = train(tmp_path / str(on), "CartPole-v1", "a2c", settings, steps=24, callback=each_round_takes(60))
        assert (run.run_dir / "clip.gif").exists() == on
        return run.weights_sha256, random.random(), np.random.rand(), torch.rand(1).item()

    assert outcome(True) == outcome(False)


@pytest.mark.parametrize("name", ["display", "font", "freetype", "joystick", "mixer"])
def test_a_part_of_pygame_that_the_program_has_started_stays_so(tmp_path, monkeypatch, name):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    part = importlib.import_module(f"pygame.{name}")
    part.init()
    try:
        train(tmp_path, "CartPole-v1", "a2c", SMALL, steps=24, callback=each_round_takes(60))
        assert part.get_init()
    finally:
        part.quit()
    assert status_of(tmp_path)["why_no_clip"] == "this program uses pygame itself"


@pytest.mark.parametrize(("rounds", "count"), [(2, 0), (3, 1), (100, 5)])
def test_clips_stay_under_two_percent_of_the_time(tmp_path, monkeypatch, rounds, count):
    played = []

    def play(_, __, deadline):
        played.append(deadline)
        spend(played[-1])
        return b"GIF"

    monkeypatch.setattr(clips.Clips, "_play", play)
    monkeypatch.setattr(clips, "time", types.SimpleNamespace(monotonic=lambda: 0.0))
    train(tmp_path, "CartPole-v1", "a2c", SMALL, steps=rounds * ROUND, callback=each_round_takes(10))
    assert len(played) == count
    assert (tmp_path / "clip.gif").exists() == bool(count)
    assert sum(played) < 0.02 * 10 * rounds


def test_a_clip_is_cut_at_its_deadline(monkeypatch, tmp_path):
    monkeypatch.undo()
    endless = (np.full((4, 4, 3), shade % 256, np.uint8) for shade in itertools.count())
    (tmp_path / "clip.gif").write_bytes(video.gif(endless, 10, deadline=0))
    assert len(frames_of(tmp_path)) == 1


@pytest.mark.parametrize(("preset", "settings"), [("a2c", {}), ("dqn", SMALL_Q)])
def test_a_users_environment_is_not_rendered_and_its_clip_shows_its_observations(tmp_path, preset, settings):
    settings = SMALL_IMAGES | settings | SMALL
    train(tmp_path, "tests.runtime.timing.test_clips:Fading", preset, settings, steps=24, callback=each_round_takes(60))
    assert [frame[0, 0].tolist() for frame in frames_of(tmp_path)] == [[red, 0, 0] for red in range(12)]


def test_only_simulators_that_are_known_to_be_safe_are_rendered():
    wrapped = config_for("CartPole-v1", None, {"env.wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"]}).env
    assert look_up("FrozenLake-v1").renders_safely
    assert not look_up("CartPole-v1", wrapped).renders_safely
    assert not look_up("tests.runtime.timing.test_clips:Fading").renders_safely


def test_without_pygame_a_run_goes_on_in_silence_and_its_status_says_why(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "pygame", None)
    train(tmp_path, "CartPole-v1", "a2c", SMALL, steps=24, callback=each_round_takes(60))
    assert "pygame is not installed" in status_of(tmp_path)["why_no_clip"]
    assert not (tmp_path / "clip.gif").exists()
    assert capfd.readouterr() == ("", "")


def test_an_evaluations_clip_takes_the_place_of_the_runs_own(tmp_path):
    settings = SMALL | {"eval.every_steps": 16, "eval.episodes": 1, "eval.clip_steps": 5}
    train(tmp_path, "CartPole-v1", "a2c", settings, steps=16, callback=each_round_takes(60))
    assert len(frames_of(tmp_path)) == 6
