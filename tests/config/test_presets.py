import tomllib

import numpy as np
import pytest

from joyride import InputError
from joyride.config import layers, presets
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_network
from joyride.storage.model_file import Model
from tests.making import config_for, train

ENVS = ["pong", "CartPole-v1", "tests.toys:Catch", "tests.toys:Mirror", "Pendulum-v1"]
# Each applies where the preset has the setting. The networks stay as they are.
TINY = {
    "env.count": 1,
    "env.group_size": 1,
    "env.size": 36,
    "algo.batch_envs": 1,
    "algo.rollout_steps": 12,
    "algo.epochs": 1,
    "algo.minibatch_size": 12,
    "algo.steps_per_update": 12,
    "algo.n_step": 3,
    "algo.sequence_length": 4,
    "algo.burn_in": 2,
    "replay.capacity": 100,
    "replay.warmup_steps": 12,
    "bonus.batch_size": 4,
    "bonus.steps_per_update": 12,
}
# Drawing its LSTM's first weights takes a second, so it has its full size only on Pong.
NARROW_R2D2 = {"net.recurrent_size": 64, "net.stream_hidden": 64}


def refusal(env, preset):
    q_learners = ("dqn", "rainbow", "apex", "pqn", "hadamax", "der", "btr", "iqn", "qr", "r2d2")
    if env == "Pendulum-v1" and preset.startswith(q_learners):
        return f"(QN|R2D2) needs discrete actions, but {env}"
    if env != "Pendulum-v1" and preset == "sac":
        return f"SAC needs Box actions, but {env}"
    if preset == "ppo-drq" and env in ("CartPole-v1", "Pendulum-v1"):
        return f"DrQ .* needs images, but {env}"
    return None


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize("preset", presets.presets())
def test_every_preset_survives_toml_and_trains_on_every_kind_of_environment_or_is_refused(tmp_path, env, preset):
    if message := refusal(env, preset):
        with pytest.raises(InputError, match=message):
            config_for(env, preset)
        return
    reading = {"env.observation": "image"} if env == "tests.toys:Mirror" else {}  # Catch is read as a grid
    config = config_for(env, preset, reading)
    assert layers.build([layers.Layer.of("file", tomllib.loads(layers.to_toml(config)))]) == config

    given = reading | {key: TINY[key] for key in layers.to_values(config) if key in TINY}
    if preset == "r2d2" and env != "pong":
        given |= NARROW_R2D2
    assert train(tmp_path, env, preset, given, steps=24).updates > 0
    model = Model.load(tmp_path / "final.safetensors")
    untrained = build_network(model.config, model.spaces, initialize=True)
    before, after = export_weights(untrained), model.weights.arrays
    changes = {name: np.abs(after[name] - before[name]).max() for name, _ in untrained.named_parameters()}
    assert [name for name, change in changes.items() if change == 0] == []  # the loss reaches every layer
    assert all(change < 0.05 for change in changes.values())  # two small steps, from these very weights
