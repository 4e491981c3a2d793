"""Action masks, from an environment's three ways of giving one to each algorithm's targets."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import joyride
from joyride import InputError
from joyride.actors.video import action_scores
from joyride.algorithms.value_losses import masked_output
from joyride.core.protocols import PolicyOutput, TransitionBatch
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.config import EnvConfig
from joyride.envs.spaces.adapter import Adapter
from joyride.envs.spaces.masks import find_mask
from joyride.envs.spaces.raw_spaces import describe
from joyride.networks.observations import named_parts, packed
from joyride.runtime.roles import build_network
from joyride.storage.model_file import Model
from tests.algorithms.recall import Recall
from tests.making import (
    SMALL_IMAGES,
    config_for,
    first_inputs,
    inference_of,
    lines,
    q_learner,
    resume,
    spaces_of,
    train,
)

ENVS = "tests.envs.choosing"
DOORS = f"{ENVS}:Doors"
ON = {"env.action_mask": True}
SMALL = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "net.hidden": 16, "algo.lr": 1e-3}
PPO = SMALL | {"algo.epochs": 1, "algo.minibatch_size": 16}
DQN = SMALL | {"replay.capacity": 500, "replay.warmup_steps": 32, "algo.minibatch_size": 16}
RAINBOW = DQN | {"algo.atoms": 5, "replay.beta": 0.5, "replay.actor_priorities": True}
PQN = PPO | {"algo.epsilon": 0.5}
QUANTILES = DQN | {"algo.name": "examples.quantile_dqn:QuantileDQN", "algo.quantiles": 3}
MUNCHAUSEN = DQN | {"algo.custom_loss": "examples.munchausen:munchausen"}
DRQ = SMALL_IMAGES | {"drq.enabled": True}


@pytest.mark.parametrize(
    ("env", "preset", "settings"),
    [
        ("Doors", "a2c", SMALL | {"algo.random_env_steps": 10, "algo.vtrace": True}),
        ("DoorsInObservation", "pqn", PQN | {"env.stack": 2}),
        ("wrapped_doors", "rainbow", RAINBOW),
        ("ImageDoors", "ppo", DRQ | PPO | {"drq.mode": "drac", "algo.custom_loss": "tests.plugins:standard"}),
        ("ImageDoors", "dqn", DRQ | MUNCHAUSEN),
        ("Corridors", "ppo", PPO | {"algo.random_env_steps": 10, "algo.bonus": "icm", "bonus.steps_per_update": 32}),
        ("Corridors", "dqn", QUANTILES),
        ("Switches", "a2c", SMALL),
    ],
)
def test_an_environment_that_raises_at_a_forbidden_action_trains_resumes_and_is_evaluated(
    tmp_path, env, preset, settings
):
    settings = settings | ON | {"layout.max_env_failures": 0}
    straight = train(tmp_path / "a", f"{ENVS}:{env}", preset, settings, steps=96)
    train(tmp_path / "b", f"{ENVS}:{env}", preset, settings, steps=64)
    assert resume(tmp_path / "b", steps=96).weights_sha256 == straight.weights_sha256
    assert 0 < abs(lines(tmp_path / "a/metrics.jsonl")[-1]["loss"]) < 100
    assert joyride.evaluate(tmp_path / "a", episodes=3)["truncated"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "settings"), [("ppo", PPO), ("rainbow", RAINBOW)])
def test_remote_actors_give_the_same_weights(tmp_path, preset, settings):
    settings = settings | ON | {"env.observation": "dict", "net.encoder": f"{ENVS}:ByKey"}
    runs = [train(tmp_path / str(n), f"{ENVS}:House", preset, settings, steps=128, actors=n) for n in (0, 2)]
    assert runs[0].weights_sha256 == runs[1].weights_sha256


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["dqn-fast", None])
def test_taxi_is_learned_with_its_mask(tmp_path, preset):
    result = train(tmp_path, "Taxi-v4", preset, ON, steps=100_000, stop_at_score=0)
    assert result.score_last20 >= 0  # random allowed actions score about -190


def test_trial_steps_take_allowed_actions_and_a_restore_stops_before_a_forbidden_one():
    assert not EnvironmentMaker(config_for(f"{ENVS}:UnseededDoors", "ppo", ON).env).repeat_themselves()
    assert EnvironmentMaker(config_for(DOORS, "ppo", ON).env).repeat_themselves()


def with_outputs(preset, settings, outputs):
    """A config, and a network whose head gives `outputs` for every observation."""
    config = config_for(DOORS, preset, ON | {"net.kernels": False} | settings)
    network = build_network(config, spaces_of(config))
    head = network.policy_head if hasattr(network, "policy_head") else network.action_head
    head.weight.data.zero_()
    head.bias.data.copy_(torch.tensor(outputs).flatten())
    return config, network


def frames(*masks):
    return np.float32([[[0, 0, *mask]] for mask in masks])


def observed(network, *masks):
    return named_parts(torch.tensor(frames(*masks)), network.spaces)


def test_a_masked_policy_is_the_softmax_of_its_allowed_actions_with_their_entropy_and_gradient():
    _, network = with_outputs("ppo", {}, [0, 50, np.log(3), 7])
    policy, _ = network(observed(network, [1, 0, 1, 0]))
    assert policy.log_probs.exp()[0].tolist() == [pytest.approx(0.25), 0, pytest.approx(0.75), 0]
    assert policy.entropy().item() == pytest.approx(0.5623351)
    assert policy.kl_from(policy).item() == 0
    policy.entropy().backward()
    # dH/dz = -p (log p + H)
    assert network.policy_head.bias.grad.tolist() == pytest.approx([0.2059898, 0, -0.2059898, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("preset", "settings"), [("dqn", {"algo.epsilon": 1}), ("pqn", {}), ("a2c", {"algo.random_env_steps": 1})]
)
def test_exploration_is_uniform_over_the_allowed_actions(preset, settings):
    config, network = with_outputs(preset, settings, [0.0, 9, 0, 5])
    actions = inference_of(config, network, 3000)(first_inputs(frames(*[[1, 0, 1, 1]] * 3000))).actions
    assert np.bincount(actions) / 3000 == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3], abs=0.03)


def transitions(network, *masks):
    ones, after = torch.ones(len(masks)), observed(network, *masks)
    return TransitionBatch(observed(network, *[[1] * 4] * len(masks)), 0 * ones.long(), ones, ones / 2, after, ones)


@pytest.mark.parametrize(("double", "expected"), [(False, [1 + 4 / 2, 1 - 2 / 2]), (True, [1 + 3 / 2, 1 - 6 / 2])])
def test_dqn_bootstraps_from_the_best_allowed_action(double, expected):
    config, online = with_outputs("dqn", {"algo.double": double}, [9.0, 1, 2, 5])
    _, target = with_outputs("dqn", {}, [3.0, 4, -2, -6])
    batch = transitions(online, [1, 1, 0, 0], [0, 0, 1, 1])
    assert config.algo.targets(batch, q_learner(online, target))["q_values"].tolist() == expected


def test_c51_bootstraps_from_the_best_allowed_action_and_a_custom_loss_sees_the_others_as_worst():
    settings = {"algo.distributional": True, "algo.atoms": 3, "algo.value_min": 0, "algo.value_max": 4}
    chances = [[0.1, 0.1, 0.8], [0.5, 0.3, 0.2], [0.8, 0.1, 0.1], [0.1, 0.2, 0.7]]
    config, network = with_outputs("dqn", settings, np.log(chances))
    batch = transitions(network, [0, 1, 1, 0])
    # The second action's atoms 0, 2 and 4 move to 1, 2 and 3.
    target = config.algo.targets(batch, q_learner(network, network))["probabilities"]
    assert target[0].tolist() == pytest.approx([0.25, 0.25 + 0.3 + 0.1, 0.1])
    seen = masked_output(network, batch.next_observation).exp()[0].detach()
    np.testing.assert_allclose(seen, [[1, 0, 0], chances[1], chances[2], [1, 0, 0]], atol=1e-6)


class Temptation(gymnasium.Env):
    """The second action pays 5, but is allowed only in the first of two steps. The episode is then cut."""

    observation_space, action_space = spaces.Box(1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {"action_mask": [1, 1]}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), 5.0 * action, False, self.steps == 2, {"action_mask": [1, 0]}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("pqn", PQN | {"algo.q_lambda": 0, "algo.epochs": 4, "algo.optimizer": "adam"}),
        ("dqn", QUANTILES | {"algo.n_step": 1, "algo.target_every_steps": 32, "algo.epsilon": 1}),
        ("dqn", MUNCHAUSEN | {"algo.target_every_steps": 32, "algo.epsilon": 1}),
    ],
)
def test_no_value_flows_back_from_a_forbidden_action(tmp_path, preset, settings):
    """Every next state allows only the action that pays 0. Without the mask the two values would be 5 and 10."""
    train(tmp_path, f"{__name__}:Temptation", preset, settings | ON | {"algo.gamma": 0.5, "algo.lr": 0.02}, steps=640)
    policy = joyride.load(tmp_path)
    policy.act([1], action_mask=[1, 1])
    assert policy.outputs()["q_values"] == pytest.approx([0, 5], abs=1.5)


def adapter_for(actions, observations=None, kind="vector", **settings):
    raw = describe(spaces.Box(0, 1, (1,)) if observations is None else observations, actions)
    return Adapter(EnvConfig(id="x", kind=kind, action_mask=True, **settings), raw)


def mask_in_frame(adapter, mask, **ending):
    return adapter.frame([0], find_mask(None, {"action_mask": mask}), **ending)[1:].tolist()


def test_a_joint_head_allows_the_combinations_whose_parts_are_all_allowed():
    adapter = adapter_for(spaces.MultiDiscrete([2, 3]))
    allowed = [adapter.action(i).tolist() for i in np.flatnonzero(mask_in_frame(adapter, [0, 1, 1, 0, 1]))]
    assert allowed == [[1, 0], [1, 2]]


def test_only_an_episodes_last_mask_may_forbid_everything():
    adapter = adapter_for(spaces.MultiDiscrete([2, 2]), action_heads="separate")
    assert mask_in_frame(adapter, None, terminated=True) == [1, 1, 1, 1]
    assert mask_in_frame(adapter, [1, 0, 0, 0], truncated=True) == [1, 0, 1, 1]
    for mask, problem in [
        ([1, 0, 0, 0], "forbids every value of part 1"),
        ([1, 0, 1], "has 3 entries, but needs 4"),
        ([0, -np.inf, 0, 0], "only 1 for allowed and 0 for forbidden"),
        (None, "only 1 for allowed"),
    ]:
        with pytest.raises(InputError, match=problem):
            mask_in_frame(adapter, mask)


def test_a_stack_of_images_has_its_newest_mask_also_after_a_custom_loss_packs_it():
    images = spaces.Box(0, 255, (5, 5), np.uint8, seed=0)
    adapter, stack = adapter_for(spaces.Discrete(3), images, "image", size=5), [images.sample(), images.sample()]
    masks = [find_mask(None, {"action_mask": mask}) for mask in ([1, 0, 0], [0, 1, 1])]
    parts = named_parts(torch.tensor(np.array([list(map(adapter.frame, stack, masks))])), adapter.spaces)
    for each in (parts, named_parts(packed(parts), adapter.spaces)):
        assert list(each) == ["image", "action_mask"]
        assert each["image"][0, :, 0].tolist() == np.array(stack).tolist()
        assert each["action_mask"].tolist() == [[False, True, True]]


class ClaimsToMask(Recall):
    def options(self):
        return {"env.action_mask"}


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [
        (f"{ENVS}:DeadEnd", {}, r'info\["action_mask"\], forbids every action'),
        ("CartPole-v1", {}, "CartPole-v1 gave no mask"),
        ("Pendulum-v1", {}, "only to discrete actions"),
        ("pong", {}, "only to Gymnasium"),
        (DOORS, {"algo.name": f"{__name__}:ClaimsToMask"}, "Summing chose an action that the mask forbids"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_an_error(tmp_path, env, settings, problem):
    with pytest.raises(InputError, match=problem):
        train(tmp_path, env, "a2c", ON | settings, steps=64)


@pytest.mark.parametrize("env", [DOORS, f"{ENVS}:DoorsInObservation"])
def test_a_new_run_obeys_a_mask_that_is_offered(tmp_path, env):
    assert train(tmp_path, env, "a2c", steps=200).agent_steps >= 200  # a forbidden action raises


def test_a_run_without_the_mask_stays_so(tmp_path):
    train(tmp_path, "Taxi-v4", "a2c", {"env.action_mask": False}, steps=1)
    train(tmp_path, "Taxi-v4", "a2c", steps=200)
    assert not Model.load(tmp_path / "final.safetensors").spaces.masked


def test_an_algorithm_that_ignores_masks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"does not list env\.action_mask.*or set env\.action_mask=false"):
        train(tmp_path, "Taxi-v4", None, SMALL | {"algo.name": "tests.algorithms.outside:Tiny"}, steps=1)


def test_a_videos_bars_span_the_allowed_actions():
    q_values = joyride.masked(torch.tensor([[1.0, 9, 3, 2]]), {"action_mask": torch.tensor([[1, 0, 1, 1]]).bool()})
    assert action_scores({"q_values": q_values}, PolicyOutput(np.array([2]))).shares.tolist() == [0, 0, 1, 0.5]
