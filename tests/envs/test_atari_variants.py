"""Atari's modes, difficulties and RAM, with ale-py's own environment as the oracle."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import joyride
from joyride import InputError
from joyride.config.presets import presets
from joyride.core.reference_scores import has_reference, reference_scores
from joyride.models import opening
from joyride.models.export import export_onnx
from joyride.runtime import request
from tests.envs.test_atari import PLAIN, goes_on_identically
from tests.making import config_for, environment, resume, train
from tests.reports.test_report import compared, saved

RAM = {"env.observation": "ram"}


@pytest.mark.parametrize(("game", "mode", "difficulty"), [("Breakout", 8, None), ("SpaceInvaders", 9, 1)])
def test_ram_rewards_and_ends_equal_those_of_ale_py(game, mode, difficulty):
    name, rng = f"{game}NoFrameskip-v4", np.random.default_rng(0)
    ours = environment(name, PLAIN | RAM | {"env.mode": mode, "env.difficulty": difficulty})
    oracle = gymnasium.make(name, mode=mode, difficulty=difficulty, obs_type="ram", frameskip=4)
    np.testing.assert_array_equal(ours.reset(), oracle.reset(seed=0)[0])
    ends = 0
    while ends < 2:
        action = int(rng.integers(oracle.action_space.n))
        step, (ram, reward, terminated, _, _) = ours.step(action), oracle.step(action)
        assert (step.reward, step.terminated) == (reward, terminated)
        if terminated:
            ends += 1
            np.testing.assert_array_equal(ours.reset(), oracle.reset()[0])
        else:
            np.testing.assert_array_equal(step.frame, ram)


def test_a_snapshot_keeps_the_mode_and_the_difficulty():
    goes_on_identically("space_invaders", RAM | {"env.mode": 9, "env.difficulty": 1}, trials=3)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("breakout", {"env.mode": 3}, "no mode of breakout, which has 0, 4, 8, 12,"),
        ("breakout", {"env.difficulty": 2}, "no difficulty of breakout, which has 0, 1$"),
        ("demon_attack", {"env.mode": 3}, "ends every game of demon_attack in mode 3 as it starts"),
        ("CartPole-v1", {"env.mode": 1}, "only to Atari games"),
        ("CartPole-v1", RAM, "only for Atari games"),
        ("pong", RAM | {"env.size": 42}, "only to image observations"),
        ("pong", RAM | {"net.encoder": "nature"}, "needs images"),
        ("pong", RAM | {"drq.enabled": True}, "needs images"),
    ],
)
def test_bad_settings_are_refused_before_a_run_starts(tmp_path, env, settings, message):
    with pytest.raises(InputError, match=message):
        request.to_train(env, tmp_path, [], settings, {})


def test_every_preset_without_drq_takes_ram():
    for preset in presets():
        if preset != "sac" and not config_for("pong", preset).drq.enabled:
            net = config_for("pong", preset, RAM).net
            assert (net.encoder, net.normalize_vectors, bool(net.hidden)) == ("mlp", True, True), preset


def test_only_the_default_mode_and_difficulty_are_human_normalised(tmp_path):
    variants = [{"env.mode": 0, "env.difficulty": 0}, {"env.mode": 1}, {"env.difficulty": 1}, RAM]
    for number, settings in enumerate(variants):
        saved(tmp_path / str(number), [14.6], settings)
    comparison = compared(tmp_path)
    assert {run.path.name: run.normalized_score for run in comparison.runs} == {"0": 1, "1": None, "2": None, "3": 1}
    assert len(comparison.suites[0].aggregates) == 2
    assert any(warning.startswith("Runs differ in game mode") for warning in comparison.warnings)


@pytest.mark.slow
def test_the_default_modes_are_the_emulators():
    for game in reference_scores():
        mode = environment(game).ale.cloneState().getCurrentMode()
        assert has_reference(config_for(game, None, {"env.mode": mode}).env), game


@pytest.mark.slow
def test_a_ram_run_resumes_exactly_and_is_evaluated_played_loaded_and_exported(tmp_path):
    settings = RAM | {"env.mode": 8, "env.sticky": 0.25, "env.count": 2, "env.group_size": 1, "eval.episodes": 1}
    settings |= {"env.max_episode_frames": 600, "algo.minibatch_size": 64}
    whole = train(tmp_path / "whole", "breakout", None, settings, steps=1536, actors=2)
    run = train(tmp_path / "run", "breakout", None, settings, steps=1152).run_dir
    assert resume(run, steps=1536).weights_sha256 == whole.weights_sha256
    assert joyride.evaluate(run)["human_normalized"] is None

    with Image.open(joyride.play(run, tmp_path / "a.gif", max_steps=3)) as video:
        assert video.size == (320, 420)
    export_onnx(opening.open_model(run, False, False), tmp_path / "a.onnx")
    rams, policy = np.random.default_rng(0).integers(256, size=(20, 128), dtype=np.uint8), joyride.load(run)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["action"], {"vector": rams.astype(np.float32)})
    assert actions.tolist() == [policy.act(ram, greedy=True) for ram in rams]
