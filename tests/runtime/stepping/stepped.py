"""Environments for stepping processes. They import no torch."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium


class Telling(gymnasium.Wrapper):
    """CartPole that tells of its process, and notes in $MARKS whether it is open."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.mark = Path(os.environ["MARKS"], f"{os.getpid()}-{id(self)}")
        self.mark.touch()

    def step(self, action):
        *rest, _ = self.env.step(action)
        is_heavy = "torch" in sys.modules or "ray" in sys.modules
        return *rest, {"pid": os.getpid(), "heavy": is_heavy, "threads": os.environ.get("OMP_NUM_THREADS")}

    def close(self):
        self.mark.unlink()


class Owning(gymnasium.Wrapper):
    """CartPole with a process of its own. Once $FAULT_FILE exists it hangs, and holds the interpreter lock."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.simulator = subprocess.Popen(["sleep", "1000"])

    def step(self, action):
        if (fault := Path(os.environ["FAULT_FILE"])).exists():
            fault.write_text("hung")
            sum(range(10**15))
        return self.env.step(action)

    def close(self):
        self.simulator.kill()
        self.simulator.wait()


class Slow(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)
