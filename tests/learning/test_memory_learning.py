"""Recurrent agents solve tasks that the same agents without memory cannot, and SAC solves Pendulum."""

import pytest

from benchmarks.learning.memory_tasks import AGENTS, score_and_steps
from tests.making import train

pytestmark = pytest.mark.slow
SOLVED, FAILED = {"cue": 0.9, "cartpole": 450}, {"cue": 0.2, "cartpole": 100}


@pytest.mark.parametrize(("agent", "task"), [(agent, task) for agent, (_, tasks) in AGENTS.items() for task in tasks])
def test_an_lstm_solves_it(agent, task):
    # Not every seed does, and which do depends on the processor. Without memory none could.
    assert any(score_and_steps(agent, task, has_memory=True, seed=seed)[0] >= SOLVED[task] for seed in (3, 2, 1))


@pytest.mark.parametrize("task", SOLVED)
def test_no_memory_does_not(task):
    assert score_and_steps("ppo-lstm", task, has_memory=False, seed=1)[0] < FAILED[task]


def test_sac_solves_pendulum(tmp_path):
    assert train(tmp_path, "Pendulum-v1", "sac", steps=20_000, stop_at_score=-200, seed=1).agent_steps < 20_000
