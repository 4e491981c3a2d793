"""A bonus for rarely visited states, where they are discrete.

joyride train FrozenLake-v1 --set algo.bonus=examples.count_bonus:Counts
"""

import torch

import joyride


class Counts(joyride.Bonus):
    def __init__(self, spaces):
        super().__init__()
        self.counts = torch.nn.Buffer(torch.zeros(spaces.vector_size))

    def forward(self, observation, action, next_observation):
        visits = next_observation["vector"][:, -1] @ self.counts  # the state is one-hot
        return (visits + 1).rsqrt()

    def update(self, observation, action, next_observation):
        self.counts += next_observation["vector"][:, -1].sum(0)
