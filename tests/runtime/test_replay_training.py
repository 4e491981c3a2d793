import threading
import weakref

import pytest

from joyride import RunError
from joyride.cluster.workers import InProcess
from joyride.core.errors import StateLost
from joyride.core.experience import GroupResult
from joyride.core.machine import no_garbage_collection
from joyride.core.spaces import Spaces
from joyride.envs.catalog import EnvironmentMaker
from joyride.replay.service import serve
from joyride.replay.shard import Shard
from joyride.replay.sink import ShardedSink
from joyride.runtime.pools.replay_buffer import ReplayBuffer
from joyride.runtime.pools.supervisor import Supervisor
from joyride.runtime.roles import build_learner
from joyride.runtime.run import Run
from joyride.runtime.training import ReplayTraining
from joyride.storage.checkpoints import Checkpoints
from tests.making import SMALL_Q, config_for, lines, status_of, train
from tests.processes import free_port

GIVEN = SMALL_Q | {"env.count": 4, "algo.rollout_steps": 8}


def test_a_run_whose_experience_never_reaches_replay_stops_instead_of_finishing_untrained(tmp_path):
    config = config_for("CartPole-v1", "dqn", SMALL_Q | {"algo.pacing": "asynchronous"})
    spaces = Spaces((4,), 1, 2)
    supervisor = Supervisor(config.layout, EnvironmentMaker(config.env).traits)
    replay = ReplayBuffer(config, spaces, None, Checkpoints(lambda: tmp_path, 1), supervisor)
    training = ReplayTraining(config, spaces, build_learner(config, spaces), replay, supervisor)
    replay.start(InProcess(), "run")
    undelivered = GroupResult(0, 0, 0, None, None, [], None, inserted=128, policy_state={}, snapshot=None, seconds=0)
    for round_index in range(6):
        assert training.learn(round_index, [undelivered]).metrics["replay_lost"] == 128 * (round_index + 1)
    with pytest.raises(RunError, match="some actors do not"):
        training.learn(6, [undelivered])


@pytest.mark.parametrize("rounds", [[1], [9, 13, 9, 17, 13, 17]], ids=["before any checkpoint", "again and again"])
def test_chunks_that_an_actor_could_not_deliver_change_nothing_in_a_synchronous_run(tmp_path, monkeypatch, rounds):
    whole = train(tmp_path / "whole", "CartPole-v1", "rainbow", GIVEN, steps=640)
    insert, left = ShardedSink.insert, list(rounds)

    def lossy(sink, round_index, chunks, lane):
        if left[:1] == [round_index] and chunks:
            chunks, _ = chunks[1:], left.pop(0)
        insert(sink, round_index, chunks, lane)

    monkeypatch.setattr(ShardedSink, "insert", lossy)
    assert train(tmp_path / "run", "CartPole-v1", "rainbow", GIVEN, steps=640).weights_sha256 == whole.weights_sha256
    assert (status_of(tmp_path / "run")["rollbacks"], status_of(tmp_path / "run")["replay_lost"]) == (len(rounds), 0)
    episodes = [[row | {"seconds": 0} for row in lines(each / "episodes.jsonl")] for each in tmp_path.iterdir()]
    assert episodes[0] == episodes[1] != []


def test_a_synchronous_run_gives_up_if_no_chunk_ever_arrives(tmp_path, monkeypatch):
    monkeypatch.setattr(ShardedSink, "insert", lambda *_: None)
    with pytest.raises(RunError, match="some actors do not"):
        train(tmp_path, "CartPole-v1", "rainbow", GIVEN, steps=640)
    assert [status_of(tmp_path)[key] for key in ("state", "updates", "replay_lost")] == ["failed", 0, 0]


def test_replay_servers_that_come_back_one_by_one_change_neither_the_weights_nor_where_a_callback_stops(tmp_path):
    given = GIVEN | {"replay.beta": 0.5}
    ports = [free_port(), free_port()]
    servers = [serve("127.0.0.1", port) for port in ports]

    def restart_and_stop(event):
        if event.agent_steps == 384 and len(servers) == 2:
            for server in servers:
                server.stop()
            servers.append(serve("127.0.0.1", ports[0]))
            threading.Timer(1.5, lambda: servers.append(serve("127.0.0.1", ports[1]))).start()
            event.stop()

    served = {"layout.replay_servers": [server.address for server in servers], "checkpoint.every_steps": 256}
    try:
        run = train(
            tmp_path / "run",
            "CartPole-v1",
            "rainbow",
            given | served | {"log.every_steps": 64},
            steps=640,
            callback=restart_and_stop,
        )
    finally:
        for server in servers[2:]:
            server.stop()
    whole = train(tmp_path / "whole", "CartPole-v1", "rainbow", given, steps=384, shards=2)
    assert run.weights_sha256 == whole.weights_sha256
    status = status_of(tmp_path / "run")
    assert [status[key] for key in ("shard_restarts", "rollbacks", "resumed_at_steps", "replay_lost")] == [1, 1, 256, 0]


def test_a_rollback_that_cannot_start_says_so_in_the_status(tmp_path, monkeypatch):
    def lose_everything(*_):
        monkeypatch.setattr(Shard, "open", lambda *_: 1 / 0)

    monkeypatch.setattr(ShardedSink, "insert", lose_everything)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, "CartPole-v1", "dqn", GIVEN, steps=640)
    assert [status_of(tmp_path)[key] for key in ("state", "error")] == ["failed", "division by zero"]


def test_a_rollback_frees_the_earlier_learner(tmp_path, monkeypatch):
    networks, alive, collect = [], [], Run._collect

    def lose_state_twice(run):
        if len(networks) < 2:
            alive.append(sum(network() is not None for network in networks))
            networks.append(weakref.ref(run.training.context.network))
            raise StateLost("a shard was lost")
        return collect(run)

    monkeypatch.setattr(Run, "_collect", lose_state_twice)
    with no_garbage_collection():
        train(tmp_path, "CartPole-v1", "dqn", SMALL_Q, steps=1)
    assert alive == [0, 0]
