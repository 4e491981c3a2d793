"""The layout decides only how fast a run goes."""

import ipaddress
import os
import re
import shutil
import subprocess

import psutil
import pytest

from joyride.cluster import connect
from tests.making import QUIET, SMALL_Q, as_flags, config_for, lines, status_of, train
from tests.processes import wait_until

PONG = {"env.count": 3, "env.group_size": 1, "env.size": 42, "net.encoder": "small", "net.hidden": 32}
PONG |= {"env.sticky": 0.25, "env.max_episode_frames": 300}
SETTINGS = {
    "ppo-fast": PONG | {"algo.rollout_steps": 32, "algo.policy_lag": 1, "eval.every_steps": 300, "eval.episodes": 1},
    "a2c": PONG | {"learner.threads": 2},
    "rainbow": PONG | SMALL_Q | {"layout.shards": 2, "replay.actor_priorities": True, "replay.capacity": 400},
}


def without_times(path):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in lines(path)]


@pytest.fixture(scope="module")
def ray_running():
    with connect.connected(config_for("pong", None, {"layout.actors": 1}), 0, lambda: None):
        yield


@pytest.mark.parametrize(
    ("preset", "actors"),
    [
        ("ppo-fast", 2),  # of the three groups, one actor has two
        ("rainbow", 2),
        pytest.param("a2c", 1, marks=pytest.mark.slow),
        pytest.param("rainbow", 3, marks=pytest.mark.slow),
    ],
)
def test_actors_change_neither_the_weights_nor_the_logs(tmp_path, ray_running, preset, actors):
    alone, spread = (
        train(tmp_path / str(count), "pong", preset, SETTINGS[preset], steps=700, actors=count) for count in (0, actors)
    )
    assert spread.weights_sha256 == alone.weights_sha256
    for log in ("episodes.jsonl", "evaluations.jsonl"):
        assert without_times(spread.run_dir / log) == without_times(alone.run_dir / log)
    roles = [process["role"] for process in status_of(spread.run_dir)["processes"]]
    assert roles == ["learner"] + ["actor"] * actors + ["shard"] * 2 * (preset == "rainbow")


@pytest.mark.parametrize("preset", ["ppo-fast", "rainbow"])
def test_the_seed_does_change_the_weights(tmp_path, preset):
    runs = [train(tmp_path / str(seed), "pong", preset, SETTINGS[preset], steps=1, seed=seed) for seed in (0, 1)]
    assert runs[0].weights_sha256 != runs[1].weights_sha256


def test_servers_of_their_own_give_the_same_weights_and_demand_their_token(tmp_path, launcher, monkeypatch):
    servers = [launcher.start("replay-server", "--port", 0, env={"JOYRIDE_REPLAY_TOKEN": "sesame"}) for _ in range(2)]
    addresses = ",".join(wait_until(lambda s=server: s.stdout.split()[4:], "the server")[0] for server in servers)
    given = SMALL_Q | {"layout.replay_servers": addresses}
    with pytest.raises(ValueError, match="JOYRIDE_REPLAY_TOKEN"):
        train(tmp_path / "served", "CartPole-v1", "rainbow", given, steps=700)
    monkeypatch.setenv("JOYRIDE_REPLAY_TOKEN", "sesame")
    served = train(tmp_path / "served", "CartPole-v1", "rainbow", given, steps=700)
    assert (
        served.weights_sha256
        == train(tmp_path / "own", "CartPole-v1", "rainbow", SMALL_Q, steps=700, shards=2).weights_sha256
    )


def test_a_local_run_has_only_loopback_sockets_and_fits_its_actors_to_its_cpus(launcher, tmp_path):
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    run = launcher.start("train", "CartPole-v1", "--steps", "1M", "--run-dir", tmp_path / "run", prefix=prefix)
    run.wait_for(lambda status: status["agent_steps"])
    assert len(run.pids("actor")) == 1 or not prefix
    family = run.family()
    sockets = [socket for process in family for socket in process.net_connections()]
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert all(is_loopback(end.ip) for socket in sockets for end in (socket.laddr, socket.raddr) if end)
    assert not any("dashboard/dashboard.py" in " ".join(process.cmdline()) for process in family)


def is_loopback(text):
    return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback


def can_unshare(kind):
    return shutil.which("unshare") and subprocess.run(["unshare", kind, "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(
    not (can_unshare("-n") and shutil.which("strace") and shutil.which("ip")), reason="needs root, strace, ip"
)
def test_a_local_run_never_even_tries_an_outside_address(launcher, tmp_path):
    """Traced from start to end, in a network namespace that has no way out."""
    trace = f"strace -f --seccomp-bpf -qq -e trace=connect,bind,sendto,sendmsg,sendmmsg -o {tmp_path}/trace"
    prefix = ["unshare", "-n", "sh", "-c", f'ip link set lo up && exec {trace} "$@"', "sh"]
    flags = as_flags(SMALL_Q | QUIET | {"eval.every_steps": 500})
    launcher.run(
        "train",
        "CartPole-v1",
        "--preset",
        "dqn",
        "--steps",
        "1k",
        "--learners",
        2,
        "--metrics-port",
        0,
        *flags,
        prefix=prefix,
    )
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert addresses
    assert [address for address in addresses if not is_loopback(address)] == []


@pytest.mark.skipif(not can_unshare("-m"), reason="needs root")
@pytest.mark.slow
def test_a_small_dev_shm_is_named_with_its_fix_and_the_run_goes_on(launcher):
    prefix = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "sh"]
    run = launcher.run("train", "CartPole-v1", "--steps", 512, "--actors", 1, prefix=prefix)
    assert "/dev/shm has 67 MB free" in run.stderr
    assert "--shm-size" in run.stderr
