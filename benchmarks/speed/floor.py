"""The speed that a config would have if only the emulator and the network's arithmetic took time."""

import functools
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from joyride.config.schema import Config
from joyride.core.machine import usable_cpus
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.simulators.atari.environment import Atari
from joyride.networks.torch_state import torch_threads
from joyride.runtime.roles import build_network


def least_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def bare_emulation(config: Config, steps: int) -> Callable[[], object]:
    """A function that takes that many random agent steps, and never looks at the screen."""
    rng = np.random.default_rng(0)
    game = Atari(config.env, rng)
    actions = [game.actions[i] for i in rng.integers(len(game.actions), size=steps).repeat(config.env.frame_skip)]

    def emulate() -> None:
        for start in range(0, len(actions), 16):
            list(map(game.ale.act, actions[start : start + 16]))
            if game.ale.game_over():  # after which the emulator would do nothing
                game.ale.reset_game()

    return emulate


def flops_per_step(config: Config) -> float:
    spaces, algo = EnvironmentMaker(config.env).spaces, config.algo
    # Torch counts only its own operators.
    network = build_network(config.model_copy(update={"net": config.net.model_copy(update={"kernels": False})}), spaces)
    with FlopCounterMode(display=False) as counter:
        hidden, _ = network.towers(torch.zeros(1, spaces.stack, *spaces.frame_shape, dtype=torch.uint8))
        forward = counter.get_total_flops()
        hidden.sum().backward()
        training = counter.get_total_flops()
    if replay := algo.replay_spec:
        return forward + replay.batch_size / replay.steps_per_update * (training + forward)
    return forward + training * getattr(algo, "epochs", 1)


@functools.cache
def flop_rate() -> float:
    """A core's best over several seconds, since a shared machine has slow spells."""
    matrix = torch.randn(1024, 1024)
    with torch_threads(1):
        return 2 * len(matrix) ** 3 / least_seconds(lambda: matrix @ matrix, 300)


def floor(config: Config) -> float:
    """In agent steps a second, on all cores."""
    emulating = min(least_seconds(bare_emulation(config, 500), 1) for _ in range(5)) / 500
    return usable_cpus() / (emulating + flops_per_step(config) / flop_rate())
