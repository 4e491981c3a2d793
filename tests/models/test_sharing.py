"""Videos, clips, W&B and ONNX."""

import io
import re
import shlex
import subprocess
import sys

import av
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import joyride
from examples.residual_encoder import Residual
from joyride.actors.video import write_gif
from joyride.app import cli_results
from joyride.core.errors import import_extra
from joyride.envs.catalog import look_up
from joyride.envs.spaces.adapter import Adapter
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, SMALL_Q, environment, train
from tests.processes import ROOT

NORMALIZED = SMALL_IMAGES | {"env.stack": 2, "net.normalize_pixels": True, "net.normalize_vectors": True}
slow = pytest.mark.slow


def frames_of(gif):
    return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(gif))]


def test_a_gif_holds_every_frame_exactly_and_keeps_its_pace():
    images = np.zeros((15, 9, 12, 3), np.uint8)
    for number, image in enumerate(images[:12]):
        image[number % 9, number] = 20 * number, 255, 7
    write_gif(file := io.BytesIO(), images, per_second=15)
    np.testing.assert_array_equal(frames_of(file), images)
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(Image.open(file))) == 1000


def test_play_records_in_colour_the_episode_that_eval_runs(tmp_path, capsys):
    given = {"env.count": 1, "algo.rollout_steps": 8, "env.max_episode_frames": 500}
    train(tmp_path, "pong", None, given, steps=8)
    cli_results.play(tmp_path, tmp_path / "a.mp4", seed=3)
    steps, score = re.search(r"of (\d+) steps, truncated, with a score of (\S+)", capsys.readouterr().out).groups()
    assert [float(score)] == joyride.evaluate(tmp_path, episodes=1, seed=3)["scores"] != [0]
    with av.open(tmp_path / "a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert (video.streams.video[0].average_rate, len(frames), frames[0].shape) == (
            15,
            int(steps) + 1,
            (420, 320, 3),
        )
    assert frames[-1][200, 4] == pytest.approx([144, 72, 17], abs=6)  # Pong's brown


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [("Pendulum-v1", "a2c", {}), ("tests.toys:Mirror", "dqn", SMALL_IMAGES), ("tests.toys:MadePole-v0", "a2c", {})],
)
def test_play_explains_any_policy_beside_what_is_rendered_or_observed(tmp_path, env, preset, given):
    train(tmp_path, env, preset, given, steps=1)
    for explain in (False, True):
        cli_results.play(tmp_path, tmp_path / f"{explain}.gif", explain=explain, max_steps=2)
    plain, explained = (np.array(frames_of(tmp_path / f"{explain}.gif")) for explain in (False, True))
    assert len(plain) == len(explained) == 3
    np.testing.assert_allclose(explained[:, :, : plain.shape[2]], plain, atol=24)  # a GIF has only 256 colours
    assert (explained[0, :, plain.shape[2] :] != explained[1, :, plain.shape[2] :]).any()


def test_what_cannot_be_recorded_is_refused_and_no_file_is_left(tmp_path):
    with pytest.raises(joyride.InputError, match=r"cannot record tests\.toys:Counter"):
        train(tmp_path / "run", "tests.toys:Counter", None, {"eval.every_steps": 100, "eval.clip_steps": 5})
    train(tmp_path / "run", "tests.toys:Counter", "a2c", steps=1)
    for name, message in (("a.gif", "cannot record"), ("a.avi", "should end in .mp4 or .gif")):
        with pytest.raises(joyride.InputError, match=message):
            cli_results.play(tmp_path / "run", tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    with pytest.raises(joyride.InputError, match=r"pip install '\.\[video\]'"):
        import_extra("no_such_module", "video")


def test_clips_and_metrics_reach_tensorboard_and_wandb_and_change_no_weights(tmp_path, monkeypatch):
    own = {name: str(tmp_path / "wandb") for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")}
    for name, value in (own | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}).items():
        monkeypatch.setenv(name, value)
    given = {"eval.every_steps": 512, "eval.episodes": 1, "eval.clip_steps": 4, "log.wandb_project": "trial"}
    result = train(tmp_path / "run", "CartPole-v1", None, given, steps=1024)
    assert result.weights_sha256 == train(tmp_path / "plain", "CartPole-v1", steps=1024).weights_sha256

    clips = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Images("eval/clip")
    assert [(clip.step, len(frames_of(io.BytesIO(clip.encoded_image_string)))) for clip in clips] == [
        (512, 5),
        (1024, 5),
    ]
    (offline,) = tmp_path.glob("run/wandb/offline-run-*")
    assert {path.read_bytes() for path in offline.rglob("*.gif")} == {clip.encoded_image_string for clip in clips}
    (records,) = (path.read_bytes() for path in offline.glob("*.wandb"))
    for part in ("trial", "algo.lr", "train/policy_loss", "eval/score", str(result.score_last20)):
        assert part.encode() in records


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        ("Pendulum-v1", "ppo-continuous", {"net.std": "state", "algo.epochs": 1}),
        ("tests.toys:Mirror", "rainbow", NORMALIZED | SMALL_Q),
        ("pong", "ppo-fast", {"env.count": 1, "algo.lr": 0}),
        pytest.param("tests.toys:Keyboard", "a2c", {"algo.lr": 0, "net.normalize_vectors": True}, marks=slow),
        pytest.param("Blackjack-v1", "dqn", SMALL_Q, marks=slow),
        pytest.param("pong", "a2c-yarlp", {"env.count": 1, "net.normalize_pixels": True}, marks=slow),
        pytest.param(
            "tests.toys:SlidingCatch",
            "ppo-drq",
            {"env.size": 6, "net.encoder": f"{Residual.__module__}:Residual"},
            marks=slow,
        ),
    ],
)
def test_onnx_runtime_picks_the_same_actions(tmp_path, env, preset, given):
    train(tmp_path, env, preset, given, steps=200)
    cli_results.export(tmp_path, tmp_path / "model.onnx")
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    onnxruntime.disable_telemetry_events()
    session, policy, model = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        joyride.load(tmp_path),
        Model.load(tmp_path),
    )
    space, pong = look_up("CartPole-v1" if env == "pong" else env).factory().observation_space, environment("pong")

    def screen():
        pong.step(2)
        return pong.ale.getScreenGrayscale()

    adapter, spaces, expected, stacks = Adapter(model.config.env, model.raw_spaces), model.spaces, [], []
    space.seed(0)
    for _ in range(40):
        observations = [screen() if env == "pong" else space.sample() for _ in range(spaces.stack)]
        expected.append([policy.act(observation, greedy=True) for observation in observations][-1])
        stacks.append([adapter.frame(observation).ravel() for observation in observations])
    flat, size = np.array(stacks), int(np.prod(spaces.image_shape or [0]))
    inputs = {"picture": flat[:, :, :size].reshape(40, -1, *spaces.image_shape[1:])} if size else {}
    inputs |= {"vector": flat[:, :, size:].copy().view(np.float32).reshape(40, -1)} if spaces.vector_size else {}
    np.testing.assert_allclose(session.run(["action"], inputs)[0], expected, atol=1e-4)
    assert len(np.unique(expected, axis=0)) > 1
    (alone,) = session.run(["action"], {name: array[:1] for name, array in inputs.items()})
    np.testing.assert_allclose(alone, expected[:1], atol=1e-4)


def test_load_needs_no_ray():
    code = "import sys; sys.modules['ray'] = None; import joyride; print(joyride.load(sys.argv[1]).act([0, 0, 0, 0]))"
    model = ROOT / "tests/runtime/released/format-1/a2c-cartpole"
    assert subprocess.run([sys.executable, "-c", code, model], capture_output=True, text=True).stdout in ("0\n", "1\n")


@pytest.mark.slow
def test_the_commands_of_getting_started_lead_to_its_files(tmp_path, launcher):
    text = (ROOT / "docs/getting-started.md").read_text()
    commands = re.findall(r"^\$ joyride (.+)$", text.replace("\\\n", " "), re.MULTILINE)
    names = [command.split()[0] for command in commands]
    assert names == ["train", "eval", "play", "export", "status", "sweep", "report"]
    for command in commands:
        launcher.run(*shlex.split(command, comments=True))
    named = re.findall(r"`([\w/-]+\.(?:gif|onnx|html|csv|pdf))`", text)
    assert len(named) >= 5
    assert [name for name in named if not (tmp_path / name).stat().st_size] == []
