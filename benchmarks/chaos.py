"""Trains Rainbow on Pong while killing, freezing and stopping its processes at random, and watches its memory.

    python -m benchmarks.chaos [--minutes 30] [--seed 0]

The first third of the time has every kind of fault. The rest spares the driver, whose restart would hide a leak.
"""

import argparse
import contextlib
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.memory import megabytes

SETTINGS = {
    "env.sticky": 0.25,
    "env.group_size": 2,
    "env.size": 42,
    "env.max_episode_frames": 4000,
    "net.encoder": "small",
    "net.hidden": 32,
    "algo.steps_per_update": 16,
    "replay.capacity": "20k",  # full early on, so that only a leak can grow
    "replay.warmup_steps": "1k",
    "learner.threads": 1,
    "eval.every_steps": "20k",
    "eval.episodes": 1,
    "checkpoint.every_seconds": 15,
    "layout.actor_timeout_seconds": 10,
}
WORKER_FAULTS = 3 * [("actor", signal.SIGKILL), ("shard", signal.SIGKILL)]
WORKER_FAULTS += [("actor", signal.SIGSTOP), ("shard", signal.SIGSTOP)]
DRIVER_FAULTS = [("learner", number) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)]
TIMEOUT_SECONDS = 300
MIN_FAULTS, MAX_GROWTH = 50, 0.05


class Victim:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.start()

    def start(self) -> None:
        flags = [part for key, value in SETTINGS.items() for part in ("--set", f"{key}={value}")]
        command = f"-m joyride train pong --preset rainbow --steps 1B --actors 2 --shards 2 --run-dir {self.folder}/run"
        with (self.folder / "output.txt").open("a") as log:
            self.driver = psutil.Popen([sys.executable, *command.split(), *flags], stdout=log, stderr=subprocess.STDOUT)
        self.moves_on()

    def wait_for(self, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.driver.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError):
                status: dict[str, Any] = json.loads((self.folder / "run/status.json").read_text())
                if status["processes"][0]["pid"] == self.driver.pid and condition(status):
                    return status
            time.sleep(0.2)
        raise SystemExit(f"the run ended or stalled:\n{(self.folder / 'output.txt').read_text()[-3000:]}")

    def moves_on(self) -> dict[str, Any]:
        steps = self.wait_for(lambda _: True)["agent_steps"]
        return self.wait_for(lambda status: status["agent_steps"] > steps + 256)

    def strike(self, role: str, number: signal.Signals, rng: random.Random) -> None:
        """Returns once the run has recovered."""
        before = self.wait_for(lambda _: True)
        if role == "learner":
            self.end(number)
            self.start()
            return
        process = psutil.Process(rng.choice([entry["pid"] for entry in before["processes"] if entry["role"] == role]))
        process.send_signal(number)
        self.wait_for(lambda status: status[f"{role}_restarts"] > before[f"{role}_restarts"])
        self.moves_on()
        self.wait_for(lambda _: not process.is_running())

    def end(self, number: signal.Signals) -> None:
        family = self.driver.children(recursive=True)
        self.driver.send_signal(number)
        status = self.driver.wait(TIMEOUT_SECONDS)
        _, alive = psutil.wait_procs(family, timeout=60)
        if alive or status != (-number if number == signal.SIGKILL else 128 + number):
            raise SystemExit(f"after {number.name} the exit status is {status}, and these are left: {alive}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, faults, memory = random.Random(options.seed), Counter[str](), []

    with tempfile.TemporaryDirectory() as folder:
        started, victim = time.monotonic(), Victim(Path(folder))
        try:
            while (minutes := (time.monotonic() - started) / 60) < options.minutes:
                spares_driver = minutes > options.minutes / 3
                role, number = rng.choice(WORKER_FAULTS + ([] if spares_driver else 2 * DRIVER_FAULTS))
                victim.strike(role, number, rng)
                faults[f"{role} {number.name}"] += 1
                time.sleep(rng.uniform(1, 8))
                driver, total = megabytes(victim.driver)
                if spares_driver:
                    memory.append((driver, total))
                print(
                    f"{minutes:5.1f} min  {role:8}{number.name:8} driver {driver:.0f} MB, all {total:.0f} MB",
                    flush=True,
                )
            status = victim.moves_on()
            victim.end(signal.SIGTERM)
        finally:
            if victim.driver.poll() is None:
                victim.driver.kill()
        steps = [json.loads(line)["agent_steps"] for line in Path(folder, "run/metrics.jsonl").read_text().splitlines()]

    print(f"\n{faults.total()} faults: {dict(sorted(faults.items()))}")
    print(f"{status['agent_steps']:,} steps, {status['replay_lost']:,} transitions lost with shards")
    growths, quarter = [], max(1, len(memory) // 4)
    for name, sizes in zip(("driver", "all processes"), zip(*memory, strict=True), strict=True):
        early, late = statistics.median(sizes[:quarter]), statistics.median(sizes[-quarter:])
        growths.append(late / early - 1)
        print(f"{name}: {early:.0f} MB in the first quarter of the driver's last life, {late:.0f} MB in the last")
    checks = {
        f"at least {MIN_FAULTS} faults": faults.total() >= MIN_FAULTS,
        f"memory grew by at most {MAX_GROWTH:.0%}": max(growths) <= MAX_GROWTH,
        "no step was logged twice": steps == sorted(set(steps)),
    }
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
