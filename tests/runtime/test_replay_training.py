import pytest

from joyride import RunError
from joyride.core.experience import GroupResult
from joyride.core.spaces import Spaces
from joyride.runtime.checkpoints import Checkpoints
from joyride.runtime.faults import Faults
from joyride.runtime.replay_training import ReplayTraining
from joyride.runtime.roles import build_learner
from joyride.runtime.workers import InProcess
from tests.making import SMALL_Q, config_for


def test_a_run_whose_experience_never_reaches_replay_stops_instead_of_finishing_untrained(tmp_path):
    config = config_for("CartPole-v1", "dqn", SMALL_Q)
    spaces = Spaces((4,), 1, 2)
    training = ReplayTraining(config, spaces, build_learner(config, spaces), Faults(config.layout, print))
    training.start(InProcess(), "run", Checkpoints(lambda: tmp_path, 1, print), lambda: None)
    undelivered = GroupResult(0, 0, 0, None, [], None, inserted=128, policy_state={}, snapshot=None, seconds=0)
    for round_index in range(6):
        assert training.learn(round_index, [undelivered]).metrics["replay_lost"] == 128 * (round_index + 1)
    with pytest.raises(RunError, match="some actors do not"):
        training.learn(6, [undelivered])
