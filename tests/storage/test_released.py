"""Run folders of released formats still open, and mean what they meant to the commit that wrote them.

Tolerances allow for another CPU's rounding. Never rewrite a folder or its expected outputs to make a test pass.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import joyride
from joyride.storage.migrate import FORMAT_VERSION
from joyride.storage.model_file import Model
from tests.runtime.released import behaviour

RELEASED = Path(behaviour.__file__).parent
RUNS = sorted(path for path in RELEASED.glob("format-*/*") if path.is_dir())


def each_of(runs):
    return pytest.mark.parametrize("run", runs, ids=lambda path: f"{path.parent.name}-{path.name}")


each_run = each_of(RUNS)


def expected(run, part):
    with np.load(behaviour.expected_file(run)) as file:
        return {key.partition("/")[2]: file[key] for key in file if key.startswith(f"{part}/")}


def assert_close(actual, expected):
    assert expected
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-3, atol=1e-4, err_msg=name, strict=True)


def status_of(folder):
    return json.loads((folder / "status.json").read_text())


def normalizes_inputs_on_policy(run):
    """Format 1's learner updated the statistics before a round's updates, and later ones do so after them."""
    config = behaviour.config_of(run)
    return "replay" not in config and (config["net"].get("normalize_pixels") or config["net"].get("normalize_vectors"))


def test_every_earlier_format_version_has_its_run_folders():
    manifests = [file for run in RUNS for file in run.glob("checkpoints/*/manifest.json")]
    assert {json.loads(file.read_text())["format"] for file in manifests} == set(range(1, FORMAT_VERSION))


@each_run
def test_a_model_takes_the_same_greedy_actions(run):
    assert_close(behaviour.greedy_actions(run, expected(run, "inputs")), expected(run, "greedy"))


@each_run
def test_a_model_gets_the_same_evaluation_scores(run):
    assert_close(behaviour.evaluation(run), expected(run, "evaluation"))


@each_of(list(filter(behaviour.takes_loss, RUNS)))
def test_a_network_gives_the_same_outputs(tmp_path, run):
    outputs = expected(run, "outputs")
    if normalizes_inputs_on_policy(run):
        outputs = {name: array for name, array in outputs.items() if name.startswith("actor_")}
    assert_close(behaviour.network_outputs(run, tmp_path), outputs)


@each_run
def test_a_finished_run_opens_with_its_weights(tmp_path, run):
    result = joyride.resume(shutil.copytree(run, tmp_path / "run"), actors=0, quiet=True)
    assert (result.weights_sha256, result.updates) == (status_of(run)["weights_sha256"], status_of(run)["updates"])


@each_run
def test_a_resume_makes_the_same_updates(tmp_path, run):
    """They depend on the optimiser's state, the target network, replay, ICM, and the episodes in progress."""
    folder, released = tmp_path / "run", status_of(run)
    actual, target = behaviour.continuation(run, folder), expected(run, "continuation")
    status = status_of(folder)
    assert (status["resumed_at_steps"], status["replay_lost"]) == (released["agent_steps"], 0)
    assert status["updates"] > released["updates"]
    for name in ("episodes.jsonl", "metrics.jsonl"):
        assert (folder / name).read_text().startswith((run / name).read_text())

    start = {f"weights/{name}": array for name, array in Model.load(run / "final.safetensors").weights.arrays.items()}
    if normalizes_inputs_on_policy(run):
        unaffected = ("updates", "episodes/", "weights/inputs.", "weights/vector_inputs.")
        assert_close(actual, {name: array for name, array in target.items() if name.startswith(unaffected)})
        return
    assert_close(actual, {name: array for name, array in target.items() if name not in start})
    for name, before in start.items():
        error, step = np.linalg.norm(actual[name] - target[name]), np.linalg.norm(target[name] - before)
        assert error <= 0.01 * step + 1e-6 * (1 + np.linalg.norm(before)), name
