"""Refuses an environment on which a new run would give a wrong result."""

import contextlib

from ..config.schema import Config
from ..core.errors import InputError, RunError
from ..envs.catalog import EnvironmentMaker
from .pools.supervisor import shortest_timeout
from .stepping.env_workers import EnvWorkers


def refuse_unfit_environment(config: Config, environments: EnvironmentMaker, probe: EnvWorkers) -> None:
    if config.env.action_mask and "env.action_mask" not in config.algo.options():
        raise InputError(
            f"{config.env.id} has an action mask, but {config.algo.name} does not list env.action_mask in its "
            "options(), so it would learn from forbidden actions. Rule them out with joyride.masked and list it, "
            "or set env.action_mask=false"
        )
    if problem := _problem(config, environments, probe):
        raise InputError(problem)


def refuse_unfit_evaluation(config: Config, trained: EnvironmentMaker, evaluated: EnvironmentMaker) -> None:
    if evaluated.simulator is trained.simulator:
        return
    with contextlib.closing(EnvWorkers(evaluated, 1, shortest_timeout(config.layout))) as probe:
        if problem := _problem(config, evaluated, probe):
            raise InputError(f"eval.env: {problem}")


def _problem(config: Config, environments: EnvironmentMaker, probe: EnvWorkers) -> str | None:
    """The user's code may crash or hang, so it is stepped in this process only if the run will step it here."""
    steps_here = config.runs_without_ray and not config.layout.env_workers
    if steps_here or not environments.traits.runs_user_code:
        return environments.problem()
    with contextlib.suppress(InputError, RunError):  # left for training to report
        problem: str | None = probe.ask("problem")
        return problem
    probe.close()  # so that its next use starts a new process
    return None
