"""Holds a real `der` run on Road Runner against Gymnasium and a plain PyTorch Rainbow, written from the papers.

    python -m tests.oracles.der_against_torch [MODEL]    # a model or checkpoint to start from

Gymnasium's Atari wrappers follow the run's actions, and each 20-step transition that replay gives must follow from
their frames, rewards and lives. The plain Rainbow must give the same actions, updates and priorities.
It is given Joyride's weights, noise and importance weights, and keeps its own Adam and target network.

It also takes each batch's choice from Joyride, leaves out no-ops, and shares the preset's differences from its origin.
"""

import collections
import sys

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from joyride.algorithms.dqn import DQN, NoisyEpsilonGreedy
from joyride.algorithms.q_network import QNetwork
from joyride.core.protocols import LearnerContext, PolicyContext, Progress, Tensors, TimeStep, TransitionBatch, Update
from joyride.core.spaces import Array
from tests.oracles.step_by_step import print_counts, run, stacks

STEPS, WARMUP_STEPS, TARGET_STEPS, N_STEP, GAMMA = 2400, 1600, 2000, 20, 0.99
SETTINGS = {
    "algo.name": f"{__name__}:ComparedDER",
    "env.noop_max": 0,  # Gymnasium would draw other no-ops
    "env.resize": "area",  # as Gymnasium does
    "eval.every_steps": 0,
    "learner.threads": 1,
}
SUPPORT = torch.linspace(-10, 10, 51)
LIMIT = 0.01  # of an update's length
TIE = 1e-4  # values this close may round either way

agrees: dict[str, list[bool]] = collections.defaultdict(list)
differences: list[float] = []


class Game:
    """Gymnasium's game, and all that has happened in it."""

    def __init__(self) -> None:
        game = gymnasium.make("ale_py:RoadRunnerNoFrameskip-v4")
        self.game = FrameStackObservation(AtariPreprocessing(game, noop_max=0), 4)
        frames, self.info = self.game.reset(seed=0)
        self.frames, self.rewards, self.lost_life = [frames], [], []
        self.times: dict[tuple[bytes, int], list[int]] = collections.defaultdict(list)

    def step(self, action: int) -> None:
        self.times[self.frames[-1].tobytes(), action].append(len(self.rewards))
        frames, reward, is_over, _, info = self.game.step(action)
        self.rewards.append(np.sign(reward))
        self.lost_life.append(is_over or info["lives"] < self.info["lives"])
        frames, self.info = self.game.reset() if is_over else (frames, info)
        self.frames.append(frames)

    def made(self, before: Array, action: int, value: float, discount: float, after: Array) -> bool:
        for t in self.times[before.tobytes(), int(action)]:
            lost = self.lost_life[t : t + N_STEP]
            rewards = self.rewards[t : t + (lost.index(True) + 1 if any(lost) else N_STEP)]
            expected = sum(GAMMA**k * reward for k, reward in enumerate(rewards)), 0 if any(lost) else GAMMA**N_STEP
            is_after = any(lost) or (len(lost) == N_STEP and np.array_equal(after, self.frames[t + N_STEP]))
            if is_after and np.allclose((value, discount), expected, atol=TIE):
                return True
        return False


def log_probabilities(weights: Tensors, noise: Tensors, frames: Tensor) -> Tensor:
    """[B, actions, atoms]."""

    def noisy(name: str, x: Tensor) -> Tensor:
        noise_in, noise_out = noise[f"{name}.noise"].tensor_split([x.shape[1]])
        matrix = weights[f"{name}.weight"] + weights[f"{name}.weight_sigma"] * noise_out.outer(noise_in)
        return x @ matrix.T + weights[f"{name}.bias"] + weights[f"{name}.bias_sigma"] * noise_out

    x = frames / 255
    for name in "encoder.0", "encoder.2":
        x = functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"], stride=5).relu()
    x = x.permute(0, 2, 3, 1).flatten(1)  # the order of Joyride's weights
    advantages = noisy("action_head", noisy("hidden.0", x).relu()).view(len(x), -1, len(SUPPORT))
    values = noisy("value_head", noisy("value_hidden.0", x).relu())
    return (values[:, None] + advantages - advantages.mean(1, keepdim=True)).log_softmax(2)


def weights_of(network: QNetwork) -> Tensors:
    return {name: each.detach().clone().contiguous() for name, each in network.named_parameters()}


class Rainbow:
    def __init__(self, weights: Tensors) -> None:
        self.online = {name: each.clone().requires_grad_() for name, each in weights.items()}
        self.target, self.steps = weights, WARMUP_STEPS
        self.optimizer = torch.optim.Adam(self.online.values(), 1e-4, eps=1.5e-4)

    def update(self, start: Tensors, noise: Tensors, target_noise: Tensors, batch: TransitionBatch) -> Tensor:
        """Returns each transition's cross-entropy."""
        before, after = stacks(batch.observation), stacks(batch.next_observation)
        rows = torch.arange(len(before))
        with torch.no_grad():
            for name, each in self.online.items():
                each.copy_(start[name])
            best = (log_probabilities(self.online, noise, after).exp() @ SUPPORT).argmax(1)
            mass = log_probabilities(self.target, target_noise, after)[rows, best].exp()
            moved = (batch.returns[:, None] + batch.discounts[:, None] * SUPPORT).clamp(-10, 10)
            shares = (1 - (moved[:, None] - SUPPORT[:, None]).abs() / 0.4).clamp(0, 1)  # Bellemare et al. 2017, eq. 7
            target = (shares * mass[:, None]).sum(2)
        predicted = log_probabilities(self.online, noise, before)[rows, batch.actions]
        self.optimizer.zero_grad()
        (batch.weights * -(target * predicted).sum(1)).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.online.values(), 10)
        self.optimizer.step()
        self.steps += 1
        if self.steps % TARGET_STEPS == 0:
            self.target = {name: each.detach().clone() for name, each in self.online.items()}
        return -(target * predicted.detach()).sum(1)


game = Game()


class ComparedPolicy(NoisyEpsilonGreedy):
    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        outputs, state = super().forward(step, state, noise)
        actions = outputs["action"]
        frames, network = stacks(step.observation), self._network
        output = log_probabilities(dict(network.named_parameters()), dict(network.named_buffers()), frames)
        q_values = output[0].exp() @ SUPPORT
        agrees["observations"].append(np.array_equal(frames[0], game.frames[-1]))
        agrees["actions"].append(bool(q_values[actions[0]] >= q_values.max() - TIE / 10))
        game.step(int(actions[0]))
        return outputs, state


class ComparedDER(DQN):
    def policy(self, network: QNetwork, context: PolicyContext) -> NoisyEpsilonGreedy:
        return ComparedPolicy(network, self, context)

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        own_update, target = super().learner(network, context), context.target_network()
        peer = Rainbow(weights_of(network))

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            before, after = stacks(batch.observation), stacks(batch.next_observation)
            for row in zip(
                *(x.numpy() for x in (before, batch.actions, batch.returns, batch.discounts, after)), strict=True
            ):
                agrees["sampled transitions"].append(game.made(*row))

            start = weights_of(network)
            if at.index == 0:  # a model may have been loaded since
                peer.target = start
            priorities = own_update(batch, at)
            their_priorities = peer.update(start, dict(network.named_buffers()), dict(target.named_buffers()), batch)
            old, ours, theirs = (
                parameters_to_vector(x.values()).detach() for x in (start, weights_of(network), peer.online)
            )
            differences.append(float((ours - theirs).norm() / (theirs - old).norm()))
            agrees["updates"].append(differences[-1] <= LIMIT)
            agrees["priorities"] += torch.isclose(priorities, their_priorities, atol=TIE).tolist()
            return priorities

        return update


def main() -> int:
    run(__doc__, "road_runner", "der", STEPS, SETTINGS)
    print_counts(agrees)
    print(f"{sum(game.lost_life)} lost lives and {np.count_nonzero(game.rewards)} rewards")
    print(f"updates differ by a median of {np.median(differences):.4%} and at most {max(differences):.2%}")
    return int(not all(map(all, agrees.values())))


if __name__ == "__main__":
    sys.exit(main())
