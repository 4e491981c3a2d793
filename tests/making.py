"""Configs, roles and in-process runs, in a line."""

import json

import numpy as np

import joyride
from joyride.actors.group import Group
from joyride.actors.inference import Inference, Inputs
from joyride.algorithms.q_network import NO_LEVELS
from joyride.config import presets
from joyride.config.layers import Layer
from joyride.core import seeds
from joyride.core.protocols import PolicyContext, PolicyOutput
from joyride.envs.catalog import EnvironmentMaker
from joyride.runtime.request import environment_of

QUIET = {"eval.every_steps": 0, "learner.threads": 1}
SMALL_IMAGES = {"env.size": 10, "env.stack": 1, "net.encoder": "small", "net.hidden": 64}
SMALL_Q = {"net.hidden": 32, "replay.capacity": 2000, "replay.warmup_steps": 128, "algo.steps_per_update": 16}
# What a run with two actions logs of its health.
DIAGNOSTICS = {"dormant_ratio", "dormant_ratio_worst", "weight_norm", "update_norm"}
DIAGNOSTICS |= {"predicted_value", "discounted_return", "max_reward"}
DIAGNOSTICS |= {"action_share/0", "action_share/1", "top_action_share"}


def config_for(env, preset=None, settings=None):
    simulator = environment_of(env, [Layer.of("test", settings or {})])
    given = {"env.id": simulator.id, **simulator.implied, **({"preset": preset} if preset else {}), **(settings or {})}
    return presets.new_config([Layer.of("test", given | simulator.reading_for(given))])


def environment(env, settings=None, seed=0):
    config = config_for(env, "ppo", settings)
    return EnvironmentMaker(config.env).make(seeds.generator(seed, seeds.Stream.ENVIRONMENT, 0))


def spaces_of(config):
    return EnvironmentMaker(config.env).spaces


def group_of(config, seed=0, stream=seeds.Stream.ENVIRONMENT):
    maker, indices = EnvironmentMaker(config.env), config.env.groups[0]
    batch = maker.batch([seeds.generator(seed, stream, index) for index in indices])
    return Group(config.env, maker.spaces, indices, batch)


def q_learner(online, target, levels=NO_LEVELS):
    """For the `targets` and `terms` of DQN."""
    return joyride.Learner(online, target, {}, {}, None, levels)


def always(action):
    return lambda inputs: PolicyOutput([action] * len(inputs.observations))


def inference_of(config, network, count, evaluation=None):
    """The algorithm's policy for the first `count` environments, as `Group.collect` takes it."""
    context = PolicyContext(network.spaces, np.random.default_rng(0), range(count), config.env.count, evaluation)
    return Inference(config.algo.policy(network, context), network.spaces, count, {}, config.steps)


def first_inputs(observations, agent_steps=0):
    count = len(observations)
    return Inputs(observations, np.ones(count, bool), np.zeros(count, np.int64), None, agent_steps)


def train(folder, env, preset=None, settings=None, **flags):
    flags = {"actors": 0, "quiet": True} | flags
    return joyride.train(env, preset, settings=QUIET | (settings or {}), run_dir=folder, **flags)


def resume(folder, **flags):
    return joyride.resume(folder, actors=0, quiet=True, **flags)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def training_scores(folder, env_count):
    """The step and the value of each new `score_last20`, worked out from when the logged episodes began."""
    began, started, scores = dict.fromkeys(range(env_count), -1), [], []
    for index, episode in enumerate(lines(folder / "episodes.jsonl")):
        started.append((began[episode["env"]], episode["env"], episode["score"]))
        began[episode["env"]] = index
        counted = [score for start, _, score in sorted(started) if start < min(began.values())]
        if len(counted) >= 20 and (not scores or len(counted) > scores[-1][0]):
            scores.append((len(counted), episode["agent_steps"], sum(counted[-20:]) / 20))
    return [score[1:] for score in scores]


def status_of(folder):
    return json.loads((folder / "status.json").read_text())


def as_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
