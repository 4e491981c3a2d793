"""What the algorithm interface promises to code that is written otherwise than the built-in algorithms."""

import numpy as np
import pytest
import torch
from torch import nn

import joyride
from joyride import InputError
from joyride.actors.inference import Inference
from joyride.algorithms.policies import Sampling
from joyride.algorithms.pqn import EpsilonGreedyWithValues
from joyride.config import files, layers, presets
from joyride.core.spaces import Spaces
from joyride.models import opening
from joyride.networks.weights import Agent, export_weights, load_weights
from joyride.replay.client import Replay
from joyride.replay.connection import ShardLost
from joyride.runtime.roles import build_agent, build_learner, build_network
from joyride.storage.run_folder import RunFolder
from tests.algorithms.outside import Coin, Counting
from tests.learner.test_replay_learner import OneBatch
from tests.making import config_for, first_inputs, resume, train
from tests.processes import wait_until

SPACES = Spaces((4,), 1, 2)
SHORT = {"replay.warmup_steps": 0, "net.hidden": 8, "env.count": 2, "algo.rollout_steps": 8}


def named(name):
    return SHORT | {"algo.name": f"tests.algorithms.outside:{name}"}


@pytest.mark.parametrize("name", joyride.__all__)
def test_a_public_name_is_the_class_or_function_of_that_name(name):
    found = getattr(joyride, name)
    assert callable(found)
    assert (found.__name__, found.__module__.partition(".")[0]) == (name, "joyride")


def test_the_reward_scaler_is_stored_with_a_network_but_is_not_one_of_its_layers():
    config = config_for("CartPole-v1", None, named("Tiny") | {"algo.normalize_rewards": True})
    agent, other = build_agent(config, SPACES), build_agent(config, SPACES)
    agent.reward_scaler.update(torch.tensor([[3.0], [5.0]]))
    weights = export_weights(agent)
    assert list(weights) == [*agent.network.state_dict(), "rewards.count", "rewards.mean", "rewards.variance"]
    load_weights(other, weights)
    assert other.reward_scaler.mean == 4
    with pytest.raises(InputError, match="named 'rewards'"):
        Agent(nn.ModuleDict({"rewards": nn.Linear(1, 1)}), agent.reward_scaler)


def test_a_setting_of_none_stays_none_in_a_resume_and_in_a_model(tmp_path):
    given = {"algo.tau": None, "algo.window": [None, 3], "algo.pacing": "free", "algo.batch_envs": None}
    train(tmp_path, "CartPole-v1", None, named("Opinionated") | given | {"env.group_size": 2}, steps=16)
    resume(tmp_path, steps=32)
    for config in RunFolder(tmp_path).stored_config(), opening.open_model(tmp_path, True, False).config:
        assert (config.algo.tau, config.algo.window, config.algo.batch_envs) == (None, (None, 3), None)


def test_a_printed_config_keeps_a_none_that_overrides_its_preset(tmp_path):
    config = config_for("pong", "dqn-parl", {"eval.seed": None})
    (tmp_path / "config.toml").write_text(layers.to_toml(config))
    assert presets.new_config([files.read_file(tmp_path / "config.toml")]) == config


@pytest.mark.parametrize("tau", [1, 0.25])
def test_input_statistics_reach_the_target_network_and_kept_modules(tau):
    config = config_for("CartPole-v1", None, named("Polyak") | {"algo.tau": tau, "net.normalize_vectors": True})
    learner = build_learner(config, SPACES)
    learner.learn(OneBatch(), range(1))
    before = learner.state_dict()["target"]["1.bias"]
    learner.learn(OneBatch(), range(1, 2))
    state = learner.state_dict()
    assert state["target"]["1.bias"] == pytest.approx((1 - tau) * before + tau * state["network"]["1.bias"], rel=1e-6)
    holders = state["network"], state["target"], state["modules"]["critic"]
    assert [weights["0.vector_inputs.count"].item() for weights in holders] == [4, 4, 4]


def test_a_lost_shard_skips_no_call_of_an_update_that_minimizes_twice(tmp_path, launcher, monkeypatch):
    server = launcher.start("replay-server", "--port", 0)
    address = wait_until(lambda: server.stdout.split()[4:], "the server")[0]
    samples, losses = Replay.samples, [ShardLost(0, "in a test")]

    def failing(self, updates, *arguments):
        if updates.start >= 8 and losses:
            yield from samples(self, updates[:1], *arguments)
            raise losses.pop()
        yield from samples(self, updates, *arguments)

    given = named("Tiny") | {"algo.minimizations": 2, "checkpoint.every_steps": 16, "layout.replay_servers": address}
    expected = train(tmp_path / "calm", "CartPole-v1", None, given, steps=64).updates
    monkeypatch.setattr(Replay, "samples", failing)
    assert train(tmp_path / "lost", "CartPole-v1", None, given, steps=64).updates == expected
    assert not losses


def test_net_init_leaves_the_weights_that_an_algorithm_set():
    config = config_for("CartPole-v1", None, named("Opinionated") | {"net.init": "orthogonal"})
    torso, head = build_network(config, SPACES, initialize=True)
    assert (head.weight == 0).all()
    assert (torso.hidden[0].bias == 7).all()
    torch.testing.assert_close(torso.hidden[0].weight.T @ torso.hidden[0].weight, 2 * torch.eye(4))


def test_a_classs_own_defaults_give_way_only_to_a_preset_that_the_user_names():
    unnamed, chosen = (config_for("pong", preset, named("Opinionated")).algo for preset in (None, "dqn-fast"))
    assert (unnamed.lr.highest, chosen.lr.highest) == (1e-5, 6e-4)
    assert unnamed.policy_lag == 1  # which the class only inherits


def test_outside_training_a_policy_is_seeded_knows_the_runs_progress_and_can_be_greedy(tmp_path):
    Coin.seen.clear()
    train(tmp_path, "CartPole-v1", None, named("Tossing") | {"eval.every_steps": 32, "eval.episodes": 1}, steps=30)
    generator, policy, observation = torch.get_rng_state(), joyride.load(tmp_path), np.zeros(4)
    assert {policy.act(observation, greedy=True) for _ in range(20)} == {1}

    def tosses(seed):
        policy.reset(seed)
        return [policy.act(observation) for _ in range(30)]

    assert tosses(1) == tosses(1) != tosses(None)
    first, again, other = (joyride.evaluate(tmp_path, episodes=5, seed=seed)["scores"] for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), generator)
    assert Coin.seen == {(32, 30)}


def actions_of(policy):
    inference = Inference(policy, SPACES, 1, {})
    actions = [inference(first_inputs(np.zeros((1, 1, 4), np.float32))).actions.item() for _ in range(4)]
    return actions, inference.state["count"].item()


def context():
    return joyride.PolicyContext(SPACES, np.random.default_rng(0), range(1), 1, None)


@pytest.mark.parametrize("base", [joyride.EpsilonGreedy, EpsilonGreedyWithValues, Sampling])
def test_a_policy_acts_on_the_outputs_and_the_state_of_its_subclass(base):
    class Alternating(base):
        initial_state = Counting.initial_state

        def outputs(self, step, state):
            outputs, state = Counting.outputs(self, step, state)
            scores = nn.functional.one_hot(outputs["action"], 2).float().log()
            return outputs | {"q_values": scores, "log_probs": scores, "value": scores.amax(1)}, state

    arguments = () if base is Sampling else (lambda at: 0,)
    assert actions_of(Alternating(None, *arguments, context())) == ([0, 1, 0, 1], 4)


def test_a_state_goes_on_in_a_step_that_only_explores():
    assert actions_of(Counting(None, lambda at: 1, context()))[1] == 4


def test_a_policy_that_changes_the_keys_of_its_state_is_refused():
    class Forgetful(Counting):
        def act(self, step, state, at):
            return joyride.PolicyOutput(np.zeros(1))

    with pytest.raises(InputError, match=r"Forgetful.*\['count'\].*\[\]"):
        actions_of(Forgetful(None, None, context()))


def test_replay_takes_a_policy_with_state_only_if_the_algorithm_lets_it_drop_that(tmp_path):
    with pytest.raises(InputError, match="drops_policy_state"):
        train(tmp_path / "refused", "CartPole-v1", None, named("Stateful"), steps=32)
    assert train(tmp_path / "run", "CartPole-v1", None, named("Stateful") | {"algo.drops": True}, steps=32).updates
