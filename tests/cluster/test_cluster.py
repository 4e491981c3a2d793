"""Several Ray nodes on loopback."""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from joyride import InputError
from joyride.cluster import same_joyride
from tests.making import QUIET, SMALL_Q, as_flags, status_of, train
from tests.processes import ROOT, free_port, metric, wait_until

GIVEN = QUIET | {"env.count": 6, "env.group_size": 2, "net.hidden": 16, "algo.rollout_steps": 25}


class Nodes:
    def __init__(self, process, env):
        self._process, self.env = process, env
        self.address = process.stdout.readline().strip()
        self.raylets = [psutil.Process(int(process.stdout.readline())) for _ in range(2)]

    def add(self):
        print(file=self._process.stdin, flush=True)
        self.raylets.append(psutil.Process(int(self._process.stdout.readline())))

    def of(self, status, role):
        """The node of each process of that role."""
        pids = [process["pid"] for process in status["processes"] if process["role"] == role]
        return [raylet for raylet in self.raylets for child in raylet.children(recursive=True) if child.pid in pids]

    def lose(self, raylet):
        self.raylets.remove(raylet)
        for process in [raylet, *raylet.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def cluster(request):
    """Its parameter is the CPUs and GPUs of each node. Ray only counts GPUs, so they need not exist."""
    env = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "tests.cluster.nodes", *getattr(request, "param", "10")],
        cwd=ROOT,
        env=os.environ | env | {"CUDA_VISIBLE_DEVICES": "0"},
        **pipes,
    ) as process:
        yield Nodes(process, env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("a2c", GIVEN | {"algo.policy_lag": 1}),
        ("impala", GIVEN | {"algo.batch_envs": 4}),
        ("apex", GIVEN | SMALL_Q | {"algo.batch_envs": 4, "algo.minibatch_size": 16, "layout.shards": 3}),
    ],
)
def test_a_run_on_three_nodes_gains_one_and_survives_losing_one(cluster, launcher, tmp_path, preset, given):
    port = free_port()
    flags = "--preset", preset, "--address", cluster.address, "--run-dir", tmp_path / "run", "--metrics-port", port
    run = launcher.start("train", "CartPole-v1", *flags, *as_flags(given), env=cluster.env)

    def goes_on():
        steps = run.status()["agent_steps"]
        return run.wait_for(lambda status: status["agent_steps"] > steps + 1500)

    run.wait_for(lambda status: status["agent_steps"] and cluster.of(status, "actor") == cluster.raylets)
    cluster.add()
    run.wait_for(lambda status: cluster.of(status, "actor") == cluster.raylets)
    status = goes_on()
    assert metric(port, "joyride_actor_groups") == [1, 1, 1]
    assert all(metric(port, "joyride_actor_steps_total"))
    assert status["replay_lost"] == 0
    assert len(set(cluster.of(status, "shard"))) == 2 * (preset == "apex")

    cluster.lose((cluster.of(status, "shard") or cluster.raylets)[0])
    # The new actor reserves no CPU, so it may also land on the head.
    run.wait_for(lambda status: status["actor_restarts"] and sum(map(psutil.pid_exists, run.pids("actor"))) == 3)
    goes_on()
    run.process.terminate()
    status = run.finish(143).status()
    if preset == "a2c":
        undisturbed = train(tmp_path / "undisturbed", "CartPole-v1", preset, given, steps=status["agent_steps"])
        assert status["weights_sha256"] == undisturbed.weights_sha256
    if preset == "apex":
        assert status["shard_restarts"] > 0
        assert status["updates"] == (status["agent_steps"] - 128) // 16


@pytest.mark.slow
def test_a_synchronous_run_that_loses_a_node_with_a_shard_goes_on_without_it_to_the_same_weights(
    cluster, launcher, tmp_path
):
    given = GIVEN | SMALL_Q | {"layout.shards": 3, "checkpoint.every_steps": 900}
    flags = "--preset", "dqn", "--address", cluster.address, "--actors", 2, "--run-dir", tmp_path / "run"
    run = launcher.start("train", "CartPole-v1", *flags, "--set", "layout.nodes=3", *as_flags(given), env=cluster.env)
    cluster.lose(cluster.of(run.wait_for(lambda status: status["checkpoint_steps"]), "shard")[0])
    run.wait_for(lambda status: 0 < status["resumed_at_steps"] < status["agent_steps"] - 1000)
    run.process.terminate()
    status = run.finish(143).status()
    undisturbed = train(tmp_path / "undisturbed", "CartPole-v1", "dqn", given, steps=status["agent_steps"])
    assert status["weights_sha256"] == undisturbed.weights_sha256


@pytest.mark.slow
def test_two_learners_on_a_cluster_end_on_the_weights_of_two_on_one_machine(cluster, launcher, tmp_path):
    flags = "train", "CartPole-v1", "--steps", 600, "--learners", 2, "--actors", 1, *as_flags(GIVEN)
    spread = launcher.run(*flags, "--run-dir", tmp_path / "a", "--address", cluster.address, env=cluster.env)
    local = launcher.run(*flags, "--run-dir", tmp_path / "b")
    assert spread.status()["weights_sha256"] == local.status()["weights_sha256"]


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["21"], indirect=True)
def test_a_sweep_spreads_over_the_gpus_survives_a_lost_node_and_saves_when_it_is_killed(cluster, launcher, tmp_path):
    given = GIVEN | {"checkpoint.every_steps": 1500, "algo.lr": 1e-3}
    flags = "--preset", "a2c", "--seeds", "1,2", "--jobs", 2, "--steps", "100M", "--address", cluster.address
    cluster.add()
    sweep = launcher.start("sweep", "CartPole-v1", *flags, "--out", "out", *as_flags(given), env=cluster.env)

    def when(condition):
        def met():
            assert sweep.process.poll() is None, sweep.stdout + sweep.stderr
            statuses = [status_of(file.parent) for file in sorted(tmp_path.glob("out/*/status.json"))]
            return statuses if len(statuses) == 2 and condition(*statuses) else None

        return wait_until(met, "the runs", pause=0.5)

    statuses = when(lambda one, two: one["checkpoint_steps"] and two["checkpoint_steps"])
    (first,), (second,) = (cluster.of(status, "learner") for status in statuses)
    assert first != second
    assert psutil.Process(statuses[0]["processes"][0]["pid"]).environ()["CUDA_VISIBLE_DEVICES"] == "0"
    cluster.lose(first)
    statuses = when(lambda one, _: 0 < one["resumed_at_steps"] < one["agent_steps"])
    assert cluster.of(statuses[0], "learner") == [raylet for raylet in cluster.raylets if raylet != second]
    assert "seed1 lost its node" in sweep.stderr

    sweep.process.kill()
    for seed, folder in enumerate(sorted(tmp_path.glob("out/*seed?")), 1):
        wait_until(lambda folder=folder: status_of(folder)["state"] == "interrupted", "the run to save")
        steps = status_of(folder)["checkpoint_steps"]
        alone = train(tmp_path / f"alone{seed}", "CartPole-v1", "a2c", given, steps=steps, seed=seed)
        assert status_of(folder)["weights_sha256"] == alone.weights_sha256


@pytest.mark.slow
def test_a_sweep_on_a_cluster_finishes_or_is_stopped_with_its_runs_saved(cluster, launcher, tmp_path):
    flags = "sweep", "CartPole-v1", "--preset", "a2c", "--address", cluster.address, "--out", "out", *as_flags(GIVEN)
    assert "1 of 1 runs to do, 2 at a time" in launcher.run(*flags, "--steps", 300, env=cluster.env).stdout
    (folder,) = tmp_path.glob("out/*seed0")
    sweep = launcher.start(*flags, "--steps", "100M", env=cluster.env)
    wait_until(lambda: status_of(folder)["agent_steps"] > 300, "the run to go on")
    sweep.process.terminate()
    sweep.finish(143)
    steps = status_of(folder)["checkpoint_steps"]
    assert steps == status_of(folder)["agent_steps"]

    sweep = launcher.start(*shlex.split(sweep.stdout.splitlines()[-1])[2:], env=cluster.env)
    wait_until(lambda: status_of(folder)["agent_steps"] > steps, "the printed command to resume it")
    assert cluster.of(status_of(folder), "learner")
    launcher.run("stop", "out")
    assert status_of(folder)["checkpoint_steps"] == status_of(folder)["agent_steps"]
    sweep.finish(0)


@pytest.mark.slow
def test_a_sweep_that_fills_the_cluster_runs_fewer_at_once_after_a_lost_node(cluster, launcher, tmp_path):
    flags = "--preset", "a2c", "--seeds", "1,2", "--steps", 6000, "--address", cluster.address, "--out", "out"
    sweep = launcher.start("sweep", "CartPole-v1", *flags, *as_flags(GIVEN), env=cluster.env)
    wait_until(lambda: len(list(tmp_path.glob("out/*/run.json"))) == 2, "both runs to start")
    cluster.lose(
        next(
            node
            for node in cluster.raylets
            if any("sweep_run" in " ".join(each.cmdline()) for each in node.children(recursive=True))
        )
    )
    assert "lost its node" in sweep.finish().stderr
    assert not [log for log in tmp_path.glob("out/logs/*.log") if "waiting up to" in log.read_text()]


def test_a_cluster_refuses_more_cpus_than_it_has_and_a_client_without_its_token(cluster, launcher):
    flags = "train", "CartPole-v1", "--address", cluster.address
    run = launcher.run(*flags, "--actors", 5, env=cluster.env, expected=2)
    assert run.stderr.splitlines()[-1] == "joyride: 5 actors need 5 CPUs, but the cluster has 2 available of 2"
    run = launcher.run(*flags, env=cluster.env | {"RAY_AUTH_TOKEN": "wrong"}, expected=2)
    assert re.search("cannot join the Ray cluster.*token", run.stderr.splitlines()[-1])


def test_an_address_where_no_cluster_listens_is_refused(launcher):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = launcher.run("train", "CartPole-v1", "--address", f"127.0.0.1:{closed.getsockname()[1]}", expected=2)
    assert "cannot join the Ray cluster" in run.stderr


HOLDING = """
import contextlib, os, ray
from ray.cluster_utils import Cluster
from joyride import InputError
from joyride.cluster.ray_compat import loopback_only
from tests.cluster.nodes import add_node
from joyride.cluster.resources import hold_own_gpu

with loopback_only(), contextlib.ExitStack() as stack:
    add_node(cluster := Cluster(), cpus=1, gpus=2)
    ray.init(cluster.address)
    os.environ["CUDA_VISIBLE_DEVICES"] = "5"
    hold_own_gpu(stack)
    print("left:", *ray.get(ray.remote(num_gpus=1)(lambda: ray.get_gpu_ids()).remote()))
    try:
        hold_own_gpu(stack)
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
def test_the_driver_reserves_the_very_gpu_that_it_computes_on():
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": "3,5"}
    output = subprocess.check_output([sys.executable, "-c", HOLDING], cwd=ROOT, env=env, text=True)
    assert "left: 3" in output
    assert "computes on GPU 5 of the node where the run is started, and Ray does not have that one free" in output


SHARING = """
import ray
from joyride.cluster.connect import connected
from joyride.runtime.gpu_resources import gpu_share
from joyride.cluster.workers import wait_for_all
from tests.making import config_for

class Seen:
    def gpu(self):
        return ray.get_runtime_context().get_node_id(), *ray.get_gpu_ids()

given = {"layout.address": ADDRESS, "layout.actor_device": "cuda", "env.count": 8, "env.group_size": 1}
config = config_for("CartPole-v1", "a2c", given | LAYOUT)
with connected(config, 0, lambda: None) as host:
    workers = [host.spawn(Seen, cpus=1, gpus=gpu_share(config, host, True)) for _ in range(host.actors)]
    spare = host.spawn(Seen, gpus=gpu_share(config, host, False))
    *gpus, _ = wait_for_all(host, [worker.call("gpu") for worker in [*workers, spare]], 120)
    print("actors on each GPU:", *map(gpus.count, set(gpus)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["21"], indirect=True)
@pytest.mark.parametrize(("layout", "counts"), [({}, "1 1"), ({"layout.actors": 4}, "2 2")])
def test_actors_share_a_clusters_gpus_evenly_and_leave_room_for_a_replacement(cluster, layout, counts):
    script = SHARING.replace("ADDRESS", repr(cluster.address)).replace("LAYOUT", repr(layout))
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | cluster.env, text=True)
    assert f"actors on each GPU: {counts}" in output


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [("4", "0")], indirect=True)
def test_an_actor_reserves_its_node_for_its_stepping_processes(cluster, launcher, tmp_path):
    given = GIVEN | {"env.count": 12, "env.group_size": 3, "env.size": 42, "net.encoder": "small"}
    command = "train", "pong", "--preset", "a2c", "--address", cluster.address, *as_flags(given)
    refused = launcher.run(*command, "--env-workers", 4, "--run-dir", tmp_path / "no", env=cluster.env, expected=2)
    assert "need 5 CPUs on one node" in refused.stderr
    for name, flags in {"asked": ("--env-workers", 3), "default": ("--actors", 2)}.items():
        run = launcher.start(*command, *flags, "--run-dir", tmp_path / name, env=cluster.env)
        status = run.wait_for(lambda status: status["agent_steps"])
        assert cluster.of(status, "actor") == cluster.raylets
        assert cluster.of(status, "env_worker") == [raylet for raylet in cluster.raylets for _ in range(3)]
        run.process.terminate()
        run.finish(143)


ASKED = """
import signal, sys, time
import joyride, ray
from ray.autoscaler.v2.sdk import get_cluster_status

def asked(cpus):
    for _ in range(100):
        demands = get_cluster_status(sys.argv[1]).resource_demands
        bundles = [each for demand in demands.ray_task_actor_demand for each in demand.bundles_by_count]
        if sum(each.bundle.get("CPU", 0) * each.count for each in bundles) == cpus:
            return True
        time.sleep(0.02)

def watch(event):
    if wanted and asked(wanted[0]):
        print("asked for", wanted.pop(0), flush=True)
    if not wanted:
        event.stop()

ray.init(sys.argv[1])
wanted = [3, 2]
signal.alarm(200)
given = {"env.count": 5, "env.group_size": 1, "eval.every_steps": 0, "log.every_steps": 1, "layout.env_workers": 0}
joyride.train("CartPole-v1", "a2c", settings=given, address=sys.argv[1], callback=watch, quiet=True)
print("withdrawn", any(asked(0) for _ in range(5)))
"""


@pytest.fixture
def autoscaled(monkeypatch):
    """Marks the nodes of a later `cluster` as KubeRay does. The test is the autoscaler."""
    monkeypatch.setenv("RAY_NODE_TYPE_NAME", "workers")
    monkeypatch.setenv("RAY_enable_autoscaler_v2", "1")


@pytest.mark.slow
def test_a_run_asks_an_autoscaler_for_the_actors_that_it_lacks_until_it_ends(autoscaled, cluster, tmp_path):
    command, env = [sys.executable, "-c", ASKED, cluster.address], os.environ | cluster.env
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "asked for 3\n"
        cluster.add()
        assert driver.stdout.read() == "asked for 2\nwithdrawn True\n"


@pytest.mark.slow
def test_a_run_waits_for_an_autoscaler_to_add_the_cpus_that_it_cannot_start_without(autoscaled, cluster, launcher):
    flags = "--address", cluster.address, "--actors", 3, "--steps", 150, *as_flags(GIVEN)
    run = launcher.start("train", "CartPole-v1", *flags, env=cluster.env)
    wait_until(lambda: "for the cluster to grow to 3 free CPUs" in run.stderr, "the run to ask")
    cluster.add()
    run.finish()


@pytest.mark.slow
def test_a_driver_whose_joyride_is_not_the_nodes_is_refused(cluster, launcher, tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "site/joyride", ignore=shutil.ignore_patterns(".*", "tests", "runs"))
    with (copy / "algorithms/ppo.py").open("a") as file:
        file.write("CHANGED = True\n")
    env = cluster.env | {"PYTHONPATH": os.pathsep.join([str(copy.parent), os.environ.get("PYTHONPATH", "")])}
    run = launcher.run("train", "CartPole-v1", "--address", cluster.address, *as_flags(GIVEN), env=env, expected=2)
    assert "is not the driver's: algorithms/ppo.py differs" in run.stderr


def test_line_endings_do_not_make_another_joyride_but_an_edit_does(tmp_path, monkeypatch):
    digests = {"core/seeds.py": same_joyride.own_digests()["core/seeds.py"]}
    monkeypatch.setattr(same_joyride, "_ROOT", tmp_path)
    (tmp_path / "core").mkdir()
    (tmp_path / "core/seeds.py").write_bytes((ROOT / "core/seeds.py").read_bytes().replace(b"\n", b"\r\n"))
    same_joyride.require_same(digests)
    (tmp_path / "core/seeds.py").write_text("")
    with pytest.raises(InputError, match=r"core/seeds\.py differs"):
        same_joyride.require_same(digests)


@pytest.mark.parametrize(("platform", "gibibytes"), [("linux", 6), ("darwin", 2)])
def test_the_object_store_is_no_larger_than_macos_allows(monkeypatch, platform, gibibytes):
    from joyride.cluster.connect import object_store_bytes

    monkeypatch.setattr(sys, "platform", platform)
    assert object_store_bytes(2 * 2**30) == gibibytes * 2**30
