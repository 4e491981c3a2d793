"""Trains, and prints the memory of all the run's processes at each tenth of its steps.

python -m benchmarks.speed.memory pong --steps 2M --run-dir runs/memory    # the arguments of `joyride train`

A figure is the median proportional set size over that tenth.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from joyride.core.experience import State
from joyride.storage.run_folder import RunFolder, read_status


def megabytes(driver: psutil.Process) -> tuple[float, float]:
    """Of the driver, and of all processes. Shared pages are divided among those that share them."""
    sizes = []
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_full_info().pss / 1e6)
    return sizes[0], sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run-dir", type=Path, required=True)
    folder = RunFolder(parser.parse_known_args()[0].run_dir)
    samples = []
    with subprocess.Popen([sys.executable, "-m", "joyride", "train", *sys.argv[1:]], stdout=sys.stderr) as run:
        while run.poll() is None:
            status: State = read_status(folder.path)
            if status.get("phase") == "training":
                samples.append((status["agent_steps"], megabytes(psutil.Process(run.pid))))
            time.sleep(5)
    if not samples:
        sys.exit("the run ended before its memory was measured")
    tenths, last = defaultdict(list), samples[-1][0]
    for steps, sizes in samples:
        tenths[10 * steps // (last + 1)].append(sizes)
    print("| Steps up to | Driver, median MB | All processes |\n|---|---|---|")
    for tenth, rows in tenths.items():
        driver, total = map(statistics.median, zip(*rows, strict=True))
        print(f"| {(tenth + 1) * last // 10:,} | {driver:,.0f} | {total:,.0f} |")
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
