"""The base class of the modules that `algo.bonus` names."""

import abc
from collections.abc import Mapping

from torch import Tensor, nn

from ..core.protocols import Observation


class Bonus(nn.Module, abc.ABC):
    """Adds to the rewards that an algorithm learns from. Its parameters and buffers are saved with the run.

    A constructor with arguments named `net` or `spaces` gets those of the run, as a `Torso` takes them.
    """

    @abc.abstractmethod
    def forward(
        self, observation: Observation, action: Tensor, next_observation: Observation
    ) -> Tensor | Mapping[str, Tensor]:
        """A number for each transition, of any scale, alone or as the term `bonus` of a dict.

        The mean of a term `loss` trains the parameters. The means of all other terms are logged.
        """

    def update(self, observation: Observation, action: Tensor, next_observation: Observation) -> None:
        """Changes buffers, such as counts. It gets each transition that has just been given its bonus, without
        gradients. Every learner gets all of them, so that their buffers stay equal."""
