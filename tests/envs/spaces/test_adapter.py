import cv2
import numpy as np
import pytest
import torch
from gymnasium import spaces

from joyride.core import codec
from joyride.envs.spaces.adapter import Adapter
from joyride.envs.spaces.raw_spaces import describe
from joyride.envs.spaces.reading import kind_of
from joyride.runtime.roles import build_network
from tests.making import always, config_for, group_of

HUGE = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("space", "chosen", "expected"),
    [
        (spaces.Box(np.float32([0, -3]), np.float32([10, 1])), [0, 0.5], [5, 0]),
        (spaces.Box(np.float32([0, -3]), np.float32([10, 1])), [7, -7], [10, -3]),
        (spaces.Box(np.float32([-np.inf, 0, -HUGE]), np.float32([np.inf, np.inf, HUGE])), [-7, -7, 7], [-7, 0, 7]),
        (spaces.Box(np.float32([5, -np.inf, -3]), np.float32([np.inf, -2, np.inf])), [0, 0, 0], [6, -3, 0]),
        (spaces.Box(0.1, 0.3, (1, 2), np.float32), [-1, 1], [[0.1, 0.3]]),
        (spaces.Box(0, 10, (2,), np.int64), [0.15, 1], [6, 10]),
        (spaces.Box(0, 4, (), np.float64), [0.5], 3),
    ],
)
def test_actions_are_fitted_to_the_bounds(space, chosen, expected):
    raw = codec.decode(codec.encode(describe(spaces.Discrete(2), space)))
    action = Adapter(config_for("Pendulum-v1").env, raw).action(chosen)
    assert action in space
    np.testing.assert_allclose(action, expected, rtol=1e-6)


def test_a_group_with_box_actions_is_restored_exactly():
    config = config_for("Pendulum-v1")
    original, copy, push = group_of(config), group_of(config, seed=1), always(np.float32([0.123]))
    original.collect(push, 15)
    assert copy.load_state_dict(codec.decode(codec.encode(original.state_dict()))) == []
    np.testing.assert_array_equal(*(group.collect(push, 5)[0].frames for group in (original, copy)))


@pytest.mark.parametrize("batch", [1, 2])
def test_images_and_vectors_in_one_observation_reach_the_network_unchanged(batch):
    cameras = spaces.Tuple([spaces.Box(0, 255, (5, 7, 3), np.uint8), spaces.Box(0, 255, (5, 7), np.uint8)])
    space = spaces.Dict({"cameras": cameras, "gear": spaces.Discrete(2), "speed": spaces.Box(-9, 9, (1,))}, seed=0)
    raw, observation = describe(space, spaces.Discrete(2)), space.sample()
    assert (
        kind_of(raw["observation"], "image"),
        kind_of(describe(cameras, spaces.Discrete(2))["observation"], "image"),
    ) == (
        "mixed",
        "image",
    )
    config = config_for("tests.toys:Mirror", "ppo", {"env.size": (5, 7), "env.stack": 1, "net.encoder": "mlp"})
    adapter = Adapter(config.env, raw)
    features = build_network(config, adapter.spaces).encode(
        torch.tensor(np.stack([[adapter.frame(observation)]] * batch))
    )
    pixels = np.dstack(observation["cameras"]).ravel() / 255
    np.testing.assert_allclose(
        features[-1], [*pixels, *np.eye(2)[observation["gear"]], *observation["speed"]], rtol=1e-6
    )


def test_linear_resizing():
    image = np.random.default_rng(0).integers(256, size=(210, 160), dtype=np.uint8)
    raw = describe(spaces.Box(0, 255, (210, 160, 3), np.uint8), spaces.Discrete(2))
    frame = Adapter(config_for("pong", "a2c-rlpyt").env, raw).frame(image)
    np.testing.assert_array_equal(frame[0], cv2.resize(image, (80, 104), interpolation=cv2.INTER_LINEAR))
