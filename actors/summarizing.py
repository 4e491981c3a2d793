"""Takes from a rollout what the diagnostics need of it."""

import numpy as np

from ..core.experience import Rollout
from ..core.rollout_summary import PROBE_STATES, RolloutSummary, Sampled, Visits, sampled_steps
from ..core.spaces import Array


def summary_of(rollout: Rollout, round_index: int, envs: range, env_count: int) -> RolloutSummary:
    round_steps = len(rollout.rewards) * env_count
    start = round_index * round_steps
    of_round = sampled_steps(start, start + round_steps)[-PROBE_STATES:]  # a long round spans several windows
    steps = [step - start for step in of_round if step % env_count in envs]
    sampled = None
    if steps:
        times, columns = np.divmod(np.array(steps) - envs.start, env_count)
        sampled = Sampled(times, columns, _visits(rollout, times, columns))
    return RolloutSummary(rollout.rewards, rollout.terminated, rollout.first, sampled)


def _visits(rollout: Rollout, times: Array, columns: Array) -> Visits:
    """Where the policy's later states are not kept, the one before the rollout stands in."""
    # A custom policy's state may have other parts, which cannot be divided among the environments.
    state = {name: part[columns] for name, part in rollout.policy_state.items() if part.shape[:1] == rollout.envs.shape}
    later = times > 0
    for name in state.keys() & rollout.next_states.keys():
        state[name][later] = rollout.next_states[name][times[later] - 1, columns[later]]
    return Visits(
        observations=rollout.frames[rollout.index[times, columns]],
        first=rollout.first[times, columns],
        previous_actions=rollout.previous_actions[times, columns],
        previous_rewards=rollout.previous_rewards[times, columns],
        actions=rollout.actions[times, columns],
        policy_state=state,
    )
