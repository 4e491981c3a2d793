"""A value reaches the run as it was written, and comes back from config.toml as it went in."""

import random

import pytest
import yaml

from joyride import InputError
from joyride.config import layers
from joyride.config.files import read_assignments, read_file
from joyride.config.layers import Layer
from joyride.sweeps import plan
from tests.making import config_for, train

PIECES = [
    *"ab09 .,=#:[]{}'\"\\\t\n\r\0\x7fé→😀\N{NO-BREAK SPACE}\N{LINE SEPARATOR}\N{BYTE ORDER MARK}",
    *("\r\n", "." * 20, "a." * 20, '"""', "True", "\nx = True\n", "none", "null", "1e-4", "2024-01-01"),
]
NUMBERS = [0, 1, -1, 2**70, 0.0, -0.0, 1.0, 0.1 + 0.2, 5e-324, 1e308, float("inf"), -float("inf")]
KEYS = ["a", "none", "two words", "é", "0", "x=y", "#", "start"]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(6)))


def random_value(rng, depth=0):
    match rng.randrange(5 if depth < 3 else 3):
        case 0:
            return rng.choice([*NUMBERS, True, False, None])
        case 1 | 2:
            return random_text(rng)
        case 3:
            return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    keys = rng.sample([*KEYS, "a.b", ""], rng.randrange(4))
    return {key: random_value(rng, depth + 1) for key in keys} | {"last": 1}


def exactly(value):
    """Tells 1 from 1.0 and True, but not one order of keys from another."""
    return yaml.safe_dump(value, sort_keys=True)


def with_settings(config, settings):
    return layers.build([Layer("base", layers.to_values(config), False), Layer.of("test", settings)])


def read_back(config, folder):
    (folder / "config.toml").write_bytes(layers.to_toml(config).encode())
    return layers.build([read_file(folder / "config.toml", from_user=False)])


@pytest.mark.parametrize("preset", ["ppo", "rainbow", "r2d2"])
def test_any_config_comes_back_from_its_file(tmp_path, preset):
    base, rng = config_for("CartPole-v1", preset), random.Random(preset)
    for _ in range(25):
        kwargs = {key: random_value(rng) for key in rng.sample(KEYS, 4)}
        settings = {
            "env.kwargs": kwargs,
            "env.wrappers": [{"name": "a:b", "kwargs": {"value": random_value(rng)}}],
            "log.wandb_project": random_text(rng),
            "seed": rng.randrange(2**63),
            "stop_at_score": rng.choice([None, rng.uniform(-1e9, 1e9)]),
            "algo.lr": rng.choice([rng.random(), {"start": rng.random(), "end": 0}]),
            "net.hidden": [rng.randint(1, 99) for _ in range(rng.randrange(3))],
        }
        config = with_settings(base, settings)
        stored = read_back(config, tmp_path)
        assert stored == config
        assert exactly(stored.env.kwargs) == exactly(kwargs)
        assert exactly(layers.to_values(stored)) == exactly(layers.to_values(config))


def test_a_config_comes_back_whatever_its_size_and_only_null_is_null(tmp_path):
    kwargs = {"map": ["." * 1000] * 1100, "odds": {"none": 1}}
    config = with_settings(config_for("CartPole-v1"), {"env.kwargs": kwargs})
    assert read_back(config, tmp_path).env.kwargs == kwargs
    with pytest.raises(InputError, match=r"env\.kwargs: a table of only none = true cannot be stored"):
        with_settings(config, {"env.kwargs.odds.none": True})


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("layout.replay_servers", "[::1]:50051", ["[::1]:50051"]),
        ("layout.replay_servers", "[::1]:1,[::2]:2", ["[::1]:1", "[::2]:2"]),
        ("layout.replay_servers", "[a:1, 'b:2']", ["a:1", "b:2"]),
        ("env.info_keys", "cost[0],f'", ["cost[0]", "f'"]),
        ("env.kwargs.room", "12#3", "12#3"),
        ("env.kwargs.day", "2024-11-12", "2024-11-12"),
        ("env.kwargs.name", "", ""),
    ],
)
def test_set_keeps_every_character(key, text, value):
    config = config_for("CartPole-v1", "dqn")
    assert layers.to_values(with_settings(config, read_assignments([f"{key}={text}"])))[key] == value


def test_a_grid_splits_only_between_values():
    assert plan.read_grid(["""key="a,b",'[',it's,[1,2],he's"""]) == {"key": ["a,b", "[", "it's", [1, 2], "he's"]}


@pytest.mark.parametrize(
    ("grid", "seeds"),
    [({f"env.kwargs.a{i}": range(10) for i in range(12)}, [0]), ({"steps": range(10**15)}, [0]), ({}, range(10**15))],
)
def test_a_huge_sweep_is_refused_before_it_is_listed(tmp_path, grid, seeds):
    with pytest.raises(InputError, match="more than 10,000 runs"):
        plan.plan(["CartPole-v1"], [], grid, seeds, tmp_path, [], {}, {})


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"eval.episodes": 10**12}, "eval.episodes .* less than or equal to 1000000"),
        ({"net.hidden": [1] * 10**4}, "net.hidden .* at most 1024 items"),
        ({"net.recurrent": "lstm", "net.recurrent_size": 65_536}, "an LSTM of net.recurrent_size needs at least"),
    ],
)
def test_a_huge_size_is_refused_before_anything_is_built(tmp_path, monkeypatch, settings, problem):
    monkeypatch.setattr("joyride.runtime.limits.usable_memory", lambda: 10**10)
    with pytest.raises(InputError, match=problem):
        train(tmp_path, "CartPole-v1", "ppo", settings)
