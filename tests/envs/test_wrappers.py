import json
from functools import partial

import gymnasium
import pytest
from PIL import Image

import joyride
from joyride import InputError
from joyride.app.api import with_custom_code
from joyride.config import layers
from joyride.config.files import read_assignments
from joyride.runtime import request
from joyride.sweeps import plan
from tests.envs.configurable import Corridor, affine, per_step
from tests.making import always, config_for, group_of, lines, resume, train

HERE, MINIGRID = "tests.envs.configurable", "minigrid:MiniGrid-Empty-5x5-v0"
IMAGE_ONLY, STATISTICS = "minigrid.wrappers:ImgObsWrapper", "gymnasium.wrappers:RecordEpisodeStatistics"
SMALL = {"algo.rollout_steps": 16, "algo.epochs": 1, "env.count": 2, "env.group_size": 1, "eval.episodes": 1}


def resolve(tmp_path, env, *flags, files=()):
    return request.to_train(env, tmp_path / "run", files, read_assignments(flags), {}).config


@pytest.mark.parametrize(
    ("wrappers", "reward", "score"),
    [
        ([partial(affine, plus=1), partial(affine, times=3)], 6, 2),
        ([partial(affine, times=3), STATISTICS, partial(affine, plus=1)], 4, 6),
        ([per_step], 0.5, 2),
    ],
)
def test_wrappers_apply_innermost_first_and_scores_stay_raw(wrappers, reward, score):
    config = config_for(f"{HERE}:Corridor", None, {"env.kwargs.length": 2, "env.wrappers": wrappers, "env.count": 1})
    rollout, episodes = group_of(config).collect(always(0), 4)
    assert (set(rollout.rewards.flat), [episode.score for episode in episodes]) == ({reward}, [score] * 2)


def test_every_form_gives_the_same_wrappers_and_is_stored(tmp_path):
    stored = [f"{HERE}:affine", {"name": f"{HERE}:affine", "kwargs": {"times": 2, "plus": None}}]
    yaml, toml = tmp_path / "a.yaml", tmp_path / "a.toml"
    yaml.write_text(f"env.wrappers:\n- {HERE}:affine\n- name: {HERE}:affine\n  kwargs: {{times: 2, plus: null}}")
    config = config_for("CartPole-v1", None, {"env.wrappers": [affine, partial(affine, times=2, plus=None)]})
    toml.write_text(layers.to_toml(config))
    for each in (
        config,
        resolve(tmp_path, "CartPole-v1", files=[yaml]),
        resolve(tmp_path, "CartPole-v1", files=[toml]),
    ):
        assert layers.to_values(each)["env.wrappers"] == stored
    assert not resolve(tmp_path, "CartPole-v1", "env.wrappers=none", files=[toml]).env.wrappers


@pytest.mark.parametrize(
    ("env", "flags", "message"),
    [
        ("MiniGrid-Nowhere-v0", [], "write minigrid:MiniGrid-Nowhere-v0"),
        ("Nowhere-v0", [], "as module:Nowhere-v0"),
        (MINIGRID, [], r"observation\['mission'\] has a MissionSpace space.*env.wrappers"),
        (MINIGRID, ["env.kwargs.sise=6"], "unexpected keyword argument 'sise'; check env.kwargs"),
        (f"{HERE}:Corridor", ["env.kwargs.lenght=1"], "env.kwargs.lenght: .* did you mean 'length'"),
        (f"{HERE}:Corridor", [], "missing .* 'length'; check env.kwargs"),
        ("CartPole-v1", ["env.wrappers=TimeLimit"], "--set: env.wrappers.*should be an import path"),
        ("CartPole-v1", ["env.wrappers=minigrid.wrappers:ImgObsWraper"], "did you mean 'ImgObsWrapper'"),
        ("CartPole-v1", ["env.wrappers=gymnasium.wrappers:TimeLimit"], "'max_episode_steps'; check env.wrappers"),
        ("CartPole-v1", ['env.wrappers=[{name="a:b", kwarg={}}]'], "did you mean 'kwargs'"),
        ("CartPole-v1", ["env.wrappers=builtins:repr"], "the wrapper builtins:repr returned a str"),
        ("pong", ["env.kwargs.mode=1"], "such as env.mode"),
        ("ALE/Pong-v5", ["env.wrappers=gymnasium.wrappers:TimeLimit"], "'max_episode_steps'; check env.wrappers"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, env, flags, message):
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, env, *flags)


def test_a_sweep_inspects_the_spaces_of_each_point(tmp_path):
    flat = "gymnasium.wrappers:FlattenObservation"
    grid = [f'env.wrappers=["{IMAGE_ONLY}"],["{IMAGE_ONLY}","{flat}"]', "env.kwargs={size=5,max_steps=9},{size=6}"]
    runs = plan.plan([MINIGRID], [], plan.read_grid(grid), [0], tmp_path, [], {}, {})
    assert [(run.config.preset, run.config.env.kwargs) for run in runs] == [
        (preset, kwargs)
        for preset in ("ppo-grid", "ppo-vector")
        for kwargs in ({"size": 5, "max_steps": 9}, {"size": 6})
    ]


def test_a_partial_and_wrappers_are_stored_with_the_run_and_need_consent(tmp_path):
    settings = SMALL | {"env.wrappers": [partial(affine, times=2), "gymnasium.wrappers:FlattenObservation"]}
    env, run = partial(Corridor, length=3, widths=[1, 2]), tmp_path / "run"
    whole = train(tmp_path / "whole", env, None, settings, steps=96)
    train(run, env, None, settings, steps=32)
    resume(run, steps=64)
    assert train(run, f"{HERE}:Corridor", steps=96).weights_sha256 == whole.weights_sha256
    with pytest.raises(InputError, match=r"other hyperparameters: env\.wrappers"):
        resume(run, settings={"env.wrappers": []})
    assert joyride.evaluate(run)["mean"] == 3
    assert joyride.evaluate(run, settings={"env.kwargs.length": 5})["mean"] == 5
    assert joyride.evaluate(run, env=partial(Corridor, length=4))["mean"] == 4
    with pytest.raises(InputError, match=f"needs the wrapper '{HERE}:affine'"):
        joyride.evaluate(run / "final.safetensors", env=Corridor)
    joyride.load(run / "final.safetensors")


def test_a_wrapper_is_custom_code_of_the_run(tmp_path):
    train(tmp_path, "CartPole-v1", None, SMALL | {"env.wrappers": affine}, steps=32)
    assert HERE in json.loads((tmp_path / "provenance.json").read_text())[0]["code"]
    with pytest.raises(InputError, match="--allow-import"):
        joyride.evaluate(tmp_path / "final.safetensors")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (partial(gymnasium.make, "CartPole-v1"), {}, "give it by keyword"),
        (partial(lambda length: None, length=1), {}, "at the top level of a file"),
        (partial(Corridor, length=len), {}, "env.kwargs.length: .* cannot be stored"),
        (partial(Corridor, length=1), {"env": {"kwargs": {"length": 2}}}, "env.kwargs.length is given both"),
    ],
)
def test_a_partial_that_cannot_be_stored_is_refused(tmp_path, env, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, env, None, settings)


def test_the_keywords_of_an_encoder_and_a_loss_become_settings():
    assert with_custom_code({}, partial(Corridor, length=1), partial(affine, plus=2), None) == {
        "net.encoder": f"{HERE}:Corridor",
        "net.encoder_kwargs.length": 1,
        "algo.custom_loss": f"{HERE}:affine",
        "algo.loss_kwargs.plus": 2,
    }


@pytest.mark.slow
def test_minigrid_is_learned_on_remote_actors_as_in_one_process_and_is_played(tmp_path):
    settings = {"env.wrappers": [IMAGE_ONLY]}
    results = [train(tmp_path / str(n), MINIGRID, None, settings, steps="12k", actors=n) for n in (0, 2)]
    assert results[0].weights_sha256 == results[1].weights_sha256
    assert joyride.evaluate(tmp_path / "0")["mean"] > 0.8  # random play gets 0.2
    with Image.open(joyride.play(tmp_path / "0", tmp_path / "a.gif")) as video:
        assert video.size == (320, 320)


@pytest.mark.slow
def test_minatar_needs_no_file_and_its_video_is_not_black(tmp_path):
    train(tmp_path, "minatar:MinAtar/Breakout-v1", None, SMALL | {"env.kwargs.sticky_action_prob": 0}, steps=64)
    assert lines(tmp_path / "episodes.jsonl")
    with Image.open(joyride.play(tmp_path, tmp_path / "a.gif", max_steps=2)) as video:
        assert video.convert("L").getextrema()[1] > 100
