"""A head for each part of a MultiDiscrete or MultiBinary action."""

import itertools
import shutil

import numpy as np
import pytest
import torch

import joyride
from joyride import InputError
from joyride.networks.distributions import categorical
from joyride.storage.model_file import Model
from tests.making import QUIET, train

DIALS, KEYBOARD = "examples.dials:Dials", "tests.toys:Keyboard"
SHORT = {"env.count": 4, "algo.rollout_steps": 8}
JOINT = {"env.action_heads": "joint"}


@pytest.mark.parametrize("parts", [(2, 4, 3), (3, 3)])
def test_the_parts_make_the_distribution_that_listing_all_combinations_gives(parts):
    actions, rng = list(itertools.product(*map(range, parts))), np.random.default_rng(0)

    def both():
        logits = rng.normal(size=sum(parts))
        each = np.split(logits, np.cumsum(parts)[:-1])
        weights = np.exp([sum(part[value] for part, value in zip(each, action, strict=True)) for action in actions])
        return torch.tensor(logits)[None], weights / weights.sum()

    (logits, p), (other_logits, q) = both(), both()
    policy = categorical(logits, parts)
    assert [policy.log_prob(torch.tensor([action])).exp().item() for action in actions] == pytest.approx(p)
    assert policy.entropy().item() == pytest.approx(-p @ np.log(p))
    assert policy.kl_from(categorical(other_logits, parts)).item() == pytest.approx(q @ np.log(q / p))
    assert tuple(policy.mode()[0].tolist()) == actions[p.argmax()]
    drawn = categorical(logits.repeat(20_000, 1), parts).sample(rng)
    assert [(drawn == action).all(1).mean() for action in actions] == pytest.approx(p, abs=0.012)


def test_ppo_learns_to_set_four_dials(tmp_path):
    settings = {"algo.gamma": 0, "algo.lr": 0.03, "algo.epochs": 2, "algo.rollout_steps": 8, "net.hidden": []}
    assert train(tmp_path, DIALS, None, settings, steps=4000).score_last20 > 4  # random play scores 0.91


@pytest.mark.parametrize(
    ("env", "preset", "settings", "problem"),
    [
        (DIALS, "dqn", {}, "more than 8,192 combinations.*try --preset ppo"),
        (DIALS, "pqn", {"env.action_heads": "separate"}, "applies only to algorithms with a policy head"),
        ("CartPole-v1", "ppo", {"env.action_heads": "separate"}, "needs MultiDiscrete or MultiBinary"),
    ],
)
def test_heads_that_do_not_fit_are_refused(tmp_path, env, preset, settings, problem):
    with pytest.raises(InputError, match=problem):
        train(tmp_path, env, preset, settings, steps=1)


def parts_of(result):
    return Model.load(result.run_dir).spaces.action_parts


def test_a_released_run_keeps_its_joint_head_in_every_way_of_going_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"actors": 0, "quiet": True, "steps": 64}
    folder = joyride.train(KEYBOARD, settings=QUIET | SHORT | JOINT, **flags | {"steps": 32}).run_dir
    (folder / "config.toml").write_text((folder / "config.toml").read_text().replace('action_heads = "joint"\n', ""))
    (folder / "command.json").unlink()
    straight = joyride.resume(shutil.copytree(folder, "resumed"), **flags)
    named = joyride.train(KEYBOARD, settings=QUIET | SHORT, run_dir=shutil.copytree(folder, "named"), **flags)
    assert (parts_of(named), named.weights_sha256) == ((), straight.weights_sha256)
    assert parts_of(train("tuned", KEYBOARD, None, SHORT, init_from=folder, steps=1)) == ()
    with pytest.raises(InputError, match=r"action heads of \[6\], but this run of \[2, 3\]"):
        train("other", KEYBOARD, None, {"env.action_heads": "separate"}, init_from=folder)


def test_a_new_run_has_separate_heads_also_under_a_custom_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, env, parts in (("few", KEYBOARD, (2, 3)), ("many", DIALS, (11,) * 4)):
        assert parts_of(train(name, env, None, SHORT, loss="examples.kl_penalty:loss", steps=1)) == parts
