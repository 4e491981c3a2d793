"""One agent on several tasks: which environment plays which, and that no consumer mixes their scores."""

import csv
import re
import urllib.request

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import joyride
from joyride.envs.catalog import EnvironmentMaker
from joyride.monitor.episode_stats import is_no_worse
from joyride.monitor.health.judge import Judge
from joyride.reader.folders import Reader
from joyride.reader.saved_run import SavedRun
from joyride.reader.status_table import status_lines
from joyride.storage.run_info import run_info
from joyride.sweeps.plan import plan, split
from joyride.sweeps.table import Row, SweepTable
from tests.envs.two_tasks import BOTH, COPY, INVERT, SCORES, Copy, Invert
from tests.making import SMALL_Q, config_for, lines, resume, status_of, train
from tests.processes import free_port

UNEVEN = {"env.count": 5, "env.group_size": 3, "algo.rollout_steps": 32, "algo.lr": 3e-3, "log.every_steps": 320}
LOGGED = UNEVEN | {
    "eval.every_steps": 1600,
    "eval.episodes": 3,
    "env.info_keys": "steps",
    "eval.env.kwargs.first_cue": 1,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "both", [Copy, Invert], settings=LOGGED, steps=3200)


def is_of(task, scores):
    low, high = SCORES[task]
    return len(scores) > 0 and all(low <= score <= high for score in scores)


def test_one_agent_learns_both_tasks(run):
    assert (run.score_last20, run.best_eval_score, run.health) == (None, None, [])
    for task, (_, best) in SCORES.items():
        assert 0.9 * best <= run.tasks[task]["score_last20"] <= best
        assert 0.8 * best <= run.tasks[task]["best_eval_score"] <= best
    assert status_of(run.run_dir)["tasks"] == run.tasks
    policy = joyride.load(run.run_dir)
    assert [policy.act(np.float32([1, inverts]), greedy=True) for inverts in (0, 1)] == [1, 0]


def test_the_logs_go_by_task(run):
    episodes = lines(run.run_dir / "episodes.jsonl")
    assert {(each["env"], each["task"], each["length"]) for each in episodes} == {
        *((env, COPY, 2) for env in (0, 2, 4)),
        *((env, INVERT, 5) for env in (1, 3)),
    }
    curves = joyride.curves(run.run_dir)
    assert curves["episodes"]["task"].tolist() == [each["task"] for each in episodes]
    assert not {"score", "score_last20", "length", "info/steps", "mean"} & {*curves["metrics"], *curves["evaluations"]}
    events = EventAccumulator(str(run.run_dir / "tensorboard")).Reload()
    assert not [tag for tag in events.Tags()["scalars"] if tag.startswith(("episode/", "eval/"))]
    for task, length in zip(BOTH, (2, 5), strict=True):
        assert is_of(task, curves["metrics"][f"task/{task}/score"])
        assert is_of(task, curves["evaluations"][f"task/{task}/mean"])
        assert is_of(task, [event.value for event in events.Scalars(f"task/{task}/eval/score")])
        assert set(curves["metrics"][f"task/{task}/info/steps"]) == {length}


def test_the_reader_gives_each_task_its_own_scores_and_steps(run):
    whole = SavedRun(run.run_dir)
    assert not len(whole.curve().values)
    for task, steps in zip(whole.by_task(), (1920, 1280), strict=True):
        assert (task.agent_steps, task.budget) == (steps, steps)
        assert task.curve().values[-1] == task.score == run.tasks[task.env]["score_last20"]
        for curve in (task.curve(), task.curve("score_last20"), task.curve(kind="evaluation")):
            assert is_of(task.env, curve.values)
            assert curve.steps[-1] <= curve.end_steps == steps
    reader = Reader([run.run_dir])
    reader.refresh()
    assert re.search(rf"{INVERT} +1.28k of 1.28k +{task.score:.2f}", status_lines(reader)[-1])


def test_a_report_and_a_sweeps_table_put_each_task_beside_single_runs(run, tmp_path, capsys):
    single = train(tmp_path / "single-seed0", INVERT, settings=LOGGED, steps=1280)
    assert "tasks" not in status_of(single.run_dir)
    joyride.report([run.run_dir, single.run_dir], tmp_path / "report.html")
    with (tmp_path / "report.csv").open() as file:
        rows = {(row["variant"], row["env"], row["agent_steps"]): float(row["score"]) for row in csv.DictReader(file)}
    assert rows == {
        ("ppo-vector", INVERT, "1280"): single.score_last20,
        ("ppo-vector on 2 tasks", COPY, "1920"): run.tasks[COPY]["score_last20"],
        ("ppo-vector on 2 tasks", INVERT, "1280"): run.tasks[INVERT]["score_last20"],
    }
    SweepTable([Row(SavedRun(each.run_dir), "finished", 0) for each in (run, single)], quiet=False).show_means()
    table = capsys.readouterr().out
    for task in BOTH:
        assert re.search(rf"\({task}\) +1 +{run.tasks[task]['score_last20']:.2f}", table)


def test_a_model_is_evaluated_on_each_task_or_on_one(run, tmp_path):
    both = joyride.evaluate(run.run_dir, episodes=4)
    assert {task: len(own["scores"]) for task, own in both["tasks"].items()} == {COPY: 4, INVERT: 4}
    assert all(is_of(task, own["scores"]) for task, own in both["tasks"].items())
    assert is_of(INVERT, joyride.evaluate(run.run_dir, env=INVERT)["scores"])
    with pytest.raises(joyride.InputError, match=f"one task; choose it, as in --env {COPY}"):
        joyride.record(run.run_dir, tmp_path / "both-v0")
    with pytest.raises(joyride.InputError, match=f"environment '{COPY}' and the environment '{INVERT}'"):
        joyride.evaluate(run.run_dir / "final.safetensors")


def test_a_resume_with_stepping_processes_gives_the_same_run(run, tmp_path):
    train(tmp_path, BOTH, settings=LOGGED, steps=1600)
    resumed = resume(tmp_path, steps=3200, env_workers=2)
    assert (resumed.weights_sha256, resumed.tasks) == (run.weights_sha256, run.tasks)


@pytest.mark.slow
def test_replay_and_remote_actors_give_the_same_weights(tmp_path):
    settings = SMALL_Q | {"env.count": 5, "env.group_size": 3, "eval.every_steps": 500, "eval.best_by": "training"}
    here, there = (train(tmp_path / str(n), BOTH, "dqn", settings, steps=1000, actors=n) for n in (0, 2))
    assert (here.weights_sha256, here.tasks) == (there.weights_sha256, there.tasks)
    assert (tmp_path / "0/best.safetensors").exists()


@pytest.mark.slow
def test_a_run_on_two_games_scores_each_by_itself(tmp_path):
    given = {"env.count": 2, "algo.rollout_steps": 32, "env.max_episode_frames": 400, "log.clips": False}
    result = train(tmp_path, "pong,skiing", settings=given | {"eval.every_steps": 256, "eval.episodes": 1}, steps=256)
    for key in ("score_last20", "best_eval_score"):
        assert result.tasks["skiing"][key] < -500 < -3 < result.tasks["pong"][key]  # Skiing charges for time


def test_games_play_and_restore_as_they_do_alone():
    config = config_for("skiing,AirRaid", "ppo-fast", {"env.max_episode_frames": 80})
    assert config.env.id == "skiing,air_raid"  # Skiing has only 9 of the 18 actions, and Air Raid a higher screen

    def rngs():
        return [np.random.default_rng(seed) for seed in range(3)]

    def play(batch, actions):
        steps = []
        for each in actions:
            batch.start_step(each)
            steps.append(batch.finish_step())
        return steps

    actions = np.random.default_rng(0).integers(18, size=(30, 3))
    mixed = EnvironmentMaker(config.env).batch(rngs(), first=1)
    mixed.reset(range(3))
    snapshots = mixed.snapshots()
    steps = play(mixed, actions)
    assert sum(len(step.first_frames) for step in steps) >= 3
    for row, (game, rng) in enumerate(zip(["air_raid", "skiing", "air_raid"], rngs(), strict=True)):
        alone = EnvironmentMaker(config.env.of_task(game)).batch([rng])
        alone.reset([0])
        for ours, theirs in zip(steps, play(alone, actions[:, [row]]), strict=True):
            assert np.array_equal(ours.frames[row], theirs.frames[0])
            assert np.array_equal(ours.first_frames[ours.episode_over.nonzero()[0] == row], theirs.first_frames)
    assert mixed.restore(snapshots) == [True] * 3
    assert np.array_equal(play(mixed, actions)[-1].frames, steps[-1].frames)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1,Acrobot-v1", {}, "both CartPole-v1 and Acrobot-v1, which differ in the observation space"),
        ("pong,CartPole-v1", {}, "an Atari game against a Gymnasium environment"),
        ("pong,ALE/Breakout-v5", {}, "both pong and breakout.*env.sticky"),
        ("pong,Pong", {}, "pong is named twice"),
        ("pong,qbert", {"env.full_action_set": False}, "several games need env.full_action_set"),
        (BOTH, {"env.count": 1}, "2 tasks need an env.count of at least 2"),
        (BOTH, {"eval.env.id": COPY}, "eval.env.id is for one task"),
        (BOTH, {"stop_at_score": 3}, "stop_at_score needs one task"),
    ],
)
def test_what_cannot_be_right_is_refused(tmp_path, env, settings, message):
    with pytest.raises(joyride.InputError, match=message):
        train(tmp_path, env, settings=settings, steps=1)


@pytest.mark.parametrize(("count", "scored"), [(4, [[2], [3]]), (18, [[14, 16], [13, 15, 17]])])
def test_each_task_is_scored_on_its_greediest_environments(count, scored):
    config = config_for(",".join(BOTH), "dqn", {"algo.per_actor_epsilon": 7, "env.count": count})
    assert [list(task.scored_envs) for task in run_info(config).tasks.values()] == scored


def test_a_large_score_does_not_outvote_two_small_ones():
    assert not is_no_worse([1000, 1, 1], [0, 2, 2])
    assert is_no_worse([0, 2, 2], [1000, 1, 1])
    assert is_no_worse([0, 2], [1000, 1])


def test_a_verdict_names_the_task_that_is_not_learning():
    judge = Judge(run_info(config_for(",".join(BOTH), settings={"steps": 200_000})))
    for line in range(1, 101):
        scores = {COPY: 0, INVERT: 100 * line}
        values = {f"task/{task}/{name}": scores[task] for task in BOTH for name in ("score", "score_last20")}
        judge.add({"agent_steps": 2000 * line, "updates": 100 * line, **values})
    assert [(each.code, each.message.split(": After")[0]) for each in judge.verdicts] == [("not_learning", COPY)]
    assert [len(task.verdicts) for task in judge.tasks.values()] == [1, 0]


def test_prometheus_labels_scores_by_task(tmp_path):
    port = free_port()
    pages = []

    def scrape(event):
        pages.append(urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode())

    result = train(tmp_path / "run", BOTH, settings=UNEVEN, steps=160, metrics_port=port, callback=scrape)
    (family,) = [each for each in text_string_to_metric_families(pages[-1]) if each.name == "joyride_score"]
    scores = {task: own["score_last20"] for task, own in result.tasks.items()}
    assert {sample.labels["task"]: sample.value for sample in family.samples} == scores


def test_a_sweep_joins_tasks_with_a_plus(tmp_path):
    runs = plan(split(["CartPole-v1,CartPole-v1+tests.toys:SlowPole"]), [], {}, [0], tmp_path, [], {}, {})
    assert [run.config.env.tasks for run in runs] == [["CartPole-v1"], ["CartPole-v1", "tests.toys:SlowPole"]]
