from types import SimpleNamespace

import numpy as np
import pytest
import torch

from joyride import InputError
from joyride.core.experience import Weights
from joyride.core.protocols import PolicyContext, Progress
from joyride.core.spaces import Spaces
from joyride.networks.noisy import draw_noise, set_noise
from joyride.networks.normalization import NormalizedPixels
from joyride.networks.weights import Agent, borrow_weights, export_weights, load_weights
from joyride.runtime.roles import build_network
from tests.making import config_for, first_inputs, inference_of

PONG, VECTORS = Spaces((1, 84, 84), 4, 6), Spaces((4,), 1, 3)
NATURE = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("ppo", NATURE + 3137 * 512 + 513 * 7),
        ("dqn", NATURE + 3137 * 512 + 513 * 6),
        ("rainbow", NATURE + 2 * (2 * 3137 * 512 + 513 * 7 * 51)),
    ],
)
def test_parameter_counts(preset, count):
    assert sum(p.numel() for p in build_network(config_for("pong", preset), PONG).parameters()) == count


def test_initial_weights_follow_the_seed_and_leave_the_global_generator_alone():
    before = torch.get_rng_state()
    networks = [build_network(config_for("CartPole-v1", None, {"seed": seed}), VECTORS, True) for seed in (0, 0, 1)]
    first, again, other = (Weights(0, export_weights(network)).sha256() for network in networks)
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)
    head = networks[0].policy_head.weight
    torch.testing.assert_close(head @ head.T, 0.01**2 * torch.eye(3))


def test_an_image_too_small_for_the_encoder_is_refused():
    with pytest.raises(InputError, match="too small for the nature encoder"):
        build_network(config_for("pong", "ppo"), Spaces((1, 20, 20), 4, 6))


def test_pixel_statistics_are_those_of_all_frames_seen_and_travel_with_the_weights():
    frames = np.random.default_rng(0).integers(256, size=(100, 3, 2, 2), dtype=np.uint8)
    frames[:, 0, 0, 0] = 7
    inputs, copy = (NormalizedPixels(Spaces((3, 2, 2), 2, 1)) for _ in range(2))
    for part in np.split(frames, [3, 40]):
        inputs.update(torch.tensor(part))
    copy.load_state_dict(inputs.state_dict())
    observations = frames[:4].reshape(2, 2, 3, 2, 2).copy()
    observations[0, :, 0, 0, 0] = 15, 255
    expected = ((observations - frames.mean(0)) / frames.std(0).clip(min=4)).clip(-5, 5).reshape(2, 6, 2, 2)
    np.testing.assert_allclose(copy(torch.tensor(observations).flatten(1, 2).float()), expected, atol=1e-5)


def test_a_noisy_layer_equals_one_with_perturbed_weights():
    network = build_network(config_for("CartPole-v1", "dqn", {"algo.noisy": True, "net.hidden": 3}), VECTORS)
    layer, inputs = network.hidden[0], torch.rand(5, 4)
    set_noise(network.noisy_layers, draw_noise(network.noisy_layers, np.random.default_rng(0)))
    normal = torch.tensor(np.random.default_rng(0).standard_normal(7, dtype=np.float32))
    noise_in, noise_out = (normal.sign() * normal.abs().sqrt()).split([4, 3])
    weight, bias = layer.weight + 0.25 * torch.outer(noise_out, noise_in), layer.bias + 0.25 * noise_out
    torch.testing.assert_close(layer(inputs), inputs @ weight.T + bias)


@torch.no_grad()
def test_dueling_values_average_to_the_state_value():
    network = build_network(config_for("CartPole-v1", "dqn", {"algo.dueling": True}), VECTORS)
    observations = torch.rand(5, 1, 4)
    torch.testing.assert_close(
        network(observations).mean(1), network.value_head(network.hidden(observations[:, 0]))[:, 0]
    )


@torch.no_grad()
def test_noise_is_fresh_at_each_step_and_off_in_evaluation_unless_asked():
    def actions(given, evaluates):
        config = config_for("CartPole-v1", "rainbow", {"eval.epsilon": 0} | given)
        policy = inference_of(config, build_network(config, VECTORS), 1, config.eval if evaluates else None)
        return {policy(first_inputs(np.ones((1, 1, 4), np.float32), step)).actions[0] for step in range(50)}

    assert len(actions({}, evaluates=False)) > 1
    assert len(actions({}, evaluates=True)) == 1
    assert len(actions({"eval.noisy": True}, evaluates=True)) > 1


@torch.no_grad()
@pytest.mark.parametrize(
    ("preset", "head", "given", "expected"),
    [("ppo", "policy_head", {}, [0.1, 0.2, 0.7]), ("dqn", "action_head", {"algo.epsilon": 0.3}, [0.1, 0.1, 0.8])],
)
def test_actions_are_drawn_with_the_right_probabilities(preset, head, given, expected):
    config = config_for("CartPole-v1", preset, {"net.hidden": 2, "env.count": 20_000} | given)
    network = build_network(config, VECTORS)
    getattr(network, head).weight.zero_()
    getattr(network, head).bias.copy_(torch.tensor([0.1, 0.2, 0.7]).log())
    output = inference_of(config, network, 20_000)(first_inputs(np.zeros((20_000, 1, 4), np.float32)))
    np.testing.assert_allclose(np.bincount(output.actions) / 20_000, expected, atol=0.01)


@pytest.mark.parametrize(("factor", "explores"), [(1 - 1e-7, True), (1 + 1e-7, False)])
def test_per_actor_epsilons_are_those_of_ape_x(factor, explores):
    """Each environment draws a number just below or just above the paper's ε."""
    config = config_for("CartPole-v1", "dqn", {"algo.per_actor_epsilon": 7, "env.count": 8})
    draws = factor * 0.4 ** np.arange(5, 9)
    rng = SimpleNamespace(random=lambda _: draws, integers=np.random.default_rng(0).integers)
    policy = config.algo.policy(build_network(config, VECTORS), PolicyContext(VECTORS, rng, range(4, 8), 8, None))
    assert policy.explore(None, Progress(0, config.steps))[0].tolist() == [explores] * 4


def test_borrowed_weights_act_as_loaded_ones_wherever_they_lie_and_are_never_written_to(tmp_path):
    configs = [config_for("pong", "a2c", {"seed": seed}) for seed in range(3)]
    borrower, loader = (build_network(configs[0], PONG) for _ in range(2))
    images = torch.tensor(np.random.default_rng(0).integers(256, size=(4, 4, 1, 84, 84), dtype=np.uint8))
    for config, offset in zip(configs, (0, 4, 64), strict=True):
        weights, mapped = export_weights(build_network(config, PONG)), {}
        for name, array in weights.items():  # writing to a read-only mapping would crash
            (path := tmp_path / f"{offset}{name}").write_bytes(bytes(offset) + array.tobytes())
            mapped[name] = np.memmap(path, array.dtype, "r", offset, array.shape)
        borrow_weights(Agent(borrower), mapped)
        load_weights(loader, weights)
        assert torch.equal(borrower(images)[1], loader(images)[1])
        assert (borrower.hidden[0].weight.data_ptr() == mapped["hidden.0.weight"].ctypes.data) == (offset != 4)
