"""Profiles real runs with py-spy, and says where the learner's and an actor's time goes. It may need root.

python -m benchmarks.speed.time_shares [--games pong battle_zone] [--presets a2c]    # on an idle machine
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.peers.sides import config_of, print_row, progress, running
from benchmarks.peers.versus import TRIALS
from joyride.config import layers
from joyride.storage.run_folder import read_status

SAMPLING = "--format raw --full-filenames --threads --idle --nonblocking --rate 40 --duration 20"
# A sample counts for the first part whose pattern is in its stack.
PARTS = {
    "learner": {
        "waits for actors": r"_gather \(\S*run\.py",
        "optimiser": r"step \(\S*optimizers\.py|clip_grad",
        "backward": r"backward \(",
        "sends weights": r"_publish \(|networks/weights\.py",
        "forward": r"/networks/|/algorithms/",
        "the rest": "",
    },
    "actor": {
        "emulator": r"_step_frame \(",
        "network": r"actors/inference\.py",
        "the rest": r"collect \(",
        "waits": "",
    },
}


def shares(samples: Path, role: str) -> list[float]:
    """Of the main thread's time."""
    counts = Counter[str]()
    for stack, _, count in (line.rpartition(" ") for line in samples.read_text().splitlines()):
        if "MainThread" in stack:
            counts[next(part for part, pattern in PARTS[role].items() if re.search(pattern, stack))] += int(count)
    return [counts[part] / counts.total() for part in PARTS[role]]


def profile(preset: str, game: str, folder: Path) -> list[float]:
    marks, settings = TRIALS[preset]
    file, run = folder / "config.toml", folder / "run"
    file.write_text(layers.to_toml(config_of(game, preset, settings | {"log.every_steps": marks.step})))
    with running(sys.executable, "-m", "joyride", "train", game, "--config", file, "--run-dir", run) as process:
        next(row for row in progress(run / "metrics.jsonl", process) if row["agent_steps"] >= marks[0])
        pids = {each["role"]: each["pid"] for each in read_status(run)["processes"]}
        record = [Path(sys.executable).with_name("py-spy"), "record", *SAMPLING.split()]
        commands = [[*record, "--pid", str(pids[role]), "--output", folder / role] for role in PARTS]
        for spy in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]:
            if spy.wait():
                sys.exit("py-spy failed")
    return [share for role in PARTS for share in shares(folder / role, role)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", nargs="+", default=["enduro", "battle_zone"])
    parser.add_argument("--presets", nargs="+", choices=TRIALS, default=list(TRIALS))
    options = parser.parse_args()
    print_row("Preset", "Game", *(f"{role}: {part}" for role, parts in PARTS.items() for part in parts))
    for preset in options.presets:
        for game in options.games:
            with tempfile.TemporaryDirectory() as folder:
                print_row(f"`{preset}`", game, *(f"{share:.0%}" for share in profile(preset, game, Path(folder))))


if __name__ == "__main__":
    main()
