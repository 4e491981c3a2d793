"""Runs the real command line in processes that a test can signal."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.forking import Fork

ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 240
FREQUENT_STATUS = "tests.frequent_status"
# Above Ray's own ports and below the ephemeral ones, with a hundred for each test process.
_FIRST_PORT = 20_000 + 100 * (os.getpid() % 127)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def wait_until(condition, what, pause=0.02):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


class Command:
    """With a `prefix`, which may be empty, it gets a new interpreter. Otherwise it is a fork, which starts sooner."""

    def __init__(self, folder, module, arguments, prefix, env):
        self.mark = uuid.uuid4().hex  # inherited by all that the command starts, even after it is gone
        self._out, self._err = folder / f"{self.mark}.out", folder / f"{self.mark}.err"
        self.run_dir = Path(arguments[arguments.index("--run-dir") + 1]) if "--run-dir" in arguments else None
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"PYTHONPATH": path, "TEST_MARK": self.mark, "SPT_NOENV": "1"} | env
        with self._out.open("w") as out, self._err.open("w") as err:
            if prefix is None:
                self.process = Fork(module, arguments, folder, env, self._out, self._err)
            else:
                command = [*prefix, sys.executable, "-m", module, *arguments]
                self.process = subprocess.Popen(
                    command, stdout=out, stderr=err, env=env, cwd=folder, start_new_session=True
                )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def finish(self, expected=0):
        assert self.process.wait(TIMEOUT_SECONDS) == expected, self.stdout + self.stderr
        return self

    def status(self):
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.run_dir / "status.json").read_text())

    def wait_for(self, condition):
        """Waits until this command's own status.json meets the condition."""

        def met():
            assert self.process.poll() is None, f"it ended early: {self.stdout}{self.stderr}"
            status = self.status()
            ours = status and status["processes"][0]["pid"] == self.process.pid
            return status if ours and condition(status) else None

        return wait_until(met, "the run's status")

    def pids(self, role):
        return [process["pid"] for process in self.status()["processes"] if process["role"] == role]

    def family(self):
        own_pid = self.process.pid if self.process.poll() is None else None  # a fork shows its server's environment
        return [
            process
            for process in psutil.process_iter(["environ"])
            if process.pid == own_pid or (process.info["environ"] or {}).get("TEST_MARK") == self.mark
        ]

    def leaves_no_process(self):
        """Left to themselves, some of Ray's processes outlive a killed driver by a minute."""
        return not psutil.wait_procs(self.family(), timeout=40)[1]


class Launcher:
    def __init__(self, folder):
        self._folder = folder
        self._commands = []

    def start(self, *arguments, module="joyride", prefix=None, env=None):
        self._commands.append(Command(self._folder, module, [str(part) for part in arguments], prefix, env or {}))
        return self._commands[-1]

    def run(self, *arguments, expected=0, **options):
        return self.start(*arguments, **options).finish(expected)

    def end_all(self):
        for command in self._commands:
            for process in command.family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            command.process.wait()


def free_port():
    """One that no other test gets, and that the system gives to no socket before the test binds it."""
    for port in itertools.islice(_PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=TIMEOUT_SECONDS) as reply:
        return reply.read().decode()


def metric(port, name):
    """The samples of one Prometheus metric of a run."""
    families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics"))
    return [sample.value for family in families for sample in family.samples if sample.name == name]
