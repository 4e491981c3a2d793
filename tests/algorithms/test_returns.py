import numpy as np
import pytest
import torch

from joyride.algorithms.returns import explained_variance, generalized_advantages, vtrace
from joyride.core.experience import Rollout
from joyride.core.spaces import Spaces
from joyride.learner.rollout_learner import OnPolicyLearner
from joyride.runtime.model_file import Model
from tests.making import config_for, train


def slow_lambda_return(t, rewards, next_values, terminated, over, gamma, lambda_):
    """The forward view: a geometric mix of n-step returns, the longest taking the weight that is left."""
    n_step_returns, earned = [], 0.0
    for k in range(t, len(rewards)):
        earned += gamma ** (k - t) * rewards[k]
        n_step_returns.append(earned + (0 if terminated[k] else gamma ** (k - t + 1) * next_values[k]))
        if terminated[k] or over[k]:
            break
    *shorter, longest = n_step_returns
    return (
        sum((1 - lambda_) * lambda_**n * value for n, value in enumerate(shorter)) + lambda_ ** len(shorter) * longest
    )


@pytest.mark.parametrize("lambda_", [0, 0.9, 1])
@pytest.mark.parametrize("seed", range(3))
def test_gae_agrees_with_the_forward_view(seed, lambda_):
    rng = np.random.default_rng(seed)
    values, rewards, next_values = rng.normal(size=(3, 30, 5))
    terminated, over = rng.random((2, 30, 5)) < 0.15
    next_values[:-1] = np.where(over[:-1], next_values[:-1], values[1:])
    advantages = generalized_advantages(values, rewards, 0.95 * ~terminated, next_values, over, lambda_)
    for t, b in np.ndindex(30, 5):
        columns = rewards[:, b], next_values[:, b], terminated[:, b], over[:, b]
        assert advantages[t, b] + values[t, b] == pytest.approx(slow_lambda_return(t, *columns, 0.95, lambda_))


@pytest.mark.parametrize(("terminated", "target"), [(False, 10.9), (True, 1)])
def test_a_time_limit_bootstraps_from_the_final_observation_and_the_next_episode_never_flows_back(terminated, target):
    config = config_for("tests.envs:Counter", "a2c", {"net.hidden": 1})
    learner = OnPolicyLearner(config, Spaces((1,), 1, 2))
    for name, parameter in learner.descent.network.named_parameters():  # V(x) = x
        torch.nn.init.constant_(parameter, name.endswith("weight"))
    frames = np.array([[3], [10], [50], [70]], np.float32)  # first, final, next episode's first and second

    def column(*values, dtype=np.float32):
        return np.array(values, dtype)[:, None]

    rollout = Rollout(
        frames,
        index=column([0], [2], dtype=np.int32),
        next_index=column([1], [3], dtype=np.int32),
        actions=column(0, 0, dtype=np.int64),
        log_probs=column(0, 0),
        values=column(3, 50),
        rewards=column(1, 100),
        terminated=column(terminated, False, dtype=bool),
        episode_over=column(True, False, dtype=bool),
        envs=np.array([0]),
    )
    returns = learner.advantages(rollout, learner.descent.device.upload(frames)) + rollout.values
    np.testing.assert_allclose(returns.ravel(), [target, 100 + 0.99 * 70], rtol=1e-6)


def test_explained_variance():
    returns = np.array([1.0, 2, 3, 4])
    assert [explained_variance(values, returns) for values in (returns, np.zeros(4), returns / 2)] == [1, 0, 0.75]
    assert explained_variance(returns, np.ones(4)) == 0


def slow_vtrace(s, values, rewards, discounts, next_values, over, ratios, lambda_, rho_limit, c_limit):
    """Equation 1 of Espeholt et al. 2018, term by term, up to the end of the episode or the rollout."""
    target = values[s]
    for t in range(s, len(values)):
        trace = np.prod([discounts[i] * lambda_ * min(c_limit, ratios[i]) for i in range(s, t)])
        target += trace * min(rho_limit, ratios[t]) * (rewards[t] + discounts[t] * next_values[t] - values[t])
        if over[t]:
            break
    return target


@pytest.mark.parametrize("limits", [(1, 1, 1), (0.9, 2, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_vtrace_agrees_with_the_papers_sum(seed, limits):
    rng = np.random.default_rng(seed)
    values, rewards, next_values, log_ratios = rng.normal(size=(4, 20, 3))
    terminated, over = rng.random((2, 20, 3)) < 0.15
    next_values[:-1] = np.where(over[:-1], next_values[:-1], values[1:])
    arrays = values, rewards, 0.95 * ~terminated, next_values, over, np.exp(log_ratios)
    targets, advantages = vtrace(*arrays, *limits)
    for t, b in np.ndindex(20, 3):
        columns = [array[:, b] for array in arrays]
        assert targets[t, b] == pytest.approx(slow_vtrace(t, *columns, *limits))
        ahead = next_values[t, b] if over[t, b] or t == 19 else slow_vtrace(t + 1, *columns, *limits)
        error = rewards[t, b] + arrays[2][t, b] * ahead - values[t, b]
        assert advantages[t, b] == pytest.approx(min(limits[1], arrays[5][t, b]) * error)


def test_on_its_own_policy_vtrace_learns_what_a2c_does(tmp_path):
    given = {"net.hidden": 8, "env.max_episode_frames": 12}
    runs = [
        train(tmp_path / str(on), "CartPole-v1", "a2c", given | {"algo.vtrace": on}, steps=800) for on in (False, True)
    ]
    plain, corrected = (Model.load(run.run_dir).weights.arrays for run in runs)
    for name in plain:
        np.testing.assert_allclose(corrected[name], plain[name], atol=1e-6)
