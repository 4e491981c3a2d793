"""Dict observations that reach a custom encoder by key."""

import json

import numpy as np
import pytest
import torch

from joyride import InputError, Spaces, Torso
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.observations import named_parts, packed
from joyride.networks.torso import update_input_statistics
from tests.envs.choosing import House
from tests.making import config_for, train

HOUSE = "tests.envs.choosing:House"
BY_KEY = {"env.observation": "dict", "net.encoder": "tests.envs.choosing:ByKey"}


def seen_by_the_encoder(settings, count, shift=None):
    """A stack of `count` observations, and what the encoder gets of it."""
    config = config_for(HOUSE, "ppo", BY_KEY | {"env.stack": count} | settings)
    adapter, seen = EnvironmentMaker(config.env).adapter, []
    assert Spaces.from_dict(json.loads(json.dumps(adapter.spaces.to_dict()))) == adapter.spaces
    observations = [House().reset(seed=seed)[0] for seed in range(count)]
    frames = torch.tensor(np.stack([adapter.frame(observation) for observation in observations]))
    torso = Torso(config.net, adapter.spaces)
    torso.encoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    update_input_statistics(torso, frames)
    parts = named_parts(frames[None], adapter.spaces)
    assert torch.equal(packed(parts), frames[None])
    torso(parts | ({"shift": torch.tensor([shift])} if shift else {}))
    return observations, {key: inputs[0].numpy() for key, inputs in seen[0].items()}


def test_each_key_arrives_at_its_own_size_with_its_own_scale():
    observations, seen = seen_by_the_encoder({}, 2)
    expected = {
        "image": [each["image"].transpose(2, 0, 1) / 255 for each in observations],
        "map": [(each["map"][None] + 1) / 4 for each in observations],
        "rooms/floor": [np.eye(3)[each["rooms"]["floor"]] for each in observations],
        "rooms/table": [each["rooms"]["table"] for each in observations],
    }
    assert list(seen) == list(expected)
    for key, stack in expected.items():
        np.testing.assert_allclose(seen[key], np.concatenate(stack).astype(np.float32), atol=1e-6, strict=True)


def test_unscaled_planes_arrive_with_their_own_values():
    (observation,), seen = seen_by_the_encoder({"net.scale_pixels": False}, 1)
    np.testing.assert_array_equal(seen["image"], observation["image"].transpose(2, 0, 1))
    np.testing.assert_array_equal(seen["map"][0], observation["map"])


def test_each_key_has_its_own_running_statistics():
    _, seen = seen_by_the_encoder({"net.normalize_pixels": True, "net.normalize_vectors": True}, 8)
    for key in ("image", "rooms/table"):
        stack = seen[key].reshape(8, -1)
        np.testing.assert_allclose([stack.mean(0), stack.std(0) - 1], 0, atol=1e-4)


def test_drq_shifts_all_planes_and_nothing_else():
    plain, moved = (seen_by_the_encoder({}, 1, shift)[1] for shift in (None, [1, 0]))
    assert all((moved[key][:, :-1] == plain[key][:, 1:]).all() for key in ("image", "map"))
    assert (moved["rooms/table"] == plain["rooms/table"]).all()


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [(HOUSE, {"env.observation": "dict"}, "needs an encoder of your own"), ("CartPole-v1", BY_KEY, "needs a Dict")],
)
def test_reading_by_key_needs_keys_and_an_encoder_for_them(tmp_path, env, settings, problem):
    with pytest.raises(InputError, match=problem):
        train(tmp_path, env, None, settings)
