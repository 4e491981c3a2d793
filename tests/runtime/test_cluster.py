"""Several Ray nodes on loopback."""

import os
import secrets
import socket
import subprocess
import sys

import psutil
import pytest

from tests.making import QUIET, as_flags, train

# In a process of its own, since Ray keeps the first token that a process sees.
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
from joyride.runtime.cluster import loopback_only

with loopback_only():
    size = {"object_store_memory": 100 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **size})
    nodes = [cluster.add_node(num_cpus=1, **size) for _ in range(2)]
    print(cluster.address, *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
    sys.stdin.read()
    cluster.shutdown()
"""
GIVEN = QUIET | {"env.count": 4, "env.group_size": 2, "net.hidden": 16, "algo.rollout_steps": 25}


@pytest.fixture
def cluster():
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=os.environ | env, **pipes) as process:
        address, *raylets = process.stdout.readline().split()
        yield address, [psutil.Process(int(pid)) for pid in raylets], env


@pytest.mark.slow
def test_a_lost_node_changes_nothing_even_where_no_cpu_is_left(cluster, launcher, tmp_path):
    address, raylets, env = cluster
    flags = "--preset", "a2c", "--actors", 2, "--address", address, "--run-dir", tmp_path / "run", *as_flags(GIVEN)
    run = launcher.start("train", "CartPole-v1", *flags, env=env)
    run.wait_for(lambda status: status["agent_steps"])
    node = next(raylet for raylet in raylets if run.pids("actor")[0] in [child.pid for child in raylet.children()])
    for process in [node, *node.children()]:
        process.kill()
    steps = run.wait_for(lambda status: status["actor_restarts"])["agent_steps"]
    run.wait_for(lambda status: status["agent_steps"] > steps + 200)
    run.process.terminate()
    status = run.finish(143).status()
    undisturbed = train(tmp_path / "undisturbed", "CartPole-v1", "a2c", GIVEN, steps=status["agent_steps"])
    assert status["weights_sha256"] == undisturbed.weights_sha256


def test_more_cpus_than_the_cluster_has_is_refused_with_needed_and_available(cluster, launcher):
    address, _, env = cluster
    run = launcher.run("train", "CartPole-v1", "--actors", 5, "--address", address, env=env, expected=2)
    assert run.stderr.splitlines()[-1] == "joyride: 5 actors need 5 CPUs, but the cluster has 2 available of 2"


def test_an_address_where_no_cluster_listens_is_refused(launcher):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = launcher.run("train", "CartPole-v1", "--address", f"127.0.0.1:{closed.getsockname()[1]}", expected=2)
    assert "cannot join the Ray cluster" in run.stderr
