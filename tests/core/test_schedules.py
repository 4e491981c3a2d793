import pytest
import torch

from joyride import InputError
from joyride.core.schedules import RateSchedule
from tests.making import SMALL_Q, config_for, train

COSINE = {"start": 1.0, "end": 0.1, "shape": "cosine"}


@pytest.mark.parametrize(("span", "run_steps"), [({}, 20), ({"over_steps": 20}, 99), ({"over_updates": 20}, 99)])
def test_a_cosine_schedule_is_torchs_cosine_annealing_and_then_holds(span, run_steps):
    schedule, optimizer = RateSchedule.model_validate(COSINE | span), torch.optim.SGD([torch.zeros(1)], 1.0)
    oracle = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20, 0.1)
    for step in range(21):
        assert schedule.at_update(step, step, run_steps) == pytest.approx(oracle.get_last_lr()[0])
        optimizer.step(), oracle.step()
    assert schedule.at_update(30, 30, run_steps) == 0.1
    assert schedule.model_dump() == COSINE | span


def test_a_linear_schedule_is_stored_without_a_shape():
    assert RateSchedule.model_validate(COSINE | {"shape": "linear"}).model_dump() == {"start": 1, "end": 0.1}


def test_an_unknown_shape_is_refused():
    with pytest.raises(InputError, match="shape should be 'linear', 'cosine' or 'exponential'"):
        config_for("pong", "ppo", {"algo.lr": COSINE | {"shape": "cos"}})


@pytest.mark.parametrize(
    ("schedule", "has_ended"),
    [
        ([[0, 1], [5, 0]], True),
        ({"start": 1, "end": 0, "over_updates": 2}, True),
        ({"start": 1, "end": 0, "over_updates": 2, "floor": 0.1}, False),
        ({"start": 1, "end": 0}, False),
        ([[0, 0], [20, 0], [30, 1]], False),
        (0, False),
    ],
)
def test_a_learning_rate_ends_when_it_has_fallen_to_zero_for_good(schedule, has_ended):
    assert RateSchedule.model_validate(schedule).has_ended(update=3, step=10, run_steps=100) == has_ended


@pytest.mark.parametrize(("preset", "given"), [("ppo-vector", {"algo.epochs": 1}), ("dqn-fast", SMALL_Q)])
def test_a_model_stands_still_once_its_learning_rate_has_ended(tmp_path, preset, given):
    given = given | {"algo.lr": [[0, 1e-3], [300, 1e-3], [301, 0]]}
    early, late = (train(tmp_path / str(steps), "CartPole-v1", preset, given, steps=steps) for steps in (1024, 2048))
    assert early.weights_sha256 == late.weights_sha256
