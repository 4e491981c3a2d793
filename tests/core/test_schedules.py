import pytest
import torch

from joyride import InputError
from joyride.core.schedules import RateSchedule
from tests.making import config_for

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
    with pytest.raises(InputError, match="shape should be 'linear' or 'cosine'"):
        config_for("pong", "ppo", {"algo.lr": COSINE | {"shape": "cos"}})
