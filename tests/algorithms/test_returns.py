import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from joyride.algorithms.a2c import A2C
from joyride.algorithms.ppo import PPO
from joyride.algorithms.returns import explained_variance, generalized_advantages, vtrace
from joyride.core.experience import Rollout
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_learner, build_network
from joyride.storage.model_file import Model
from tests.making import config_for, group_of, inference_of, spaces_of, train


@pytest.fixture
def minibatches(monkeypatch):
    """The values and targets that reach the losses of A2C or PPO."""
    seen = []
    for algorithm in (A2C, PPO):

        def watched(self, batch, targets, learner, losses=algorithm.losses):
            seen.append(SimpleNamespace(values=batch.actor_values, **targets))
            return losses(self, batch, targets, learner)

        monkeypatch.setattr(algorithm, "losses", watched)
    return seen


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


@pytest.mark.parametrize(("preset", "given"), [("a2c", {}), ("a2c", {"algo.vtrace": True}), ("ppo", {})])
@pytest.mark.parametrize(("terminated", "target"), [(False, 10.9), (True, 1)])
def test_a_time_limit_bootstraps_from_the_final_observation_and_the_next_episode_never_flows_back(
    minibatches, terminated, target, preset, given
):
    learner = build_learner(config_for("tests.toys:Counter", preset, given | {"net.hidden": 1}), Spaces((1,), 1, 2))
    for name, parameter in learner.context.network.named_parameters():  # V(x) = x
        torch.nn.init.constant_(parameter, name.endswith("weight"))
    frames = np.array([[3], [10], [50], [70]], np.float32)  # first, final, next episode's first and second

    def column(*values, dtype=np.float32):
        return np.array(values, dtype)[:, None]

    rollout = Rollout(
        frames,
        index=column([0], [2], dtype=np.int32),
        next_index=column([1], [3], dtype=np.int32),
        actions=column(0, 0, dtype=np.int64),
        rewards=column(1, 100),
        terminated=column(terminated, False, dtype=bool),
        episode_over=column(True, False, dtype=bool),
        first=column(True, True, dtype=bool),
        previous_actions=column(0, 0, dtype=np.int64),
        previous_rewards=column(0, 0),
        extras={"log_probs": np.log(column(0.5, 0.5)), "values": column(3, 50)},
        envs=np.array([0]),
    )
    learner.learn([rollout], 0)
    returns = minibatches[0].returns[minibatches[0].values.argsort()]  # PPO shuffles them
    np.testing.assert_allclose(returns, [target, 100 + 0.99 * 70], rtol=1e-6)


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


@pytest.mark.parametrize("limits", [(1, 1, 1), (0.9, 2, 0.5)])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_learners_vtrace_targets_on_a_rollout_from_other_weights(minibatches, env, limits):
    given = dict(zip(("algo.gae_lambda", "algo.vtrace_rho", "algo.vtrace_c"), limits, strict=True))
    given |= {"algo.vtrace": True, "algo.gamma": 0.9, "env.max_episode_frames": 14, "net.hidden": 8}
    config = config_for(env, "a2c", given | {"net.init": "torch", "env.count": 4})
    behaviour = build_network(config.model_copy(update={"seed": 1}), spaces_of(config))
    with torch.no_grad():
        behaviour.policy_head.bias[0] += 1
        rollout, _ = group_of(config).collect(inference_of(config, behaviour, 4), 30)
    learner = build_learner(config, spaces_of(config))
    network = copy.deepcopy(learner.context.network).requires_grad_(False)
    learner.learn([rollout], 0)

    values, next_values, ratios = np.empty((3, 30, 4))
    for t, b in np.ndindex(30, 4):
        before, after = (torch.tensor(rollout.frames[i[t, b]])[None] for i in (rollout.index, rollout.next_index))
        action = torch.tensor(rollout.actions[t, b])[None]
        values[t, b], next_values[t, b] = network(before)[1].item(), network(after)[1].item()
        ratios[t, b] = (network(before)[0].log_prob(action) - behaviour(before)[0].log_prob(action)).exp().item()
    over, discounts = rollout.episode_over, 0.9 * ~rollout.terminated
    assert ratios.min() < limits[2] <= limits[1] < ratios.max()
    assert (over & ~rollout.terminated).any()
    assert rollout.terminated.any() == (env == "CartPole-v1")

    (batch,) = minibatches
    targets, advantages = (column.view(30, 4).numpy() for column in (batch.returns, batch.advantages))
    for t, b in np.ndindex(30, 4):
        columns = [array[:, b] for array in (values, rollout.rewards, discounts, next_values, over, ratios)]
        assert targets[t, b] == pytest.approx(slow_vtrace(t, *columns, *limits), rel=1e-4, abs=1e-5)
        ahead = next_values[t, b] if over[t, b] or t == 29 else slow_vtrace(t + 1, *columns, *limits)
        error = rollout.rewards[t, b] + discounts[t, b] * ahead - values[t, b]
        assert advantages[t, b] == pytest.approx(min(limits[1], ratios[t, b]) * error, rel=1e-4, abs=1e-5)


def test_on_its_own_policy_vtrace_learns_what_a2c_does(tmp_path):
    given = {"net.hidden": 8, "env.max_episode_frames": 12}
    runs = [
        train(tmp_path / str(on), "CartPole-v1", "a2c", given | {"algo.vtrace": on}, steps=800) for on in (False, True)
    ]
    plain, corrected = (Model.load(run.run_dir).weights.arrays for run in runs)
    for name in plain:
        np.testing.assert_allclose(corrected[name], plain[name], atol=1e-6)
