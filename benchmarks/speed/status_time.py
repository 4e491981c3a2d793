"""How long `joyride status` takes with many runs, from the start of the process to its end.

python -m benchmarks.speed.status_time
"""

import argparse
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joyride


def make_runs(folder: Path, count: int) -> None:
    """Copies of one real run, with five seeds for each learning rate."""
    source = folder / ".source"
    joyride.train("CartPole-v1", steps=2048, actors=0, settings={"algo.lr": 0.125}, run_dir=source, quiet=True)
    config = (source / "config.toml").read_text()
    for index in range(count):
        copy = shutil.copytree(source, folder / f"run-{index}")
        text = config.replace("seed = 0", f"seed = {index % 5}").replace("0.125", f"{(index // 5 + 1) / 1e4}")
        (copy / "config.toml").write_text(text)


def timed(arguments: list[str]) -> tuple[float, float]:
    """The wall time and the CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "joyride", *arguments], check=True, stdout=subprocess.DEVNULL)
    wall = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        make_runs(Path(folder), options.runs)
        for flags in ([], ["--json"]):
            times = [timed(["status", folder, *flags]) for _ in range(options.repeats)]
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"{' '.join(['status', *flags])}, {options.runs} runs: {wall:.2f} s, and {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
