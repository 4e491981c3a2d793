"""How observations are read: the choice, the refusals, and runs on grids."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import joyride
from joyride import InputError, RunError
from joyride.app import cli_results
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.config import EnvConfig
from joyride.envs.spaces import reading
from joyride.envs.spaces.adapter import Adapter
from joyride.envs.spaces.raw_spaces import describe
from joyride.networks.kernels.background import encode_against_background
from joyride.runtime.roles import build_network
from joyride.storage.run_folder import RunFolder
from tests.envs import grids
from tests.making import QUIET, SMALL_Q, config_for, spaces_of, train
from tests.processes import ROOT

GRIDS = "tests.envs.grids"
CAMERA, BOARD = spaces.Box(0, 255, (48, 64, 3), np.uint8), spaces.Box(0, 1, (64, 64), np.uint8)
MINIGRID, MINATAR = spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Box(0, 1, (10, 10, 4), bool)
SHORT = {"env.count": 8, "algo.rollout_steps": 16, "algo.minibatch_size": 32, "net.hidden": 32}


def adapter_of(space, given=None, size=8):
    raw = describe(space, spaces.Discrete(2))
    chosen = reading.chosen(raw["observation"], given or {})
    return Adapter(EnvConfig(id="x", kind=chosen["env.kind"], observation=chosen["env.observation"], size=size), raw)


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (CAMERA, {}, "from 0 to 255 as an image resized to 8x8 with 3 channels"),
        (BOARD, {}, "uint8[64,64] from 0 to 1 as a grid of 64x64 with 1 channel,"),
        (MINIGRID, {}, "a grid of 7x7 with 3 channels"),
        (MINATAR, {}, "a grid of 10x10 with 4 channels"),
        (spaces.Box(0, 1, (8, 8, 111), bool), {}, "a grid of 8x8 with 111 channels"),
        (spaces.Box(0, 1, (3, 48, 64)), {}, "a grid of 48x64 with 3 channels"),
        (spaces.Box(-1, 1, (6, 17)), {}, "a vector of 102"),
        (spaces.Box(-1, 1, (3, 3), np.int8), {}, "a vector of 9"),
        (spaces.Box(-1, 1, (3, 3), np.int8), {"env.observation": "grid"}, "a grid of 3x3"),
        (spaces.Dict({"a": MINIGRID, "b": spaces.Discrete(4)}), {}, "3 channels and b discrete as a vector of 4"),
        (spaces.Tuple([MINIGRID, MINATAR]), {}, "a grid of 10x10 with 7 channels"),
        (CAMERA, {"env.observation": "grid"}, "a grid of 48x64"),
        (CAMERA, {"env.observation": "vector"}, "a vector of 9,216"),
        (MINIGRID, {"env.size": 8}, "an image"),
        (MINIGRID, {"net.encoder": "nature"}, "an image"),
        (MINATAR, {"net.normalize_vectors": True}, "a vector of 400"),
    ],
)
def test_the_reading_follows_from_the_space_and_the_settings(space, given, expected):
    assert expected in adapter_of(space, given).summary()


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("CartPole-v1", {"env.observation": "grid"}, "needs an observation, or a part of one, with two or three"),
        ("pong", {"env.observation": "vector"}, "not for Atari"),
        (f"{GRIDS}:Piece", {"env.observation": "gird"}, "'auto', 'image', 'uint8_image', 'grid'"),
        (f"{GRIDS}:Piece", {"env.observation": "grid", "env.size": 8}, "env.size would be ignored"),
    ],
)
def test_a_reading_that_cannot_be_is_refused(env, given, message):
    with pytest.raises(InputError, match=message):
        config_for(env, None, given)


@pytest.mark.parametrize("space", [BOARD, spaces.Box(-2, 6, (64, 64, 1))])
def test_an_image_is_stretched_from_its_bounds_before_it_is_resized(space):
    board = space.low.copy()
    board[:8, :8] = space.high.max()
    frame = adapter_of(space, {"env.observation": "image"}).frame(board)
    assert (frame[0, 0, 0], frame.sum()) == (255, 255)


def test_a_board_beside_a_camera_is_not_erased():
    frame = adapter_of(spaces.Tuple([CAMERA, BOARD])).frame((CAMERA.low, np.eye(64, dtype=np.uint8)))
    assert frame[3].diagonal().min() == 32


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (CAMERA, 0.9, "holds 0.9, but its space says uint8"),
        (CAMERA, 256, "holds 256, but its space says 0 to 255"),
        (MINIGRID, -1, "holds -1, but its space says 0 to 255"),
        (BOARD, 2, "holds 2, but its space says 0 to 1"),
        (spaces.Box(0, 1, (5, 5, 1)), 255.0, "holds 255, but its space says 0 to 1"),
        (spaces.Box(-np.inf, np.inf, (2,), np.float64), 1e300, "1e.300, too large to learn from in float32"),
        (spaces.Discrete(3), 1.5, "holds 1.5, but its space says int64"),
        (spaces.MultiDiscrete([3, 2]), 2, "outside its space"),
    ],
)
def test_values_that_would_be_misread_are_refused(space, value, message):
    with pytest.raises(ValueError, match=message):
        adapter_of(space).frame(np.full(space.shape, value))


def test_each_channel_has_its_own_bounds_and_a_float_may_pass_them_by_rounding():
    high = np.ones((5, 5, 2), np.float32) * np.float32([1, 50])
    adapter = adapter_of(spaces.Box(0 * high, high))
    assert adapter.spaces.grid_bounds == ((0, 1), (0, 50))
    adapter.frame(high * 1.00001)
    with pytest.raises(ValueError, match="holds 2, but its space says 0 to 1"):
        adapter.frame(np.full_like(high, 2))


class FloatCodes(grids.Codes):
    def reset(self, **options):
        return super().reset(**options)[0] / 4, {}


def test_a_run_blames_the_environment_and_a_policy_its_caller(tmp_path, capsys):
    with pytest.raises(RunError, match="environment") as failure:
        train(tmp_path, FloatCodes, None, {"layout.max_env_failures": 0}, steps=1)
    assert "but its space says uint8" in capsys.readouterr().err + str(failure.value)
    with pytest.raises(InputError, match=r"holds 0\.5, but its space says uint8"):
        joyride.load(ROOT / "tests/runtime/released/format-1/ppo-pong").act(np.full((210, 160), 0.5))


def test_the_kernels_scale_a_grid_as_the_plain_layers_do():
    config = config_for(f"{GRIDS}:Piece", "ppo", {"net.kernels": False})
    torso, boards = build_network(config, spaces_of(config)), torch.zeros(64, 1, 12, 12, dtype=torch.uint8)
    boards[::2, 0, 3, 4] = 1
    with torch.no_grad():
        fast = encode_against_background(torso.encoder, torso.inputs, boards)
        torch.testing.assert_close(fast, torso.encode_images(boards, None))


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        (grids.Piece, None, SHORT),
        (grids.Codes, None, SHORT),
        (grids.Heights, "dqn", SMALL_Q | {"algo.steps_per_update": 4, "algo.lr": 1e-3}),
    ],
)
def test_a_grid_is_learned_and_the_run_says_how_it_is_read(tmp_path, capsys, env, preset, given):
    train(tmp_path, env, preset, given, steps=768, quiet=False)
    line = capsys.readouterr().out.splitlines()[1]
    assert all(part in line for part in ("as a grid of", "actions: one of 2", "network: grid encoder", "parameters"))
    policy, game = joyride.load(tmp_path), env()
    assert all(game.step(policy.act(game.reset(seed=seed)[0], greedy=True))[1] for seed in range(20))


@pytest.mark.parametrize("env", [grids.HeightsWithDials, pytest.param(grids.FlagsWithSlider, marks=pytest.mark.slow)])
def test_an_export_takes_a_grid_unscaled_and_acts_in_the_dtype_of_the_space(tmp_path, env):
    train(tmp_path, env, None, SHORT | {"net.normalize_pixels": False}, steps=512)
    cli_results.export(tmp_path, tmp_path / "model.onnx")
    onnxruntime.disable_telemetry_events()
    boards, policy = np.stack([env().reset(seed=seed)[0] for seed in range(8)]), joyride.load(tmp_path)
    picture = boards.transpose(0, 3, 1, 2).astype(np.uint8 if boards.dtype == bool else np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["action"], {"picture": picture})
    expected = np.stack([policy.act(board, greedy=True) for board in boards])
    np.testing.assert_allclose(actions, expected, atol=1e-5, strict=True)
    assert all(action in env.action_space for action in actions)
    assert len(np.unique(actions, axis=0)) > 1


def as_released(folder):
    """Leaves of a run what the first release would have stored."""
    config, marker = folder / "config.toml", folder / "run.json"
    config.write_text(re.sub(r"observation = .*\n", "", config.read_text()))
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"joyride_format": 1}))
    (folder / "command.json").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("name", "chosen", "as_before"),
    [
        ("Flags", {"algo.bonus": "icm"}, {"net.encoder": "mlp", "bonus.weight": 0.01, "bonus.normalize": False}),
        ("Codes", {}, {"env.size": 42}),
    ],
)
def test_a_run_from_before_grids_still_resumes(tmp_path, monkeypatch, name, chosen, as_before):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EnvironmentMaker, "problem", lambda _: None)  # the first release refused no dark image
    env, given = f"{GRIDS}:{name}", QUIET | SHORT | chosen | {"algo.epochs": 1}
    folder = joyride.train(env, settings=given | as_before, steps=128, actors=0, quiet=True).run_dir.resolve()
    as_released(folder)
    straight = joyride.resume(shutil.copytree(folder, tmp_path / "copy"), steps=256, actors=0, quiet=True)
    again = joyride.train(env, settings=given, run_dir=folder, steps=256, actors=0, quiet=True)
    assert (again.run_dir.resolve(), again.weights_sha256) == (folder, straight.weights_sha256)
    with pytest.raises(InputError, match=r"env\.observation is '(vector|uint8_image)', not 'grid'"):
        train(folder, env, None, {"env.observation": "grid"})
    with pytest.raises(InputError, match=r"but this run as a grid"):
        train(tmp_path / "new", env, None, given, init_from=folder)


@pytest.mark.parametrize(("env", "stored"), [("CartPole-v1", "vector"), ("tests.toys:Snow", "uint8_image")])
def test_a_command_finds_its_run_that_stored_auto(tmp_path, monkeypatch, env, stored):
    monkeypatch.chdir(tmp_path)
    folder = train(None, env, "a2c", steps=1).run_dir.resolve()
    for file in (folder / "config.toml", folder / "command.json"):
        assert f'"{stored}"' in file.read_text()
        file.write_text(re.sub(r'(observation"?\s*[=:] )"\w+"', r'\1"auto"', file.read_text()))
    marker = folder / "run.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"joyride_format": 2}))
    assert RunFolder(folder).stored_config().env.observation == stored
    assert RunFolder(folder).command()["settings"]["env.observation"] == stored
