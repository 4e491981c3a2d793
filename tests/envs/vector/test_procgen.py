"""`examples/procgen.py`, with the real Procgen."""

import numpy as np
import pytest

from joyride.envs.catalog import EnvironmentMaker
from joyride.storage.model_file import Model
from tests.making import lines, train

pytestmark = pytest.mark.slow  # only `make test-slow` installs EnvPool and Qt


def test_it_trains_on_its_levels_and_is_evaluated_on_others(tmp_path):
    from examples import procgen

    small = {"env.count": 4, "algo.rollout_steps": 16, "algo.minibatch_size": 32}
    small |= {"env.kwargs.num_levels": 1, "eval.every_steps": 128, "eval.episodes": 2}
    train(tmp_path, procgen.make, settings=procgen.SETTINGS | small, steps=256)
    curve = [(row["agent_steps"], row["env"]) for row in lines(tmp_path / "evaluations.jsonl")]
    assert curve == [(steps, {"kwargs": {"num_levels": 0}}) for steps in (128, 256)]

    def levels(env):
        maker = EnvironmentMaker(env)
        return len({maker.make(np.random.default_rng(seed)).reset().tobytes() for seed in range(5)})

    config = Model.load(tmp_path / "final.safetensors").config
    assert (levels(config.env), levels(config.eval_env)) == (1, 5)
