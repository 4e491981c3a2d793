import re

import pytest

from joyride import InputError
from joyride.config import presets
from joyride.config.files import read_assignments
from joyride.core.fields import parse_count
from joyride.core.schedules import Schedule
from tests.making import config_for


@pytest.mark.parametrize("text", ["2e6", "2M", "2m", "2000k", "2_000_000", "0.002B", 2e6, 2_000_000])
def test_counts_are_read_as_people_write_them(text):
    assert parse_count(text) == 2_000_000


@pytest.mark.parametrize("text", ["1.5", "many", "", "nan", "inf", "1e99", "1,5M", True, None])
def test_what_is_no_count_is_refused(text):
    with pytest.raises(ValueError, match=r"whole number|too large"):
        parse_count(text)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (0.3, {0: 0.3, 10**9: 0.3}),
        ({"start": 1, "end": 0}, {0: 1, 500: 0.75, 2000: 0, 9999: 0}),
        ({"start": 1, "end": 0.1, "over_steps": "1k"}, {500: 0.55, 1000: 0.1, 1500: 0.1}),
        ([[100, 1], [200, 3], [400, 0]], {0: 1, 150: 2, 300: 1.5, 500: 0}),
    ],
)
def test_schedules(form, expected):
    schedule = Schedule.model_validate(form)
    assert {step: schedule.at(step, run_steps=2000) for step in expected} == pytest.approx(expected)
    assert Schedule.model_validate(schedule.model_dump()) == schedule


def test_set_reads_booleans_numbers_lists_and_schedules():
    given = ["algo.dueling=False", "algo.double=true", "algo.lr=1e-4", "steps=1e7", "env.size=104x80"]
    given += ["net.hidden=64,32", "algo.epsilon={start=1,end=0.1,over_steps=1000}"]
    config = config_for("pong", "rainbow", read_assignments(given))
    assert (config.algo.dueling, config.algo.double, config.steps) == (False, True, 10_000_000)
    assert (config.algo.lr.at(0, 1), config.algo.epsilon.at(500, 1)) == pytest.approx((0.0001, 0.55))
    assert (config.env.size, config.net.hidden) == ((104, 80), (64, 32))


@pytest.mark.parametrize(
    ("env", "preset", "given", "message"),
    [
        ("pong", "ppo", {"algo.lrr": 1}, "unknown key 'algo.lrr'; did you mean 'algo.lr'"),
        ("pong", "ppo", {"gamma": 1}, "did you mean 'algo.gamma'"),
        ("pong", "pop", {}, "unknown preset 'pop'; did you mean 'ppo'"),
        ("pong", "dqn", {"algo.clip": 0.1}, "algo.clip would be ignored: it applies only to PPO"),
        ("pong", "a2c", {"algo.minibatch_size": 8}, "algo.minibatch_size would be ignored"),
        ("pong", "dqn", {"net.shared": False}, "only to algorithms with two heads"),
        ("pong", "ppo", {"net.hidden": 1e15}, "net.hidden"),
        ("pong", "ppo", {"layout.shards": 2}, "layout.shards would be ignored"),
        ("pong", "dqn", {"replay.alpha": 0.6}, "only with replay.prioritized on"),
        ("pong", "rainbow", {"algo.loss": "huber"}, "only with algo.distributional off"),
        ("CartPole-v1", "ppo", {"env.sticky": 0.25}, "only to Atari games"),
        ("CartPole-v1", "ppo", {"net.encoder": "nature"}, "needs images"),
        ("pong", "ppo", {"algo.gamma": 1.5}, "algo.gamma = 1.5: should be less than or equal to 1"),
        ("pong", "ppo", {"algo.gamma": True}, "should be a number"),
        ("pong", "ppo", {"algo.lr": "nan"}, "algo.lr = 'nan'"),
        ("pong", "ppo", {"algo.lr": -1}, "algo.lr = -1"),
        ("pong", "ppo", {"algo.lr": {"start": 1}}, "should be a number, {start, end, over_steps}"),
        ("pong", "ppo", {"algo.lr": [[5, 1], [5, 0]]}, "steps that rise"),
        ("pong", "dqn", {"algo.epsilon": 2}, "between 0 and 1"),
        ("pong", "ppo", {"net.encoder": "natur"}, "did you mean 'nature'"),
        ("pong", "ppo", {"algo.custom_loss": "loss.py"}, "should be an import path"),
        ("pong", "ppo", {"net.encoder": "convolutions"}, "needs net.convolutions"),
        ("pong", "dqn-parl", {"net.convolutions": [{"channels": 1, "kernel": 1, "strid": 2}]}, "mean 'stride'"),
        ("pong", "dqn-parl", {"net.convolutions": [{"channels": 1}]}, "kernel: Field required"),
        ("pong", "dqn-parl", {"net.stream_hidden": 8}, "only to algorithms with two heads"),
        ("pong", "dqn", {"algo.epsilon": {"start": 1, "end": 0, "over_updates": 5}}, "did you mean 'over_steps'"),
        ("pong", "dqn", {"algo.lr": {"start": 1, "end": 0, "over_updates": 5, "over_steps": 5}}, "either over_steps"),
        ("pong", "ppo", {"net.std": "fixed"}, "only to Box actions"),
        ("pong", "a2c-yarlp", {"eval.clip_steps": 9}, "only with eval.every_steps above 0"),
        ("pong", "dqn-parl", {"algo.dueling": True, "net.shared": False}, "only where net.hidden has a layer"),
        ("pong", "ppo", {"bonus.lr": 0.1}, "only with algo.bonus"),
        ("pong", "ppo", {"algo.vtrace": True}, "only to A2C"),
        ("pong", "impala", {"algo.batch_envs": 12}, "env.group_size has to divide"),
        ("pong", "dqn", {"layout.learners": 33}, "above the 32 samples of a batch"),
        ("pong", "ppo", {"env.count": 0}, "env.count = 0"),
        ("pong", "dqn", {"replay.capacity": 1000}, "replay.warmup_steps (80,000) is above replay.capacity (1,000)"),
    ],
)
def test_no_setting_is_misread_or_ignored(env, preset, given, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        config_for(env, preset, given)
    assert "\n" not in str(caught.value)


def test_exploration_follows_its_switches_unless_epsilon_is_given():
    def first_epsilon(preset, given):
        return config_for("pong", preset, given).algo.epsilon.at(0, 1)

    assert first_epsilon("rainbow", {}) == 0
    assert first_epsilon("rainbow", {"algo.noisy": False}) == 1
    assert first_epsilon("dqn", {"algo.per_actor_epsilon": 7}) == 0.4
    assert first_epsilon("dqn-fast", {"algo.per_actor_epsilon": 7}) == 1
    assert first_epsilon("dqn-fast", {"algo.noisy": True}) == 1
    assert first_epsilon("rainbow", {"algo.epsilon": 0.05}) == 0.05


@pytest.mark.parametrize("preset", sorted(presets.presets().keys() - {"ppo-drq"}))
def test_no_preset_is_a_linear_model_on_vectors_unless_that_is_asked_for(preset):
    env = "Pendulum-v1" if preset == "sac" else "CartPole-v1"
    assert config_for(env, preset).net.hidden
    assert not config_for(env, preset, {"net.hidden": []}).net.hidden


def test_learner_threads_do_not_depend_on_the_actors():
    assert len({config_for("pong", None, {"layout.actors": count}).learner.threads for count in (0, 1, 50)}) == 1


@pytest.mark.parametrize(
    ("preset", "threads"),
    [("ppo", [1, 2, 6]), ("dqn", [1, 1, 5]), ("rainbow", [1, 2, 5]), ("dqn-fast", [1, 1, 3]), ("apex", [1, 1, 3])],
)
def test_the_learner_leaves_actors_the_cores_that_they_need(monkeypatch, preset, threads):
    for cpus, expected in zip((1, 2, 6), threads, strict=True):
        monkeypatch.setattr("joyride.config.presets.usable_cpus", lambda cpus=cpus: cpus)
        assert config_for("pong", preset).learner.threads == expected
