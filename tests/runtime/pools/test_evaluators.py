"""Any number of evaluators gives the same scores."""

import functools
import json

import pytest

import joyride
from joyride.cluster.workers import InProcess, WorkerLost
from joyride.envs.catalog import EnvironmentMaker
from joyride.models import evaluate
from joyride.runtime.pools import evaluator_pool
from joyride.runtime.pools.evaluator_pool import EvaluatorPool, Job
from joyride.runtime.pools.supervisor import Supervisor
from joyride.runtime.roles import build_evaluator, build_learner
from tests.making import config_for, lines, train

LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 4, "net.hidden": 4, "algo.rollout_steps": 8}


class Counting(InProcess):
    """Its workers are lost in the slices that `dies` names, counted over all of them."""

    def __init__(self, dies=()):
        self.spawned, self.slices, self.dies = 0, 0, dies

    def spawn(self, role, gpus=0):
        self.spawned += 1
        evaluator = role()

        def advance(*arguments, played=evaluator.advance):
            self.slices += 1
            if self.slices in self.dies:
                raise WorkerLost("died")
            return played(*arguments)

        evaluator.advance = advance
        return super().spawn(lambda: evaluator)


def evaluated(host, least, most, must_wait=True, count=2):
    config = config_for("CartPole-v1", None, LSTM | {"layout.device": "cpu"})
    maker = EnvironmentMaker(config.env)
    learners = (build_learner(config.model_copy(update={"seed": seed}), maker.spaces) for seed in range(count))
    jobs = [Job(learner.context.weights(version), range(5)) for version, learner in enumerate(learners)]
    for job in jobs:
        job.weights.arrays["policy_head.weight"] *= 300  # so that the weights decide the episodes
    build = functools.partial(build_evaluator, config, maker)
    pool = EvaluatorPool(host, build, Supervisor(config.layout, maker.traits), least, most, maker.traits)
    while not all(job.is_over for job in jobs):
        pool.advance(jobs, must_wait)
    return [str(job.failure) if job.failure else [episode.score for episode in job.episodes] for job in jobs]


@pytest.fixture
def expected(monkeypatch):
    """The scores of one evaluator that is never interrupted. Later slices are one step long."""
    scores = evaluated(Counting(), 1, 1)
    assert scores[0] != scores[1]
    monkeypatch.setattr(evaluator_pool, "SLICE_SECONDS", 0)
    return scores


@pytest.mark.parametrize(
    ("least", "most", "dies"), [(1, 1, ()), (3, 3, ()), (8, 8, ()), (1, 4, ()), (4, 4, range(9, 13))]
)
def test_the_scores_do_not_depend_on_the_evaluators_or_on_losing_them_all(expected, least, most, dies):
    assert evaluated(host := Counting(dies), least, most) == expected
    assert host.spawned == most + len(dies)


def test_a_pool_that_keeps_up_does_not_grow(expected):
    assert evaluated(host := Counting(), 1, 4, must_wait=False, count=1) == expected[:1]
    assert host.spawned == 1


def test_an_episode_that_is_lost_three_times_costs_only_its_evaluation(expected):
    assert evaluated(Counting([1, 2, 3]), 1, 1) == ["the evaluator died, 3 times in one evaluation", expected[1]]


@pytest.mark.slow
def test_evaluators_on_ray_give_the_scores_of_one_process_in_training_and_in_eval(tmp_path, monkeypatch):
    given = LSTM | {"eval.every_steps": 128, "eval.episodes": 5}
    train(tmp_path / "alone", "CartPole-v1", None, given, steps=384)
    train(tmp_path / "spread", "CartPole-v1", None, given | {"layout.evaluators": 2}, steps=384, actors=1)
    alone, spread = (
        [row["scores"] for row in lines(tmp_path / name / "evaluations.jsonl")] for name in ("alone", "spread")
    )
    assert len(alone) == 3
    assert alone == spread

    expected, spread = joyride.evaluate(tmp_path / "alone"), []
    monkeypatch.setattr(evaluate, "_SLICE_SECONDS", 1e-9)
    monkeypatch.setattr(evaluate, "_SECONDS_WORTH_SPREADING", 0)
    monkeypatch.setattr(EvaluatorPool, "stop", lambda pool, stop=EvaluatorPool.stop: spread.append(stop(pool)))
    summary = evaluate.Evaluation.of(tmp_path / "alone", False, 0).summary(evaluators=2)
    assert json.dumps(summary) == json.dumps(expected)
    assert spread
