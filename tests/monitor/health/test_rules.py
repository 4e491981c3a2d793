"""The rules, on made-up logs. A list has a value for each line, and a line is 2,000 steps."""

import json
import re

import numpy as np
import pytest

from joyride.monitor.health.judge import Judge
from joyride.storage.run_info import run_info
from tests.making import config_for

CARTPOLE = "CartPole-v1"  # solved at 475
PENDULUM = "Pendulum-v1"  # has no threshold
Q = {"replay.warmup_steps": 1000}


def info_for(env=CARTPOLE, preset=None, given=None, steps=100_000):
    return run_info(config_for(env, preset, {"steps": steps} | (given or {})))


def log(count, every=2000, steps_per_update=16, **columns):
    if "score" in columns:
        columns = {"score_last20": columns["score"], "length": 20} | columns
    columns = {name: np.broadcast_to(values, count) for name, values in columns.items()}
    for index in range(count):
        steps = (index + 1) * every
        values = {name: float(values[index]) for name, values in columns.items()}
        yield {"agent_steps": steps, "updates": steps // steps_per_update, **values}


def course(info, lines):
    """The verdicts after each line, by code."""
    judge = Judge(info)
    found = []
    for line in lines:
        judge.add(line)
        found.append({verdict.code: verdict.message for verdict in judge.verdicts})
    return found


def changes(found, code):
    """The steps at which the verdict appeared and cleared, in thousands."""
    stands = [False, *(code in verdicts for verdicts in found)]
    return [2 * line for line in range(1, len(stands)) if stands[line] != stands[line - 1]]


def noisy(mean, std, count=50, seed=0):
    return np.random.default_rng(seed).normal(mean, std, count)


RISING = np.linspace(20, 500, 50)
UNDISCOUNTED = {"grad_norm": 5149, "discounted_return": -1200, "length": 200}


@pytest.mark.parametrize(
    ("preset", "given", "columns", "code", "evidence"),
    [
        (None, {}, {"grad_norm": 5149}, "diverged", "gradient norm is 5,149"),
        (None, {}, {"kl": 58.9}, "diverged", "KL divergence of 58.9"),
        (None, {}, {"entropy": 0.03, "score": 9.3}, "entropy_collapsed", "entropy is 0.030, and the score is 9.3"),
        (None, {}, {"entropy": 0.03, "score": [20] + [150] * 19}, "entropy_collapsed", "at 150, where 475 solves"),
        ("dqn", Q, {"q_value": 147, "max_reward": 1}, "q_too_high", "is 147, but the rewards so far, of at most 1,"),
        ("dqn", Q | {"algo.gamma": [[0, 0.5], [9, 0.9]]}, {"q_value": 47, "max_reward": 1}, "q_too_high", "only 10 at"),
        ("dqn", Q | {"net.freeze": "hidden"}, {"dormant_ratio": 1, "dormant_ratio_worst": 1}, "dormant", "net.freeze"),
        ("dqn", Q, {"q_value": 8, "max_reward": -1}, "q_too_high", "allow only 0 "),
        (None, {}, {"entropy": 0.001, "max_entropy": 0.07, "score": 9}, "entropy_collapsed", "entropy is 0.001"),
        ("dqn", Q, {"dormant_ratio": 0.7, "dormant_ratio_worst": 0.984, "score": 9}, "dormant", "98% of one layer's"),
        ("dqn", Q, {"dormant_ratio": 0.7, "dormant_ratio_worst": 1}, "dormant", "All of one layer's"),
        ("a2c", {}, {"steps_per_update": 2000}, "few_updates", "only 50 updates"),
        ("dqn", Q | {"algo.steps_per_update": 3000}, {}, "few_updates", "only 33 updates"),
        ("dqn", {"replay.warmup_steps": "100k"}, {}, "few_updates", "within its warm-up"),
    ],
)
def test_a_verdict_gives_its_evidence(preset, given, columns, code, evidence):
    verdicts = course(info_for(CARTPOLE, preset, given), log(20, **columns))[-1]
    assert list(verdicts) == [code]
    assert evidence in verdicts[code]


@pytest.mark.parametrize(
    ("given", "steps", "overall", "is_dormant"),
    [
        pytest.param({}, 300_000, 0.82, False, id="as on Breakout, before it learns"),
        pytest.param({}, 6_000_000, 0.82, True, id="for too long"),
        pytest.param({}, 300_000, 0.98, True, id="in both streams"),
        pytest.param({"net.shared": True}, 300_000, 0.82, True, id="in a shared layer"),
    ],
)
def test_rainbows_advantage_stream_may_be_dormant_at_first(given, steps, overall, is_dormant):
    lines = log(50, steps // 50, score=noisy(1, 0.3), dormant_ratio=overall, dormant_ratio_worst=0.998)
    found = course(info_for("breakout", "rainbow", given, "10M"), lines)
    assert any("dormant" in verdicts for verdicts in found) == is_dormant


@pytest.mark.parametrize(
    ("env", "preset", "given", "columns"),
    [
        pytest.param(CARTPOLE, None, {}, {"score": [30] + [500] * 49, "entropy": 0.001}, id="solved, with no entropy"),
        pytest.param(CARTPOLE, "dqn", Q, {"score": 500, "dormant_ratio": 0.9, "dormant_ratio_worst": 0.98}, id="lean"),
        pytest.param(CARTPOLE, None, {}, {"score": 500, "entropy": 0.001}, id="solved from the start"),
        pytest.param(
            CARTPOLE, None, {}, {"score": [20, *range(60, 256, 4)], "entropy": 0.01}, id="rising, with no entropy"
        ),
        pytest.param(PENDULUM, None, {}, {"score": -200 + noisy(0, 9) - 300 * (RISING == 20)}, id="solved at once"),
        pytest.param(PENDULUM, None, {}, {"score": RISING - 700, "entropy": -2}, id="a narrow Gaussian"),
        pytest.param(PENDULUM, None, {"init_from": "model"}, {"score": noisy(-200, 9)}, id="trained before"),
        pytest.param(PENDULUM, None, {}, {"score": [20] * 5 + [40, 40, 40, 500, 40] * 9}, id="unsteady"),
        pytest.param(CARTPOLE, None, {}, {"score": [20] * 5 + [10, 10, 10, 500, 10] * 9}, id="unsteady CartPole"),
        pytest.param(PENDULUM, None, {}, {"score": 10}, id="always rewarded"),
        pytest.param(PENDULUM, None, {}, {"score": [0] * 20 + [1] * 30}, id="a slow start"),
        pytest.param(CARTPOLE, None, {}, {"score": [21, 23] * 12 + [40] + [45] * 25}, id="taking off when judged"),
        pytest.param(PENDULUM, None, {}, {"score": [9] + [0] * 18 + list(range(5, 36))}, id="a lucky start"),
        pytest.param("pong", "ppo", {}, {"score": noisy(-20.5, 0.2)}, id="Atari's slow start"),
        pytest.param(CARTPOLE, None, {}, {"grad_norm": [1] * 20 + [1e9] + [1] * 29}, id="one spike"),
        pytest.param(CARTPOLE, "ppo", {}, {"grad_norm": 5149, "max_reward": 100}, id="large rewards"),
        pytest.param(CARTPOLE, "ppo", {}, {"grad_norm": 5149, "discounted_return": -900}, id="large penalties"),
        pytest.param(CARTPOLE, "dqn", Q, {"q_value": 110, "max_reward": 1}, id="Q a little high"),
        pytest.param(CARTPOLE, "dqn", Q, {"q_value": 0.8, "max_reward": 0}, id="Q before any reward"),
        pytest.param(CARTPOLE, "dqn", Q | {"algo.gamma": 1}, {"q_value": 400, "max_reward": 1}, id="no discount"),
        pytest.param(CARTPOLE, "ppo", {"algo.gamma": 1}, UNDISCOUNTED, id="large penalties, with no discount"),
        pytest.param(CARTPOLE, "dqn", Q | {"init_from": "model"}, {"q_value": 80, "max_reward": 0}, id="a model's Q"),
        pytest.param(CARTPOLE, "dqn", Q, {"q_value": 80, "max_reward": [np.nan] * 9 + [0] * 41}, id="an old log"),
        pytest.param(PENDULUM, "sac", Q, {"q_value": 40, "max_reward": [1] + [0] * 49}, id="a bonus that shrinks"),
        pytest.param("pong", "ppo", {}, {"score": 0, "entropy": 0.06, "max_entropy": 0.07}, id="masks"),
        pytest.param("pong", "ppo", {}, {"score": 0, "entropy": 0, "max_entropy": 0}, id="no choice at all"),
        pytest.param("pong", "dqn", Q, {"score": 0, "entropy": 0, "kl": 50}, id="terms of another meaning"),
        pytest.param(CARTPOLE, None, {}, {"score": np.nan, "grad_norm": np.nan}, id="gaps in the log"),
    ],
)
def test_a_healthy_log_never_has_a_verdict(env, preset, given, columns):
    assert not any(course(info_for(env, preset, given), log(50, **columns)))


def test_a_q_value_that_was_allowed_may_not_grow_beyond_it():
    info = info_for(CARTPOLE, "dqn", Q | {"init_from": "model"})
    assert "q_too_high" in course(info, log(20, q_value=[80] + [130] * 19, max_reward=0))[-1]


def test_a_log_that_was_deleted_before_a_resume_tells_nothing_of_the_first_score():
    lines = list(log(100, score=noisy(-200, 9, 100), score_last20=noisy(-200, 18, 100, seed=1)))
    assert any(course(info_for(PENDULUM), lines))
    assert not any(course(info_for(PENDULUM), lines[50:]))


def test_the_first_score_takes_more_lines_if_few_environments_are_scored():
    info = info_for(CARTPOLE, "apex", Q)
    found = course(info, log(50, score=[30] + [10] * 49, length=2000 * len(info.scored_envs) / info.env.count / 20))
    assert "against 20 at the start" in found[-1]["not_learning"]


def test_a_run_that_is_merely_short_has_enough_updates():
    assert not any(course(info_for(steps=512), log(1, every=512)))


@pytest.mark.parametrize(
    ("env", "steps", "first"),
    [
        (CARTPOLE, 8000, None),
        (CARTPOLE, 20_000, 18_000),
        (CARTPOLE, 60_000, 50_000),
        (CARTPOLE, 200_000, 100_000),
        (CARTPOLE, 10**7, 10**6),
        ("pong", 500_000, None),
        ("pong", 10**7, 5 * 10**6),
    ],
)
def test_how_long_a_score_may_stay_flat(env, steps, first):
    every = max(steps // 100, 2000)
    found = course(info_for(env, steps=steps), log(steps // every, every, score=0))
    assert next((every * line for line, verdicts in enumerate(found, 1) if verdicts), None) == first


def test_noise_alone_is_seldom_taken_for_learning():
    """With a line of 80 episodes, whose mean is half as noisy as that of 20."""
    info = info_for(PENDULUM)
    logs = [log(50, score=noisy(-9, 1, seed=n), score_last20=noisy(-9, 2, seed=100 + n)) for n in range(40)]
    counts = [len(changes(course(info, lines), "not_learning")) for lines in logs]
    assert counts.count(1) >= 36


@pytest.mark.parametrize(
    ("given", "columns", "words"),
    [({}, {"score": 0}, "never varied"), (Q, {"score": noisy(22, 1), "epsilon": 0.9}, "90% of the actions")],
)
def test_not_learning_names_a_cause_that_it_can_see(given, columns, words):
    found = course(info_for(CARTPOLE, "dqn" if given else None, given), log(50, **columns))
    assert words in found[-1]["not_learning"]


def test_a_verdict_clears_with_its_cause_and_does_not_flap_at_its_threshold():
    q_values = [50] * 5 + [125, 125, 115, 115] * 5 + [90] * 10
    found = course(info_for(CARTPOLE, "dqn", Q), log(35, q_value=q_values, max_reward=1))
    assert changes(found, "q_too_high") == [14, 54]


def test_not_learning_clears_when_the_score_rises_and_comes_back_when_it_is_lost():
    scores = [22] * 30 + [300] * 30 + [10] * 40
    appears, clears, returns = changes(course(info_for(), log(100, score=scores)), "not_learning")
    assert (appears, 60 < clears < 90, 120 < returns < 180) == (50, True, True)


def test_a_run_far_below_published_ones_is_told_so_until_it_has_caught_up():
    scores = [2] * 20 + [13] * 3 + [60] * 5  # 13 is just over the threshold
    found = course(info_for("breakout", "ppo", steps=10**7), log(28, 100_000, score=scores))
    assert "is 2.0 at 2,000,000 steps, far below the 46.8 to 58.3" in found[19]["below_published"]
    assert ("below_published" in found[22], found[-1]) == (True, {})


@pytest.mark.parametrize("preset", ["ppo", "a2c", "impala", "dqn", "rainbow", "iqn", "apex", "r2d2", "pqn", "sac"])
def test_advice_names_only_settings_that_the_run_has(preset):
    info = info_for(PENDULUM if preset == "sac" else CARTPOLE, preset, steps=10**6)
    sick = {"grad_norm": 1e9, "q_value": 1e9, "max_reward": 1, "dormant_ratio": 1, "dormant_ratio_worst": 1}
    verdicts = course(info, log(10, 100_000, 10**6, score=0, entropy=0, **sick))[-1]
    named = set(re.findall(r"\b(?:algo|net|env|replay|bonus)\.\w+", " ".join(verdicts.values())))
    assert len(verdicts) >= 4
    assert "algo.lr" in named
    assert named <= info.settings.keys() | (set() if preset == "r2d2" else {"algo.bonus"})  # stored only if set


def test_a_judge_goes_on_from_its_state_even_with_a_larger_budget():
    lines = list(log(20, score=22))
    before = Judge(info_for(steps=20_000))
    for line in lines[:10]:
        before.add(line)
    after = Judge(info_for(steps=10**6))
    after.load_state_dict(json.loads(json.dumps(before.state_dict())), lines[:10])
    assert after.verdicts == before.verdicts
    after.add(lines[10])
    assert [verdict.message[:18] for verdict in after.verdicts] == ["After 22,000 steps"]
