"""The intrinsic curiosity module (Pathak et al. 2017): a bonus for transitions whose outcome was hard to predict."""

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.protocols import Observation, Tensors
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.bonus import Bonus
from ..networks.distributions import categorical, one_hot
from ..networks.torso import Torso

_WIDTH = 256


class ICM(Torso, Bonus):
    """An encoder φ of its own, an inverse model (φ(s), φ(s')) → a, and a forward model (φ(s), a) → φ(s')."""

    def __init__(self, net: NetConfig, spaces: Spaces, features: int, forward_weight: float) -> None:
        if type(features) is not int or not 1 <= features <= 65_536:
            raise InputError(f"algo.bonus_kwargs.features = {features!r}: should be a whole number from 1 to 65,536")
        if type(forward_weight) not in (int, float) or not 0 <= forward_weight <= 1:
            raise InputError(f"algo.bonus_kwargs.forward_weight = {forward_weight!r}: should be from 0 to 1")
        super().__init__(net.model_copy(update={"hidden": (), "stream_hidden": ()}), spaces)
        self.state = _two_layers(self.width, features)
        self.inverse_model = _two_layers(2 * features, spaces.action_count)
        self.forward_model = _two_layers(features + spaces.action_count, features)
        self._beta = forward_weight

    def forward(self, observation: Observation, action: Tensor, next_observation: Observation) -> Tensors:  # type: ignore[override]
        state, next_state = (self.state(self.encode(each)).float() for each in (observation, next_observation))
        guess = self.inverse_model(torch.cat([state, next_state], 1)).float()
        if self.spaces.continuous:
            taken = action
            inverse_losses = (guess - taken).square().sum(1) / 2
        else:
            taken = one_hot(action, self.spaces)
            inverse_losses = -(categorical(guess, self.spaces.action_parts).log_probs * taken).sum(1)
        predicted = self.forward_model(torch.cat([state, taken], 1)).float()
        errors = (predicted - next_state).square().sum(1) / 2
        inverse = inverse_losses.mean()
        forward = errors.mean()
        loss = (1 - self._beta) * inverse + self._beta * forward
        return {"bonus": errors, "loss": loss, "inverse_loss": inverse, "forward_loss": forward}


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ELU(), nn.Linear(_WIDTH, outputs))
