"""What a custom loss may hold and log, and what C51 logs of its support."""

import numpy as np
import pytest
import torch
from torch import nn

from joyride import InputError
from joyride.learner.metrics import RESERVED_NAMES
from tests.making import DIAGNOSTICS, SMALL_Q, lines, resume, train

HERE = "tests.algorithms.custom.test_custom_loss"
PRESETS = {"a2c": {"net.hidden": 8, "log.every_steps": 1}, "dqn": SMALL_Q | {"log.every_steps": 1}}
LOOSE = nn.Linear(4, 1)
NAME = None


class Auxiliary(nn.Module):
    """Learns to predict the constant 3."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)

    def forward(self, batch):
        terms, error = batch.default_loss(), (self.head(batch.observations[:, 0])[:, 0] - 3).square()
        return terms | {"loss": terms["loss"] + error, "error": error}


def loose(batch):
    return batch.default_loss()["loss"] + LOOSE(batch.observations).mean()


def sometimes_nan(batch):
    return batch.default_loss() | {
        "rare": torch.tensor(7.0 if batch.agent_steps % 32 else np.nan),
        "never": torch.zeros(0).mean(),
    }


def named(batch):
    return batch.default_loss() | {NAME: torch.zeros(())}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_loss_that_is_a_module_is_trained_and_checkpointed(tmp_path, capsys, preset):
    given = PRESETS[preset] | {"algo.custom_loss": f"{HERE}:Auxiliary", "algo.optimizer": "adam", "algo.lr": 0.1}
    whole = train(tmp_path / "whole", "CartPole-v1", preset, given, steps=2560)
    train(tmp_path / "resumed", "CartPole-v1", preset, given, steps=640)
    assert resume(tmp_path / "resumed", steps=2560).weights_sha256 == whole.weights_sha256
    errors, resumed = (
        [row["error"] for row in lines(tmp_path / name / "metrics.jsonl") if "error" in row]
        for name in ("whole", "resumed")
    )
    assert errors == resumed
    assert errors[-1] < errors[0] / 5
    assert "loss" not in capsys.readouterr().err  # the high learning rate earns a verdict


def test_parameters_that_nothing_trains_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"neither trained nor saved, of shapes \[\(1,\), \(1, 4\)\]"):
        train(tmp_path, "CartPole-v1", "a2c", PRESETS["a2c"] | {"algo.custom_loss": f"{HERE}:loose"}, steps=240)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_nan_in_a_logged_term_is_left_out_of_its_mean_with_one_warning(tmp_path, capsys, preset):
    train(tmp_path, "CartPole-v1", preset, PRESETS[preset] | {"algo.custom_loss": f"{HERE}:sometimes_nan"}, steps=640)
    rows = lines(tmp_path / "metrics.jsonl")
    assert {row["rare"] for row in rows if "rare" in row} == {7}
    assert not any("never" in row for row in rows)
    assert capsys.readouterr().err.count("'rare' is NaN") == 1


@pytest.mark.parametrize("name", ["score", "agent_steps", "grad_norm", "explained_variance", 3])
def test_a_term_cannot_take_a_built_in_metrics_name(tmp_path, monkeypatch, name):
    monkeypatch.setattr(f"{HERE}.NAME", name)
    with pytest.raises(InputError, match=f"{name!r}"):
        train(tmp_path, "CartPole-v1", "a2c", PRESETS["a2c"] | {"algo.custom_loss": f"{HERE}:named"}, steps=80)


@pytest.mark.parametrize("value", ["warm", None, torch.zeros(2)])
def test_a_metric_that_is_no_number_is_refused_by_name(tmp_path, monkeypatch, value):
    monkeypatch.setattr("joyride.Algorithm.metrics", lambda self, at: {"stage": value})
    with pytest.raises(InputError, match=r"'stage' is .*, but has to be one number"):
        train(tmp_path, "CartPole-v1", "a2c", PRESETS["a2c"], steps=80)


def test_all_that_a_run_logs_beside_the_algorithms_terms_and_the_diagnostics_is_reserved(tmp_path):
    train(tmp_path, "CartPole-v1", "dqn", PRESETS["dqn"], steps=640)
    terms = {"loss", "q_value", "td_error"}
    assert set().union(*lines(tmp_path / "metrics.jsonl")) - terms - DIAGNOSTICS == RESERVED_NAMES


@pytest.mark.parametrize(
    ("given", "clamps"), [({}, False), ({"algo.value_max": 101}, False), ({"algo.value_max": 10}, True)]
)
def test_c51_logs_the_mass_that_its_support_clamps(tmp_path, given, clamps):
    train(tmp_path, "tests.toys:Endless", "rainbow", SMALL_Q | given, steps=256)
    assert (lines(tmp_path / "metrics.jsonl")[-1]["clamped_mass"] > 0.05) == clamps
