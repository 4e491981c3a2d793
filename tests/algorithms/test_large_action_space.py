import gymnasium
import numpy as np
import pytest

import joyride
from tests.making import SMALL_Q, train

MOVES = 4672
LEGAL = [5, 4500, MOVES - 1]
slow = pytest.mark.slow


class Chess(gymnasium.Env):
    """Has chess's moves, of which three are legal and the last one wins."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(MOVES)

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        assert action in LEGAL
        return np.ones(2, np.float32), float(action == LEGAL[-1]), True, False, {}

    def action_masks(self):
        return np.isin(np.arange(MOVES), LEGAL)


@pytest.mark.parametrize(
    ("preset", "given"), [("ppo", {}), pytest.param("dqn", SMALL_Q | {"algo.minibatch_size": 16}, marks=slow)]
)
def test_the_best_of_chesss_masked_moves_is_learned(tmp_path, preset, given):
    given = given | {"env.action_mask": True, "net.hidden": 8, "algo.lr": 0.03, "algo.rollout_steps": 8}
    train(tmp_path, f"{__name__}:Chess", preset, given, steps=512)
    assert joyride.evaluate(tmp_path, episodes=2, greedy=True)["mean"] == 1
