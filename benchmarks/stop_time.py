"""How long SIGTERM takes to leave a checkpoint, and how long resuming takes, with 1M Atari transitions in replay.

python benchmarks/stop_time.py [GAME]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from joyride.runtime.checkpoints import Checkpoints

PLAYED, CAPACITY = 16_000, 1_000_000


def fill(folder: Path, game: str) -> None:
    """Plays a little, then repeats the saved shard until replay is full: a resume deals any number of shards out."""
    given = [f"replay.warmup_steps={PLAYED - 128}", f"replay.capacity={CAPACITY}", "algo.epsilon=1"]
    flags = [part for setting in given for part in ("--set", setting)]
    command = f"-m joyride train {game} --preset rainbow --steps {PLAYED} --actors 0 --run-dir {folder}"
    subprocess.run([sys.executable, *command.split(), *flags], check=True, stdout=subprocess.DEVNULL)
    checkpoints = Checkpoints(lambda: folder / "checkpoints", keep=1, warn=print)
    checkpoint = checkpoints.newest()
    assert checkpoint is not None
    pages = list(checkpoint.shards()[0]())
    state = checkpoint.state()
    copies = CAPACITY // PLAYED + 2
    state["training"]["tally"]["sent"] *= copies
    checkpoints.save(PLAYED, state, [pages] * copies)


def stop_once(folder: Path, shards: int) -> None:
    started = time.monotonic()
    command = [sys.executable, "-m", "joyride", "resume", str(folder), "--steps=1M", "--actors=1", f"--shards={shards}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:

        def status() -> Any:
            assert run.poll() is None, "the run ended by itself"
            return json.loads((folder / "status.json").read_text())

        steps = status()["agent_steps"]
        while status()["agent_steps"] == steps:
            time.sleep(0.05)
        size, asked = status()["replay_size"], time.monotonic()
        newest = max((folder / "checkpoints").iterdir())
        run.terminate()
        while run.poll() is None and max((folder / "checkpoints").iterdir()) == newest:
            time.sleep(0.05)
        saved = time.monotonic()
        exit_status = run.wait()
    megabytes = sum(file.stat().st_size for file in max((folder / "checkpoints").iterdir()).iterdir()) / 1e6
    print(
        f"{size:,} transitions on {shards} shards: first round done {asked - started:.1f} s after the resume; "
        f"after SIGTERM, a checkpoint of {megabytes:.0f} MB in {saved - asked:.1f} s, "
        f"and exit status {exit_status} in {time.monotonic() - asked:.1f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        fill(Path(temporary), sys.argv[1] if len(sys.argv) > 1 else "ms_pacman")
        for count in (2, 1):
            stop_once(Path(temporary), count)
