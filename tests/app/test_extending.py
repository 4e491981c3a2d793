"""A user's own environment, encoder and loss, and the examples."""

import json
import shutil
import subprocess
import sys

import pytest

import joyride
from examples.chase import Chase
from examples.kl_penalty import loss as kl_penalty
from examples.munchausen import munchausen
from examples.residual_encoder import Residual
from joyride.storage.model_file import Model
from tests import plugins
from tests.making import QUIET, SMALL_Q, lines, resume, status_of, train
from tests.processes import ROOT

QUICK_Q = {"algo.lr": 2e-3, "algo.target_every_steps": 200, "replay.capacity": 5000, "replay.warmup_steps": 300}
QUICK_Q |= {"algo.epsilon": {"start": 1, "end": 0.05, "over_steps": 1000}, "algo.steps_per_update": 8}
TINY = {"env.size": 6, "env.stack": 1, "net.hidden": 32}
SCRIPT = """
import joyride
from torch import nn

from helper import WIDTH
from tests.toys import Counter

class Mine(Counter):
    pass

def encoder(shape):
    return nn.Linear(shape[0], WIDTH)

def loss(batch):
    return batch.default_loss() | {"mine": batch.values}

def main():
    import os
    os.rename("helper.py", "helper.gone")  # as on a node that does not have it
    joyride.train(Mine, "a2c", encoder=encoder, loss=loss, steps=200, actors=1, run_dir="../run", quiet=True)
"""


def learns_quick_catch(folder):
    return joyride.evaluate(folder, episodes=30)["mean"] >= 0.8


@pytest.mark.slow
def test_the_example_environment_is_learned(tmp_path):
    result = train(tmp_path, Chase, None, {}, config=ROOT / "examples/chase.toml", stop_at_score=0.9)
    assert result.score_last20 >= 0.9  # a random policy catches one in seven


def test_the_example_encoder_and_loss_learn_with_ppo(tmp_path):
    given = TINY | {"algo.rollout_steps": 8, "algo.minibatch_size": 32, "algo.lr": 2e-3, "eval.greedy": True}
    train(tmp_path, "tests.toys:QuickCatch", "ppo", given, encoder=Residual, loss=kl_penalty, steps=3000)
    assert learns_quick_catch(tmp_path)
    assert lines(tmp_path / "metrics.jsonl")[0]["kl_penalty"] > 0


def test_the_same_encoder_learns_with_munchausen_dqn(tmp_path):
    given = TINY | QUICK_Q | {"replay.prioritized": True}
    train(tmp_path, "tests.toys:QuickCatch", "dqn", given, encoder=Residual, loss=munchausen, steps=3000)
    assert learns_quick_catch(tmp_path)


@pytest.mark.slow
def test_the_munchausen_example_runs_as_a_script(tmp_path):
    (tmp_path / "short.toml").write_text("steps = 500\n[replay]\nwarmup_steps = 100")
    subprocess.run(
        [sys.executable, ROOT / "examples/munchausen.py", "CartPole-v1", "short.toml"], cwd=tmp_path, check=True
    )
    assert status_of(tmp_path / "runs/munchausen-CartPole-v1")["updates"] > 0


def weights_with(folder, loss, env, preset, given, steps):
    result = train(folder, env, preset, given, loss=loss, steps=steps)
    assert result.updates
    return result.weights_sha256


@pytest.mark.parametrize(("preset", "given"), [("ppo-vector", {}), ("dqn", SMALL_Q)])
def test_a_loss_that_returns_the_default_terms_changes_nothing(tmp_path, preset, given):
    run = "CartPole-v1", preset, given, 500
    assert weights_with(tmp_path / "custom", plugins.standard, *run) == weights_with(tmp_path / "default", None, *run)


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("ppo-fast", {"env.count": 8, "algo.rollout_steps": 16, "algo.epochs": 2}),
        ("dqn-fast", {"env.count": 4, "replay.capacity": 1000, "replay.warmup_steps": 96}),
    ],
)
def test_nor_does_it_on_pong_given_the_same_kernels_which_it_turns_off_by_default(tmp_path, preset, given):
    def weights(loss, kernels):
        run = "pong", preset, given | {"net.kernels": kernels}, 128
        return weights_with(tmp_path / f"{bool(loss)}-{kernels}", loss, *run)

    fast, plain = weights(None, None), weights(None, False)
    assert fast != plain  # in rounding, which shows that the kernels ran
    assert (weights(plugins.standard, True), weights(plugins.standard, None)) == (fast, plain)


@pytest.mark.parametrize(("preset", "given"), [("a2c", {}), ("dqn", SMALL_Q)])
def test_an_encoder_with_dropout_and_a_batch_norm_resumes_exactly_and_keeps_its_own_start(tmp_path, preset, given):
    for name, steps in (("resumed", 300), ("whole", 600)):
        whole = train(tmp_path / name, "CartPole-v1", preset, given, encoder=plugins.Unruly, steps=steps)
    assert resume(tmp_path / "resumed", steps=600).weights_sha256 == whole.weights_sha256
    assert Model.load(whole.run_dir).weights.arrays["encoder.layers.0.bias"] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ({"encoder": "tests.plugins:Unrully"}, joyride.InputError, "did you mean 'Unruly'"),
        ({"encoder": plugins.no_module}, joyride.InputError, "gave a str, not a torch module"),
        (
            {"encoder": plugins.wrong_width},
            joyride.RunError,
            r"(?s)given inputs of shape \(4,\), failed.*shapes cannot",
        ),
        ({"encoder": lambda shape: None}, joyride.InputError, "at the top level of a file"),
        ({"loss": "nowhere:loss"}, joyride.InputError, "no module 'nowhere'"),
        ({"loss": plugins.averaged}, joyride.InputError, "one value for each transition"),
        ({"loss": plugins.detached}, joyride.InputError, "does not depend on the network"),
    ],
)
def test_mistakes_in_it_are_named(tmp_path, code, error, message):
    with pytest.raises(error, match=message):
        train(tmp_path, "CartPole-v1", "dqn", SMALL_Q, steps=300, **code)


@pytest.mark.slow
def test_a_scripts_own_code_reaches_actors_and_is_found_again_from_another_folder(tmp_path, launcher, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "helper.py").write_text("WIDTH = 5")
    (project / "study.py").write_text(SCRIPT + "\nif __name__ == '__main__':\n    main()")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    subprocess.run([sys.executable, "study.py"], cwd=project, check=True)
    (project / "helper.gone").rename(project / "helper.py")

    launcher.run("resume", "run", "--steps", 400, "--actors", 0)
    assert all("mine" in row for row in lines(tmp_path / "run/metrics.jsonl"))
    assert json.loads(launcher.run("eval", "run", "--json").stdout)["mean"] == 2


def test_a_script_that_trains_as_it_is_imported_is_told_so(tmp_path, monkeypatch):
    (tmp_path / "unguarded.py").write_text("import joyride\njoyride.train('CartPole-v1', actors=0)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(joyride.InputError, match="importing unguarded starts a run"):
        train(tmp_path / "run", "unguarded:make")


def test_someone_elses_model_imports_nothing_without_consent(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "theirs.py").write_text("from tests.plugins import Unruly, standard")
    code = {"encoder": "theirs:Unruly", "loss": "theirs:standard"}
    joyride.train("CartPole-v1", settings=QUIET, steps=1, actors=0, run_dir=tmp_path / "run", quiet=True, **code)
    shared = shutil.copy(tmp_path / "run/final.safetensors", tmp_path / "model.safetensors")
    del sys.modules["theirs"]
    for use in (joyride.load, joyride.evaluate):
        with pytest.raises(joyride.InputError, match=r"needs the encoder 'theirs:Unruly'.*--allow-import"):
            use(shared)
    train(tmp_path / "new", "CartPole-v1", encoder=plugins.Unruly, init_from=shared, steps=1)
    assert "theirs" not in sys.modules
    assert joyride.load(shared, allow_import=True).act([0, 0, 0, 0]) in (0, 1)
    del sys.modules["theirs"]
