import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from joyride import InputError
from joyride.core import codec
from joyride.envs.catalog import look_up
from joyride.envs.environment import EnvironmentFailure
from joyride.envs.spaces.adapter import Adapter
from joyride.envs.spaces.raw_spaces import describe
from tests.making import always, config_for, environment, group_of


@pytest.mark.parametrize(
    ("name", "env_id", "kind"),
    [
        ("pong", "pong", "atari"),
        ("Pong", "pong", "atari"),
        ("SpaceInvaders", "space_invaders", "atari"),
        ("space_invaders", "space_invaders", "atari"),
        ("ale_py:ALE/MsPacman-v5", "ms_pacman", "atari"),
        ("CartPole-v1", "CartPole-v1", "vector"),
        ("tests.toys:TestCounter-v0", "tests.toys:TestCounter-v0", "vector"),
        ("tests.toys:Catch", "tests.toys:Catch", "image"),
    ],
)
def test_names(name, env_id, kind):
    simulator = look_up(name)
    assert (simulator.id, simulator.implied["env.kind"]) == (env_id, kind)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pnog", "did you mean 'pong'"),
        ("Cartpole-v1", "did you mean 'CartPole-v1'"),
        ("HalfCheetah", "did you mean 'HalfCheetah-v5'"),
        ("tests.toys:Cach", "did you mean 'Catch'"),
        ("nowhere:make", "no module 'nowhere'"),
        ("my_env/a.py:make", "not a module name"),
        ("builtins:dict", "returned a dict, not a Gymnasium environment"),
        ("tests.toys:TwoHands", "has to be discrete, or one Box"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        look_up(name)


def test_a_mujoco_task_says_what_to_install(monkeypatch):
    for module in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match=r"HalfCheetah-v5: MuJoCo is not installed.*pip install .*\[mujoco\]"):
        look_up("HalfCheetah-v5")


def test_no_transition_spans_a_reset():
    rollout, episodes = group_of(config_for("tests.toys:Counter", None, {"env.count": 1})).collect(always(0), 4)
    pairs = zip(rollout.frames[rollout.index].ravel(), rollout.frames[rollout.next_index].ravel(), strict=True)
    assert list(pairs) == [(0, 1), (1, 2), (0, 1), (1, 2)]
    assert [(episode.agent_steps, episode.score, episode.length) for episode in episodes] == [(2, 2, 2), (4, 2, 2)]


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "tests.toys:Catch", "tests.toys:Mirror"]
)
def test_a_restored_group_goes_on_identically(name):
    config = config_for(name)
    original, copy = group_of(config), group_of(config, seed=1)
    original.collect(always(1), 15)
    assert copy.load_state_dict(codec.decode(codec.encode(original.state_dict()))) == []
    (expected, episodes), (rollout, same_episodes) = (group.collect(always(1), 30) for group in (original, copy))
    np.testing.assert_array_equal(rollout.frames[rollout.index], expected.frames[expected.index])
    assert episodes == same_episodes != []


def test_an_environment_that_does_not_repeat_itself_restarts_its_episode():
    config = config_for("tests.toys:Unrepeatable", None, {"env.count": 1})
    original, copy = group_of(config), group_of(config)
    original.collect(always(0), 7)
    assert copy.load_state_dict(original.state_dict()) == [0]
    assert (copy.state_dict()["scores"], copy.state_dict()["lengths"]) == ([0], [0])
    assert copy.state_dict()["observations"].ravel() == [0]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)toys.py.*ZeroDivisionError: the simulator broke"),
        ("nan", "an observation holds NaN"),
        ("shape", r"shape \(3,\), but its space says \(4,\)"),
        ("nan reward", "a reward is nan"),
    ],
)
def test_a_broken_environment_is_named_with_the_cause(tmp_path, monkeypatch, fault, message):
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    (tmp_path / "fault").write_text(fault)
    faulty = environment("tests.toys:Faulty")
    faulty.reset()
    with pytest.raises(EnvironmentFailure, match=message):
        faulty.step(0)


def test_vectors_are_flattened_as_gymnasium_does():
    parts = {"a": spaces.Discrete(3, start=-1), "b": spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.MultiBinary(2)])}
    space = spaces.Dict(parts | {"c": spaces.MultiDiscrete([2, 3])}, seed=0)
    adapter = Adapter(config_for("CartPole-v1").env, describe(space, spaces.Discrete(2)))
    for _ in range(10):
        observation = space.sample()
        np.testing.assert_allclose(adapter.frame(observation), gymnasium.spaces.flatten(space, observation))
    assert adapter.spaces.frame_shape == (gymnasium.spaces.flatdim(space),)


@pytest.mark.parametrize("space", [spaces.Discrete(6, start=-2), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)])
def test_indices_cover_the_action_space(space):
    adapter = Adapter(config_for("CartPole-v1").env, describe(spaces.Discrete(2), space))
    actions = [adapter.action(index) for index in range(adapter.spaces.action_count)]
    assert all(action in space for action in actions)
    assert len({str(action) for action in actions}) == (8 if isinstance(space, spaces.MultiBinary) else 6)


def test_an_atari_id_that_a_user_registered_keeps_its_arguments():
    gymnasium.register("HardPong-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "difficulty": 1})
    assert look_up("HardPong-v0").factory().spec.kwargs["difficulty"] == 1


@pytest.mark.parametrize("channels", [3, 7])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_images_work_in_either_channel_order(axes, channels):
    image = np.random.default_rng(0).integers(256, size=(channels, 8, 12), dtype=np.uint8)
    raw = describe(spaces.Box(0, 255, image.transpose(axes).shape, np.uint8), spaces.Discrete(2))
    adapter = Adapter(config_for("tests.toys:Catch", None, {"env.size": (8, 12)}).env, raw)
    np.testing.assert_array_equal(adapter.frame(image.transpose(axes)), image)
