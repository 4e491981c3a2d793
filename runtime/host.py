"""Chooses where a run's workers live: in this process, or on Ray."""

import contextlib
from collections.abc import Iterator

from ..cluster.cores import env_worker_count, local_cores_of_each
from ..cluster.workers import Host, InProcess
from ..core import user_code
from ..core.spaces import frame_bytes
from .run import Run
from .stepping.env_workers import EnvWorkers
from .stepping.step_timing import step_timer


@contextlib.contextmanager
def host_for(run: Run, probe: EnvWorkers) -> Iterator[Host]:
    config = run.config
    cuda = run.training.context.device.is_cuda
    if config.runs_without_ray:
        with step_timer(config, run.environments, cuda, probe) as step_seconds:
            env_workers = env_worker_count(config, 1, local_cores_of_each(config, 1, cuda), step_seconds)
        yield InProcess(env_workers)
        return
    from ..cluster import connect  # Ray takes a second to import

    connect.check_sendable(config.env.id, run.environments)
    connect.check_sendable(config.eval_env.id, run.evaluations.environments)
    connect.check_sendable(", ".join(user_code.FROM_MAIN), user_code.FROM_MAIN)
    may_lack_nodes = bool(run.supervisor.rollbacks)
    with contextlib.ExitStack() as stack:
        with step_timer(config, run.environments, cuda, probe) as step_seconds:
            connecting = connect.connected(
                config, _bytes_in_flight(run), run.supervisor.check_stop, cuda, may_lack_nodes, step_seconds
            )
            host = stack.enter_context(connecting)
        yield host


def _bytes_in_flight(run: Run) -> int:
    """The weights and rollouts that Ray's object store holds at once."""
    config = run.config
    spaces = run.environments.spaces
    weight_bytes = sum(array.nbytes for array in run.pool.weights.arrays.values())
    round_bytes = frame_bytes(spaces) * config.env.count * (config.algo.rollout_steps + spaces.stack)
    total = (config.algo.policy_lag + 2) * (weight_bytes + round_bytes)
    if config.algo.is_asynchronous:  # each round in flight may hold a different weights version
        rounds_in_flight = (config.algo.policy_lag + 1) * config.env.count // config.round_envs
        total += rounds_in_flight * weight_bytes
    return total
