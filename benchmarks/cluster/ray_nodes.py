"""A Ray cluster with a node on each of some `Hosts`. The first is the head."""

import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.cluster.hosts import Hosts
from joyride.cluster.ray_compat import QUIET

_ATTEMPTS = 3  # on a busy machine, a raylet gives up on its agent


class RayNodes:
    def __init__(self, hosts: Hosts, cpus: int, store_bytes: int = 100 * 2**20) -> None:
        """`cpus` is what each node but the head offers."""
        self.hosts, (self.head, *self.workers) = hosts, hosts.names
        self.address, self._cpus, self._store_bytes = f"{hosts.addresses[self.head]}:6379", cpus, store_bytes
        self._env = QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_TMPDIR": "/tmp"}
        self._env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        self._raylets: dict[str, Any] = {}
        self._start(self.head, "--head --port=6379 --num-cpus=0 --include-dashboard=false")
        self.rejoin()

    def python(self, *arguments: str, **options: Any) -> subprocess.Popen[Any]:
        """On the head."""
        return self.hosts.start(self.head, [sys.executable, *arguments], self._env, **options)

    def rejoin(self) -> None:
        """Starts each node that is not running, as an operator would."""
        for name in self.workers:
            if self._raylets.get(name) not in self.hosts.processes(name):
                self.hosts.switch_off(name)
                self._start(name, f"--address={self.address} --num-cpus={self._cpus}")

    def _start(self, name: str, flags: str) -> None:
        flags += f" --node-ip-address={self.hosts.addresses[name]} --object-store-memory={self._store_bytes}"
        command = [str(Path(sys.executable).with_name("ray")), "start", *flags.split()]
        for _ in range(_ATTEMPTS):
            if self.hosts.start(name, command, self._env).wait() == 0:
                self._raylets[name] = next(each for each in self.hosts.processes(name) if each.name() == "raylet")
                return
            self.hosts.switch_off(name)
        raise SystemExit(f"Ray did not start on {name}:\n{self.hosts.output(name)[-3000:]}")
