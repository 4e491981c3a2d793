"""Times an environment's step, from which the default number of stepping processes follows."""

import contextlib
from collections.abc import Callable, Iterator

from ...cluster.cores import env_worker_count, local_actor_count, local_cores_of_each
from ...config.schema import Config
from ...core.errors import InputError, RunError
from ...core.machine import usable_cpus
from ...envs.catalog import EnvironmentMaker
from ..limits import has_shared_memory
from .env_workers import EnvWorkers


@contextlib.contextmanager
def step_timer(
    config: Config, environments: EnvironmentMaker, cuda: bool, probe: EnvWorkers
) -> Iterator[Callable[[], float]]:
    """Gives a function that times a step. Its answer is 0 where stepping processes would not work.

    The user's code is tried in `probe`, since it may crash or hang. That starts beside a local Ray, and ends here.
    """
    with contextlib.closing(probe):

        def step_seconds() -> float:
            if not has_shared_memory(config, environments.spaces):
                return 0.0
            if not environments.traits.runs_user_code:
                return environments.step_seconds()
            with contextlib.suppress(InputError, RunError):  # left for training to report
                return float(probe.ask("step_seconds"))
            return 0.0

        if environments.traits.runs_user_code and _may_be_needed_locally(config, cuda):
            with contextlib.suppress(InputError):
                probe.start()
        yield step_seconds


def _may_be_needed_locally(config: Config, cuda: bool) -> bool:
    if config.runs_without_ray or config.layout.address != "local" or config.layout.env_workers is not None:
        return False
    actors = local_actor_count(config, usable_cpus(), cuda)
    return env_worker_count(config, actors, local_cores_of_each(config, actors, cuda), step_seconds=lambda: 1.0) > 0
