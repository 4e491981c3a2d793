"""`eval.env`: evaluation under other conditions than training's."""

import functools
import shutil

import pytest

import joyride
from joyride.app import cli_results
from joyride.config import layers
from joyride.config.files import read_assignments
from joyride.monitor.published import PublishedRange
from joyride.reader.bands import published_curves
from joyride.reader.variants import grouped
from joyride.reports import protocol
from joyride.reports.scored_runs import load_runs
from joyride.runtime import request
from joyride.storage.run_info import run_info
from joyride.sweeps.plan import plan
from tests.envs.configurable import affine
from tests.making import SMALL_IMAGES, lines, resume, train

CORRIDOR = "tests.envs.configurable:Corridor"
TINY = {"env.count": 2, "algo.rollout_steps": 16, "net.hidden": 8, "eval.every_steps": 64, "eval.episodes": 2}
TRAINED = TINY | {"env.kwargs": {"length": 5, "widths": [2]}}
LONGER = {"eval.env.kwargs.length": 9}


def config_of(env, settings, preset=None):
    return request.to_train(env, None, [], settings, {"preset": preset}).config


def means(folder):
    return [(row["mean"], row.get("env")) for row in lines(folder / "evaluations.jsonl")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), CORRIDOR, "a2c", TRAINED | LONGER, steps=128)


def test_evaluation_has_its_own_conditions_and_the_weights_stay(run, tmp_path, capsys):
    assert means(run.run_dir) == [(9, {"kwargs": {"length": 9}})] * 2
    assert {row["score"] for row in lines(run.run_dir / "episodes.jsonl")} == {5}
    assert train(tmp_path / "plain", CORRIDOR, "a2c", TRAINED, steps=128).weights_sha256 == run.weights_sha256
    assert means(tmp_path / "plain") == [(5, None)] * 2

    remote = train(tmp_path / "remote", CORRIDOR, "a2c", TRAINED | LONGER, steps=128, actors=1, quiet=False)
    assert (remote.weights_sha256, remote.best_eval_score) == (run.weights_sha256, 9)
    assert "evaluation: kwargs.length=9\n" in "".join(capsys.readouterr())


def test_a_model_is_evaluated_as_in_its_run_unless_the_command_says_otherwise(run, capsys):
    for settings, mean in [
        ({}, 9),
        ({"eval.env": None}, 5),
        ({"env.kwargs.length": 3}, 3),
        ({"eval.env.kwargs.length": 4}, 4),
        ({"eval.max_episode_frames": 7}, 7),
    ]:
        assert joyride.evaluate(run.run_dir, settings=settings)["mean"] == mean
    cli_results.evaluate(run.run_dir, evaluators=1)
    assert f"on {CORRIDOR} with kwargs.length=9\n" in capsys.readouterr().out


def test_a_resume_with_other_conditions_chooses_anew_and_begins_a_new_curve(run, tmp_path):
    shutil.copytree(run.run_dir, tmp_path / "before")
    folder = shutil.copytree(run.run_dir, tmp_path / "after")
    resume(folder, settings={"eval.env": None})  # which is finished, and so stays as it is
    assert joyride.evaluate(folder)["mean"] == 9
    assert resume(folder, steps=192, settings={"eval.env.kwargs.length": 2}).best_eval_score == 2
    assert [mean for mean, _ in means(folder)] == [9, 9, 2]
    runs, _ = load_runs([tmp_path], "evaluation")
    assert {each.path.name: each.curve.values.tolist() for each in runs} == {"before": [9, 9], "after": [2]}
    assert all("eval.env.kwargs.length=" in name for name in grouped(each.saved for each in runs))
    assert protocol.table({"": runs})["conditions in evaluation"] == ["kwargs.length=2 / kwargs.length=9"]


def test_another_id_and_wrappers_are_the_users_code(tmp_path):
    wrappers = [functools.partial(affine, times=2), "gymnasium.wrappers:RecordEpisodeStatistics"]
    other = {"eval.env.id": CORRIDOR, "eval.env.kwargs": {"length": 3, "widths": [4]}, "eval.env.wrappers": wrappers}
    assert train(tmp_path, "CartPole-v1", "a2c", TINY | other, steps=64).best_eval_score == 6
    assert "tests.envs.configurable" in (tmp_path / "provenance.json").read_text()
    with pytest.raises(joyride.InputError, match=f"needs the environment '{CORRIDOR}' and the wrapper"):
        joyride.evaluate(tmp_path / "best.safetensors")
    assert joyride.evaluate(tmp_path / "best.safetensors", allow_import=True)["mean"] == 6


def test_settings_are_read_as_those_of_env_and_stored():
    given = read_assignments(["eval.env.id=ALE/SpaceInvaders-v5", "eval.env.max_episode_frames=2k"])
    config = config_of("pong", given, "ppo")
    assert config.eval.env == {"id": "space_invaders", "sticky": 0.25, "max_episode_frames": 2000}
    assert (config.eval_env.id, config.env.sticky) == ("space_invaders", 0)
    assert layers.build([layers.Layer.of("stored", layers.to_values(config), False)]) == config
    emptied = config_of("CartPole-v1", {"env.kwargs.max_episode_steps": 3, "eval.env.kwargs": {}})
    assert layers.build([layers.Layer.of("stored", layers.to_values(emptied), False)]).eval_env.kwargs == {}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("pong", {"eval.env.stiky": 0.1}, "unknown key 'eval.env.stiky'; did you mean 'eval.env.sticky'"),
        ("pong", {"eval.env.sticky": 2}, "--set: eval.env.sticky = 2: should be less than 1"),
        ("pong", {"eval.env": 2}, "eval.env is a table"),
        ("pong", {"eval.env.mode": 7}, "eval.env.mode = 7 is no mode of pong"),
        ("pong", {"eval.env.stack": 2}, "eval.env.stack cannot be set"),
        ("pong", {"eval.env.life_loss": False}, "matters only in training"),
        ("pong", {"eval.env.id": "breakout"}, "has to keep the spaces.*one of 6.*one of 4"),
        ("pong", {"eval.env.id": "CartPole-v1"}, "CartPole-v1 is a Gymnasium environment"),
        ("pong", {"eval.env.max_episode_frames": 9}, "eval.env.max_episode_frames leaves no room"),
        ("CartPole-v1", {"eval.env.sticky": 0.1}, "eval.env.sticky would be ignored"),
        ("CartPole-v1", {"eval.env.kwargs.lenght": 1}, "check eval.env.kwargs"),
        (CORRIDOR, TRAINED | {"eval.env.kwargs.widths": [3]}, "has to keep the spaces"),
    ],
)
def test_a_wrong_setting_is_refused_at_the_start(env, settings, message):
    with pytest.raises(joyride.InputError, match=message):
        config_of(env, settings)


def test_an_environment_that_training_would_refuse_is_refused(tmp_path):
    with pytest.raises(joyride.InputError, match=r"eval\.env: CartPole-v1 is wrapped in NormalizeObservation"):
        train(tmp_path, "CartPole-v1", "a2c", TINY | {"eval.env.wrappers": "gymnasium.wrappers:NormalizeObservation"})


def test_other_conditions_are_not_held_against_published_scores(tmp_path):
    assert PublishedRange.of(run_info(config_of("pong", {}, "der"))).episodes == "evaluation"
    assert not PublishedRange.of(run_info(config_of("pong", {"eval.env.noop_max": 0}, "der")))

    harder = {"eval.env.difficulty": 1, "eval.env.max_episode_frames": 80, "eval.episodes": 1, "log.clips": False}
    train(tmp_path, "pong", "ppo", TINY | SMALL_IMAGES | harder, steps=64)
    assert lines(tmp_path / "evaluations.jsonl")[0]["human_normalized"] is None
    for kind, is_standard in (("training", True), ("evaluation", False)):
        (run,), _ = load_runs([tmp_path], kind)
        assert run.has_reference == bool(published_curves(run.saved, kind)) == is_standard


def test_a_sweep_has_a_run_for_each_condition_where_it_applies(tmp_path):
    runs = plan(["pong", "CartPole-v1"], ["ppo"], {"eval.env.sticky": [0, 0.5]}, [0], tmp_path, [], {}, {})
    assert {run.name: run.config.eval.env for run in runs} == {
        "pong-ppo-eval.env.sticky=0.0-seed0": {"sticky": 0},
        "pong-ppo-eval.env.sticky=0.5-seed0": {"sticky": 0.5},
        "CartPole-v1-ppo-seed0": {},
    }
