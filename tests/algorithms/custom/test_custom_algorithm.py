"""An algorithm gets actors, learners, resumes, evaluation, export and video without a line of its own."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest

import joyride
from joyride import InputError
from joyride.algorithms.a2c import A2C
from joyride.app import cli_results
from joyride.cluster import connect
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, config_for, lines, resume, train
from tests.processes import ROOT

QUANTILE = {"algo.name": "examples.quantile_dqn:QuantileDQN", "algo.quantiles": 8}
RECALL = {"algo.name": "tests.algorithms.recall:Recall"}
# No schedule may span the run, which a resume makes longer.
SHORT = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.lr": 0.003}
EXPLORING = {"algo.epsilon": {"start": 1, "end": 0.1, "over_steps": 100}}
REPLAY = {"replay.warmup_steps": 32, "replay.prioritized": True, "replay.beta": 0.5, "algo.target_every_steps": 50}
CASES = {
    "pqn": ("tests.toys:Catch", "pqn", SMALL_IMAGES | SHORT | EXPLORING | {"algo.minibatch_size": 15}),
    "qr-dqn": ("tests.toys:Catch", None, SMALL_IMAGES | SHORT | EXPLORING | REPLAY | QUANTILE),
    "policy state": ("CartPole-v1", None, SHORT | RECALL),
}


@pytest.fixture(scope="module")
def ray_running():
    with connect.connected(config_for("pong", None, {"layout.actors": 2}), 0, lambda: None):
        yield


@pytest.mark.parametrize(
    ("given", "steps"),
    [({"algo.name": "pqn"}, 150_000), (QUANTILE | {"algo.quantiles": 32, "algo.steps_per_update": 16}, 60_000)],
    ids=["pqn", "qr-dqn"],
)
@pytest.mark.slow
def test_it_learns_cartpole(tmp_path, given, steps):
    """Random actions score 22."""
    assert train(tmp_path, "CartPole-v1", None, given, steps=steps).score_last20 >= 120


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        (
            {"algo.name": "pqn", "algo.rollout_steps": 16, "algo.minibatch_size": 64, "algo.exploration_fraction": 0.5},
            16_000,
        ),
        (
            QUANTILE
            | {"algo.epsilon": [[0, 1], [4000, 0.05]], "algo.target_every_steps": 200, "replay.warmup_steps": 500},
            12_000,
        ),
    ],
    ids=["pqn", "qr-dqn"],
)
@pytest.mark.slow
def test_it_learns_an_image_task(tmp_path, given, steps):
    """Random actions score -0.6."""
    train(
        tmp_path, "tests.toys:Catch", None, SMALL_IMAGES | given | {"algo.lr": {"start": 2e-3, "end": 0}}, steps=steps
    )
    assert joyride.evaluate(tmp_path, episodes=60)["mean"] >= 0.9


@pytest.mark.parametrize(
    "case", ["policy state", *(pytest.param(n, marks=pytest.mark.slow) for n in ("pqn", "qr-dqn"))]
)
def test_the_weights_are_the_same_with_two_actors_and_after_a_resume(tmp_path, ray_running, case):
    alone = train(tmp_path / "alone", *CASES[case], steps=256)
    train(tmp_path / "resumed", *CASES[case], steps=96)
    assert alone.updates >= 16
    assert resume(tmp_path / "resumed", steps=256).weights_sha256 == alone.weights_sha256
    assert train(tmp_path / "actors", *CASES[case], steps=256, actors=2).weights_sha256 == alone.weights_sha256


@pytest.mark.parametrize("case", ["pqn", "qr-dqn"])
@pytest.mark.slow
def test_two_learners_take_the_steps_of_one(tmp_path, ray_running, case):
    env, preset, given = CASES[case]

    def weights(name, lr, **layout):
        # Unlike Adam's, RMSProp's first steps are in proportion to the gradient, so a wrong scale would show.
        train(tmp_path / name, env, preset, given | {"algo.optimizer": "rmsprop", "algo.lr": lr}, steps=64, **layout)
        arrays = Model.load(tmp_path / name).weights.arrays
        return np.concatenate([arrays[key].ravel() for key in sorted(arrays) if key.endswith(("weight", "bias"))])

    start, alone, together = weights("start", 0), weights("one", 0.01), weights("two", 0.01, actors=1, learners=2)
    assert np.linalg.norm(together - alone) < 1e-3 * np.linalg.norm(alone - start)


@pytest.mark.slow
def test_means_and_logs_span_all_learners_and_torchs_draws_differ(tmp_path, ray_running):
    given = SHORT | {"algo.name": "tests.algorithms.outside:Sharded", "replay.warmup_steps": 0}
    train(tmp_path, "CartPole-v1", None, given, steps=64, actors=1, learners=2)
    row = lines(tmp_path / "metrics.jsonl")[-1]
    assert (row["rows"], row["odd"], row["mean"]) == pytest.approx((2.5, 1, row["position"]))
    assert row["spread"] > 0.01


@pytest.mark.parametrize("case", ["pqn", "qr-dqn"])
def test_it_is_exported_and_recorded(tmp_path, case):
    env, preset, given = CASES[case]
    train(
        tmp_path / "run", env, preset, given | {"env.size": 10, "eval.every_steps": 64, "eval.episodes": 1}, steps=256
    )
    cli_results.play(tmp_path / "run", tmp_path / "video.gif", explain=True)
    cli_results.export(tmp_path / "run", tmp_path / "model.onnx")
    assert (tmp_path / "video.gif").read_bytes().startswith(b"GIF89a")
    policy, images = joyride.load(tmp_path / "run"), np.random.default_rng(0).integers(256, size=(30, 5, 5), dtype="u1")
    frames = images.repeat(2, 1).repeat(2, 2)[:, None]
    (actions,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["action"], {"picture": frames})
    assert actions.tolist() == [policy.act(image, greedy=True) for image in images]


def test_a_policys_state_and_inputs_reach_the_learner_and_a_loaded_policy(tmp_path):
    env, preset, given = CASES["policy state"]
    train(tmp_path, env, preset, given | {"log.every_steps": 1, "algo.flip_chance": 0}, steps=256)
    rows = lines(tmp_path / "metrics.jsonl")
    assert {row["mismatch"] for row in rows} == {0}
    assert rows[0]["carried"] == 0 < rows[1]["carried"]
    policy = joyride.load(tmp_path)
    for _ in range(2):
        assert [policy.act(np.zeros(4)) for _ in range(3)] == [1, 0, 0]
        policy.reset()
    cli_results.export(tmp_path, tmp_path / "model.onnx")
    given = {"vector": np.zeros((2, 4), "f4"), "first": [False, True], "reward": np.float32([2, 2])}
    given |= {"state/sum": np.float32([5, 5]), "state/previous_action": [1, 1]}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    sums, actions = session.run(["next_state/sum", "next_state/previous_action"], given)
    assert (sums.tolist(), actions.tolist()) == ([26, 0], [1, 1])


def test_only_consent_imports_a_models_algorithm_and_a_report_and_init_from_never_do(tmp_path, launcher):
    shutil.copy(ROOT / "examples/quantile_dqn.py", tmp_path)
    named = "--set", "algo.name=quantile_dqn:QuantileDQN", "--set", "algo.quantiles=4"
    launcher.run("train", "CartPole-v1", *named, "--steps", 1, "--actors", 0, "--run-dir", tmp_path / "run")
    (tmp_path / "quantile_dqn.py").write_text("raise ZeroDivisionError")
    model = shutil.copy(tmp_path / "run/final.safetensors", tmp_path)

    with pytest.raises(InputError, match=r"needs the algorithm 'quantile_dqn:QuantileDQN'.*--allow-import"):
        joyride.load(model)
    cli_results.report([tmp_path / "run"], tmp_path / "report.html")
    train(tmp_path / "next", "CartPole-v1", None, QUANTILE | {"algo.quantiles": 4}, steps=1, init_from=model)
    assert Model.load(tmp_path / "next").config.algo.quantiles == 4
    assert "ZeroDivisionError" in launcher.run("eval", tmp_path / "run", expected=1).stderr


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("pong", {"algo.name": "pqm"}, "did you mean 'pqn'"),
        ("pong", {"algo.name": "tests.toys:Catch"}, "is not a subclass of joyride.Algorithm"),
        ("pong", {"algo.name": "tests.algorithms.recall:Unfinished"}, "lacks the methods learner, network, policy"),
        ("pong", QUANTILE | {"algo.quantile": 3}, "did you mean 'algo.quantiles'"),
        ("pong", QUANTILE | {"algo.quantiles": 0}, "algo.quantiles = 0: should be greater than 0"),
        ("pong", QUANTILE | {"algo.double": True}, "algo.double would be ignored: it applies only to DQN"),
        ("pong", QUANTILE | {"drq.enabled": True}, "drq.enabled would be ignored"),
        ("pong", QUANTILE | {"algo.custom_loss": "a:b"}, "algo.custom_loss would be ignored"),
        ("pong", RECALL | {"replay.capacity": 10**6}, "only to algorithms with replay"),
        ("Pendulum-v1", {"algo.name": "pqn"}, "PQN needs discrete actions"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused(env, given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config_for(env, None, given)


class Fractional(A2C):
    minibatch_size: float | None = None


@pytest.mark.parametrize("size", [None, 0, 0.25])
def test_an_algorithm_may_mean_something_else_by_minibatch_size(size):
    given = SHORT | {"algo.name": f"{__name__}:Fractional", "algo.minibatch_size": size}
    assert config_for("CartPole-v1", "a2c", given).batch_size == 32
