"""What a run says at its start about how it sees its environment."""

import contextlib
from collections.abc import Iterator

import numpy as np
from torch import nn

from ..core.algorithm import Algorithm
from ..core.sections import NetConfig
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import EnvironmentFailure
from ..envs.gym_environment import GymEnvironment
from ..envs.trials import random_action
from ..networks.torso import Torso

_DARK = 16  # grey levels
_TRIAL_STEPS = 20


def start_line(environments: EnvironmentMaker, net: NetConfig, network: nn.Module) -> str:
    what = type(network).__name__
    if any(isinstance(module, Torso) for module in network.modules()):
        what = f"{net.encoder} encoder, hidden {[*net.hidden, *net.stream_hidden]}"
        what += f", LSTM of {net.recurrent_size}" if net.recurrent else ""
    size = sum(parameter.numel() for parameter in network.parameters())
    return f"{environments.adapter.summary()}; network: {what}, {size:,} parameters"


def reading_warnings(environments: EnvironmentMaker) -> Iterator[str]:
    """Boards of small codes are often declared as 0 to 255, so only their frames tell them from images."""
    env = environments.config
    if env.kind not in ("image", "mixed") or env.is_grid:
        return
    with contextlib.suppress(EnvironmentFailure):  # left for training to report
        if (brightest := _brightest(environments)) < _DARK:
            yield (
                f"the first images of {env.id} are nearly black at env.size, with no value above {brightest} of 255; "
                "if they hold codes, which resizing erases, use env.observation=grid and give the space its true bounds"
            )


def mask_warnings(environments: EnvironmentMaker, algo: Algorithm) -> Iterator[str]:
    env = environments.config
    if env.action_mask and "env.action_mask" not in algo.options():
        yield (
            f"{algo.name} does not list env.action_mask among its options, so its update may learn from the values of "
            "forbidden actions; joyride.masked rules them out"
        )
    if env.action_mask or not environments.traits.runs_user_code or env.actions != "discrete":
        return
    with (
        contextlib.suppress(EnvironmentFailure),
        contextlib.closing(environments.make(np.random.default_rng(0))) as trial,
    ):
        trial.reset()
        if isinstance(trial, GymEnvironment) and (mask := trial.first_mask()):
            yield f"{env.id} offers an action mask in {mask.source}; env.action_mask=true obeys it"


def _brightest(environments: EnvironmentMaker) -> int:
    """The highest pixel at the start of an episode, or the first that is not dark."""
    spaces, rng = environments.spaces, np.random.default_rng(0)
    with contextlib.closing(environments.make(np.random.default_rng(0))) as environment:
        frame = environment.reset()
        brightest = frame.ravel()[: spaces.image_bytes].max()
        for action in spaces.zero_actions(_TRIAL_STEPS).tolist():
            if brightest >= _DARK:
                break
            step = environment.step(random_action(rng, spaces, frame) if spaces.masked else action)
            frame = step.frame
            brightest = max(brightest, frame.ravel()[: spaces.image_bytes].max())
            if step.terminated or step.truncated:
                break
    return int(brightest)
