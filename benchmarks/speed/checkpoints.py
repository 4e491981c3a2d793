"""For how long checkpoints pause a run with a full replay, and how long a resume takes.

    python -m benchmarks.speed.checkpoints [--capacities 1000000 10000000] [--new 100000]

It writes about 1,200 bytes for each transition of the capacity to the temporary folder.

It fills one prioritized shard, in a process of its own, by repeating 5,000 steps of Ms. Pac-Man, and saves six
checkpoints. The first two have no earlier files to link to, and so write all of replay. In a real run, replay is nearly
empty then. Later ones write only new chunks, and all the priorities. The learner's own state is left out.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.replay import CHUNKS_PER_ROUND, full_replay, play, repeat_until
from joyride.replay.records.chunks import Chunk
from joyride.storage.checkpoints import Checkpoints
from joyride.storage.saved_replay import ReplaySaver, saved_shards

SAVES = 6


def measure(chunks: Sequence[Chunk], capacity: int, new: int, folder: Path) -> None:
    pauses, checkpoints = [], Checkpoints(lambda: folder / "checkpoints", keep=3)
    with full_replay(chunks, capacity) as (replay, sink, _, _):
        saver, added = ReplaySaver(replay, checkpoints), repeat_until(chunks, new)
        for number in range(1, SAVES + 1):
            for start in range(0, len(added), CHUNKS_PER_ROUND):
                sink.insert(number * capacity + start, added[start : start + CHUNKS_PER_ROUND])
                replay.commit(number * capacity + start)
            writers = saver.writers()  # waits for the check of the segments, which a run has minutes for
            started = time.perf_counter()
            checkpoints.save(number, {"number": number}, writers)
            pauses.append(time.perf_counter() - started)
            saver.prepare()
        saver.writers()
        started, newest = time.perf_counter(), checkpoints.newest()
        assert newest is not None
        replay.restore(saved_shards(newest))
        resumed = time.perf_counter() - started
    megabytes = sum(file.stat().st_size for file in newest.path.iterdir()) / 1e6
    first, later = (", ".join(f"{pause:.2f}" for pause in part) for part in (pauses[:2], pauses[2:]))
    print(f"| {capacity:,} | {new:,} | {megabytes:,.0f} | {first} | {later} | {resumed:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--capacities", nargs="+", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--new", type=int, default=100_000, help="transitions between two checkpoints")
    parser.add_argument("--game", default="ms_pacman")
    options = parser.parse_args()
    chunks = play(options.game, 5000)
    print("| Capacity | New | MB | The first two checkpoints, s | The next four, s | Check and restore, s |")
    for capacity in options.capacities:
        with tempfile.TemporaryDirectory() as folder:
            measure(chunks, capacity, options.new, Path(folder))


if __name__ == "__main__":
    main()
