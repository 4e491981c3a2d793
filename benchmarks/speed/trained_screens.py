"""Times the CPU kernels on the screens of a trained policy, and on those of random play, which moves less.

python -m benchmarks.speed.trained_screens RUN_FOLDER

It times the Nature network's forward and backward pass on one thread, for 256 stacks drawn from 10,000 steps of play.
A figure says how many times as fast as torch's layers the kernels are, as the median of 15 batches.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch

import joyride
from benchmarks.peers.sides import config_of, print_row
from joyride.config.schema import Config
from joyride.core.machine import keep_freed_memory
from joyride.core.spaces import Array
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.simulators.atari.environment import Atari
from joyride.runtime.roles import build_network
from joyride.storage.model_file import Model

STEPS, BATCH, REPEATS = 10_000, 256, 15


def play(model: Model, config: Config, is_random: bool) -> tuple[Array, float]:
    """Stacks as `config` shows them, and the mean score. A second emulator shows the policy its own frames."""
    policy, rng = joyride.Policy(model), np.random.default_rng(0)
    own = model.config.env
    games = [Atari(each, np.random.default_rng(0)) for each in (own, own.model_copy(update={"size": config.env.size}))]
    frames, scores, is_over = [], list[float](), True
    while len(frames) < STEPS or not is_over:
        if is_over:
            first, _ = (game.reset() for game in games)
            stack = np.repeat(first, own.stack, axis=0)
            scores.append(0)
        action = rng.integers(len(games[0].actions)) if is_random else policy.act(stack)
        seen, step = (game.step(action) for game in games)
        stack, is_over = np.concatenate([stack[1:], seen.frame]), step.terminated or step.truncated
        frames.append(step.frame)
        scores[-1] += step.reward
    stacks = np.lib.stride_tricks.sliding_window_view(frames, config.env.stack, axis=0)
    return np.moveaxis(stacks, -1, 1), statistics.fmean(scores)


def speedup(config: Config, stacks: Array) -> float:
    """Of a minibatch's forward and backward pass, over the plain layers'."""
    spaces, rng, ratios = EnvironmentMaker(config.env).spaces, np.random.default_rng(0), []
    plain = config_of(config.env.id, "ppo", {"net.kernels": False})
    networks = [build_network(each, spaces) for each in (plain, config)]
    for _ in range(REPEATS):
        batch, clock = torch.from_numpy(stacks[rng.integers(len(stacks), size=BATCH)]), [time.thread_time()]
        for network in networks:
            network.towers(batch)[0].sum().backward()
            clock.append(time.thread_time())
        ratios.append((clock[1] - clock[0]) / (clock[2] - clock[1]))
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    model = Model.load(parser.parse_args().run)
    config = config_of(model.config.env.id, "ppo", {})
    torch.set_num_threads(1)
    keep_freed_memory()
    print_row("Policy", "Score", "Times the plain layers' speed")
    for name in ("random", "trained"):
        stacks, score = play(model, config, name == "random")
        print_row(name, f"{score:.1f}", f"{speedup(config, stacks):.2f}")


if __name__ == "__main__":
    main()
