"""Times a step inside `Group.collect`: beside Gymnasium's own loop, and with stepping processes. There is no network.

python -m benchmarks.speed.stepping
"""

import contextlib
import time
from collections.abc import Callable

import gymnasium
import numpy as np
import psutil

from joyride.actors.group import Group
from joyride.config import presets
from joyride.config.layers import Layer
from joyride.config.schema import Config
from joyride.core.protocols import PolicyOutput
from joyride.envs.batch import BatchMaker
from joyride.envs.catalog import EnvironmentMaker, look_up
from joyride.runtime.stepping.env_workers import EnvWorkers

ROLLOUT_STEPS = 128
REPEATS = 15


def config_of(env: str, preset: str, settings: dict[str, object] | None = None) -> Config:
    simulator = look_up(env)
    given = {"env.id": simulator.id, **simulator.implied, "preset": preset, **(settings or {})}
    return presets.new_config([Layer("benchmark", given)])


def maker_of(env: str) -> EnvironmentMaker:
    return EnvironmentMaker(config_of(env, "ppo").env)


def random_actions(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(ROLLOUT_STEPS, size))


def group_rollout(
    maker: EnvironmentMaker, batches: BatchMaker, size: int, steps: int = ROLLOUT_STEPS
) -> Callable[[], object]:
    """With a snapshot, if an actor would take one after each rollout."""
    group = Group(maker.config, maker.spaces, range(size), batches.batch(np.random.default_rng(0).spawn(size)))
    outputs = list(map(PolicyOutput, random_actions(size)))

    def rollout() -> None:
        rows = iter(outputs)
        group.collect(lambda _: next(rows), steps)
        if not maker.traits.exact_snapshots:
            group.state_dict()

    return rollout


def gymnasium_rollout(env: str, size: int) -> Callable[[], object]:
    """Each of its steps is a step of every environment, as a group's is."""
    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    vector, actions = gymnasium.make_vec(env, size, "sync", vector_kwargs=mode), random_actions(size)
    vector.reset(seed=0)
    return lambda: list(map(vector.step, actions))


def least_microseconds(rollouts: list[Callable[[], object]], steps: int) -> list[float]:
    """This process's CPU time for a step of each. They take turns, since a shared machine's speed drifts."""
    seconds = np.empty((REPEATS, len(rollouts)))
    for repeat, number in np.ndindex(seconds.shape):
        started = time.process_time()
        rollouts[number]()
        seconds[repeat, number] = time.process_time() - started
    return list(seconds.min(0) * 1e6 / steps)


def beside_gymnasium() -> None:
    maker = maker_of("CartPole-v1")
    print("| CartPoles | A group, µs a step | SyncVectorEnv |")
    for size in (1, 4, 8, 256):
        rollouts = [group_rollout(maker, EnvWorkers(maker, 0), size), gymnasium_rollout("CartPole-v1", size)]
        ours, theirs = least_microseconds(rollouts, size * ROLLOUT_STEPS)
        print(f"| {size} | {ours:.1f} | {theirs:.1f} |", flush=True)


def with_stepping_processes(size: int = 8) -> None:
    maker = maker_of("pong")
    print(f"| Stepping processes | The actor's µs for a step of {size} games | Theirs, in all | MB of each |")
    for count in (0, 1, 2, 4, 8):
        with contextlib.closing(EnvWorkers(maker, count)) as workers:
            rollout = group_rollout(maker, workers, size)
            rollout()  # they import numba after their first steps
            processes = list(map(psutil.Process, workers.pids))
            before = cpu_seconds(processes)
            (actor,) = least_microseconds([rollout], ROLLOUT_STEPS)
            theirs = (cpu_seconds(processes) - before) * 1e6 / (REPEATS * ROLLOUT_STEPS)
            memory = max((each.memory_full_info().uss for each in processes), default=0)
        print(f"| {count} | {actor:.0f} | {theirs:.0f} | {memory / 1e6:.0f} |", flush=True)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def main() -> None:
    beside_gymnasium()
    with_stepping_processes()


if __name__ == "__main__":
    main()
