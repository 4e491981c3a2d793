"""A rollout's next observations."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import joyride
from joyride.core.errors import InputError
from tests.making import lines, train


class Clock(gymnasium.Env):
    """Shows the step and the episode's own number. It ends at step 3 in some episodes; a time limit ends the rest."""

    observation_space = gymnasium.spaces.Box(0, 999, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([0, self.np_random.integers(999)])
        return self.shown, {}

    def step(self, action):
        self.shown = self.shown + np.float32([1, 0])
        return self.shown, 0.0, bool(self.shown[0] == 3 and self.shown[1] % 2), bool(self.shown[0] == 4), {}


def check(observation, next_observation):
    before, after = observation["vector"], next_observation["vector"]
    assert torch.equal(after[:, :-1], before[:, 1:])
    assert torch.equal(after[:, -1], before[:, -1] + torch.tensor([1, 0]))


class Checking(joyride.Algorithm):
    default_preset = "a2c"
    sequences: bool = False
    copies: bool = False

    def experience(self):
        return joyride.RolloutSpec(sequences=self.sequences)

    def network(self, net, spaces):
        torso = joyride.Torso(net, spaces)
        return nn.Sequential(torso, nn.Linear(torso.width, spaces.action_count))

    def policy(self, network, context):
        return joyride.EpsilonGreedy(network, lambda at: 1.0, context)

    def learner(self, network, context):
        def update(rollout, at):
            following = rollout.next_observations()
            check(rollout.observations(), following)
            columns = {"next": dict(following) if self.copies else following, "over": rollout.episode_over}
            check(rollout.observations(), rollout.tensors(columns)["next"])
            for observation, batch in rollout.minibatches(columns, epochs=2, size=30):
                check(observation, batch["next"])
                context.minimize({"loss": network(batch["next"]).mean()})
            ends = (rollout.discounts == 0).sum()
            context.log(terminations=ends, time_limits=rollout.episode_over.sum() - ends)

        return update


CHECKED = {"algo.name": f"{__name__}:Checking", "algo.rollout_steps": 10, "env.stack": 3, "net.hidden": 4}
CHECKED |= {"env.count": 5, "env.group_size": 2}


@pytest.mark.parametrize(
    ("sequences", "layout"),
    [(False, {}), (True, {}), pytest.param(True, {"actors": 1, "learners": 2}, marks=pytest.mark.slow)],
)
def test_next_observations_follow_their_rows_also_where_an_episode_ends(tmp_path, sequences, layout):
    train(tmp_path, f"{__name__}:Clock", None, CHECKED | {"algo.sequences": sequences}, steps=100, **layout)
    row = lines(tmp_path / "metrics.jsonl")[-1]
    assert row["terminations"] > 0
    assert row["time_limits"] > 0


def test_no_other_dict_is_a_column(tmp_path):
    with pytest.raises(InputError, match="the column 'next' is a dict"):
        train(tmp_path, f"{__name__}:Clock", None, CHECKED | {"algo.copies": True}, steps=50)
