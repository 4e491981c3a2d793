"""The bytes that a step takes in replay as part of R2D2's sequences, and as a transition, on the same random play."""

import argparse
import dataclasses

import numpy as np

from joyride.actors.group import Group
from joyride.config import presets
from joyride.config.layers import Layer
from joyride.core.protocols import PolicyOutput
from joyride.envs.catalog import EnvironmentMaker, look_up
from joyride.replay.records.chunk_writer import ChunkWriter
from joyride.replay.records.sequences import SequenceLayout, SequenceWriter, state_dtype

GAMES = ["pong", "breakout", "space_invaders", "enduro", "battle_zone"]


def bytes_per_step(game: str, steps: int) -> tuple[float, float, float]:
    """Of sequences, and of 1-step and 3-step transitions. The states are random, so they do not compress."""
    config = presets.new_config([Layer("benchmark", {"env.id": game, **look_up(game).implied, "preset": "r2d2"})])
    maker, rng, spec = EnvironmentMaker(config.env), np.random.default_rng(0), config.algo.replay_spec
    group = Group(config.env, spaces := maker.spaces, range(1), maker.batch([rng]))
    rollout, _ = group.collect(lambda _: PolicyOutput(rng.integers(spaces.action_count, size=1)), steps)
    states = rng.standard_normal((steps + 1, 1, 2, config.net.recurrent_size), np.float32)
    rollout = dataclasses.replace(rollout, policy_state={"lstm": states[0]}, next_states={"lstm": states[1:]})

    layout = SequenceLayout(spaces, spec.burn_in, spec.length, state_dtype(rollout.policy_state))
    writers = SequenceWriter(0, layout), ChunkWriter(0, spaces, 1, 0.99), ChunkWriter(0, spaces, 3, 0.99)
    sequences, one, three = (
        sum(len(chunk.data) for chunk in chunks) / sum(map(len, chunks))
        for chunks in (writer.write(rollout, 0) for writer in writers)
    )
    return sequences / spec.length, one, three


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--steps", type=int, default=4000)
    options = parser.parse_args()
    print("| Game | Sequences | 1-step transitions | 3-step transitions | Sequences ÷ 1-step |")
    for game in options.games:
        sizes = bytes_per_step(game, options.steps)
        print(f"| {game} |", " | ".join(f"{size:,.0f}" for size in sizes), f"| {sizes[0] / sizes[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
