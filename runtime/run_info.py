"""Extracts from a config the `RunInfo` that logs, the display, metrics and reports use."""

from ..config import layers
from ..config.keys import is_hyperparameter
from ..config.schema import Config
from ..monitor.status import ReplayInfo, RunInfo


def run_info(config: Config) -> RunInfo:
    values, replay = layers.to_values(config), config.algo.replay_spec
    return RunInfo(
        preset=config.preset,
        seed=config.seed,
        steps=config.steps,
        round_steps=config.round_steps,
        stop_at_score=config.stop_at_score,
        env=config.env,
        eval=config.eval,
        scored_envs=config.algo.scored_envs(config.env.count),
        replay=ReplayInfo(config.replay.warmup_steps, replay.batch_size) if replay else None,
        settings=values,
        hyperparameters=frozenset(filter(is_hyperparameter, values)),
    )
