"""Random and human scores of the 57 Atari games, under no-op starts and a cap of 108,000 frames.

The figures are those tabulated in DeepMind's dqn_zoo; the human scores match Wang et al. 2016.
"""

import csv
import functools
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np

from .spaces import Array

if TYPE_CHECKING:
    from ..envs.config import EnvConfig

ATARI5 = {"battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}
# Every other game's is 0.
_DEFAULT_MODES = {
    "battle_zone": 1,
    "berzerk": 1,
    "centipede": 22,
    "defender": 1,
    "demon_attack": 1,
    "name_this_game": 8,
}
_ATARI100K = """alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command crazy_climber
demon_attack freeway frostbite gopher hero jamesbond kangaroo krull kung_fu_master ms_pacman pong private_eye qbert
road_runner seaquest up_n_down"""


@functools.cache
def reference_scores() -> dict[str, tuple[float, float]]:
    rows = csv.DictReader((resources.files("joyride.core") / "atari57_scores.csv").read_text("utf-8").splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def is_standard_game(env: "EnvConfig") -> bool:
    """Whether it is an Atari game in the mode and at the difficulty that published scores are for."""
    return env.kind == "atari" and env.mode in (None, _DEFAULT_MODES.get(env.id, 0)) and not env.difficulty


def has_reference(env: "EnvConfig") -> bool:
    """Whether it is one of the 57 games, in the mode and at the difficulty that the human tester played."""
    return env.id in reference_scores() and is_standard_game(env)


def human_normalized(env: "EnvConfig", score: float) -> float | None:
    """The human-normalised score: 0 is a random agent and 1 the human tester. None where there is no reference."""
    if not has_reference(env):
        return None
    random, human = reference_scores()[env.id]
    return (score - random) / (human - random)


def atari5_estimate(normalized: Mapping[str, Array]) -> Array:
    """The median human-normalised score over all 57 games, estimated from five (Aitchison et al. 2023)."""
    log = sum(weight * np.log10(1 + np.maximum(0, 100 * normalized[game])) for game, weight in ATARI5.items())
    return np.asarray((10**log - 1) / 100)


def suites() -> dict[str, list[str]]:
    return {"atari5": list(ATARI5), "atari100k": _ATARI100K.split(), "atari57": list(reference_scores())}
