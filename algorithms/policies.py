"""Choosing actions. All randomness comes from the generator that a policy is given."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from ..config.schema import Config
from ..core.spaces import Array
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import Categorical
from ..networks.q_network import QNetwork
from ..networks.weights import Network


class Decision(NamedTuple):
    actions: Array
    log_probs: Array | float = 0.0  # only A2C and PPO fill these two
    values: Array | float = 0.0


# Takes observations, and the number of steps that each environment has taken.
Policy: TypeAlias = Callable[[Array, int], Decision]


def training_policy(network: Network, config: Config, envs: range, rng: np.random.Generator) -> Policy:
    if isinstance(network, ActorCritic):
        random_steps = config.algo.random_env_steps
        return lambda observations, env_steps: _sample(network, observations, rng, uniform=env_steps < random_steps)

    def explore(observations: Array, env_steps: int) -> Decision:
        epsilon = epsilons(config, envs, env_steps * config.env.count)
        return _epsilon_greedy(network, observations, epsilon, rng, noisy=True)

    return explore


def evaluation_policy(network: Network, config: Config, rng: np.random.Generator) -> Policy:
    if isinstance(network, ActorCritic):
        return lambda observations, _: _sample(network, observations, None if config.eval.greedy else rng)
    return lambda observations, _: _epsilon_greedy(network, observations, config.eval.epsilon, rng, config.eval.noisy)


def epsilons(config: Config, envs: range, agent_steps: int) -> Array:
    """Ape-X's ladder (Horgan et al. 2018): environment i of N explores with ε^(1 + α i / (N - 1)). α = 0 is plain ε."""
    rungs = np.array(envs) / max(config.env.count - 1, 1)
    return np.asarray(config.algo.epsilon.at(agent_steps, config.steps) ** (1 + config.algo.epsilon_ladder * rungs))


def _sample(
    network: ActorCritic, observations: Array, rng: np.random.Generator | None, uniform: bool = False
) -> Decision:
    """Without a generator, the likeliest action."""
    policy, values = network(torch.from_numpy(observations))
    if uniform:
        policy = Categorical(torch.zeros_like(policy.log_probs).log_softmax(-1))
    actions = policy.likeliest().numpy() if rng is None else policy.sample(rng)
    return Decision(actions, policy.log_prob(torch.from_numpy(actions)).numpy(), values.numpy())


def _epsilon_greedy(
    network: QNetwork, observations: Array, epsilon: Array | float, rng: np.random.Generator, noisy: bool
) -> Decision:
    explores = rng.random(len(observations)) < epsilon
    random_actions = rng.integers(network.action_count, size=len(observations))
    if explores.all():
        return Decision(random_actions)
    network.set_noise(rng if noisy else None)
    greedy = network.q_values(network(torch.from_numpy(observations))).numpy().argmax(-1)
    return Decision(np.where(explores, random_actions, greedy))
