import math
import re

import numpy as np
import pytest

from joyride import InputError
from joyride.config import layers
from joyride.config.files import read_assignments
from joyride.runtime import request
from joyride.storage.model_file import Model
from joyride.sweeps import plan
from tests.making import config_for, resume, train

ANY = "tests.envs.configurable:with_any_keywords"
KWARGS = {"size": 8, "rate": 1e-4, "map": "4x4", "id": "7", "wet": False, "goal": None, "top": math.inf}
KWARGS |= {"shape": [2, 3.0], "reward": {"win": 1, "by": {"a.b": 2}}}
TOML = """[env.kwargs]
size = 8
rate = 1e-4
map = "4x4"
id = "7"
wet = false
goal = {none = true}
top = inf
shape = [2, 3.0]
reward = {win = 1, by = {"a.b" = 2}}
"""
YAML = """env:
  kind: vector
  kwargs: {size: 8, rate: 1e-4, map: 4x4, id: "7", wet: no, goal: null, top: .inf, shape: [2, 3.0]}
env.kwargs.reward:
  win: 1
  by: {a.b: 2}
"""
FLAGS = ["size=8", "rate=1e-4", "map=4x4", 'id="7"', "wet=False", "goal=none", "top=inf", "shape=(2, 3.0)"]
FLAGS += ["reward.win=1", 'reward.by={"a.b" = 2}']


def resolve(tmp_path, files=None, flags=()):
    for name, text in (files or {}).items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in files or {}]
    return request.to_train(ANY, tmp_path / "run", paths, read_assignments(flags), {}).config


def test_every_way_to_give_keywords_gives_the_same_values_and_types(tmp_path):
    configs = [
        resolve(tmp_path, {"a.toml": TOML}),
        resolve(tmp_path, {"a.yaml": YAML}),
        resolve(tmp_path, flags=[f"env.kwargs.{flag}" for flag in FLAGS]),
        config_for(ANY, None, {"env.kwargs": KWARGS | {"size": np.int64(8), "shape": (2, 3.0)}}),
        config_for(ANY, None, {"env": {"kwargs": KWARGS}}),
    ]
    configs.append(resolve(tmp_path, {"b.toml": layers.to_toml(configs[0])}))
    assert [repr(config.env.kwargs) for config in configs[:-1]] == [repr(KWARGS)] * 5
    assert configs[-1] == configs[0]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["env.kwargs.a=5"], {"a": 5, "b": {"c": 2, "d": 3}}),
        (["env.kwargs={e = 4}"], {"a": 1, "b": {"c": 2, "d": 3}, "e": 4}),
        (["env.kwargs.b.c=5"], {"a": 1, "b": {"c": 5, "d": 3}}),
        (["env.kwargs.b=5", "env.kwargs.a.e=6"], {"a": {"e": 6}, "b": 5}),
        (["env.kwargs.b={}"], {"a": 1, "b": {}}),
        (["env.kwargs={}"], {}),
        (["env.kwargs=none"], {}),
    ],
)
def test_a_later_layer_replaces_only_the_entries_that_it_names(tmp_path, flags, expected):
    assert resolve(tmp_path, {"a.toml": "env.kwargs = {a = 1, b = {c = 2, d = 3}}"}, flags).env.kwargs == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env.kwargs.f": len}, "env.kwargs.f: a value of type builtin_function_or_method cannot be stored"),
        ({"env.kwargs": {"a": {"b": [np.zeros(2)]}}}, "test: env.kwargs.a: a value of type ndarray"),
        ({"env.kwargs.a": {1: 2}}, "env.kwargs.a: a table's keys should be text"),
        ({"env.kwargs.a": math.nan}, "should not be NaN"),
        ({"env.kwargs": 3}, "env.kwargs = 3: should be a valid dictionary"),
        ({"env.kwargs.": 3}, "lacks a name"),
        ({"env.kwargs": {"a": 1}, "env.kwargs.a": 2}, "duplicate key env.kwargs.a"),
        (read_assignments(["env.kwargs.a=[b,c]"]), "text in one needs quotes"),
        (read_assignments(["env.kwargs.a=1,000"]), "is ambiguous"),
        (read_assignments(["env.kwargs.a='b' 'c'"]), "is not quoted as TOML"),
    ],
)
def test_what_cannot_be_stored_is_refused(given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config_for(ANY, None, given)


def test_yamls_merge_keys_and_tags_have_their_meaning(tmp_path):
    text = """env.kwargs:
  easy: &easy {pay: 1e-2, size: 3}
  hard: {<<: *easy, size: 9}
  <<: {word: !!str no, digits: !!str 1e5, real: !!float 1, table: {"0": 5}}
"""
    expected = {"word": "no", "digits": "1e5", "real": 1.0, "table": {"0": 5}}
    expected |= {"easy": {"pay": 0.01, "size": 3}, "hard": {"pay": 0.01, "size": 9}}
    assert repr(resolve(tmp_path, {"a.yaml": text}).env.kwargs) == repr(expected)


@pytest.mark.parametrize("text", ["1)#", "1} #", "1 # one", "(1)", "007", "a,b"])
def test_text_that_is_no_whole_literal_arrives_as_typed(tmp_path, text):
    assert resolve(tmp_path, flags=[f"env.kwargs.a={text}"]).env.kwargs == {"a": text}


def test_a_grid_refuses_a_comma_within_a_number():
    with pytest.raises(InputError, match="write each number without them"):
        plan.read_grid(["replay.capacity=10,000"])
    assert plan.read_grid(["a=0,100,0.001"]) == {"a": [0, 100, 0.001]}


def test_a_grid_names_its_runs_by_their_keywords(tmp_path):
    grid = plan.read_grid(["env.kwargs.a=1,2", "env.kwargs.b={c=true}"])
    runs = plan.plan([ANY], [], grid, [0], tmp_path, [], {"env.kwargs.d": "x"}, {})
    assert [run.config.env.kwargs for run in runs] == [{"a": a, "b": {"c": True}, "d": "x"} for a in (1, 2)]
    assert "env.kwargs.a=2-env.kwargs.b.c=true" in runs[1].folder.name.lower()


def test_keywords_are_stored_and_a_resume_may_not_change_them(tmp_path):
    kwargs = {"sutton_barto_reward": True}
    train(tmp_path, "CartPole-v1", "a2c", {"env.kwargs": kwargs, "net.hidden": 8}, steps=40)
    resume(tmp_path, steps=80)
    assert Model.load(tmp_path).config.env.kwargs == kwargs
    for given, message in [("sutton_barto_reward=1", "is True, not 1"), ("render_mode=none", "is unset, not None")]:
        with pytest.raises(InputError, match=message):
            request.to_resume(tmp_path, read_assignments([f"env.kwargs.{given}"]), {})
