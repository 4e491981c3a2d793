"""Real processes are killed, frozen and starved of disk."""

import os
import signal
import sys
import time

import psutil
import pytest

from tests.making import QUIET, SMALL_Q, as_flags, lines, status_of, train
from tests.processes import FREQUENT_STATUS, wait_until
from tests.runtime import kernel_watch

CARTPOLE = QUIET | {
    "env.count": 4,
    "env.group_size": 2,
    "algo.rollout_steps": 25,
    "net.hidden": 16,
    "log.every_steps": 500,
}
PONG = QUIET | {"env.count": 4, "env.group_size": 2, "env.sticky": 0.25, "env.size": 42, "env.max_episode_frames": 1500}
PONG |= {"net.encoder": "small", "net.hidden": 32}
ATARI_SETTINGS = {
    "ppo": PONG | {"algo.rollout_steps": 32, "algo.policy_lag": 1, "net.normalize_pixels": True},
    "a2c": PONG,
    "rainbow": PONG | SMALL_Q | {"layout.shards": 2},
}
OFTEN = {"checkpoint.every_seconds": 0.3}
ENDLESS = "100M"


@pytest.fixture
def start(launcher, tmp_path):
    def start(env="CartPole-v1", preset="a2c", given=CARTPOLE, steps=ENDLESS, actors=2, **options):
        flags = "--preset", preset, "--steps", steps, "--actors", actors, "--run-dir", tmp_path / "run"
        environment = {"FAULT_FILE": str(tmp_path / "fault")} | options.pop("variables", {})
        return launcher.start(
            "train", env, *flags, *as_flags(given), module=FREQUENT_STATUS, env=environment, **options
        )

    return start


def moves_on(run, condition=lambda _: True):
    steps = run.wait_for(condition)["agent_steps"]
    return run.wait_for(lambda status: status["agent_steps"] > steps)


def stop(run):
    run.process.terminate()
    return run.finish(128 + signal.SIGTERM).status()


def undisturbed(tmp_path, steps, env="CartPole-v1", preset="a2c", given=CARTPOLE):
    return train(tmp_path / "undisturbed", env, preset, given, steps=steps).weights_sha256


def actor_pids(folder):
    return [process["pid"] for process in status_of(folder)["processes"] if process["role"] == "actor"]


class Strike:
    """A callback that signals the second actor once the run has come that far."""

    def __init__(self, folder, at_steps, how):
        self._folder, self._at_steps, self._how = folder, at_steps, how
        self.victim = None

    def __call__(self, event):
        if event.agent_steps >= self._at_steps and not self.victim:
            self.victim = psutil.Process(wait_until(lambda: actor_pids(self._folder)[1:], "the actors' pids")[0])
            self.victim.send_signal(self._how)


@pytest.mark.parametrize(
    ("how", "timeout"),
    [(signal.SIGKILL, 600), pytest.param(signal.SIGSTOP, 5, marks=pytest.mark.slow)],
    ids=["killed", "hung"],
)
def test_a_lost_actor_changes_nothing(tmp_path, capsys, how, timeout):
    given = CARTPOLE | {"algo.policy_lag": 1, "layout.actor_timeout_seconds": timeout}
    strike = Strike(tmp_path / "run", 500, how)
    run = train(tmp_path / "run", "CartPole-v1", "a2c", given, steps=1500, actors=2, callback=strike)
    assert "restarting it" in capsys.readouterr().err
    actors = [each for each in status_of(run.run_dir)["processes"] if each["role"] == "actor"]
    assert [(each["index"], each["restarts"]) for each in actors] == [(0, 0), (1, 1)]
    wait_until(lambda: not strike.victim.is_running(), "the lost actor to end")
    assert run.weights_sha256 == undisturbed(tmp_path, 1500, given=given)


@pytest.mark.slow
@pytest.mark.parametrize("at_steps", [512, pytest.param(9216, id="past a snapshot")])
def test_a_killed_actor_changes_nothing_on_atari_on_the_kernels_path(tmp_path, at_steps):
    given = kernel_watch.PONG | {"algo.epochs": 1, "algo.rollout_steps": 16, "log.every_steps": 1}
    strike = Strike(tmp_path / "run", at_steps, signal.SIGKILL)
    watched = given | kernel_watch.settings(tmp_path)
    run = train(tmp_path / "run", "pong", "ppo-fast", watched, steps=at_steps + 768, actors=2, callback=strike)
    actors = {strike.victim.pid, *actor_pids(run.run_dir)}
    assert len(actors) == 3
    assert kernel_watch.take(tmp_path) == kernel_watch.both_ran(learner=[os.getpid()], actor=actors)
    assert run.weights_sha256 == undisturbed(tmp_path, run.agent_steps, "pong", "ppo-fast", given)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_lost_shard_changes_nothing_in_a_synchronous_run(start, tmp_path, how):
    given = CARTPOLE | SMALL_Q | {"layout.shards": 2, "checkpoint.every_steps": 1000}
    given["replay.beta"] = 0.5  # its schedule spans the run, and the undisturbed one is shorter
    run = start(preset="rainbow", given=given, actors=1)
    run.wait_for(lambda status: status["checkpoint_steps"])
    os.kill(run.pids("shard")[1], how)
    moves_on(run, lambda status: status["resumed_at_steps"])
    status = stop(run)
    assert (status["shard_restarts"], status["replay_lost"], run.leaves_no_process()) == (1, 0, True)
    assert [each["restarts"] for each in status["processes"] if each["role"] == "shard"] == [0, 1]
    assert status["weights_sha256"] == undisturbed(tmp_path, status["agent_steps"], preset="rainbow", given=given)


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)], ids=["killed", "hung"]
)
def test_in_an_asynchronous_run_a_lost_shard_comes_back_from_its_checkpoint_and_the_loss_is_counted(
    start, tmp_path, how
):
    given = CARTPOLE | SMALL_Q | {"layout.shards": 2, "replay.capacity": 10**6, "algo.pacing": "asynchronous"}
    saved = train(tmp_path / "run", "CartPole-v1", "rainbow", given, steps=1000)
    run = start(preset="rainbow", given=given, actors=1)
    run.wait_for(lambda status: status["agent_steps"] > saved.agent_steps + 500)  # which no checkpoint has
    os.kill(run.pids("shard")[1], how)
    moves_on(run, lambda status: status["shard_restarts"])
    status = stop(run)
    assert status["replay_lost"] > 0
    assert status["replay_size"] > 0.8 * saved.agent_steps
    assert 0 <= status["agent_steps"] - status["replay_size"] - status["replay_lost"] <= 4 * 20  # still filling
    assert status["updates"] == (status["agent_steps"] - 128) // 16
    assert f"shard restarts 1, transitions lost {status['replay_lost']:,}" in run.stdout


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM])
def test_a_signal_to_the_whole_process_group_leaves_a_complete_checkpoint_and_no_process(
    start, launcher, tmp_path, number
):
    given = CARTPOLE | SMALL_Q
    run = start(preset="dqn", given=given, actors=1)
    run.wait_for(lambda status: status["updates"])
    os.killpg(run.process.pid, number)
    status = run.finish(128 + number).status()
    assert run.leaves_no_process()
    assert (status["state"], "Traceback" in run.stderr) == ("interrupted", False)

    steps = status["agent_steps"] + 300
    launcher.run("resume", tmp_path / "run", "--steps", steps, "--actors", 0)
    assert run.status()["resumed_at_steps"] == status["agent_steps"]
    assert run.status()["weights_sha256"] == undisturbed(tmp_path, steps, preset="dqn", given=given)


@pytest.mark.slow
@pytest.mark.parametrize("pause_seconds", [0, 45])
def test_actors_wait_for_a_paused_learner_and_nothing_is_taken_for_lost(start, tmp_path, pause_seconds):
    given = CARTPOLE | SMALL_Q
    run = start(preset="dqn", given=given, actors=1)
    run.wait_for(lambda status: status["updates"])
    actor, shard = psutil.Process(run.pids("actor")[0]), psutil.Process(run.pids("shard")[0])
    run.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: actor.cpu_percent(interval=1) < 5, "the actor to rest")
    memory = shard.memory_info().rss
    time.sleep(1 + pause_seconds)
    assert shard.memory_info().rss < memory + 2**20
    run.process.send_signal(signal.SIGCONT)
    moves_on(run)
    status = stop(run)
    assert (status["actor_restarts"], status["shard_restarts"]) == (0, 0)
    assert status["weights_sha256"] == undisturbed(tmp_path, status["agent_steps"], preset="dqn", given=given)


@pytest.mark.slow
def test_a_hung_actor_does_not_hold_up_the_checkpoint(start, tmp_path):
    run = start(given=CARTPOLE | {"layout.actor_timeout_seconds": 10_000}, actors=1)
    moves_on(run)
    os.kill(run.pids("actor")[0], signal.SIGSTOP)
    steps = stop(run)["agent_steps"]
    assert (tmp_path / f"run/checkpoints/000001-step-{steps}").exists()
    assert run.leaves_no_process()


def test_a_second_ctrl_c_stops_at_once(start, tmp_path):
    run = start("tests.toys:Faulty", actors=0)
    moves_on(run)
    (tmp_path / "fault").write_text("hang once")
    wait_until(lambda: not (tmp_path / "fault").exists(), "the hang")
    run.process.send_signal(signal.SIGINT)
    for pause in (0, 1):  # it has gone on for a second since it got the signal, so the next is no duplicate
        seconds = run.status()["seconds"] + pause
        run.wait_for(lambda status, seconds=seconds: status["seconds"] > seconds)
    run.process.send_signal(signal.SIGINT)
    assert run.finish(130).status()["state"] == "interrupted"
    assert "Traceback" not in run.stderr


def test_a_driver_killed_in_the_middle_of_a_save_leaves_no_process_and_resumes_from_the_one_before(start, tmp_path):
    given = CARTPOLE | SMALL_Q | {"checkpoint.every_seconds": 1e-6}
    partial = tmp_path / "run/checkpoints/.checkpoint.partial"
    run = start(preset="dqn", given=given, actors=1)
    run.wait_for(lambda status: status["updates"] and len(list(tmp_path.glob("run/checkpoints/*-step-*"))) > 1)
    driver = psutil.Process(run.process.pid)

    def frozen_while_saving():
        driver.suspend()
        wait_until(lambda: driver.status() == psutil.STATUS_STOPPED, "the driver to freeze")
        return (partial.exists() and not (partial / "manifest.json").exists()) or driver.resume()

    wait_until(frozen_while_saving, "a save")
    driver.kill()
    assert run.finish(-signal.SIGKILL).leaves_no_process()
    last_complete = int(max(tmp_path.glob("run/checkpoints/*-step-*")).name.rpartition("-")[2])
    steps = last_complete + 600
    status = start(preset="dqn", given=given, steps=steps, actors=0).finish().status()
    assert (status["resumed_at_steps"], partial.exists()) == (last_complete, False)
    assert status["weights_sha256"] == undisturbed(tmp_path, steps, preset="dqn", given=given)
    logged = [row["agent_steps"] for row in lines(tmp_path / "run/metrics.jsonl")]
    assert logged == [*range(500, steps, 500), steps]


def test_a_second_run_on_a_folder_is_refused_and_the_first_goes_on(start):
    first = start(actors=0)
    moves_on(first)
    config = (first.run_dir / "config.toml").read_text()
    assert "in use by another run" in start(steps="200M", actors=0).finish(2).stderr
    assert (first.run_dir / "config.toml").read_text() == config
    assert moves_on(first)["state"] == "running"


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_gets_a_clear_message_and_earlier_checkpoints_stay_intact(start, tmp_path):
    """A limit on file size fails writes as a full disk does, and needs no root."""
    run = start(given=CARTPOLE | OFTEN, actors=0)
    wait_until(lambda: list(tmp_path.glob("run/checkpoints/*-step-*")), "a checkpoint")
    psutil.Process(run.process.pid).rlimit(psutil.RLIMIT_FSIZE, (4000, 4000))
    assert "the disk is full" in run.finish(1).stderr
    assert "Traceback" not in run.stderr
    assert not list(tmp_path.glob("run/.*partial"))
    steps = int(max(tmp_path.glob("run/checkpoints/*-step-*")).name.rpartition("-")[2]) + 100
    resumed = start(given=CARTPOLE | OFTEN, steps=steps, actors=0).finish()
    assert (resumed.stderr, resumed.status()["weights_sha256"]) == ("", undisturbed(tmp_path, steps))


@pytest.mark.parametrize(
    ("fault", "actors", "message"),
    [
        ("raise", 0, "ZeroDivisionError: the simulator broke"),
        pytest.param("raise", 2, "ZeroDivisionError: the simulator broke", marks=pytest.mark.slow),
        pytest.param("nan", 0, "ValueError: an observation holds NaN", marks=pytest.mark.slow),
        pytest.param("shape", 0, "ValueError: an observation has shape (3,)", marks=pytest.mark.slow),
        pytest.param("crash", 1, "lost 6 times in a row", marks=pytest.mark.slow),
    ],
)
def test_a_broken_environment_is_shown_once_restarts_are_bounded_and_progress_is_saved(
    start, tmp_path, fault, actors, message
):
    run = start("tests.toys:Faulty", given=CARTPOLE | {"layout.max_env_failures": 1}, actors=actors)
    moves_on(run)
    (tmp_path / "fault.new").write_text(fault)
    (tmp_path / "fault.new").rename(tmp_path / "fault")
    status = run.finish(1).status()
    assert run.stderr.count("Traceback") == (fault != "crash")
    assert (status["state"], message in status["error"], status["error"] in run.stderr) == ("failed", True, True)
    assert status["actor_restarts"] in {"crash": [5], "raise": [1, 2]}.get(fault, [1])  # the bound is for each actor

    (tmp_path / "fault").unlink()
    steps = status["agent_steps"] + 200
    resumed = start("tests.toys:Faulty", steps=steps, actors=0).finish().status()
    assert (resumed["resumed_at_steps"], resumed["weights_sha256"]) == (steps - 200, undisturbed(tmp_path, steps))


def test_an_environment_that_fails_once_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))

    def plant_fault(event):
        if event.agent_steps == 500:
            (tmp_path / "fault").write_text("raise once")

    run = train(tmp_path / "run", "tests.toys:Faulty", "a2c", CARTPOLE, steps=1000, callback=plant_fault)
    assert status_of(run.run_dir)["actor_restarts"] == 1
    assert run.weights_sha256 == undisturbed(tmp_path, 1000)


@pytest.mark.slow
@pytest.mark.parametrize("actors", [0, 1])
def test_training_goes_on_beside_an_evaluation_that_does_not_end(start, actors):
    given = CARTPOLE | {"env.max_episode_frames": 10**9, "eval.every_steps": 1000}
    run = start("tests.toys:Endless", given=given, actors=actors)
    assert run.wait_for(lambda status: status["agent_steps"] >= 9000)["best_eval_score"] is None
    assert stop(run)["agent_steps"] == 9000  # where the backlog of evaluations is full


@pytest.mark.slow
def test_a_killed_evaluator_changes_no_result(start, tmp_path):
    given = CARTPOLE | {"env.max_episode_frames": 30_000, "eval.every_steps": 500, "eval.episodes": 2}
    run = start("tests.toys:Endless", given=given, steps=1000, actors=1)
    run.wait_for(lambda status: status["phase"] == "evaluating")

    def evaluator():
        workers = [process for process in run.family() if process.name().startswith("ray::_Process")]
        return [process for process in workers if process.pid not in run.pids("actor")]

    wait_until(evaluator, "the evaluator")[0].kill()
    assert "the evaluator died" in run.finish().stderr
    assert [row["scores"] for row in lines(tmp_path / "run/evaluations.jsonl")] == [[30_000] * 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("preset", ATARI_SETTINGS)
def test_sticky_atari_ends_on_the_undisturbed_weights_after_each_kind_of_fault(start, tmp_path, preset):
    given, steps = ATARI_SETTINGS[preset], 24_000
    run = start("pong", preset, given, steps)
    run.wait_for(lambda status: status["agent_steps"] > 2200)  # past the first snapshot
    os.kill(run.pids("actor")[1], signal.SIGKILL)
    moves_on(run, lambda status: status["actor_restarts"])
    stopped_at = stop(run)["agent_steps"]

    run = start("pong", preset, given | {"checkpoint.every_seconds": 1}, steps, actors=1)
    assert moves_on(run)["resumed_at_steps"] == stopped_at
    wait_until(lambda: len(list(tmp_path.glob("run/checkpoints/*-step-*"))) > 1, "a checkpoint on the timer")
    moves_on(run)
    run.process.kill()
    assert run.finish(-signal.SIGKILL).leaves_no_process()

    status = start("pong", preset, given, steps).finish().status()
    assert stopped_at < status["resumed_at_steps"] < steps
    assert status["weights_sha256"] == undisturbed(tmp_path, steps, "pong", preset, given)
    episodes = [
        [row | {"seconds": 0} for row in lines(tmp_path / name / "episodes.jsonl")] for name in ("run", "undisturbed")
    ]
    assert episodes[0] == episodes[1] != []
    assert status_of(tmp_path / "undisturbed")["replay_size"] == status["replay_size"]
