import numpy as np
import pytest
import torch
from torch import nn

from joyride.algorithms.returns import lambda_returns
from joyride.core.journal import Journal
from joyride.core.protocols import Progress
from joyride.envs.catalog import EnvironmentMaker
from joyride.runtime.roles import build_actor, build_learner, build_network
from tests.making import config_for


def slow_q_lambda(t, rewards, discounts, next_values, over, lambda_):
    """The recursion of Gallici et al. 2024, for one step of one environment."""
    if over[t] or t == len(rewards) - 1:
        return rewards[t] + discounts[t] * next_values[t]
    later = slow_q_lambda(t + 1, rewards, discounts, next_values, over, lambda_)
    return rewards[t] + discounts[t] * (lambda_ * later + (1 - lambda_) * next_values[t])


def test_lambda_returns_on_worked_numbers():
    rewards, next_values = np.array([[1.0], [0], [2]]), np.array([[10.0], [20], [4]])
    returns = lambda_returns(rewards, np.full((3, 1), 0.5), next_values, np.zeros((3, 1), bool), 0.25)
    assert returns.ravel() == pytest.approx([1 + 0.5 * (7.5 + 2), 0.5 * (15 + 1), 2 + 0.5 * 4])


def test_the_learner_regresses_on_the_targets_of_a_slow_oracle():
    given = {"env.count": 4, "env.max_episode_frames": 14, "algo.rollout_steps": 40, "algo.epochs": 1, "net.hidden": 16}
    config = config_for("CartPole-v1", "pqn", given | {"algo.epsilon": 0.7, "layout.device": "cpu"})
    environments = EnvironmentMaker(config.env)
    learner, actor = build_learner(config, environments.spaces), build_actor(config, environments)
    actor.restore({0: Journal()})
    rollout = actor.collect(0, learner.context.weights(0))[0].rollout
    assert rollout.terminated.any()
    assert (rollout.episode_over & ~rollout.terminated).any()

    with torch.no_grad():
        q_values, next_q_values = (
            actor.agent.network(torch.tensor(rollout.frames[index]).flatten(0, 1)).numpy().reshape(40, 4, 2)
            for index in (rollout.index, rollout.next_index)
        )
    columns = rollout.rewards, 0.99 * ~rollout.terminated, next_q_values.max(2), rollout.episode_over
    errors = np.array(
        [
            slow_q_lambda(t, *(column[:, b] for column in columns), 0.65) - q_values[t, b, rollout.actions[t, b]]
            for t, b in np.ndindex(40, 4)
        ]
    )
    metrics = learner.learn([rollout], 0)
    assert (metrics["loss"], metrics["td_error"]) == pytest.approx(
        (np.mean(errors**2), np.abs(errors).mean()), rel=1e-5
    )


def test_layer_norm_comes_before_every_relu_and_spans_a_convolutions_whole_output():
    config = config_for("pong", "pqn")
    network = build_network(config, EnvironmentMaker(config.env).spaces)
    layers = [*network.encoder, *network.hidden]
    norms = [layers[i - 1].normalized_shape for i, layer in enumerate(layers) if isinstance(layer, nn.ReLU)]
    assert norms == [(32, 20, 20), (64, 9, 9), (64, 7, 7), (512,)]


@pytest.mark.parametrize(
    ("given", "halfway"), [({}, 500), ({"algo.epsilon": {"start": 1, "end": 0.01, "over_steps": 4000}}, 2000)]
)
def test_epsilon_falls_over_a_tenth_of_the_budget_unless_it_names_its_steps(given, halfway):
    algo = config_for("pong", None, {"algo.name": "pqn"} | given).algo
    assert [algo.epsilon_at(Progress(steps, 10_000)) for steps in (halfway, 2 * halfway)] == pytest.approx(
        [0.505, 0.01]
    )
