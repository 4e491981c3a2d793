"""The commands of docker-compose.yml, on hosts that have only a network between them."""

import contextlib
import json
import re
import shlex
import sys
import time

import pytest

from benchmarks.cluster import hosts
from tests.deploy.compose import COMPOSE, SECRETS, resolved
from tests.making import QUIET, SMALL_Q, as_flags, train
from tests.processes import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (hosts.POSSIBLE and COMPOSE), reason="needs root, ip, compose")]

SHARED = QUIET | {"env.count": 6, "env.group_size": 1, "algo.rollout_steps": 20, "layout.actor_timeout_seconds": 20}
SETTINGS = {
    "a2c": SHARED | {"net.hidden": "400,400", "algo.optimizer": "adam"},
    "apex": SHARED | SMALL_Q | {"algo.batch_envs": 2, "algo.minibatch_size": 16, "checkpoint.every_seconds": 5},
}
LONG_CUT_SECONDS = 60  # so that Ray surely gives the node up; after a shorter cut it may take it back
CALL_A_SHARD = """
import sys
from joyride.replay import shard_pb2 as pb
from joyride.replay.connection import Endpoint, connect
from joyride.replay.shard import Shard
try:
    connect(Endpoint(sys.argv[1])).call(Shard.sample, pb.SampleRequest())
except Exception as error:
    print(error)
"""


@pytest.mark.parametrize("preset", SETTINGS)
def test_a_run_gains_nodes_and_survives_a_cut_link(tmp_path, preset):
    given, run_dir = SETTINGS[preset], tmp_path / "run"
    flags = ["CartPole-v1", "--preset", preset, "--run-dir", str(run_dir), *as_flags(given)]
    services = resolved(SECRETS | {"TRAIN": shlex.join(flags + ["--shards", "3"] * (preset == "apex"))})["services"]

    def start(host, service):
        command = [part.replace("$$", "$") for part in services[service]["command"]]
        return network.start(host, command, services[service]["environment"])

    def status_when(condition):
        def met():
            assert head.poll() is None, network.output("head")
            with contextlib.suppress(FileNotFoundError):
                status = json.loads((run_dir / "status.json").read_text())
                return condition(status) and status

        return wait_until(met, "the run's status", pause=0.2)

    def actor_hosts(status):
        return sorted(process["host"] for process in status["processes"] if process["role"] == "actor")

    def goes_on(steps=1200):
        before = status_when(bool)["agent_steps"]
        return status_when(lambda status: status["agent_steps"] >= before + steps)["agent_steps"] - before

    everywhere = ["head", "one", "one", "two", "two"]
    with hosts.Hosts(tmp_path, ["head", "one", "two", "stranger"]) as network:
        workers, head = {"one": start("one", "worker")}, start("head", "head")
        goes_on()
        workers["two"] = start("two", "worker")
        status = status_when(lambda status: actor_hosts(status) == everywhere)
        if preset == "a2c":
            before, rounds = network.received_bytes("two"), goes_on(12_000) / 120
            copies = (network.received_bytes("two") - before) / rounds / (4 * 401 * (5 + 400))
            print(f"a node with two actors received {copies:.2f} times the weights' size a round")
            assert 0.8 < copies < 1.4
            refusal = network.run(
                "stranger", ["joyride", "train", "CartPole-v1", "--address", "head:6379"], {"RAY_AUTH_TOKEN": "wrong"}
            )
            assert re.search("cannot join the Ray cluster.*token", refusal)
        else:
            shard = next(process for process in status["processes"] if process["role"] == "shard")
            listening = network.run(shard["host"], ["ss", "-Hltnp"]).splitlines()
            addresses = [line.split()[3] for line in listening if f"pid={shard['pid']}," in line]
            replies = [network.run("stranger", [sys.executable, "-c", CALL_A_SHARD, address]) for address in addresses]
            assert any("UNAUTHENTICATED): the token is missing or wrong" in reply for reply in replies), replies

        network.link("one", "down")
        status_when(lambda status: status["actor_restarts"] >= 2 and "one" not in actor_hosts(status))
        goes_on()
        if preset == "apex":
            time.sleep(LONG_CUT_SECONDS)
        network.link("one", "up")

        def is_back(status):
            if workers["one"].poll() is not None:  # its restart policy
                print("the node had been given up, and joins anew")
                network.switch_off("one")
                workers["one"] = start("one", "worker")
            return actor_hosts(status) == everywhere

        status_when(is_back)
        goes_on()
        head.terminate()
        assert head.wait(120) == 143, network.output("head")

    status = json.loads((run_dir / "status.json").read_text())
    print({key: status[key] for key in ("agent_steps", "seconds", "actor_restarts", "shard_restarts", "replay_lost")})
    if preset == "a2c":
        alone = train(tmp_path / "alone", "CartPole-v1", preset, given, steps=status["agent_steps"])
        assert status["weights_sha256"] == alone.weights_sha256
    else:
        assert status["updates"] == (status["agent_steps"] - 128) // 16
