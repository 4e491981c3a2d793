"""Compares each update of a real `dqn` run on Pong with Stable-Baselines3's update on the same batch.

    python -m benchmarks.dqn_against_sb3

Both start each update from Joyride's weights, since rounding would soon part them. Stable-Baselines3 keeps its own Adam
moments and target network. Joyride is given its Huber loss and gradient clipping, which it cannot turn off.
"""

import statistics
import sys
import tempfile

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import joyride
from benchmarks.sb3_run import environments
from joyride.algorithms.dqn import DQN
from joyride.algorithms.transition_q import ActionValueNetwork
from joyride.core.protocols import LearnerContext, Progress, TransitionBatch, Update

STEPS, WARMUP_STEPS = 3200, 1000  # which span two updates of the target network
LIMIT = 0.01
differences: list[float] = []


def flat_weights(network: nn.Module) -> Tensor:
    """In Stable-Baselines3's order, whose features are channels-first."""
    parts = [p.view(512, 7, 7, 64).permute(0, 3, 1, 2) if p.shape == (512, 3136) else p for p in network.parameters()]
    return torch.cat([part.detach().flatten() for part in parts])


def samples(batch: TransitionBatch) -> ReplayBufferSamples:
    before, after = (each["image"].flatten(1, 2) for each in (batch.observation, batch.next_observation))
    dones = (batch.discounts == 0).float()
    return ReplayBufferSamples(before, batch.actions[:, None], after, dones[:, None], batch.returns[:, None])


class ComparedDQN(DQN):
    def learner(self, network: ActionValueNetwork, context: LearnerContext) -> Update:
        own_update = super().learner(network, context)
        env = environments("DummyVecEnv", "pong", 1)  # only for its spaces
        peer = sb3.DQN("CnnPolicy", env, 1e-4, buffer_size=1, target_update_interval=1000, device="cpu")
        peer.set_logger(Logger(None, []))
        vector_to_parameters(flat_weights(network), peer.q_net_target.parameters())

        def update(batch: TransitionBatch, at: Progress) -> Tensor:
            start = flat_weights(network)
            vector_to_parameters(start.clone(), peer.q_net.parameters())
            peer.replay_buffer.sample = lambda *_, **__: samples(batch)
            peer.train(gradient_steps=1)
            for _ in range(peer.train_freq.frequency):
                peer._on_step()  # which updates the target network when that is due
            priorities = own_update(batch, at)
            theirs = parameters_to_vector(peer.q_net.parameters()).detach()
            differences.append(float((flat_weights(network) - theirs).norm() / (theirs - start).norm()))
            return priorities

        return update


def main() -> int:
    settings = {
        "algo.name": f"{__name__}:ComparedDQN",
        "algo.loss": "huber",
        "algo.max_grad_norm": 10,
        "replay.warmup_steps": WARMUP_STEPS,
        "eval.every_steps": 0,
        "learner.threads": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        joyride.train(
            "pong", preset="dqn", steps=STEPS, settings=settings, actors=0, device="cpu", run_dir=folder, quiet=True
        )
    print(
        f"{len(differences)} updates differ by a median of {statistics.median(differences):.4%} of their length, "
        f"and by at most {max(differences):.2%}"
    )
    return int(max(differences) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
