"""Times a default run alone, beside two busy processes, and beside another such run.

python -m benchmarks.speed.busy [--repeats 3]    # on an idle machine
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers.sides import progress, running

SECONDS = 15


def steps_per_second(runs: int, busy_processes: int) -> float:
    """Of all runs together, from when each has trained for two rounds."""
    with contextlib.ExitStack() as stack:
        logs = [Path(stack.enter_context(tempfile.TemporaryDirectory()), "metrics.jsonl") for _ in range(runs)]
        train = sys.executable, "-m", "joyride", "train", "pong", "--set", "log.every_steps=1", "--run-dir"
        rows = [progress(log, stack.enter_context(running(*train, str(log.parent)))) for log in logs]
        for each in rows * 2:
            next(each)
        for _ in range(busy_processes):
            stack.enter_context(running(sys.executable, "-c", "while True: pass"))
        firsts = [log.read_text().count("\n") - 2 for log in logs]
        time.sleep(SECONDS)
        total = 0.0
        for log, each, first in zip(logs, rows, firsts, strict=True):
            start, *_, end = [next(each) for _ in range(log.read_text().count("\n") - 2)][first:]
            total += (end["agent_steps"] - start["agent_steps"]) / (end["seconds"] - start["seconds"])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    turns = [[steps_per_second(*each) for each in ((1, 0), (1, 2), (2, 0))] for _ in range(parser.parse_args().repeats)]
    print(f"Alone: {', '.join(f'{turn[0]:,.0f}' for turn in turns)} steps a second")
    for column, name in enumerate(("Beside two busy processes", "Two runs together"), 1):
        ratios = sorted(turn[column] / turn[0] for turn in turns)
        print(f"| {name} | {statistics.median(ratios):.2f} | {ratios[0]:.2f} to {ratios[-1]:.2f} |")


if __name__ == "__main__":
    main()
