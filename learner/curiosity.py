"""The intrinsic curiosity module (Pathak et al. 2017): a bonus for transitions whose outcome was hard to predict."""

import torch
from torch import Tensor, nn

from ..config.schema import Config
from ..core import seeds
from ..core.experience import State, Weights
from ..core.spaces import Spaces
from ..networks.encoders import Encoding
from ..networks.kernels.sparse_linear import Dense
from ..networks.weights import export_weights, load_weights, torch_seeded
from .context import Descent
from .optimizers import Adam

_WIDTH = 256


class CuriosityNetwork(Encoding):
    """An encoder φ of its own, an inverse model (φ(s), φ(s')) → a, and a forward model (φ(s), a) → φ(s')."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config.net, spaces, may_skip_background=not config.algo.custom_loss)
        features = config.icm.features
        self.state = _two_layers(self.feature_count, features)
        self.inverse_model = _two_layers(2 * features, spaces.action_count)
        self.forward_model = _two_layers(features + spaces.action_count, features)
        for layer in self.modules():
            if isinstance(layer, Dense):
                layer.may_skip_zeros = not config.algo.custom_loss

    def forward(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse model's loss, and the forward model's: ½ |predicted φ(s') - φ(s')|². Both [B]."""
        state, next_state = (self.state(self.encode(each)).float() for each in (observations, next_observations))
        guess = self.inverse_model(torch.cat([state, next_state], 1)).float()
        if self._spaces.continuous:
            taken = actions
            inverse_losses = (guess - taken).square().sum(1) / 2
        else:
            taken = (actions[:, None] == torch.arange(self._spaces.action_count, device=actions.device)).float()
            inverse_losses = -(guess.log_softmax(1) * taken).sum(1)
        predicted = self.forward_model(torch.cat([state, taken], 1)).float()
        return inverse_losses, (predicted - next_state).square().sum(1) / 2


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(Dense(inputs, _WIDTH), nn.ELU(), Dense(_WIDTH, outputs))


class Curiosity:
    """Its methods take this learner's rows of a batch. It is no part of the published weights: actors never run it."""

    def __init__(self, config: Config, spaces: Spaces, descent: Descent) -> None:
        self._config, self._descent = config.icm, descent
        with torch_seeded(seeds.generator(config.seed, seeds.Stream.CURIOSITY_WEIGHTS)):
            self.network = CuriosityNetwork(config, spaces).to(descent.device.torch).train()
        self._optimizer = Adam(self.network)

    @torch.no_grad()
    def bonuses(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> Tensor:
        with self._descent.device.autocast():
            _, forward_losses = self.network(observations, actions, next_observations)
        return self._config.bonus_weight * forward_losses  # type: ignore[no-any-return]

    def update(self, observations: Tensor, actions: Tensor, next_observations: Tensor, batch_size: int) -> Tensor:
        """One step down (1 - β) inverse loss + β forward loss. Returns the bonuses from before it."""
        with self._descent.device.autocast():
            inverse_losses, forward_losses = self.network(observations, actions, next_observations)
        inverse, forward, beta = inverse_losses.mean(), forward_losses.mean(), self._config.forward_weight
        self._descent.team.average(self._optimizer.backward((1 - beta) * inverse + beta * forward), batch_size)
        self._optimizer.step(self._config.lr)
        self._descent.record({"icm_inverse_loss": inverse, "icm_forward_loss": forward}, batch_size)
        return self._config.bonus_weight * forward_losses.detach()  # type: ignore[no-any-return]

    def state_dict(self) -> State:
        return {"network": export_weights(self.network, 0).arrays, "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, Weights(0, state["network"]))
        self._optimizer.load_state_dict(state["optimizer"])
