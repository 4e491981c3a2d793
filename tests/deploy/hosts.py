"""Hosts of their own on this machine: network namespaces on one bridge, with no route out. Needs root."""

import contextlib
import os
import shutil
import subprocess
import uuid

import psutil

from tests.processes import ROOT

POSSIBLE = (
    os.geteuid() == 0
    and shutil.which("ip")
    and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0
)


class Hosts:
    def __init__(self, folder, names):
        self._folder, self._prefix, self._names = folder, uuid.uuid4().hex[:8], names
        self.addresses = {name: f"10.99.0.{number + 1}" for number, name in enumerate(names)}
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in self.addresses.items())
        )

    def __enter__(self):
        for name in ("switch", *self._names):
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

    def __exit__(self, *_):
        for name in (*self._names, "switch"):
            self.switch_off(name)
            subprocess.run(["ip", "netns", "delete", self._namespace(name)])

    def start(self, name, command, env=None, **options):
        """Under the host's name, in its home, and with its own /tmp/ray."""
        home = self._folder / name
        set_up = f"hostname {name} && mount --bind {self._folder}/hosts /etc/hosts"
        set_up += f' && mkdir -p /tmp/ray {home}/ray && mount --bind {home}/ray /tmp/ray && exec "$@"'
        prefix = ["ip", "netns", "exec", self._namespace(name), "unshare", "--uts", "sh", "-c", set_up, "sh"]
        plain = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        env = (
            plain
            | {
                "RAY_worker_niceness": "0",
                "HOME": str(home),
                "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}",
            }
            | (env or {})
        )
        with (home / "output").open("a") as log:
            return subprocess.Popen([*prefix, *command], env=env, cwd=home, **{"stdout": log, "stderr": log} | options)

    def run(self, name, command, env=None):
        process = self.start(name, command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return process.communicate(timeout=300)[0]

    def output(self, name):
        return (self._folder / name / "output").read_text()

    def link(self, name, state):
        self._ip("switch", f"link set {name} {state}")

    def received_bytes(self, name):
        return int(self.run(name, ["cat", "/sys/class/net/eth0/statistics/rx_bytes"]))

    def switch_off(self, name):
        """Ends the processes in its namespace, all of which were started here."""
        while pids := subprocess.run(
            ["ip", "netns", "pids", self._namespace(name)], capture_output=True
        ).stdout.split():
            for pid in pids:
                with contextlib.suppress(psutil.NoSuchProcess):
                    psutil.Process(int(pid)).kill()

    def _namespace(self, name):
        return f"joyride-{self._prefix}-{name}"

    def _ip(self, name, command):
        subprocess.run(["ip", "-n", self._namespace(name), *command.split()], check=True)
