"""Return maths. Arrays are time-major, [T, B]."""

import numpy as np

from ..core.spaces import Array


def generalized_advantages(
    v_tm1: Array, r_t: Array, discount_t: Array, v_t: Array, episode_over_t: Array, lambda_: float
) -> Array:
    """GAE (Schulman et al. 2016): A_t = δ_t + discount_t λ A_t+1, with δ_t = r_t + discount_t v_t - v_tm1.

    `discount_t` is 0 after a termination. After a time limit it stays γ, `v_t` is the final observation's value, and
    `episode_over_t` keeps the next episode from flowing back. λ = 1 gives n-step returns, less `v_tm1`.
    """
    advantages: Array = r_t + discount_t * v_t - v_tm1
    trace_discount = np.where(episode_over_t, 0, discount_t * lambda_)
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += trace_discount[t] * advantages[t + 1]
    return advantages


def lambda_returns(r_t: Array, discount_t: Array, v_t: Array, episode_over_t: Array, lambda_: float) -> Array:
    """G_t = r_t + discount_t ((1 - λ) v_t + λ G_t+1), and one step at the end of a rollout or an episode.

    With the greedy value for `v_t` this is Peng's Q(λ). Episode ends are as in `generalized_advantages`.
    """
    returns: Array = r_t + discount_t * v_t
    trace_discount = np.where(episode_over_t, 0, discount_t * lambda_)
    for t in reversed(range(len(returns) - 1)):
        returns[t] += trace_discount[t] * (returns[t + 1] - v_t[t])
    return returns


def vtrace(
    v_tm1: Array,
    r_t: Array,
    discount_t: Array,
    v_t: Array,
    episode_over_t: Array,
    ratio_tm1: Array,
    lambda_: float,
    rho_limit: float,
    c_limit: float,
) -> tuple[Array, Array]:
    """V-trace (Espeholt et al. 2018, section 4): the value targets, and the advantages for the policy gradient.

    target_t - v_tm1 = rho_t δ_t + discount_t c_t (target_t+1 - v_t), where rho_t = min(rho_limit, ratio_tm1) and
    c_t = λ min(c_limit, ratio_tm1), for the ratio of the learner's probability of the action to the actor's.
    The advantage is rho_t (r_t + discount_t target_t+1 - v_tm1). Episode ends are as in `generalized_advantages`.
    """
    rho = np.minimum(rho_limit, ratio_tm1)
    c = lambda_ * np.minimum(c_limit, ratio_tm1)
    delta = r_t + discount_t * v_t - v_tm1
    trace_discount = np.where(episode_over_t, 0, discount_t)
    corrections = rho * delta
    ahead = np.zeros_like(delta)
    for t in reversed(range(len(delta) - 1)):
        ahead[t] = trace_discount[t] * corrections[t + 1]
        corrections[t] += c[t] * ahead[t]
    return v_tm1 + corrections, rho * (delta + ahead)


def explained_variance(values: Array, returns: Array) -> float:
    """1 for a perfect critic, 0 for a constant one, and 0 too where the returns do not vary."""
    variance = returns.var(dtype=np.float64)
    return float(1 - (returns - values).var(dtype=np.float64) / variance) if variance > 0 else 0.0
