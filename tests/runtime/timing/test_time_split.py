"""The split of a run's time, against costs that are known exactly."""

import json
import os

import pytest

from joyride.core.stopwatch import timing
from joyride.envs.batch import Traits
from joyride.monitor.time_split import TimeSplit
from joyride.replay.client import Replay
from joyride.replay.sink import ShardedSink
from joyride.runtime.pools.pacing import SynchronousPool
from joyride.storage.checkpoints import Checkpoints
from tests.making import lines, status_of, train
from tests.runtime.timing.costly import ACTING_PASS, BACKWARD, ENCODER, ENV, FORWARD, STEP, spend
from tests.simulated_gpu.simulation import simulated_gpu

SMALL = {"env.count": 6, "env.group_size": 3, "algo.rollout_steps": 4, "net.encoder": ENCODER, "net.hidden": 4}
STEPS = 96
ROUNDS = 4
SIMULATOR = STEPS * STEP
INFERENCE = STEPS / 3 * ACTING_PASS


def costs(monkeypatch, owner, name, seconds):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: spend(seconds) or method(*arguments))


def assert_shares_of(split, **seconds):
    """`other` is left open, since the diagnostics also run the network."""
    assert sum(split.values()) == pytest.approx(1)
    expected = {part: (1 - split["other"]) * each / sum(seconds.values()) for part, each in seconds.items()}
    assert {part: share for part, share in split.items() if share and part != "other"} == pytest.approx(expected)


@pytest.mark.parametrize("lag", [0, 1])
def test_each_cost_lands_in_its_part(tmp_path, clock, monkeypatch, lag):
    costs(monkeypatch, SynchronousPool, "publish", 500)
    costs(monkeypatch, Checkpoints, "save", 20_000)
    settings = SMALL | {"algo.policy_lag": lag, "eval.every_steps": STEPS, "eval.episodes": 2, "log.every_steps": 1}
    result = train(tmp_path, ENV, "a2c", settings, steps=STEPS, callback=lambda event: spend(5000))
    assert_shares_of(
        status_of(tmp_path)["time_split"],
        simulator=SIMULATOR,
        inference=INFERENCE,
        transfer=ROUNDS * 500,
        forward_backward=result.updates * (FORWARD + BACKWARD),
        evaluation=2 * 5 * STEP,
        checkpoints=20_000,
    )
    for line in lines(tmp_path / "metrics.jsonl"):
        assert line["time_split/simulator"] == pytest.approx(9 * line["time_split/inference"])
        assert line["acting"] == pytest.approx(line["time_split/simulator"] + line["time_split/inference"])
        assert line["learning"] == pytest.approx(line["time_split/forward_backward"])
        assert line["waiting"] == pytest.approx(line["time_split/transfer"] + line["time_split/other"])


def test_with_replay_the_split_leaves_out_the_warm_up(tmp_path, clock, monkeypatch):
    costs(monkeypatch, Replay, "commit", 400)
    costs(monkeypatch, ShardedSink, "insert", 900)
    settings = SMALL | {"replay.warmup_steps": 48, "replay.capacity": 200, "algo.epsilon": 0.0, "layout.shards": 2}
    result = train(tmp_path, ENV, "dqn", settings, steps=48 + STEPS)
    assert_shares_of(
        status_of(tmp_path)["time_split"],
        simulator=SIMULATOR,
        inference=INFERENCE,
        forward_backward=result.updates * (FORWARD + BACKWARD),
        replay=ROUNDS * (400 + 900),
    )


def test_an_actor_that_steps_between_a_gpus_updates_does_not_count_as_learning(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("joyride.envs.simulators.gym.simulator.GymSimulator.traits", Traits(False, False))
    settings = SMALL | {"algo.policy_lag": 1, "learner.graphs": False}
    with simulated_gpu():
        result = train(tmp_path, ENV, "a2c", settings, steps=STEPS, device="cuda", actor_device="cuda")
    learning = result.updates * (FORWARD + BACKWARD)
    assert_shares_of(
        status_of(tmp_path)["time_split"], simulator=SIMULATOR, inference=INFERENCE, forward_backward=learning
    )


def test_a_wait_for_actors_is_divided_as_their_time_was_and_the_excess_is_transfer(clock):
    for waited, expected in ((2, {}), (12, {"transfer": 4})):
        split = TimeSplit()
        with timing("actors"):
            spend(waited)
        assert split.lap([{"simulator": 3, "inference": 1}] * 2) == waited
        worked = min(waited, 8)
        assert_shares_of(split.shares, simulator=0.75 * worked, inference=0.25 * worked, **expected)


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        ({}, {"actors": 2}),
        pytest.param({"algo.pacing": "asynchronous", "algo.policy_lag": 1}, {"actors": 1}, marks=pytest.mark.slow),
        pytest.param({}, {"actors": 1, "learners": 2}, marks=pytest.mark.slow),
    ],
)
def test_ray_actors_say_what_the_learner_waited_for(tmp_path, settings, layout):
    settings = SMALL | settings | {"env.kwargs.driver": os.getpid()}
    train(tmp_path, ENV, "a2c", settings, steps=2 * STEPS, profile=True, **layout)
    status = status_of(tmp_path)
    split = status["time_split"]
    assert sum(split.values()) == pytest.approx(1)
    assert split["simulator"] == pytest.approx(9 * split["inference"])
    assert min(split["simulator"], split["transfer"], split["forward_backward"]) > 0
    for role in ("actor", "learner"):
        own = [(each["index"], each["restarts"]) for each in status["processes"] if each["role"] == role]
        assert own == [(index, 0) for index in range(layout.get(f"{role}s", 1))]

    # The same run shows what a profile covers on Ray.
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    pids = {each["role"]: each["pid"] for each in status["processes"] if each["index"] == 0}
    spans = {(event["pid"], event["name"]): event for event in events if event.get("cat") == "user_annotation"}
    assert {(pids["learner"], "actors"), (pids["learner"], "forward_backward")} <= spans.keys()
    assert {(pids["actor"], "simulator"), (pids["actor"], "inference")} <= spans.keys()
