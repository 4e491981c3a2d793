"""Replay's memory, speed and scaling, beside cpprb, on Atari frames from random play.

    pip install cpprb
    python benchmarks/speed/replay.py [--quick]
    python benchmarks/speed/replay.py --rates    # the batches that GPU learners need; a minute, and no cpprb

The full run needs about 9 GB of memory, for cpprb.

It takes 10,000 random steps in each of eight games, as 84x84 frames in stacks of 4 with n = 3, and repeats their chunks
to fill each buffer. Every copy is stored. Joyride runs one prioritized shard in its own process, over gRPC on loopback,
with a priority delay of 4. cpprb runs in this process, set to store each frame once. Memory is the growth of the
resident set. A rate covers sampling, decoding and updating priorities at batch 512, as the median of 5 runs of 100.

`--rates` draws and decodes each preset's batches in rounds, with a priority delay of 2. It does so alone, and beside a
stand-in for a learner that holds the interpreter lock for half of its time.
"""

import argparse
import dataclasses
import itertools
import math
import multiprocessing
import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.queues import Queue
from typing import Any, NamedTuple

import ale_py
import cv2
import numpy as np
import psutil
from ale_py import roms

from joyride.core.machine import keep_freed_memory, usable_cpus
from joyride.core.spaces import Array, Spaces
from joyride.replay.client import Replay
from joyride.replay.connection import Endpoint, connect
from joyride.replay.records.chunk_writer import ChunkWriter
from joyride.replay.records.chunks import Chunk, decode_chunk
from joyride.replay.service import serve
from joyride.replay.settings import ReplaySettings
from joyride.replay.shard import Shard
from joyride.replay.sink import ShardedSink

GAMES = ["pong", "breakout", "ms_pacman", "seaquest", "qbert", "battle_zone", "name_this_game", "zaxxon"]
SPACES = Spaces(frame_shape=(1, 84, 84), stack=4, action_count=18)
N_STEP = 3
BATCH_SIZE = 512
ALPHA, BETA = 0.6, 0.4
CHUNKS_PER_ROUND = 128
SETTINGS = ReplaySettings("benchmark", 0, SPACES, N_STEP, 0, True, ALPHA, "batch", 4)
TURN_SECONDS = 100e-6  # for how long a learner holds the interpreter lock, and then leaves it
SLEEP_OVERSHOOT_SECONDS = 55e-6  # mostly Linux's timer slack


class Demand(NamedTuple):
    """What a preset's learner asks of replay on a GPU."""

    batches_per_second: int
    batch_size: int
    round_updates: int
    prioritized: bool
    n_step: int


DEMANDS = {
    "dqn": Demand(1250, 32, 32, prioritized=False, n_step=1),
    "rainbow": Demand(875, 32, 32, prioritized=True, n_step=3),
    "btr": Demand(160, 256, 8, prioritized=True, n_step=3),
}


class Plan(NamedTuple):
    steps_per_game: int
    capacities: tuple[int, int]
    batches: int
    repeats: int


FULL = Plan(steps_per_game=10_000, capacities=(100_000, 1_000_000), batches=100, repeats=5)
QUICK = Plan(steps_per_game=400, capacities=(3_000, 30_000), batches=10, repeats=3)


class Result(NamedTuple):
    resident_bytes: float  # a transition
    samples_per_second: float
    cpu_microseconds: float  # a sample, over all threads and processes


def play(game: str, steps: int, n_step: int = N_STEP) -> list[Chunk]:
    """Random play with the usual preprocessing: skip 4, the maximum of the last two screens, 84x84 grey."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 0)
    ale.loadROM(roms.get_rom_path(game))
    actions = ale.getMinimalActionSet()

    def shrink(screen: Array) -> Array:
        return cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)[None]

    writer, chunks = ChunkWriter(0, SPACES, n_step, gamma=0.99), []
    frame = shrink(ale.getScreenGrayscale())
    for action in np.random.default_rng(0).integers(len(actions), size=steps):
        reward = sum(ale.act(actions[action]) for _ in range(3))
        screen = ale.getScreenGrayscale()
        reward += ale.act(actions[action])
        next_frame, over = shrink(np.maximum(screen, ale.getScreenGrayscale())), ale.game_over()
        chunks += writer.add(frame, action, np.sign(reward), next_frame, over, over)
        if over:
            ale.reset_game()
        frame = shrink(ale.getScreenGrayscale()) if over else next_frame
    return chunks + writer.cut()


def repeat_until(chunks: Sequence[Chunk], capacity: int) -> list[Chunk]:
    """Enough to fill a buffer. Neither buffer notices that they repeat: each stores every copy."""
    repeated, size, source = [], 0, itertools.cycle(chunks)
    while size < capacity:
        repeated.append(dataclasses.replace(next(source), sequence=len(repeated)))
        size += len(repeated[-1])
    return repeated


def run_shard(addresses: "Queue[str]") -> None:
    server = serve("127.0.0.1", 0)
    addresses.put(server.address)
    server.wait()


@contextmanager
def shard_process() -> Iterator[tuple[Endpoint, psutil.Process]]:
    context = multiprocessing.get_context("spawn")
    addresses = context.Queue()
    process = context.Process(target=run_shard, args=(addresses,), daemon=True)
    process.start()
    try:
        yield Endpoint(addresses.get(timeout=60)), psutil.Process(process.pid)
    finally:
        process.kill()
        process.join()


@contextmanager
def filled(
    shard: Endpoint | Shard, settings: ReplaySettings, chunks: Sequence[Chunk]
) -> Iterator[tuple[Replay, ShardedSink]]:
    connections = [connect(shard)]
    replay, sink = Replay(settings, connections), ShardedSink(settings, connections)
    replay.open()
    repeated = repeat_until(chunks, settings.capacity)
    for start in range(0, len(repeated), CHUNKS_PER_ROUND):
        sink.insert(start, repeated[start : start + CHUNKS_PER_ROUND])
        replay.commit(start)
    yield replay, sink
    replay.close()


@contextmanager
def full_replay(chunks: Sequence[Chunk], capacity: int) -> Iterator[tuple[Replay, ShardedSink, psutil.Process, int]]:
    """A filled replay, its sink, the process of its one shard, and that process's resident bytes while empty."""
    with shard_process() as (endpoint, shard):
        empty_bytes = shard.memory_info().rss
        with filled(endpoint, dataclasses.replace(SETTINGS, capacity=capacity), chunks) as (replay, sink):
            yield replay, sink, shard, empty_bytes


def time_batches(run: Callable[[range], None], plan: Plan, shard: psutil.Process | None = None) -> tuple[float, float]:
    """The medians of samples a second and of CPU microseconds a sample, after one pass to warm up."""

    def cpu_seconds() -> float:
        return time.process_time() + (sum(shard.cpu_times()[:2]) if shard else 0)

    rates, costs, samples = [], [], plan.batches * BATCH_SIZE
    for repeat in range(plan.repeats + 1):
        started, cpu_started = time.perf_counter(), cpu_seconds()
        run(range(repeat * plan.batches, (repeat + 1) * plan.batches))
        rates.append(samples / (time.perf_counter() - started))
        costs.append((cpu_seconds() - cpu_started) / samples * 1e6)
    return statistics.median(rates[1:]), statistics.median(costs[1:])


def measure_joyride(chunks: Sequence[Chunk], capacity: int, plan: Plan) -> Result:
    rng = np.random.default_rng(0)
    with full_replay(chunks, capacity) as (replay, _, shard, empty_bytes):

        def run(updates: range) -> None:
            for sample in replay.samples(updates, BATCH_SIZE, BETA):
                replay.update_priorities(sample, rng.random(BATCH_SIZE))

        speed = time_batches(run, plan, shard)
        result = Result((shard.memory_info().rss - empty_bytes) / capacity, *speed)
        print(f"Joyride at {capacity:,}: counts {replay.stats()[0].bytes / capacity:.0f} bytes a transition")
    return result


def measure_cpprb(cpprb: Any, chunks: Sequence[Chunk], capacity: int, plan: Plan) -> Result:
    """In this process, set up to store each frame once."""
    rng, empty_bytes = np.random.default_rng(0), psutil.Process().memory_info().rss
    fields = {"obs": {"shape": (84, 84, 4), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    buffer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=ALPHA, next_of="obs", stack_compress="obs")
    for chunk in repeat_until(chunks, capacity):
        t = decode_chunk(chunk, SPACES, N_STEP)
        obs, next_obs = (np.moveaxis(stacks[:, :, 0], 1, -1) for stacks in (t.observations, t.next_observations))
        buffer.add(obs=obs, next_obs=next_obs, act=t.actions, rew=t.returns, done=t.discounts == 0)
    resident_bytes = (psutil.Process().memory_info().rss - empty_bytes) / capacity

    def run(updates: range) -> None:
        for _ in updates:
            buffer.update_priorities(buffer.sample(BATCH_SIZE, BETA)["indexes"], rng.random(BATCH_SIZE))

    return Result(resident_bytes, *time_batches(run, plan))


def mix(games: Iterable[Sequence[Chunk]]) -> list[Chunk]:
    return [chunk for row in itertools.zip_longest(*games) for chunk in row if chunk]


def imitate_update(seconds: float) -> None:
    """Holds the interpreter lock for half of the time, in short turns, as calls of torch do."""
    turns = math.ceil(seconds / (2 * TURN_SECONDS))
    for _ in range(turns):
        end = time.perf_counter() + seconds / (2 * turns)
        while time.perf_counter() < end:
            pass
        time.sleep(max(0, seconds / (2 * turns) - SLEEP_OVERSHOOT_SECONDS))


def time_rounds(replay: Replay, demand: Demand, update_seconds: float, rounds: int = 40) -> tuple[float, float]:
    """The medians of batches a second, and of this process's CPU microseconds a batch."""
    rates, costs, count = [], [], demand.round_updates
    priorities = np.random.default_rng(0).random((count, demand.batch_size))
    for start in range(0, rounds * count, count):
        started, cpu_started = time.perf_counter(), time.process_time()
        for offset, sample in enumerate(replay.samples(range(start, start + count), demand.batch_size, BETA)):
            imitate_update(update_seconds)
            replay.update_priorities(sample, priorities[offset])
        rates.append(count / (time.perf_counter() - started))
        costs.append((time.process_time() - cpu_started) / count * 1e6)
    return statistics.median(rates), statistics.median(costs)


def settings_for(demand: Demand) -> ReplaySettings:
    changes: dict[str, Any] = {"prioritized": demand.prioritized, "n_step": demand.n_step}
    return dataclasses.replace(SETTINGS, capacity=100_000, priority_delay_updates=2, **changes)


def print_rates() -> None:
    """A learner's sleeps overshoot, so its rate without replay is the best that the one with replay can be."""
    chunks = {n_step: mix(play(game, 1000, n_step) for game in GAMES) for n_step in (1, 3)}
    print(f"Batches a second, on {usable_cpus()} cores")
    columns = "needed", "replay", "learner", "both", "CPU µs"
    print(f"{'':9}{'shard':12}" + "".join(f"{column:>9}" for column in columns))
    with shard_process() as (endpoint, _):
        shards: dict[str, Endpoint | Shard] = {"in process": Shard(), "gRPC": endpoint}
        for (name, demand), (place, shard) in itertools.product(DEMANDS.items(), shards.items()):
            seconds = 1 / demand.batches_per_second
            learner = 1 / statistics.median(timeit.repeat(partial(imitate_update, seconds), number=1, repeat=100))
            with filled(shard, settings_for(demand), chunks[demand.n_step]) as (replay, _sink):
                alone, cost = time_rounds(replay, demand, update_seconds=0)
                both, _cost = time_rounds(replay, demand, update_seconds=seconds)
            figures = demand.batches_per_second, alone, learner, both, cost
            print(f"{name:9}{place:12}" + "".join(f"{figure:9,.0f}" for figure in figures))


def compare_with_cpprb(plan: Plan) -> None:
    try:
        import cpprb
    except ImportError:
        raise SystemExit("this benchmark compares with cpprb: pip install cpprb") from None

    games = {game: play(game, plan.steps_per_game) for game in GAMES}
    print("Compressed bytes a transition, without the index")
    for game, chunks in games.items():
        print(f"  {game:16}{sum(len(chunk.data) for chunk in chunks) / plan.steps_per_game:6.0f}")
    mixed = mix(games.values())

    ours = [measure_joyride(mixed, capacity, plan) for capacity in plan.capacities]
    theirs = [measure_cpprb(cpprb, mixed, capacity, plan) for capacity in plan.capacities]
    print(f"\n{'':8}{'capacity':>10}{'resident bytes':>16}{'samples/s':>12}{'CPU µs/sample':>16}")
    for name, results in (("Joyride", ours), ("cpprb", theirs)):
        for capacity, (resident, rate, cost) in zip(plan.capacities, results, strict=True):
            print(f"{name:8}{capacity:10,}{resident:16,.0f}{rate:12,.0f}{cost:16.1f}")
    small, large = ours
    if plan is QUICK:
        print("\nAt these sizes the process's fixed memory outweighs the buffer's: only a full run can be judged.")
    print(f"\nResident bytes a transition: {large.resident_bytes:.0f} (target: at most 450)")
    print(f"Rate over cpprb's: {large.samples_per_second / theirs[1].samples_per_second:.2f}")
    growth = small.samples_per_second / large.samples_per_second
    print(f"Time a sample, large buffer over small: {growth:.2f} (target: at most 2)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="small buffers: shows that it runs, and little more")
    parser.add_argument("--rates", action="store_true", help="only the batches a second that GPU learners need")
    arguments = parser.parse_args()
    keep_freed_memory()  # as a run's driver does
    if arguments.rates:
        print_rates()
    else:
        compare_with_cpprb(QUICK if arguments.quick else FULL)


if __name__ == "__main__":
    main()
