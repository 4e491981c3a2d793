import subprocess
import sys

import gymnasium
import pytest

from benchmarks.peers.sides import config_of


def test_a_short_run_imports_neither_ray_nor_the_compiler(tmp_path):
    program = (
        "import sys, joyride; joyride.train('CartPole-v1', steps=512, run_dir='run', quiet=True);"
        "joyride.resume('run', steps=1024, quiet=True); print({'ray', 'torch._dynamo'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")


@pytest.mark.parametrize(
    ("env", "settings", "stays"),
    [
        ("CartPole-v1", {}, True),
        ("CartPole-v1", {"steps": "51k"}, False),
        ("CartPole-v1", {"layout.actors": 1}, False),
        ("CartPole-v1", {"layout.evaluators": 1}, False),
        ("CartPole-v1", {"algo.custom_loss": "examples.kl_penalty:loss"}, False),
        ("tests.toys:Counter", {}, False),
        ("pong", {}, False),
        ("pong", {"steps": "5k"}, True),
        ("pong", {"steps": "5k", "env.wrappers": "examples.climb:Climb"}, False),
    ],
)
def test_only_a_short_run_of_stock_code_stays_in_one_process(env, settings, stays):
    assert config_of(env, "ppo", {"steps": "50k"} | settings).runs_without_ray is stays


@pytest.mark.parametrize(
    ("settings", "cpus", "stays"),
    [({}, 2, True), ({}, 3, False), ({"env.count": 2}, 2, False), ({"algo.policy_lag": 1}, 2, False)],
)
def test_one_environment_stays_with_a_learner_that_takes_every_core(settings, cpus, stays, monkeypatch):
    monkeypatch.setattr("joyride.config.schema.usable_cpus", lambda: cpus)
    assert config_of("Pendulum-v1", "sac", {"learner.threads": 2} | settings).runs_without_ray is stays


def test_evaluating_on_an_id_of_the_users_takes_ray(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", gymnasium.spec("CartPole-v1").entry_point)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert not config_of("CartPole-v1", "ppo", {"steps": "5k", "eval.env.id": spec.id}).runs_without_ray
