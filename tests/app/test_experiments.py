"""Callbacks, limits, curves, and evaluation of other kinds."""

import functools
import json
import time

import gymnasium
import minari
import numpy as np
import optuna
import pytest
import torch

import joyride
from examples import optuna_study
from joyride.app import cli_results
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, SMALL_Q, lines, resume, status_of, train

TINY = {"env.count": 2, "algo.rollout_steps": 16, "net.hidden": 8, "log.every_steps": 64}
EVALUATED = TINY | {"eval.every_steps": 128, "eval.episodes": 3, "checkpoint.every_steps": 128, "checkpoint.keep": 9}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), "CartPole-v1", "a2c", EVALUATED, steps=384)


def test_a_callback_is_told_what_is_logged_and_saved_and_changes_nothing(run, tmp_path):
    events = []

    def meddling(event):
        events.append((event.kind, event.agent_steps, dict(event.metrics)))
        event.metrics.clear()
        torch.manual_seed(len(events))

    result = train(tmp_path, "CartPole-v1", "a2c", EVALUATED, steps=384, callback=meddling)
    assert result.weights_sha256 == run.weights_sha256
    for kind, log in (("progress", "metrics.jsonl"), ("evaluation", "evaluations.jsonl")):
        assert [event[1:] for event in events if event[0] == kind] == [
            (row["agent_steps"], row) for row in lines(tmp_path / log)
        ]
    assert [steps for kind, steps, _ in events if kind == "checkpoint"] == [128, 256, 384]
    assert result.best_eval_score == status_of(tmp_path)["best_eval_score"]


def test_a_callback_stops_a_run_which_has_a_best_model_and_resumes_to_the_same_weights(run, tmp_path):
    result = train(tmp_path, "CartPole-v1", "a2c", EVALUATED, steps=384, callback=lambda event: event.stop())
    assert (result.agent_steps, status_of(tmp_path)["state"]) == (64, "interrupted")
    assert Model.load(tmp_path / "best.safetensors").weights.sha256() == result.weights_sha256
    assert resume(tmp_path).weights_sha256 == run.weights_sha256


def test_a_callbacks_exception_reaches_the_caller_once_the_run_is_saved(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, "CartPole-v1", "a2c", TINY, steps=384, callback=lambda _: 1 / 0)
    assert status_of(tmp_path)["checkpoint_steps"] == 64
    with pytest.raises(joyride.InputError, match="callback should be a function"):
        resume(tmp_path, callback=[print])


def test_a_run_that_reaches_its_score_before_any_evaluation_has_a_best_model(tmp_path):
    result = train(tmp_path, "CartPole-v1", "a2c", TINY | {"eval.every_steps": "1M"}, steps="2M", stop_at_score=1)
    assert result.best_eval_score
    assert Model.load(tmp_path / "best.safetensors").weights.sha256() == result.weights_sha256


def test_a_limit_on_wall_time_counts_over_resumes(tmp_path, capsys, monkeypatch):
    hours, real_clock = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + 3600 * len(hours))

    def take_an_hour(event):
        if event.kind == "progress":  # every 64 steps
            hours.append(event.agent_steps)

    first = train(tmp_path, "CartPole-v1", "a2c", TINY, steps=640, stop_after_seconds=2.5 * 3600, callback=take_an_hour)
    assert (hours[:3], status_of(tmp_path)["state"]) == ([64, 128, 192], "finished")
    assert 192 <= first.agent_steps <= 192 + 32
    assert joyride.resume(tmp_path, actors=0).agent_steps == first.agent_steps
    assert "a larger --stop-after-seconds continues it" in capsys.readouterr().out
    longer = resume(tmp_path, stop_after_seconds=first.seconds + 1.5 * 3600, callback=take_an_hour)
    assert 320 <= longer.agent_steps <= 320 + 32


def test_a_run_shows_its_losses_stays_within_its_goal_and_ends_with_what_to_do_next(tmp_path, capsys):
    result = train(tmp_path / "my run", "CartPole-v1", "a2c", TINY, steps=100, quiet=False)
    *_, last, outcome, model, command = capsys.readouterr().out.splitlines()
    assert ("finished 128 of 128 steps" in last, "value_loss" in last, "entropy" in last) == (True, True, True)
    assert f"{result.score_last20:.2f}" in outcome
    assert (model, command) == (
        f"model:  {result.run_dir}/final.safetensors",
        f"next:   joyride eval '{result.run_dir}'",
    )


def test_curves_are_the_logs_by_column(run):
    curves = joyride.curves(run.run_dir)
    for name, column in (("episodes", "score"), ("metrics", "loss"), ("evaluations", "mean")):
        rows = lines(run.run_dir / f"{name}.jsonl")
        assert curves[name][column].tolist() == [row[column] for row in rows] != []
        assert {len(values) for values in curves[name].values()} == {len(rows)}
    with pytest.raises(joyride.InputError, match="holds no run"):
        joyride.curves(run.run_dir / "checkpoints")


def test_optuna_prunes_the_trials_that_fall_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = optuna_study.new_study()
    for lr in (3e-3, 2e-3, 1e-6):
        study.enqueue_trial({"lr": lr, "entropy_weight": 1e-3})
    study.optimize(functools.partial(optuna_study.objective, steps=3072), n_trials=3)
    states = optuna.trial.TrialState
    assert [trial.state for trial in study.trials] == [states.COMPLETE, states.COMPLETE, states.PRUNED]
    assert sorted(status_of(folder)["agent_steps"] < 3072 for folder in tmp_path.glob("runs/*")) == [False, False, True]


def test_eval_takes_any_checkpoint_and_says_which_model_and_the_spread(run, tmp_path, capsys):
    checkpoint = run.run_dir / "checkpoints/000002-step-256"
    shorter = train(tmp_path, "CartPole-v1", "a2c", TINY | {"eval.episodes": 3}, steps=256)
    result = joyride.evaluate(checkpoint)
    assert result == joyride.evaluate(shorter.run_dir)
    cli_results.evaluate(checkpoint)
    printed = capsys.readouterr().out
    assert f"model: {checkpoint}, from step 256" in printed
    assert f"std {np.std(result['scores']):.2f}, from {min(result['scores']):g} to" in printed


def test_eval_takes_another_environment_and_other_settings(run):
    assert joyride.evaluate(run.run_dir, settings={"env.max_episode_frames": 3})["scores"] == [3, 3, 3]
    assert joyride.evaluate(run.run_dir, env=paid_twice)["mean"] == 2 * joyride.evaluate(run.run_dir)["mean"]


def ended_from_outside():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, *rest = self.env.step(action)
            return observation, reward, bool(abs(observation[2]) > 0.1), *rest

    return Strict(gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1")))


def paid_twice():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 2 * reward)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Acrobot-v1"}, "but the model was made for"),
        ({"env": "pong"}, "is an Atari game"),
        ({"settings": {"algo.lr": 1}}, "algo.lr cannot be changed in an evaluation"),
        ({"settings": {"env.sticky": 0.25}}, "would be ignored"),
    ],
)
def test_an_evaluation_that_makes_no_sense_is_refused(run, arguments, message):
    with pytest.raises(joyride.InputError, match=message):
        joyride.evaluate(run.run_dir, **arguments)


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        ("CartPole-v1", "a2c", TINY),
        ("CartPole-v1", "dqn", TINY | SMALL_Q | {"eval.epsilon": 0.9}),
        ("Pendulum-v1", "a2c", TINY),
        (f"{__name__}:ended_from_outside", "a2c", TINY),
        ("tests.toys:Mirror", "a2c", TINY | SMALL_IMAGES),
    ],
)
def test_minari_loads_a_record_whose_greedy_actions_repeat_its_episodes(tmp_path, monkeypatch, env, preset, given):
    folder = train(tmp_path / "run", env, preset, given, steps=32).run_dir
    monkeypatch.chdir(tmp_path)
    summary = joyride.record(folder, "data/mine-v0", episodes=3, seed=4, greedy=True)
    assert summary == joyride.evaluate(folder, episodes=3, seed=4, greedy=True)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    assert list(minari.list_local_datasets()) == ["mine-v0"]
    dataset, policy = minari.load_dataset("mine-v0"), joyride.load(folder)
    assert [episode.rewards.sum() for episode in dataset] == pytest.approx(summary["scores"])

    real = dataset.recover_environment()
    assert (dataset.observation_space, dataset.action_space) == (real.observation_space, real.action_space)
    for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        observations = [real.reset(seed=int(metadata["seed"]))[0]]
        policy.reset()
        for action, reward, *ends in zip(
            episode.actions, episode.rewards, episode.terminations, episode.truncations, strict=True
        ):
            np.testing.assert_array_equal(action, policy.act(observations[-1], greedy=True))
            observation, *outcome, _ = real.step(action)
            assert outcome == [reward, *ends]
            observations.append(observation)
        batch = gymnasium.vector.utils.create_empty_array(real.observation_space, len(observations))
        np.testing.assert_equal(
            episode.observations, gymnasium.vector.utils.concatenate(real.observation_space, observations, batch)
        )


def test_an_atari_record_holds_the_agents_frames_and_never_replaces_a_folder(tmp_path, capsys):
    given = {"env.count": 1, "algo.rollout_steps": 8, "env.max_episode_frames": 200}
    folder = train(tmp_path / "run", "pong", None, given, steps=8).run_dir
    cli_results.record(folder, tmp_path / "set-v0", episodes=2)
    first, _ = dataset = minari.MinariDataset(tmp_path / "set-v0/data")
    game = dataset.recover_environment()
    assert game.reset(seed=0)[0] in dataset.observation_space
    ends = [game.step(0)[3] for _ in range(50)]
    assert (ends[0], any(ends)) == (False, True)
    assert first.observations.shape == (len(first.actions) + 1, *Model.load(folder).spaces.frame_shape)
    assert (first.truncations[-1], (first.observations[0] != first.observations[-1]).any()) == (True, True)
    with pytest.raises(joyride.InputError, match="exists already"):
        joyride.record(folder, tmp_path / "set-v0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "set-v0"]

    capsys.readouterr()
    cli_results.evaluate(folder, 1, env="ALE/Pong-v5", as_json=True)
    assert json.loads(capsys.readouterr().out)["truncated"] == 1
    assert joyride.play(folder, tmp_path / "a.gif", max_steps=3).read_bytes().startswith(b"GIF")
