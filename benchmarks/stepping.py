"""Times a step inside `Group.collect` beside one in Gymnasium's own loop, with random actions and no network.

python -m benchmarks.stepping
"""

import time
from collections.abc import Callable

import gymnasium
import numpy as np

from joyride.actors.group import Group
from joyride.config import presets
from joyride.config.layers import Layer
from joyride.core.protocols import PolicyOutput
from joyride.envs.catalog import EnvironmentMaker, look_up

ROLLOUT_STEPS = 128
REPEATS = 15


def maker_of(env: str) -> EnvironmentMaker:
    entry = look_up(env)
    config = presets.new_config([Layer("benchmark", {"env.id": entry.id, **entry.implied, "preset": "ppo"})])
    return EnvironmentMaker(config.env)


def random_actions(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=(ROLLOUT_STEPS, size))


def group_rollout(maker: EnvironmentMaker, size: int) -> Callable[[], object]:
    """With the snapshot that an actor takes after each rollout."""
    group = Group(maker.config, maker.spaces, range(size), maker.batch(np.random.default_rng(0).spawn(size)))
    outputs = list(map(PolicyOutput, random_actions(size)))

    def rollout() -> None:
        rows = iter(outputs)
        group.collect(lambda _: next(rows), ROLLOUT_STEPS)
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


def main() -> None:
    maker = maker_of("CartPole-v1")
    print("| CartPoles | A group, µs a step | SyncVectorEnv |")
    for size in (1, 4, 8, 256):
        rollouts = [group_rollout(maker, size), gymnasium_rollout("CartPole-v1", size)]
        ours, theirs = least_microseconds(rollouts, size * ROLLOUT_STEPS)
        print(f"| {size} | {ours:.1f} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
