"""Properties that hold for any Gymnasium space, on seeded random ones."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces

from joyride.core.sections import NetConfig
from joyride.core.spaces import Spaces
from joyride.envs.config import EnvConfig
from joyride.envs.spaces import reading
from joyride.envs.spaces.adapter import Adapter
from joyride.envs.spaces.raw_spaces import describe
from joyride.networks.observations import named_parts, packed
from joyride.networks.torso import Torso

BOUNDS = {
    bool: [(0, 1)],
    np.uint8: [(0, 1), (3, 9), (0, 255)],
    np.int8: [(-1, 1), (0, 5)],
    np.uint16: [(0, 4000)],
    np.int64: [(0, 2), (-500, 500)],
    np.float16: [(-1, 1)],
    np.float32: [(0, 1), (0, 255), (-np.inf, np.inf), (0, np.inf)],
    np.float64: [(0.1, 0.3), (-1e6, 1e6)],
}
PLANES = [(5, 5), (6, 9), (7, 7, 3), (3, 7, 7), (5, 5, 12), (12, 5, 5), (2, 6, 8), (8, 6, 2)]
OTHERS = [(), (1,), (4,), (2, 3), (2, 2, 2, 2)]
INTEGERS = [np.int8, np.uint8, np.int32, np.int64]
SEEDS = range(300)


def pick(rng, options):
    return options[rng.integers(len(options))]


def box(rng, shapes):
    dtype = pick(rng, list(BOUNDS))
    return spaces.Box(*pick(rng, BOUNDS[dtype]), pick(rng, shapes), dtype)


def discrete(rng):
    shape, dtype = pick(rng, [(1,), (3,), (2, 2)]), pick(rng, INTEGERS)
    starts = rng.integers(0 if dtype is np.uint8 else -3, 4, shape)
    counts = rng.integers(1, 4, shape)
    one = spaces.Discrete(int(counts.max()), start=int(starts.min()), dtype=dtype)
    return pick(rng, [one, spaces.MultiDiscrete(counts, dtype, start=starts), spaces.MultiBinary(shape)])


def observation_space(rng, depth=2):
    if depth and rng.random() < 0.4:
        parts = [observation_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
        return pick(rng, [spaces.Tuple(parts), spaces.Dict(dict(zip("abc", parts, strict=False)))])
    return pick(rng, [box(rng, PLANES), box(rng, PLANES), box(rng, OTHERS), discrete(rng), spaces.MultiBinary([5, 5])])


def adapter_of(observations, actions=None, observation="auto"):
    """As a loaded model has it, with the spaces read back from JSON."""
    raw = json.loads(json.dumps(describe(observations, spaces.Discrete(2) if actions is None else actions)))
    chosen = reading.chosen(raw["observation"], {"env.observation": observation})
    return Adapter(EnvConfig(id="x", kind=chosen["env.kind"], observation=chosen["env.observation"], stack=1), raw)


def sample(space, seed):
    space.seed(seed)
    return space.sample()


def test_any_observation_reaches_the_network_with_all_its_values():
    readings = set()
    for seed in SEEDS:
        space = observation_space(np.random.default_rng(seed))
        adapter, observation = adapter_of(space), sample(space, seed)
        frame, ours = adapter.frame(observation), adapter.spaces
        assert (frame.shape, frame.dtype) == (ours.frame_shape, ours.frame_dtype), space
        assert Spaces.from_dict(json.loads(json.dumps(ours.to_dict()))) == ours
        frames = torch.tensor(frame)[None, None]
        parts = named_parts(frames, ours)
        assert torch.equal(packed(parts), frames), space

        given = spaces.flatten(space, observation).astype(np.float32)
        arrived = torch.cat([part.flatten().float() for part in parts.values()]).numpy()
        values, counts = np.unique(given, return_counts=True)
        assert ((arrived[:, None] == values).sum(0) >= counts).all(), space
        assert Torso(NetConfig(encoder="grid" if ours.grid_bounds else "mlp", hidden=()), ours)(frames).isfinite().all()
        readings.add((tuple(parts), ours.image_dtype))
    assert len(readings) == 5


def test_any_grid_keeps_its_layout_and_is_scaled_by_its_bounds():
    for seed in SEEDS:
        space = box(np.random.default_rng(seed), PLANES)
        adapter, observation = adapter_of(space, observation="grid"), sample(space, seed)
        low, high = (float(space.low.min()), float(space.high.max())) if space.is_bounded() else (0, 1)
        expected = np.atleast_3d((observation.astype(float) - low) / (high - low))
        if space.shape in [(3, 7, 7), (12, 5, 5), (2, 6, 8)]:
            expected = expected.transpose(1, 2, 0)
        assert adapter.spaces.image_shape == (expected.shape[2], *expected.shape[:2]), space
        torso = Torso(NetConfig(encoder="mlp", hidden=()), adapter.spaces)
        seen = torso(torch.tensor(adapter.frame(observation))[None, None])
        np.testing.assert_allclose(seen[0], expected.ravel(), atol=1e-5, err_msg=str(space))


def test_any_action_lies_in_its_space_with_its_dtype_and_shape():
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        space = pick(rng, [box(rng, OTHERS), discrete(rng)])
        adapter = adapter_of(spaces.Discrete(2), space)
        count = adapter.spaces.action_count
        chosen = (3 * rng.normal(size=(5, count))).tolist() if adapter.spaces.continuous else range(count)
        for action in map(adapter.action, chosen):
            assert action in space, space
            assert isinstance(space, spaces.Discrete) or (action.dtype, action.shape) == (space.dtype, space.shape)


@pytest.mark.parametrize("spoil", [lambda x: x * np.nan, lambda x: x + 1e39, lambda x: x[None], lambda x: x + 1j, str])
def test_no_space_takes_what_our_types_cannot_hold(spoil):
    for seed in SEEDS[:50]:
        rng = np.random.default_rng(seed)
        space = pick(rng, [box(rng, PLANES + OTHERS), discrete(rng)])
        adapter = adapter_of(spaces.Dict({"part": space}))
        with pytest.raises(ValueError, match=r"observation\['part'\]"):
            adapter.frame({"part": spoil(np.asarray(sample(space, seed), np.float64))})
