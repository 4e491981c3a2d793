"""Runs `python -m MODULE` in a fork of a server that has imported torch, which saves seconds on each command."""

import gc
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys

# Neither Joyride nor Ray: what they do as they are imported is part of what the tests check.
_PRELOADED = [
    *("torch._dynamo", "gymnasium", "ale_py", "cv2", "pydantic.main", "pydantic.types"),
    *("typer", "rich.live", "rich.table", "prometheus_client", "psutil", "yaml"),
]
_PATH_AT_START = list(sys.path)
_CONTEXT = multiprocessing.get_context("forkserver")


def start_server():
    """Call it before a test changes the environment, which the libraries read as they are imported."""
    _CONTEXT.set_forkserver_preload(_PRELOADED)
    multiprocessing.forkserver.ensure_running()


class Fork:
    """As much of a `subprocess.Popen` in a session of its own as the tests use."""

    def __init__(self, module, arguments, cwd, env, stdout, stderr):
        path = [str(cwd), *env["PYTHONPATH"].split(os.pathsep), *_PATH_AT_START]
        self._process = _CONTEXT.Process(target=_run, args=(module, arguments, cwd, env, path, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(module, arguments, cwd, env, path, stdout, stderr):
    gc.freeze()  # or a collection would walk, and so copy, all of the server's memory
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in (1, stdout), (2, stderr):
        with file.open("w") as opened:
            os.dup2(opened.fileno(), descriptor)
    sys.path[:] = path
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
