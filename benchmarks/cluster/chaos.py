"""Trains on three hosts while causing faults at random, and compares the run with an undisturbed one. Needs root.

    python -m benchmarks.cluster.chaos on-policy [--faults 100] [--seed 0]

Only the first fifth of the faults may hit the driver, whose restart would hide a leak.

The run is synchronous, and gets a new fault soon after each recovery. A slow link carries 1 Mbit/s, through a queue
that delays packets by up to two seconds. A long cut lasts until the run has gone on without that node.
"""

import argparse
import contextlib
import functools
import json
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import joyride
from benchmarks.cluster.hosts import Hosts
from benchmarks.cluster.ray_nodes import RayNodes
from joyride.storage.run_folder import read_status

# No schedule spans the run, whose length is known only at its end.
_ALL = {"env.count": 4, "env.group_size": 2, "net.hidden": 32, "algo.lr": 3e-4, "learner.threads": 1}
_ALL |= {"log.every_steps": 1, "eval.every_steps": 1024, "eval.episodes": 2, "layout.evaluators": 1}
_ALL |= {"checkpoint.every_seconds": 4, "layout.actor_timeout_seconds": 15, "layout.env_workers": 1}
# Replay is full early on, so that only a leak can grow.
_REPLAY = {"replay.capacity": 4000, "replay.warmup_steps": 256, "replay.beta": 0.5, "algo.steps_per_update": 128}
_REPLAY |= {"algo.rollout_steps": 32, "algo.pacing": "synchronous"}
_PPO = {"layout.learners": 2, "algo.policy_lag": 1, "algo.epochs": 1, "algo.clip": 0.2, "env.sticky": 0.25}
_PPO |= {"net.encoder": "convolutions", "net.convolutions": [{"channels": 4, "kernel": 7, "stride": 7}]}
_PPO |= {"net.normalize_pixels": True, "env.max_episode_frames": 1000, "eval.max_episode_frames": 200}
_R2D2 = {"algo.sequence_length": 8, "algo.burn_in": 4, "algo.minibatch_size": 8, "algo.target_every_updates": 25}
_R2D2 |= {"net.recurrent_size": 16, "net.stream_hidden": 16}
RUNS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "on-policy": ("enduro", "ppo", _ALL | _PPO),
    "off-policy": ("CartPole-v1", "rainbow", _ALL | _REPLAY | {"layout.shards": 2, "layout.learners": 2}),
    "recurrent": ("CartPole-v1", "r2d2", _ALL | _REPLAY | _R2D2),
}
# It rests for three quarters of the time, or training would take most of the CPU that recoveries need.
# It first hands back the freed memory that a run keeps for reuse, so that what is measured is in use.
DRIVER = """
import ctypes, joyride, json, sys, time

def rest(event, since=[time.monotonic()]):
    if event.kind == "progress":
        ctypes.CDLL(None).malloc_trim(0)
        time.sleep(min(3 * (time.monotonic() - since[0]), 2))
        since[0] = time.monotonic()

joyride.train(**json.loads(sys.argv[1]), callback=rest)
"""
TIMEOUT_SECONDS = 600
NODE_CPUS = 4  # each actor and each stepping process reserves one
WORKER_PROGRAMS = "ray::_Process", "env_worker_main"
MAX_GROWTH = 0.05
MAX_PENDING_EVALUATIONS = 10  # a stopped run leaves its queue, and the evaluation of its last weights
Status = dict[str, Any]


class Footprint(NamedTuple):
    """Memory that is not shared, in MB."""

    driver: float
    workers: float
    ray: float  # the head's GCS server and raylet
    unlisted: int  # how many workers the run's status does not name


class Victim:
    """A run on a cluster. Each method that causes a fault returns once the run has got past it."""

    def __init__(self, nodes: RayNodes, folder: Path, run: str, rng: random.Random) -> None:
        self.nodes, self.hosts, self.folder, self.run, self.rng = nodes, nodes.hosts, folder, run, rng
        self._furthest, self.exits_rightly = 0, True
        self.start()

    def start(self) -> None:
        env, preset, settings = RUNS[self.run]
        given = {"env": env, "preset": preset, "settings": settings, "steps": 10**9, "run_dir": str(self.folder)}
        self.driver = self.nodes.python("-c", DRIVER, json.dumps(given | {"actors": 2, "address": self.nodes.address}))
        self.moves_on()

    def wait_for(self, condition: Callable[[Status], object]) -> Status:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.driver.poll() is None and time.monotonic() < deadline:
            status = read_status(self.folder)
            if status and status["processes"][0]["pid"] == self.driver.pid:
                self._furthest = max(self._furthest, status["agent_steps"])
                if condition(status):
                    return status
            time.sleep(0.2)
        raise SystemExit(f"the run ended or stalled:\n{self.hosts.output(self.nodes.head)[-3000:]}")

    def moves_on(self) -> Status:
        """Waits until the run is further than it has ever been. Twice, since a status may be from before a fault."""
        for _ in range(2):
            self.wait_for(bool)
            status = self.wait_for(lambda status, before=self._furthest: status["agent_steps"] > before)
        return status

    def send(self, role: str, number: signal.Signals) -> None:
        process = self.rng.choice(self._processes(role, self.wait_for(functools.partial(self._processes, role))))
        process.send_signal(number)
        self.wait_for(lambda status: not process.is_running() and process.pid not in _pids(role, status))
        self.moves_on()

    def slow_link(self) -> None:
        self.hosts.slow_link(name := self._busy_host(), True)
        time.sleep(self.rng.uniform(3, 8))
        self.hosts.slow_link(name, False)
        self.moves_on()

    def cut_link(self, briefly: bool) -> None:
        self.hosts.link(name := self._busy_host(), "down")
        if briefly:
            time.sleep(self.rng.uniform(1, 6))
        else:
            self._moves_on_without(name)
        self.hosts.link(name, "up")
        self.moves_on()

    def lose_node(self) -> None:
        self.hosts.switch_off(name := self._busy_host())
        self._moves_on_without(name)

    def restart_driver(self, number: signal.Signals) -> None:
        self.end(number)
        self.start()

    def end(self, number: signal.Signals) -> None:
        self.driver.send_signal(number)
        self.exits_rightly &= self.driver.wait(TIMEOUT_SECONDS) == (
            -number if number == signal.SIGKILL else 128 + number
        )

    def workers(self) -> list[psutil.Process]:
        found = []
        for process in (each for name in self.hosts.names for each in self.hosts.processes(name)):
            with contextlib.suppress(psutil.Error):
                command = "".join(process.cmdline())
                found += [process] * any(program in command for program in WORKER_PROGRAMS)
        return found

    def footprint(self) -> Footprint:
        status = self.wait_for(functools.partial(self._processes, "evaluator"))
        roles = "actor", "env_worker", "evaluator", "shard", "learner"
        listed = [each for role in roles for each in self._processes(role, status)]
        ray = [each for each in self.hosts.processes(self.nodes.head) if each.name() in ("raylet", "gcs_server")]
        driver, workers = [psutil.Process(self.driver.pid)], self.workers()
        return Footprint(*map(_megabytes, (driver, workers, ray)), len(set(workers) - set(listed)))

    def _processes(self, role: str, status: Status) -> list[psutil.Process]:
        pids = _pids(role, status)
        return [each for name in self.hosts.names for each in self.hosts.processes(name) if each.pid in pids]

    def _busy_host(self) -> str:
        return self.rng.choice(sorted(self._busy_hosts(self.wait_for(self._busy_hosts))))

    def _busy_hosts(self, status: Status) -> set[str]:
        return {each["host"] for each in status["processes"]} - {self.nodes.head}

    def _moves_on_without(self, name: str) -> None:
        self.wait_for(lambda status: name not in self._busy_hosts(status))
        self.moves_on()


def _megabytes(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().uss / 1e6
    return total


def _pids(role: str, status: Status) -> list[int]:
    entries = status["evaluators"] if role == "evaluator" else [e for e in status["processes"][1:] if e["role"] == role]
    return [entry["pid"] for entry in entries]


def faults_of(victim: Victim, hits_driver: bool) -> dict[str, tuple[int, Callable[[], None]]]:
    """Each with its weight."""
    holders = {"on-policy": ["learner"], "off-policy": ["learner", "shard"], "recurrent": ["shard"]}[victim.run]
    faults: dict[str, tuple[int, Callable[[], None]]] = {
        "slow link": (3, victim.slow_link),
        "link cut for seconds": (3, functools.partial(victim.cut_link, True)),
        "link cut until the run went on": (1, functools.partial(victim.cut_link, False)),
        "node lost": (1, victim.lose_node),
    }
    weights = {"actor": 4, "env_worker": 3, "evaluator": 3} | dict.fromkeys(holders, 2 // len(holders))
    for role, weight in weights.items():
        faults[f"{role} killed"] = weight, functools.partial(victim.send, role, signal.SIGKILL)
        faults[f"{role} frozen"] = 1, functools.partial(victim.send, role, signal.SIGSTOP)
    for name, number in (("killed", signal.SIGKILL), ("stopped", signal.SIGTERM)) if hits_driver else ():
        faults[f"driver {name}"] = 1, functools.partial(victim.restart_driver, number)
    return faults


def disturb(victim: Victim, count: int) -> list[Footprint]:
    """Returns the memory after each fault in the driver's last life."""
    caused, memory, started = Counter[str](), [], time.monotonic()
    for number in range(count):
        faults = faults_of(victim, hits_driver := number < count / 5)
        (name,) = victim.rng.choices(list(faults), [weight for weight, _ in faults.values()])
        print(f"{number + 1:3} {(time.monotonic() - started) / 60:5.1f} min  {name:32}", end="", flush=True)
        faults[name][1]()
        victim.nodes.rejoin()
        caused[name] += 1
        sizes = victim.footprint()
        memory += [] if hits_driver else [sizes]
        print("driver {:.0f} MB, workers {:.0f}, Ray {:.0f}, {} unlisted".format(*sizes), flush=True)
        time.sleep(victim.rng.random())
    print(f"\n{count} faults: {dict(sorted(caused.items()))}")
    return memory


def logged(folder: Path, log: str, *keys: str) -> list[list[Any]]:
    return [[line[key] for key in keys] for line in map(json.loads, (folder / log).read_text().splitlines())]


def compare(run: str, disturbed: Path, calm: Path) -> dict[str, bool]:
    env, preset, settings = RUNS[run]
    status, actors = read_status(disturbed), int("layout.learners" in settings)
    settings = {key: value for key, value in settings.items() if key not in ("layout.evaluators", "layout.env_workers")}
    expected = joyride.train(
        env, preset, settings=settings, steps=status["agent_steps"], run_dir=calm, actors=actors, quiet=True
    )
    print(f"{status['agent_steps']:,} steps, and {status['rollbacks']} rollbacks in the driver's last life")
    episodes = [logged(each, "episodes.jsonl", "agent_steps", "env", "score") for each in (disturbed, calm)]
    scores, all_scores = (logged(each, "evaluations.jsonl", "agent_steps", "scores") for each in (disturbed, calm))
    steps = [logged(each, "metrics.jsonl", "agent_steps") for each in (disturbed, calm)]
    return {
        f"each of {len(steps[1]):,} rounds logged once": steps[0] == steps[1],
        "the undisturbed run's weights": status["weights_sha256"] == expected.weights_sha256,
        f"its {len(episodes[1]):,} episodes": episodes[0] == episodes[1],
        f"its first {len(scores):,} evaluations, of {len(all_scores):,}": (
            scores == all_scores[: max(1, len(scores), len(all_scores) - MAX_PENDING_EVALUATIONS)]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=RUNS)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos"))
    print(f"the runs and each host's output are in {folder}", flush=True)
    with Hosts(folder, ["head", "one", "two"]) as hosts:
        rng = random.Random(f"{options.run} {options.seed}")
        victim = Victim(RayNodes(hosts, NODE_CPUS), folder / "disturbed", options.run, rng)
        memory = disturb(victim, options.faults)
        victim.end(signal.SIGTERM)
        left = psutil.wait_procs(victim.workers(), timeout=60)[1]

    checks = {"the driver's exit statuses": victim.exits_rightly, "no worker is left at the end": not left}
    checks |= compare(options.run, victim.folder, folder / "calm")
    quarter = max(1, len(memory) // 4)
    # Some workers are unlisted while they start or end. A leaked one would stay.
    checks["no worker is leaked"] = min(each.unlisted for each in memory[-quarter:]) == 0
    for name in ("driver", "workers", "ray"):
        sizes = [getattr(each, name) for each in memory]
        early, late = statistics.median(sizes[:quarter]), statistics.median(sizes[-quarter:])
        line = f"{name}: {early:.0f} MB in the first quarter, {late:.0f} in the last"
        if name == "ray":  # it keeps records of past tasks and actors, up to limits of its own
            print(line)
        else:
            checks[line] = late / early <= 1 + MAX_GROWTH
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
