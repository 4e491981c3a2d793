import math

import numpy as np
import pytest
import torch

from joyride.algorithms.value_losses import categorical_projection
from joyride.core.protocols import TransitionBatch
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_network
from tests.making import config_for, q_learner


def slow_projection(probabilities, atoms, support):
    """Algorithm 1 of Bellemare et al. 2017."""
    result, spacing = np.zeros(len(support)), (support[-1] - support[0]) / (len(support) - 1)
    for probability, atom in zip(probabilities, atoms, strict=True):
        position = min(max((atom - support[0]) / spacing, 0), len(support) - 1)
        below = min(math.floor(position), len(support) - 2)
        result[below] += probability * (below + 1 - position)
        result[below + 1] += probability * (position - below)
    return result


@pytest.mark.parametrize(("low", "high", "atoms"), [(-10, 10, 51), (-0.7, 0.7, 51), (0.1, 200.3, 7)])
def test_terminal_rewards_put_all_mass_on_their_atom(low, high, atoms):
    rewards = torch.tensor([(low + high) / 2, high, low, high + 5, low - 5])[:, None].expand(5, atoms)
    projected = categorical_projection(torch.full((5, atoms), 1 / atoms), rewards, torch.linspace(low, high, atoms))
    np.testing.assert_allclose(projected, np.eye(atoms)[[atoms // 2, -1, 0, -1, 0]], atol=1e-5)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("loss", ["huber", "squared", "c51", "c51 with kl"])
def test_td_losses_agree_with_a_slow_oracle(loss, double):
    c51 = {"algo.distributional": True, "algo.atoms": 11, "algo.value_max": 10}
    given = {"c51": c51, "c51 with kl": c51 | {"algo.c51_priority": "kl"}}.get(loss, {"algo.loss": loss})
    config = config_for("CartPole-v1", "dqn", given | {"algo.double": double, "net.hidden": 16})
    online, target = (build_network(config.model_copy(update={"seed": s}), Spaces((4,), 1, 3)) for s in (0, 1))
    rng = np.random.default_rng(0)
    before, after = torch.tensor(rng.normal(0, 3, (2, 40, 1, 4)), dtype=torch.float32)
    actions, returns = rng.integers(3, size=40), rng.normal(0, 3, 40).astype(np.float32)
    discounts = rng.choice(np.float32([0, 0.81, 0.9]), 40)
    before, after = {"vector": before}, {"vector": after}
    batch = TransitionBatch(before, *map(torch.tensor, (actions, returns, discounts)), after, torch.ones(40))
    terms = config.algo.terms(q_learner(online, target), batch, [before], [after])

    support = np.linspace(-10, 10, 11)
    now, selecting, evaluating = (
        x.detach().numpy() for x in (online(before), (online if double else target)(after), target(after))
    )
    for i in range(40):
        if "c51" in loss:
            best = np.argmax(np.exp(selecting[i]) @ support)
            projected = slow_projection(np.exp(evaluating[i, best]), returns[i] + discounts[i] * support, support)
            expected = -projected @ now[i, actions[i]]
            priority = expected + sum(p * math.log(p) for p in projected if p and "kl" in loss)
        else:
            priority = abs(returns[i] + discounts[i] * evaluating[i, selecting[i].argmax()] - now[i, actions[i]])
            expected = priority**2 if loss == "squared" else priority**2 / 2 if priority < 1 else priority - 0.5
        assert (terms["loss"][i].item(), terms["td_error"][i].item()) == pytest.approx((expected, priority), abs=1e-4)

    terms["loss"].sum().backward()
    assert all(parameter.grad is None for parameter in target.parameters())
