import os
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import joyride
from joyride.storage.checkpoints import Checkpoint
from joyride.storage.model_file import Model
from joyride.storage.run_folder import RunFolder
from joyride.sweeps.plan import plan
from tests.learning.test_learning import PPO
from tests.making import SMALL_Q, as_flags, resume, train
from tests.runtime.test_feature_order import CATCH, SMALL, assert_same_values, plain_model
from tests.simulated_gpu.simulation import simulated_gpu
from tests.toys import Catch

QUICK = "tests.toys:QuickCatch"
SLIDING = "tests.toys:SlidingCatch"
SHORT = {"env.count": 2, "algo.rollout_steps": 4, "log.clips": False}
STILL = SHORT | {"algo.lr": 0}
SAC = {"net.hidden": 8, "replay.warmup_steps": 16, "algo.minibatch_size": 8, "env.count": 2, "algo.rollout_steps": 4}


def own_encoder(shape):
    return nn.Sequential(nn.Linear(shape[0], 6), nn.Tanh())


def weights_of(folder):
    return Model.load(folder / "final.safetensors").weights.arrays


def learner_of(folder):
    return Checkpoint.open(RunFolder(folder).checkpoints().paths()[-1]).state()["training"]["learner"]


def under(prefix, arrays):
    found = {name: np.asarray(array) for name, array in arrays.items() if name.startswith(prefix)}
    assert found
    return found


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    train(folder, QUICK, "ppo-fast", SMALL | SHORT, steps=16, seed=7)
    return folder


@pytest.mark.parametrize(
    ("name", "dtype", "prefix"),
    [("w.pt", torch.float32, ""), ("w.pth", torch.bfloat16, "module._orig_mod."), ("w.safetensors", torch.half, "")],
)
def test_a_plain_torch_model_computes_the_same_in_a_run(tmp_path, name, dtype, prefix):
    model = plain_model(1, 3).to(dtype)
    save = safetensors.torch.save_file if name.endswith("safetensors") else torch.save
    save(model.state_dict(prefix=prefix), tmp_path / name)
    train(tmp_path / "run", CATCH, "a2c", SMALL | STILL, steps=1, init_from=tmp_path / name)
    assert_same_values(model.float(), tmp_path / "run/final.safetensors")


def test_a_state_dict_from_a_gpu_needs_none(tmp_path, monkeypatch):
    model = plain_model(1, 3)
    with monkeypatch.context() as patch:
        patch.setattr("torch.serialization.location_tag", lambda storage: "cuda:3")
        torch.save(model.state_dict(), tmp_path / "w.pt")
    train(tmp_path / "run", CATCH, "a2c", SMALL | STILL, steps=1, init_from=tmp_path / "w.pt")
    assert_same_values(model, tmp_path / "run/final.safetensors")


@pytest.mark.parametrize(
    "state_of", [safetensors.torch.load_file, lambda file: joyride.load(file, allow_import=True).network.state_dict()]
)
def test_the_tensors_of_a_model_come_back_as_they_were(tmp_path, source, state_of):
    torch.save(state_of(source / "final.safetensors"), tmp_path / "w.pt")
    train(tmp_path / "run", QUICK, "ppo-fast", SMALL | STILL, steps=1, init_from=tmp_path / "w.pt")
    np.testing.assert_equal(under("hidden.", weights_of(tmp_path / "run")), under("hidden.", weights_of(source)))


def like_the_small_encoder(shape):
    return plain_model(shape[0], 1).encoder


@pytest.mark.parametrize("encoders", [(None, like_the_small_encoder), (like_the_small_encoder, None)])
@pytest.mark.parametrize("name", ["final.safetensors", "checkpoints/*"])
def test_a_model_acts_the_same_with_an_own_encoder_in_place_of_the_built_in_one(tmp_path, encoders, name):
    def values(folder, encoder, **flags):
        settings = SMALL | STILL | ({"net.encoder": f"{__name__}:{encoder.__name__}"} if encoder else {})
        train(folder, CATCH, "a2c", settings, steps=1, **flags)
        policy = joyride.load(folder, allow_import=True)
        policy.act_batch(np.random.default_rng(0).integers(256, size=(4, *Catch.observation_space.shape), dtype="u1"))
        return policy.outputs()["value"]

    expected = values(tmp_path / "source", encoders[0])
    (path,) = (tmp_path / "source").glob(name)
    np.testing.assert_allclose(values(tmp_path / "run", encoders[1], init_from=path), expected, atol=1e-5)


def test_an_encoder_goes_into_another_algorithm_and_its_target(tmp_path, source, capsys):
    settings = SMALL_Q | SMALL | STILL | {"replay.warmup_steps": 32, "algo.target_every_steps": 10_000}
    train(tmp_path / "fresh", QUICK, "dqn-fast", settings, steps=64)
    train(tmp_path / "run", QUICK, "dqn-fast", settings, steps=64, init_from=source, init_only="encoder", quiet=False)
    assert f"loaded from {source}: encoder; fresh: inputs, hidden, action_head" in "".join(capsys.readouterr())
    learner = learner_of(tmp_path / "run")
    expected = weights_of(tmp_path / "fresh") | under("encoder.", weights_of(source))
    np.testing.assert_equal(learner["network"], expected)
    np.testing.assert_equal(under("encoder.", learner["target"]), under("encoder.", expected))


def test_the_state_dict_of_an_encoder_alone_goes_into_each_named_encoder(tmp_path, capsys):
    state = own_encoder((3,)).state_dict()
    torch.save(state, tmp_path / "encoder.pt")
    settings = SAC | STILL | {"net.normalize_vectors": True}
    given = {"encoder": own_encoder, "init_from": tmp_path / "encoder.pt", "steps": 1}
    with pytest.raises(joyride.InputError, match=r"unexpected: 0\.weight, 0\.bias.*pass --init-only encoder$"):
        train(tmp_path / "run", "Pendulum-v1", "sac", settings, **given)
    train(tmp_path / "run", "Pendulum-v1", "sac", settings, init_only=["encoder", "critics.1.encoder"], **given)
    assert "set net.normalize_vectors=false" in capsys.readouterr().err
    learner = learner_of(tmp_path / "run")
    critics = learner["modules"]["critics"]
    np.testing.assert_equal(learner["network"]["encoder.0.weight"], state["0.weight"].numpy())
    np.testing.assert_equal(critics["1.encoder.0.weight"], state["0.weight"].numpy())
    assert (critics["0.encoder.0.weight"] != critics["1.encoder.0.weight"]).all()


def test_sacs_critics_and_temperature_come_from_a_run_folder(tmp_path):
    def started(name, source, settings=None):
        train(tmp_path / name, "Pendulum-v1", "sac", SAC | STILL | (settings or {}), steps=24, seed=1, init_from=source)
        return learner_of(tmp_path / name)

    train(tmp_path / "source", "Pendulum-v1", "sac", SAC, steps=32)
    modules = learner_of(tmp_path / "source")["modules"]
    assert modules["temperature"]["log"] != 0
    learner = started("folder", tmp_path / "source")
    np.testing.assert_equal(learner["modules"], modules)
    np.testing.assert_equal(learner["module_targets"]["critics"], modules["critics"])
    assert started("file", tmp_path / "source/final.safetensors")["modules"]["temperature"]["log"] == 0
    fixed = started("fixed", tmp_path / "source", {"algo.learn_temperature": False})["modules"]
    np.testing.assert_equal(fixed, modules | {"temperature": {"log": [0]}})

    shutil.rmtree(tmp_path / "source/checkpoints")
    with pytest.raises(joyride.InputError, match="started from other weights"):
        started("folder", tmp_path / "source")


@pytest.mark.parametrize(
    ("env", "settings", "prefixes", "message"),
    [
        (SLIDING, {}, [], r"missing: deviation.*policy_head\.weight \(\[3, 16\] there, \[1, 16\] here\)"),
        (SLIDING, {}, [], r"pass --init-only encoder --init-only hidden --init-only value_head$"),
        (QUICK, {"net.hidden": 8}, ["encoder", "hidden"], r"misshapen: hidden\.0\.weight"),
        (QUICK, {}, ["encode"], "no weights lie under 'encode'"),
        (QUICK, {"net.normalize_pixels": False}, [], r"unexpected: inputs\.count.*it had net\.normalize_pixels=true"),
        (QUICK, {"net.normalize_pixels": False}, ["encoder"], r"something else.*it had net\.normalize_pixels=true"),
        (QUICK, {"net.activation": "tanh"}, [], r"something else.*it had net\.activation=relu"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, source, env, settings, prefixes, message):
    with pytest.raises(joyride.InputError, match=message):
        train(tmp_path / "run", env, "ppo-fast", SMALL | settings, steps=1, init_from=source, init_only=prefixes)
    assert not (tmp_path / "run").exists()


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: plain_model(1, 3), r"a whole module.*module\.state_dict\(\)"),
        (lambda state: state | {"extra": Harmful()}, "could run code"),
        (lambda state: {"epoch": 3, "model": state}, r"under 'model'.*\['model'\], \"weights.pt\""),
        (lambda state: list(state.values()), "no state dict"),
        (lambda state: {f"net.{name}": state[name] for name in state}, "no part fits: it has net, and this run enc"),
        (lambda state: state | {"value_head.bias": torch.tensor([torch.nan])}, r"not finite in value_head\.bias"),
        (lambda state: state | {"value_head.bias": torch.ones(1).double() * 1e60}, "not finite"),
        (lambda state: state | {"value_head.bias": torch.ones(1, device="meta")}, "without data"),
    ],
)
def test_a_file_that_is_no_usable_state_dict_is_refused(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    torch.save(change(plain_model(1, 3).state_dict()), "w.pt")
    with pytest.raises(joyride.InputError, match=message):
        train("run", CATCH, "a2c", SMALL, steps=1, init_from="w.pt")
    assert [path.name for path in tmp_path.iterdir()] == ["w.pt"]


def test_prefixes_are_part_of_a_run_and_a_resume_needs_no_file(tmp_path, monkeypatch):
    def run(folder, prefixes, steps):
        return train(folder, "CartPole-v1", "a2c", settings, steps=steps, init_from="w.pt", init_only=prefixes)

    settings = SHORT | {"net.hidden": 8}
    monkeypatch.chdir(tmp_path)
    torch.save(nn.Linear(4, 8).state_dict(prefix="hidden.0."), "w.pt")
    whole = run(None, "hidden", 16)
    assert run(None, ["hidden"], 16).run_dir == whole.run_dir
    assert run(None, "hidden.0.bias", 16).run_dir != whole.run_dir
    run("halves", "hidden", 8)
    (tmp_path / "w.pt").unlink()
    assert resume("halves", steps=16).weights_sha256 == whole.weights_sha256
    with pytest.raises(joyride.InputError, match="applies only with --init-from"):
        train("other", CATCH, init_only="encoder")


def test_prefixes_can_be_swept_and_only_statistics_bring_their_floor(tmp_path):
    train(tmp_path / "source", "CartPole-v1", None, SHORT | {"net.relative_floor": False}, steps=1)
    grid = {"init_only": [[], "hidden", ["hidden", "vector_inputs"]]}
    runs = plan(["CartPole-v1"], [], grid, [0], tmp_path / "out", [], {}, {"init_from": tmp_path / "source"})
    assert [run.config.init_only for run in runs] == [(), ("hidden",), ("hidden", "vector_inputs")]
    assert [run.config.net.relative_floor for run in runs] == [False, True, False]


def test_breakouts_encoder_goes_on_learning_in_pong(tmp_path):
    train(tmp_path / "breakout", "breakout", None, SHORT, steps=8, seed=1)
    given = {"steps": 8, "init_from": tmp_path / "breakout"}
    with pytest.raises(joyride.InputError, match="pass --init-only encoder"):  # Pong has more actions
        train(tmp_path / "whole", "pong", None, SHORT, **given)
    train(tmp_path / "pong", "pong", None, SHORT | {"algo.lr": 1e-5}, init_only="encoder", **given)
    tuned = weights_of(tmp_path / "pong")
    for name, before in under("encoder", weights_of(tmp_path / "breakout")).items():
        assert 0 < abs(tuned[name] - before).max() < 1e-3


def test_a_gpu_gets_the_same_weights(tmp_path, source):
    given = {"steps": 16, "init_from": source, "init_only": ["encoder", "inputs"]}
    settings = SMALL | SHORT | {"net.kernels": False}
    train(tmp_path / "cpu", QUICK, "ppo-fast", settings, **given)
    with simulated_gpu():
        train(tmp_path / "gpu", QUICK, "ppo-fast", settings, device="cuda", **given)
    torch.testing.assert_close(weights_of(tmp_path / "gpu"), weights_of(tmp_path / "cpu"))


@pytest.mark.slow
def test_remote_actors_get_the_same_weights(tmp_path, source, launcher):
    settings = SMALL | SHORT | {"eval.every_steps": 0, "learner.threads": 1}
    flags = "--init-from", source, "--init-only", "encoder", "--init-only", "hidden.0", "--actors", 1, "--steps", 32
    launcher.run("train", SLIDING, "--preset", "ppo-fast", *as_flags(settings), *flags, "--run-dir", tmp_path / "ray")
    train(tmp_path / "here", SLIDING, "ppo-fast", settings, steps=32, init_from=source, init_only="encoder,hidden.0")
    np.testing.assert_equal(weights_of(tmp_path / "ray"), weights_of(tmp_path / "here"))


@pytest.mark.slow
def test_layers_from_another_task_make_learning_faster(tmp_path):
    def score(name, **flags):
        train(tmp_path / name, SLIDING, "ppo-fast", PPO | {"algo.lr": 1e-3}, steps=1000, seed=5, **flags)
        return joyride.evaluate(tmp_path / name, episodes=60, allow_import=True)["mean"]

    train(tmp_path / "source", QUICK, "ppo-fast", PPO, steps=3000)
    assert score("tuned", init_from=tmp_path / "source", init_only=["encoder", "hidden"]) >= 0.9 > score("fresh")
