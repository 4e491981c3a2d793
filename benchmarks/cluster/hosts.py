"""Hosts of their own on this machine: network namespaces on one bridge, with no route out. Needs root."""

import contextlib
import os
import shutil
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

ROOT = Path(__file__).resolve().parents[2]
POSSIBLE = (
    os.geteuid() == 0
    and shutil.which("ip")
    and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0
)


class Hosts:
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder, self._prefix, self.names = folder, uuid.uuid4().hex[:8], names
        self.addresses = {name: f"10.99.0.{number + 1}" for number, name in enumerate(names)}
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in self.addresses.items())
        )

    def __enter__(self) -> Self:
        for name in ("switch", *self.names):
            subprocess.run(["ip", "netns", "add", self._namespace(name)], check=True)
            self._ip(name, "link set lo up")
        self._ip("switch", "link add bridge up type bridge")
        for name, address in self.addresses.items():
            self._ip("switch", f"link add {name} up master bridge type veth peer eth0 netns {self._namespace(name)}")
            self._ip(name, f"address add {address}/24 dev eth0")
            self._ip(name, "link set eth0 up")
            (home := self._folder / name).mkdir()
            (home / "ray_bootstrap_config.yaml").write_text("{}")  # as in the image
        return self

    def __exit__(self, *_: object) -> None:
        for name in (*self.names, "switch"):
            self.switch_off(name)
            subprocess.run(["ip", "netns", "delete", self._namespace(name)])

    def start(
        self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None, **options: Any
    ) -> subprocess.Popen[Any]:
        """Under the host's name, in its home, and with its own /tmp/ray."""
        home = self._folder / name
        set_up = f"hostname {name} && mount --bind {self._folder}/hosts /etc/hosts"
        set_up += f' && mkdir -p /tmp/ray {home}/ray && mount --bind {home}/ray /tmp/ray && exec "$@"'
        prefix = ["ip", "netns", "exec", self._namespace(name), "unshare", "--uts", "sh", "-c", set_up, "sh"]
        plain = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        own = {"RAY_worker_niceness": "0", "HOME": str(home), "PYTHONPATH": f"{ROOT}:{plain.get('PYTHONPATH', '')}"}
        with (home / "output").open("a") as log:
            options = {"stdout": log, "stderr": log} | options
            return subprocess.Popen([*prefix, *command], env={**plain, **own, **(env or {})}, cwd=home, **options)

    def run(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        process = self.start(name, command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return str(process.communicate(timeout=300)[0])

    def output(self, name: str) -> str:
        return (self._folder / name / "output").read_text()

    def link(self, name: str, state: str) -> None:
        self._ip("switch", f"link set {name} {state}")

    def slow_link(self, name: str, is_slow: bool) -> None:
        """What the host receives then comes at 1 Mbit/s, through a queue that delays it by up to two seconds."""
        change = "add" if is_slow else "delete"
        command = f"qdisc {change} dev {name} root" + " tbf rate 1mbit burst 10k latency 2s" * is_slow
        subprocess.run(["tc", "-n", self._namespace("switch"), *command.split()], check=True)

    def received_bytes(self, name: str) -> int:
        return int(self.run(name, ["cat", "/sys/class/net/eth0/statistics/rx_bytes"]))

    def processes(self, name: str) -> list[psutil.Process]:
        """Those in its namespace, all of which were started here."""
        found = []
        for pid in subprocess.run(["ip", "netns", "pids", self._namespace(name)], capture_output=True).stdout.split():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return found

    def switch_off(self, name: str) -> None:
        while processes := self.processes(name):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _namespace(self, name: str) -> str:
        return f"joyride-{self._prefix}-{name}"

    def _ip(self, name: str, command: str) -> None:
        subprocess.run(["ip", "-n", self._namespace(name), *command.split()], check=True)
