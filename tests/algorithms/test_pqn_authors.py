"""`pqn-gpu` and `hadamax` against NumPy, one pixel at a time, with the shapes and settings of their papers."""

import math

import numpy as np
import pytest
import torch

import joyride
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.runtime.roles import build_actor, build_learner, build_network
from joyride.storage.model_file import Model
from tests.algorithms.slow_networks import linear, relu
from tests.algorithms.test_pqn import slow_q_lambda
from tests.making import config_for, spaces_of, train

CATCH = "tests.toys:QuickCatch"


def windows(picture, size, stride, same_fill=None):
    """Of a picture [height, width, channels], as rows of patches. `same_fill` pads as TensorFlow's SAME does."""
    if same_fill is not None:
        missing = [max((math.ceil(side / stride) - 1) * stride + size - side, 0) for side in picture.shape[:2]]
        picture = np.pad(picture, [*((n // 2, n - n // 2) for n in missing), (0, 0)], constant_values=same_fill)
    rows, columns = (range(0, side - size + 1, stride) for side in picture.shape[:2])
    return np.array([[picture[y : y + size, x : x + size] for x in columns] for y in rows])


def normalized(weights, name, values):
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.sqrt(values.var(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def convolved(weights, name, patches):
    return np.tensordot(patches, weights[f"{name}.weight"].transpose(2, 3, 1, 0), 3) + weights[f"{name}.bias"]


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def slow_q_values(preset, weights, frames):
    x = np.concatenate(frames).transpose(1, 2, 0) / 255
    if preset == "hadamax":
        for block, (kernel, pool, stride) in enumerate([(8, 4, 4), (4, 2, 2), (3, 3, 1)]):
            patches = windows(x, kernel, 1, same_fill=0)
            left, right = (
                gelu(normalized(weights, f"{name}.1", convolved(weights, f"{name}.0", patches)))
                for name in (f"encoder.{block}.left", f"encoder.{block}.right")
            )
            x = windows(left * right, pool, stride, same_fill=-np.inf).max((2, 3))
    else:
        for layer, (kernel, stride) in zip((0, 3, 6), [(8, 4), (4, 2), (3, 1)], strict=True):
            x = convolved(weights, f"encoder.{layer}", windows(x, kernel, stride))
            x = relu(normalized(weights, f"encoder.{layer + 1}", x))
    hidden = normalized(weights, "hidden.1", linear(weights, "hidden.0", x.ravel()))
    return linear(weights, "action_head", (gelu if preset == "hadamax" else relu)(hidden))


def arrays_of(network):
    return {name: tensor.double().numpy() for name, tensor in network.state_dict().items()}


@pytest.mark.parametrize(
    ("preset", "size", "features"),
    [("pqn-gpu", [84, 84], 3136), ("hadamax", [84, 84], 7744), ("hadamax", [17, 10], 384), ("hadamax", [1, 3], 64)],
)
def test_the_network_agrees_with_a_slow_oracle(preset, size, features):
    config = config_for("pong", preset, {"env.size": size})
    network = build_network(config, spaces_of(config), initialize=True)
    assert network.hidden[0].weight.shape == (512, features)
    rng = np.random.default_rng(0)
    for parameter in network.parameters():  # so that the biases and the norms' own weights count
        if parameter.ndim == 1:
            parameter.data += torch.from_numpy(rng.normal(0, 0.3, parameter.shape))
    frames = rng.integers(256, size=(1, 4, 1, *size), dtype=np.uint8)
    expected = slow_q_values(preset, arrays_of(network), frames[0])
    np.testing.assert_allclose(network(torch.from_numpy(frames))[0].detach(), expected, atol=1e-4)


@pytest.mark.parametrize(("preset", "size"), [("pqn-gpu", 36), ("hadamax", 9)])
def test_the_loss_agrees_with_a_slow_oracle(preset, size):
    given = {"env.size": size, "env.count": 2, "algo.rollout_steps": 5, "algo.epochs": 1, "layout.device": "cpu"}
    config = config_for(CATCH, preset, given)
    environments = EnvironmentMaker(config.env)
    learner, actor = build_learner(config, environments.spaces), build_actor(config, environments)
    actor.restore({0: Journal()})
    rollout = actor.collect(0, learner.context.weights(0))[0].rollout
    weights = arrays_of(actor.agent.network)
    q_values, next_q_values = (
        np.array([[slow_q_values(preset, weights, frames) for frames in step] for step in rollout.frames[index]])
        for index in (rollout.index, rollout.next_index)
    )
    columns = rollout.rewards, 0.99 * ~rollout.terminated, next_q_values.max(2), rollout.episode_over
    errors = [
        slow_q_lambda(t, *(column[:, b] for column in columns), 0.65) - q_values[t, b, rollout.actions[t, b]]
        for t, b in np.ndindex(5, 2)
    ]
    assert learner.learn([rollout], 0)["loss"] == pytest.approx(np.mean(np.square(errors)), rel=1e-3)


def test_the_authors_schedules_and_initial_weights():
    config = config_for("pong", "hadamax")
    algo = config.algo
    assert (config.round_steps, algo.epochs, algo.minibatch_size) == (4096, 2, 128)
    assert (algo.lr.at(config.steps, config.steps), algo.epsilon.end) == (2.5e-4, 0.001)
    network = build_network(config, spaces_of(config), initialize=True)
    assert network.encoder[0].right[0].weight.std().item() == pytest.approx(math.sqrt(2 / (64 * (4 + 32))), rel=0.03)
    assert network.hidden[0].weight.std().item() == pytest.approx(math.sqrt(2 / 7744), rel=0.01)


def test_a_hadamax_model_starts_another_run(tmp_path):
    given = {"env.size": 12, "env.count": 2, "algo.rollout_steps": 4, "net.hidden": 16}
    first = train(tmp_path / "first", CATCH, "hadamax", given, steps=16)
    model = first.run_dir / "final.safetensors"
    again = train(tmp_path / "again", CATCH, "hadamax", given | {"algo.lr": 0}, steps=8, seed=1, init_from=model)
    assert again.weights_sha256 == first.weights_sha256
    other = given | {"net.encoder": "hadamax", "net.activation": "gelu", "algo.lr": 0}
    train(tmp_path / "a2c", CATCH, "a2c", other, steps=8, init_from=model, init_only=["encoder"])
    encoders = (joyride.load(tmp_path / name).network.encoder.state_dict() for name in ("first", "a2c"))
    torch.testing.assert_close(*encoders)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["pqn-gpu", "hadamax"])
def test_onnx_gives_the_q_values_of_the_slow_oracle(tmp_path, preset):
    onnxruntime = pytest.importorskip("onnxruntime")
    given = {"env.size": [37, 38], "env.stack": 1, "env.count": 2, "algo.rollout_steps": 4, "net.hidden": 16}
    train(tmp_path, CATCH, preset, given, steps=8)
    joyride.export(tmp_path, onnx=tmp_path / "model.onnx", allow_import=True)
    pictures = np.random.default_rng(0).integers(256, size=(2, 3, 37, 38), dtype=np.uint8)
    _, q_values = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"picture": pictures})
    weights = Model.load(tmp_path / "final.safetensors").weights.arrays
    np.testing.assert_allclose(q_values, [slow_q_values(preset, weights, [each]) for each in pictures], atol=1e-3)
