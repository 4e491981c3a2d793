"""Projects how many cores each preset can use, and how fast its actors then step, from costs measured on one core.

python -m benchmarks.cluster.projection [PRESET...]

The costs are the CPU times of one step of a group on Pong: the games', and the rest, which is mostly the policy on a
CPU. The projection gives each process a core, adds 20 µs for each stepping process, and lets the learner take no time.
"""

import itertools
import sys

from benchmarks.speed.stepping import config_of, group_rollout, least_microseconds
from joyride.config import layers
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_actor
from joyride.runtime.stepping.env_workers import EnvWorkers

PRESETS = ["dqn", "rainbow", "ppo", "a2c", "btr", "ppo-gpu", "impala", "apex", "r2d2"]
HANDOVER_MICROSECONDS = 20  # for each stepping process, as benchmarks.speed.stepping shows
TIMED_STEPS = 16


def group_step_microseconds(preset: str) -> tuple[float, float]:
    """What a step of one group costs an actor without stepping processes, and the games' part of that."""
    settings: dict[str, object] = {"algo.rollout_steps": TIMED_STEPS}
    if "algo.epsilon" in layers.to_values(config_of("pong", preset)):
        settings["algo.epsilon"] = 0.01  # as in most of a run, since random actions may skip the network
    config = config_of("pong", preset, settings)
    maker = EnvironmentMaker(config.env)
    actor, rounds = build_actor(config, maker), itertools.count()
    actor.restore({0: Journal()})
    weights = Weights(0, export_weights(actor.agent))
    games = group_rollout(maker, EnvWorkers(maker, 0), config.env.group_size, TIMED_STEPS)
    whole, stepping = least_microseconds([lambda: actor.collect(next(rounds), weights), games], TIMED_STEPS)
    return whole, stepping


def main() -> None:
    print("| Preset | Environments | Group | Games, µs | The rest, µs | Cores | Steps/s | Cores | Steps/s |")
    for preset in sys.argv[1:] or PRESETS:
        env = config_of("pong", preset).env
        whole, games = group_step_microseconds(preset)
        spread = whole - games + games / env.group_size + env.group_size * HANDOVER_MICROSECONDS
        actors = len(env.groups)
        cells = [env.count, env.group_size, games, whole - games]
        cells += [actors, env.count * 1e6 / whole, actors + env.count, env.count * 1e6 / spread]
        print(f"| `{preset}` |", " | ".join(f"{cell:,.0f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
