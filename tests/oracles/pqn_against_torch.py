"""Holds each part of a real `pqn` run on Breakout against Gymnasium and a plain PyTorch loop.

    python -m tests.oracles.pqn_against_torch [MODEL]    # a model or checkpoint to start from

Gymnasium's Atari wrappers follow the run's actions. From their frames, rewards and lives alone, the loop computes the
Q(λ) targets of Gallici et al. 2024, and makes an update on the rows of each minibatch. It uses none of Joyride's code.
Both start each update from Joyride's weights, since rounding would soon part them. The loop keeps its own RAdam.

No-ops and FIRE on reset are left out.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from joyride.algorithms.pqn import PQN, QNetwork
from joyride.core.protocols import LearnerContext, Observation, Progress, RolloutBatch, Tensors, Update
from joyride.core.spaces import Array
from tests.oracles.nature_weights import flat_weights
from tests.oracles.step_by_step import run

STEPS, GAMMA, LAMBDA, LR = 6144, 0.99, 0.65, 2.5e-4
SETTINGS = {
    "algo.name": f"{__name__}:ComparedPQN",
    "algo.lr": LR,
    "algo.epsilon": 0.1,
    "env.group_size": 8,
    "env.noop_max": 0,  # Gymnasium would draw other no-ops, and has no FIRE on reset
    "env.fire_on_reset": False,
    "eval.every_steps": 0,
    "learner.threads": 1,
}
TARGET_LIMIT, UPDATE_LIMIT = 1e-4, 0.01  # the second is a share of the update's length
Minibatches = Iterator[tuple[Observation, Tensors]]


class Peer:
    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs, kernel, stride, side in ((4, 32, 8, 4, 20), (32, 64, 4, 2, 9), (64, 64, 3, 1, 7)):
            layers += [nn.Conv2d(inputs, outputs, kernel, stride), nn.LayerNorm([outputs, side, side]), nn.ReLU()]
        head = nn.Flatten(), nn.Linear(3136, 512), nn.LayerNorm(512), nn.ReLU(), nn.Linear(512, 4)
        self.network = nn.Sequential(*layers, *head)
        self.optimizer = torch.optim.RAdam(self.network.parameters(), LR)
        games = (gymnasium.make("ale_py:BreakoutNoFrameskip-v4") for _ in range(8))
        self.games = [FrameStackObservation(AtariPreprocessing(game, noop_max=0), 4) for game in games]
        self.now = [game.reset(seed=0) for game in self.games]
        self.lost_lives = 0

    def play(self, actions: Array) -> tuple[Tensor, Tensor]:
        """The observations and the targets of a rollout [T, B], with one row a step."""
        frames, rewards, goes_on = [], torch.zeros(actions.shape), torch.zeros(actions.shape)
        for t, b in np.ndindex(actions.shape):
            before, info = self.now[b]
            after, reward, is_over, _, next_info = self.games[b].step(actions[t, b])
            frames.append(before)
            rewards[t, b], goes_on[t, b] = np.sign(reward), next_info["lives"] == info["lives"]
            self.now[b] = self.games[b].reset() if is_over else (after, next_info)
        self.lost_lives += int((goes_on == 0).sum())
        observations = torch.tensor(np.array(frames + [last for last, _ in self.now])) / 255
        with torch.no_grad():
            values = self.network(observations).amax(1).view(-1, len(self.games))
        targets = values.clone()
        for t in reversed(range(len(actions))):
            targets[t] = rewards[t] + GAMMA * goes_on[t] * (LAMBDA * targets[t + 1] + (1 - LAMBDA) * values[t + 1])
        return observations, targets[:-1].flatten()

    def update(self, observations: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """Returns the new weights."""
        self.optimizer.zero_grad()
        nn.functional.mse_loss(self.network(observations)[range(len(actions)), actions], targets).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 10)
        self.optimizer.step()
        return parameters_to_vector(self.network.parameters()).detach()


peer = Peer()
target_errors: list[float] = []
differences: list[float] = []


def compared(
    own: Callable[..., Minibatches], network: QNetwork, columns: Mapping[str, Array], epochs: int, size: int
) -> Minibatches:
    """A rollout's minibatches. The run makes its update between one and the next."""
    vector_to_parameters(flat_weights(network), peer.network.parameters())
    observations, targets = peer.play(actions := columns["actions"])
    target_errors.append(float(np.abs(columns["returns"].ravel() - targets.numpy()).max()))
    numbers = np.arange(actions.size).reshape(actions.shape)
    for observation, batch in own({**columns, "rows": numbers}, epochs, size):
        start, rows = flat_weights(network), batch["rows"]
        vector_to_parameters(start.clone(), peer.network.parameters())
        theirs = peer.update(observations[rows], torch.tensor(actions).flatten()[rows], targets[rows])
        yield observation, batch
        differences.append(float((flat_weights(network) - theirs).norm() / (theirs - start).norm()))


class ComparedPQN(PQN):
    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        own_update = super().learner(network, context)

        def update(rollout: RolloutBatch, at: Progress) -> None:
            rollout.minibatches = functools.partial(compared, rollout.minibatches, network)
            own_update(rollout, at)

        return update


def main() -> int:
    run(__doc__, "breakout", "pqn", STEPS, SETTINGS)
    print(f"{STEPS:,} targets, over {peer.lost_lives} lost lives, differ by at most {max(target_errors):.1e}")
    print(f"{len(differences)} updates differ by at most {max(differences):.2%} of their length")
    return int(max(target_errors) > TARGET_LIMIT or max(differences) > UPDATE_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
