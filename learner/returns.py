"""Return maths. Arrays are time-major, [T, B]."""

import numpy as np

from joyride.core.spaces import Array


def generalized_advantages(
    v_tm1: Array, r_t: Array, discount_t: Array, v_t: Array, episode_over_t: Array, lambda_: float
) -> Array:
    """GAE (Schulman et al. 2016): A_t = δ_t + discount_t λ A_t+1, with δ_t = r_t + discount_t v_t - v_tm1.

    `discount_t` is 0 after a termination. After a time limit it stays γ, `v_t` is the final observation's value, and
    `episode_over_t` keeps the next episode from flowing back. λ = 1 gives n-step returns, less `v_tm1`.
    """
    advantages: Array = r_t + discount_t * v_t - v_tm1
    carried = np.where(episode_over_t, 0, discount_t * lambda_)
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += carried[t] * advantages[t + 1]
    return advantages


def explained_variance(values: Array, returns: Array) -> float:
    """1 for a perfect critic, 0 for a constant one, and 0 too where the returns do not vary."""
    variance = returns.var(dtype=np.float64)
    return float(1 - (returns - values).var(dtype=np.float64) / variance) if variance > 0 else 0.0
