"""Random and human scores of the 57 Atari games, under no-op starts and a cap of 108,000 frames.

The figures are those tabulated in DeepMind's dqn_zoo; the human scores match Wang et al. 2016.
"""

import csv
from importlib import resources


def reference_scores() -> dict[str, tuple[float, float]]:
    rows = csv.DictReader((resources.files("joyride.core") / "atari57_scores.csv").read_text().splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 the human tester. None for games outside the 57."""
    if (scores := reference_scores().get(game)) is None:
        return None
    random, human = scores
    return (score - random) / (human - random)
