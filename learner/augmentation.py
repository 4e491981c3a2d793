"""DrQ's random shifts. They are drawn for the whole batch, so the number of learners does not change them."""

from torch import Tensor

from ..config.schema import Config
from ..core import seeds
from .context import Descent


def draw_shifts(config: Config, descent: Descent, copies: int, batch_size: int) -> list[Tensor]:
    """For each copy, how far this learner's pictures move down and across in the coming update: [rows, 2]."""
    rng = seeds.generator(config.seed, seeds.Stream.AUGMENTATION, descent.updates)
    shifts = rng.integers(-config.drq.pad, config.drq.pad + 1, (copies, batch_size, 2))
    return list(descent.device.upload(shifts[:, descent.team.rows(batch_size)]))
