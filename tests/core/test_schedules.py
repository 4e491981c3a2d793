import pytest
import torch

from joyride import InputError
from joyride.config.layers import to_values
from joyride.core.protocols import Progress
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


def test_an_exponential_schedule_multiplies_n_and_the_horizon_and_starts_again():
    cycle = {"shape": "exponential", "over_steps": 10, "every_steps": 40}
    given = {"algo.n_step": {"start": 16, "end": 1, **cycle}, "algo.gamma": {"start": 0.9, "end": 0.999, **cycle}}
    config = config_for("CartPole-v1", "dqn", given)
    points = [Progress(step, 1000) for step in (0, 1, 5, 10, 39, 40, 85)]
    assert [at.value(config.algo.n_step) for at in points] == pytest.approx([16, 16**0.9, 4, 1, 1, 16, 4])
    horizons = [1 / (1 - at.value(config.algo.gamma)) for at in points]
    assert horizons == pytest.approx([10, 10**1.2, 100, 1000, 1000, 10, 100])
    assert to_values(config).items() >= given.items()


def test_a_constant_discount_and_n_are_plain_numbers():
    algo = config_for("CartPole-v1", "dqn", {"algo.gamma": [[0, 0.5]], "algo.n_step": [[0, 3]]}).algo
    assert (repr(algo.gamma), repr(algo.n_step)) == ("0.5", "3")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("algo.gamma", {"start": 0.9, "end": 1.1}, "should stay between 0 and 1"),
        ("algo.gamma", {"start": 0.9, "end": 1, "shape": "exponential"}, "cannot start or end at 1 "),
        ("algo.gamma", {"start": 0.9, "end": 1, "every_step": 5}, "did you mean 'every_steps'"),
        ("algo.n_step", {"start": 0, "end": 3}, "should stay between 1 and 64"),
        ("algo.n_step", 2.5, "should be a whole number"),
        ("algo.lr", {"start": 1, "end": 0, "shape": "exponential"}, "cannot start or end at 0 "),
        ("algo.lr", {"start": 1, "end": 0, "over_updates": 5, "every_steps": 9}, "cannot start again"),
    ],
)
def test_a_schedule_out_of_its_range_is_refused(key, value, message):
    with pytest.raises(InputError, match=f"{key} = .*{message}"):
        config_for("CartPole-v1", "dqn", {key: value})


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
        ({"start": 1, "end": 0, "over_steps": 2, "every_steps": 50}, False),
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
