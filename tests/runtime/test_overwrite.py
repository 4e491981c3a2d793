"""--overwrite deletes a run only once the new one has shown that it can learn."""

import pytest
import torch

from joyride.learner.context import Context
from tests.making import SMALL_Q, status_of, train

ROUNDS_OF_32 = SMALL_Q | {"env.count": 4, "algo.rollout_steps": 8}
# Replay is still empty after the first round.
SEQUENCES = SMALL_Q | {
    "env.count": 2,
    "algo.rollout_steps": 2,
    "algo.burn_in": 2,
    "algo.sequence_length": 8,
    "algo.minibatch_size": 2,
    "net.recurrent_size": 4,
}
CASES = {
    "transitions": ("rainbow", ROUNDS_OF_32),
    "sequences": ("r2d2", SEQUENCES | {"algo.pacing": "synchronous", "layout.shards": 1}),
    "rollouts": ("ppo", {"env.count": 2, "algo.rollout_steps": 32, "algo.minibatch_size": 32}),
}


def with_a_nan_term(batch):
    return batch.default_loss() | {"odd": torch.tensor(torch.nan)}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def earlier(tmp_path):
    train(tmp_path / "run", "CartPole-v1", "a2c", steps=1)
    return tmp_path / "run"


@pytest.mark.parametrize("case", CASES)
def test_a_run_whose_first_update_fails_leaves_the_earlier_run(earlier, monkeypatch, case):
    before = files(earlier)
    monkeypatch.setattr(Context, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(earlier, "CartPole-v1", *CASES[case], steps=256, overwrite=True)
    assert files(earlier) == before


@pytest.mark.parametrize("case", CASES)
def test_the_trial_update_leaves_no_trace(earlier, tmp_path, case):
    train(earlier, "CartPole-v1", *CASES[case], steps=256, overwrite=True)
    train(tmp_path / "fresh", "CartPole-v1", *CASES[case], steps=256)
    replaced, fresh = status_of(earlier), status_of(tmp_path / "fresh")
    assert fresh["updates"] > 0
    for key in ("weights_sha256", "updates", "replay_size", "score_last20"):
        assert replaced[key] == fresh[key]


def test_the_updates_warning_is_given_once(earlier, capsys):
    train(earlier, "CartPole-v1", "dqn", ROUNDS_OF_32, loss=with_a_nan_term, steps=160, overwrite=True)
    assert capsys.readouterr().err.count("is NaN or infinite") == 1


@pytest.mark.slow
def test_the_trial_update_leaves_no_trace_on_several_learners_and_shards(earlier, tmp_path):
    layout = {"actors": 1, "learners": 2, "shards": 2, "steps": 256}
    replaced = train(earlier, "CartPole-v1", *CASES["transitions"], overwrite=True, **layout)
    fresh = train(tmp_path / "fresh", "CartPole-v1", *CASES["transitions"], **layout)
    assert replaced.weights_sha256 == fresh.weights_sha256
