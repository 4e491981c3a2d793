"""The emulators' ceiling: the steps a second of all cores when they do nothing but emulate.

python -m benchmarks.speed.ceiling [GAME]
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable

import numpy as np

from benchmarks.peers.sides import config_of
from benchmarks.speed.floor import bare_emulation
from joyride.config.schema import Config
from joyride.core.machine import usable_cpus
from joyride.envs.simulators.atari.environment import Atari

SECONDS = 2.0
_STEPS = 128  # of one call; an environment compiles its resizing at the hundredth screen


def ceiling(game: str, seconds: float = SECONDS) -> dict[str, int]:
    """`steps` have their screens read and resized, as any trainer needs them. `bare_steps` are the emulator alone."""
    config = config_of(game, "ppo", {})
    return {
        "cores": usable_cpus(),
        "steps": _on_all_cores(_whole_steps(config), seconds),
        "bare_steps": _on_all_cores(bare_emulation(config, _STEPS), seconds),
    }


def _whole_steps(config: Config) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    game = Atari(config.env, rng)
    game.reset()

    def play() -> None:
        for action in rng.integers(len(game.actions), size=_STEPS).tolist():
            if game.step(action).terminated:
                game.reset()

    return play


def _on_all_cores(play: Callable[[], object], seconds: float) -> int:
    forking, cores = multiprocessing.get_context("fork"), usable_cpus()
    ready, rates = forking.Barrier(cores), forking.Queue()

    def measure() -> None:
        ready.wait()
        steps, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            play()
            steps += _STEPS
        rates.put(steps / elapsed)

    play()  # so that the processes inherit what it compiles
    for _ in range(cores):
        forking.Process(target=measure, daemon=True).start()
    return round(sum(rates.get(timeout=seconds + 60) for _ in range(cores)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("game", nargs="?", default="pong")
    print(json.dumps(ceiling(parser.parse_args().game)))


if __name__ == "__main__":
    main()
