"""Trains on Pong, and prints how much the memory of the host and of the GPU grew after the start.

python -m benchmarks.gpu.flat_memory ppo-gpu --steps 200k --set layout.actor_device=cuda
"""

import argparse
import contextlib
import json
import statistics
import tempfile
from collections.abc import Sequence

import psutil
import torch

import joyride


def host_bytes() -> int:
    """Of this process and its children. Resident sizes, unlike proportional ones, do not move with other runs."""
    own, total = psutil.Process(), 0
    for process in [own, *own.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def growth(sizes: Sequence[int]) -> dict[str, int]:
    """From the second quarter of the samples to the last. In the first, graphs are captured and replay fills."""
    quarter = len(sizes) // 4
    early, late = statistics.median(sizes[quarter : 2 * quarter]), statistics.median(sizes[-quarter:])
    return {"megabytes": round(late / 1e6), "growth": round((late - early) / 1e6)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset")
    parser.add_argument("--steps", required=True)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    settings, host, gpu = dict(each.split("=", 1) for each in options.set), [], []

    def sample(event: joyride.Event) -> None:
        if event.kind == "progress":
            host.append(host_bytes())
            gpu.append(torch.cuda.memory_reserved())

    with tempfile.TemporaryDirectory() as folder:
        joyride.train("pong", options.preset, settings=settings, steps=options.steps, run_dir=folder, callback=sample)
    print("memory:", json.dumps({"host": growth(host), "gpu": growth(gpu)}))


if __name__ == "__main__":
    main()
