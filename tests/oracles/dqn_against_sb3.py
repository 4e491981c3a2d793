"""Holds each part of a real `dqn` run on Pong against Gymnasium and Stable-Baselines3.

    python -m tests.oracles.dqn_against_sb3 [MODEL]    # a model or checkpoint to start from

Gymnasium's Atari wrappers follow the run's actions, and must show the same frames. Each transition that replay gives
must be one of theirs. Stable-Baselines3 must choose the same greedy actions, and make the same update on each batch.

Both start each update from Joyride's weights, since rounding would soon part them. Stable-Baselines3 keeps its own Adam
moments and target network. Joyride is given its Huber loss and gradient clipping, which it cannot turn off.

No-ops and FIRE on reset are left out.
"""

import collections
import hashlib
import statistics
import sys

import gymnasium
import numpy as np
import stable_baselines3 as sb3
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.peers.sb3_run import environments
from joyride.algorithms.dqn import DQN, NoisyEpsilonGreedy
from joyride.algorithms.q_network import QNetwork
from joyride.core.protocols import (
    LearnerContext,
    PolicyContext,
    PolicyOutput,
    Progress,
    Tensors,
    TimeStep,
    TransitionBatch,
    Update,
)
from joyride.core.spaces import Array
from tests.oracles.nature_weights import flat_weights
from tests.oracles.step_by_step import print_counts, run, stacks

STEPS, WARMUP_STEPS = 6000, 3800  # so that an untrained agent ends a game, and the target network is updated
SETTINGS = {
    "algo.name": f"{__name__}:ComparedDQN",
    "algo.loss": "huber",
    "algo.max_grad_norm": 10,
    "algo.epsilon": 0.1,
    "env.noop_max": 0,  # Gymnasium would draw other no-ops, and has no FIRE on reset
    "env.fire_on_reset": False,
    "replay.warmup_steps": WARMUP_STEPS,
    "replay.capacity": 4000,  # so that it evicts
    "eval.every_steps": 0,
    "learner.threads": 1,
}
LIMIT = 0.01  # of an update's length
TIE = 1e-5  # Q-values this close may round either way

agrees: dict[str, list[bool]] = collections.defaultdict(list)
differences: list[float] = []


def fingerprint(before: Array, action: int, reward: float, after: Array, done: bool) -> tuple[object, ...]:
    """The frames after a game's end are never used."""
    frames = hashlib.sha256(before.tobytes() + (b"" if done else after.tobytes())).digest()
    return frames, int(action), float(reward), bool(done)


class Peer:
    """Stable-Baselines3's agent, and Gymnasium's games with the transitions that they have made."""

    def __init__(self) -> None:
        env = environments("DummyVecEnv", "pong", 1)  # only for its spaces
        self.agent = sb3.DQN("CnnPolicy", env, 1e-4, buffer_size=1, target_update_interval=1000, device="cpu")
        self.agent.set_logger(Logger(None, []))
        self.agent._n_calls = WARMUP_STEPS  # from which it counts the target network's period
        games = (gymnasium.make("PongNoFrameskip-v4") for _ in range(4))
        self.games = [FrameStackObservation(AtariPreprocessing(game, noop_max=0), 4) for game in games]
        self.frames = [game.reset(seed=0)[0] for game in self.games]
        self.transitions: set[tuple[object, ...]] = set()

    def step(self, index: int, action: int) -> None:
        after, reward, done, _, _ = self.games[index].step(action)
        self.transitions.add(fingerprint(self.frames[index], action, reward, after, done))
        self.frames[index] = self.games[index].reset()[0] if done else after


peer = Peer()


class ComparedPolicy(NoisyEpsilonGreedy):
    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        outputs, state = super().forward(step, state, noise)
        for q_values, action in zip(peer.agent.q_net(stacks(step.observation)), outputs["action"], strict=True):
            agrees["greedy actions"].append(bool(q_values[action] >= q_values.max() - TIE))
        return outputs, state

    def act(self, step: TimeStep, state: Tensors, at: Progress) -> PolicyOutput:
        output = super().act(step, state, at)
        for index, frames, action in zip(self.context.envs, stacks(step.observation), output.actions, strict=True):
            agrees["observations"].append(np.array_equal(frames, peer.frames[index]))
            peer.step(index, action)
        return output


class ComparedDQN(DQN):
    def policy(self, network: QNetwork, context: PolicyContext) -> NoisyEpsilonGreedy:
        """A policy is made for each rollout, in which the weights stay the same."""
        vector_to_parameters(flat_weights(network), peer.agent.q_net.parameters())
        return ComparedPolicy(network, self, context)

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        own_update, agent = super().learner(network, context), peer.agent

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            before, after, dones = stacks(batch.observation), stacks(batch.next_observation), batch.discounts == 0
            for row in zip(*(x.numpy() for x in (before, batch.actions, batch.returns, after, dones)), strict=True):
                agrees["sampled transitions"].append(fingerprint(*row) in peer.transitions)

            start = flat_weights(network)
            vector_to_parameters(start.clone(), agent.q_net.parameters())
            if at.index == 0:
                vector_to_parameters(start.clone(), agent.q_net_target.parameters())
            columns = before, batch.actions[:, None], after, dones[:, None].float(), batch.returns[:, None]
            agent.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(*columns)
            agent.train(gradient_steps=1)
            priorities = own_update(batch, at)
            theirs = parameters_to_vector(agent.q_net.parameters()).detach()
            differences.append(float((flat_weights(network) - theirs).norm() / (theirs - start).norm()))
            agrees["updates"].append(differences[-1] <= LIMIT)
            for _ in range(agent.train_freq.frequency):
                agent._on_step()  # which updates the target network when that is due
            return priorities

        return update


def main() -> int:
    run(__doc__, "pong", "dqn", STEPS, SETTINGS)
    print_counts(agrees)
    print(
        f"updates differ by a median of {statistics.median(differences):.4%} of their length, "
        f"and by at most {max(differences):.2%}"
    )
    return int(not all(map(all, agrees.values())))


if __name__ == "__main__":
    sys.exit(main())
