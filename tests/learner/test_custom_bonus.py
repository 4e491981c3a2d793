"""A user's own `algo.bonus`."""

import functools
import sys

import numpy as np
import pytest
import torch
from torch import nn

import joyride
from examples.count_bonus import Counts
from joyride.core.errors import InputError, RunError
from joyride.reader.saved_run import SavedRun
from joyride.storage.provenance import Provenance
from joyride.storage.run_folder import RunFolder
from tests.making import SMALL_Q, lines, resume, train

LAKE = "FrozenLake-v1"
PRESETS = {
    "ppo": {"env.count": 3, "algo.rollout_steps": 10, "algo.epochs": 1, "algo.lr": 1e-3, "net.hidden": 8},
    "dqn": SMALL_Q | {"env.count": 3, "algo.rollout_steps": 10, "replay.warmup_steps": 30, "algo.minibatch_size": 7},
}
PRESETS["ppo"] |= {"bonus.batch_size": 7, "bonus.steps_per_update": 15}


class Distillation(Counts):
    """RND, with counts beside it."""

    def __init__(self, net, spaces, width=4):
        super().__init__(spaces)
        self.target = nn.Linear(spaces.vector_size, width).requires_grad_(False)
        torso = joyride.Torso(net, spaces)
        self.predictor = nn.Sequential(torso, nn.Linear(torso.width, width))

    def forward(self, observation, action, next_observation):
        error = (self.predictor(next_observation) - self.target(next_observation["vector"][:, -1])).square().mean(1)
        return {"bonus": error + super().forward(observation, action, next_observation), "loss": error}


class Steps(joyride.Bonus):
    """Pays for what `tests.toys:Counter` shows after a step: 1, or 2 at its end."""

    def forward(self, observation, action, next_observation):
        before, after = observation["vector"][:, -1, 0], next_observation["vector"][:, -1, 0]
        return {"bonus": after, "difference": after - before}


class LogsRewards(joyride.PPO):
    def learner(self, network, context):
        return lambda rollout, at: context.log(first=rollout.rewards[0].mean(), second=rollout.rewards[1].mean())


def bonus_state(folder):
    return RunFolder(folder).checkpoints().newest().state()["training"]["learner"]["bonus"]["network"]


def test_each_step_gets_its_own_bonus_and_the_score_does_not(tmp_path):
    given = PRESETS["ppo"] | {"algo.name": f"{__name__}:LogsRewards", "bonus.normalize": False, "bonus.weight": 10}
    train(tmp_path, "tests.toys:Counter", "ppo", given, bonus=Steps, steps=30)
    (row,) = lines(tmp_path / "metrics.jsonl")
    logged = [row[name] for name in ("first", "second", "steps_bonus", "steps_difference", "score")]
    assert logged == pytest.approx([11, 21, 15, 1, 2])


@pytest.mark.parametrize("bonus", [Counts, functools.partial(Distillation, width=3)])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_bonus_counts_each_transition_and_resumes_exactly(tmp_path, preset, bonus):
    whole = train(tmp_path / "whole", LAKE, preset, PRESETS[preset], bonus=bonus, steps=120)
    train(tmp_path / "resumed", LAKE, preset, PRESETS[preset], bonus=bonus, steps=60)
    halfway = bonus_state(tmp_path / "resumed")
    assert resume(tmp_path / "resumed", steps=120).weights_sha256 == whole.weights_sha256
    state = bonus_state(tmp_path / "resumed")
    np.testing.assert_equal(state, bonus_state(tmp_path / "whole"))
    assert state["counts"].sum() == (120 if preset == "ppo" else 7 * whole.updates)
    if bonus is not Counts:
        assert state["target.weight"].shape == (3, 16)
        assert (state["target.weight"] == halfway["target.weight"]).all()
        assert (state["predictor.1.weight"] != halfway["predictor.1.weight"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_two_learners_train_a_bonus_as_one_does(tmp_path, preset):
    for name, layout in (("one", {}), ("two", {"actors": 1, "learners": 2})):
        train(tmp_path / name, LAKE, preset, PRESETS[preset], bonus=Distillation, steps=60, **layout)
    one, two = bonus_state(tmp_path / "one"), bonus_state(tmp_path / "two")
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-4)


def test_the_run_records_the_code_but_its_model_does_not_need_it(tmp_path, monkeypatch):
    file = tmp_path / "gone_bonus.py"
    file.write_text("from examples.count_bonus import Counts\n\n\nclass Mine(Counts):\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    train(tmp_path / "run", LAKE, "ppo", PRESETS["ppo"], bonus="gone_bonus:Mine", steps=30)
    assert "gone_bonus" in Provenance.stored_in(tmp_path / "run").code
    file.unlink()
    del sys.modules["gone_bonus"]
    assert joyride.load(tmp_path / "run" / "final.safetensors").act(0) in range(4)
    assert "gone_bonus" not in sys.modules
    assert SavedRun(tmp_path / "run").method == "ppo algo.bonus=gone_bonus:Mine"


class OwnBonus(joyride.PPO):
    bonus: float = 0.5


def test_an_algorithms_own_number_may_be_named_bonus(tmp_path):
    train(
        tmp_path, LAKE, "ppo", {"algo.name": f"{__name__}:OwnBonus", "algo.bonus": 2, "algo.rollout_steps": 2}, steps=1
    )
    assert joyride.load(tmp_path, allow_import=True).act(0) in range(4)


class Faulty(joyride.Bonus):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.seen = {}
        self.layer = nn.Linear(1, 1).requires_grad_(fault in ("no_loss", "detached"))

    def forward(self, observation, action, next_observation):
        ones = torch.ones(len(action))
        with_loss = {"bonus": ones, "loss": ones}
        results = {"column": ones[:, None], "numpy": ones.numpy(), "infinite": ones / 0}
        return (results | {"frozen": with_loss, "detached": with_loss}).get(self.fault, ones)

    def update(self, observation, action, next_observation):
        if self.fault == "dict":
            self.seen[int(action[0])] = True


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("column", r"shape \[7, 1\] for 7 transitions"),
        ("numpy", "should return a tensor"),
        ("no_loss", "has parameters, but returns no term 'loss'"),
        ("frozen", "has no parameters"),
        ("detached", "has no gradient"),
        ("dict", "changes its attribute 'seen'"),
        ("infinite", "faulty_bonus.* became NaN or infinite"),
    ],
)
def test_a_faulty_bonus_is_named(tmp_path, fault, message):
    with pytest.raises((InputError, RunError), match=message):
        train(tmp_path, LAKE, "ppo", PRESETS["ppo"], bonus=functools.partial(Faulty, fault=fault), steps=30)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algo.bonus": "torch.nn:Identity"}, "not a subclass of joyride.Bonus"),
        ({"algo.bonus": "joyride:Bonus"}, "lacks the method forward"),
        ({"algo.bonus": "rnd"}, "named by its import path"),
        ({"algo.bonus": Counts}, "pass a class as bonus="),
        ({"bonus": "icm"}, "did you mean 'algo.bonus'"),
        ({"algo.bonus": "icm", "algo.bonus_kwargs.feature": 2}, "did you mean 'features'"),
        ({"algo.bonus": "icm", "algo.bonus_kwargs.features": 0}, "should be a whole number"),
        ({"algo.bonus_kwargs.features": 2}, "applies only with algo.bonus"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, LAKE, "ppo", given, steps=1)


@pytest.mark.slow
def test_counts_lead_ppo_along_a_ledge(tmp_path):
    """Without them it never reaches the goal."""
    ledge = {"env.kwargs": {"is_slippery": False, "desc": ["S" + 14 * "F" + "G", 16 * "H"]}}
    assert train(tmp_path, LAKE, None, ledge, bonus=Counts, steps=20_000).score_last20 > 0.8
