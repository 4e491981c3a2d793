"""What the step-by-step comparisons with a peer share."""

import argparse
import tempfile
from collections.abc import Mapping, Sequence

from torch import Tensor

import joyride


def stacks(observation: Mapping[str, Tensor]) -> Tensor:
    return observation["image"].flatten(1, 2)


def run(description: str, env: str, preset: str, steps: int, settings: Mapping[str, object]) -> None:
    """Trains in this process, where the peer is, from the model that the command line names, if any."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODEL", nargs="?")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        layout = {"actors": 0, "device": "cpu", "run_dir": folder, "quiet": True}
        joyride.train(env, preset=preset, steps=steps, settings=settings, init_from=model, **layout)


def print_counts(agrees: Mapping[str, Sequence[bool]]) -> None:
    for name, each in agrees.items():
        print(f"{sum(each):,} of {len(each):,} {name} agree")
