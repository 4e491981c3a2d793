"""`net.recurrent` in the algorithms that learn from rollouts, and recurrent policies outside training."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import joyride
from joyride.algorithms.pqn import PQN
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.learner.rollout_batch import SequenceRollout
from joyride.models.export import export_onnx
from joyride.runtime.roles import build_actor, build_learner
from joyride.storage.model_file import Model
from tests.algorithms.slow_networks import linear, lstm, relu
from tests.making import SMALL_IMAGES, config_for, lines, train

LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 5, "net.hidden": 6, "net.init": "torch"}
ROUNDS = {"env.count": 5, "env.group_size": 2, "algo.rollout_steps": 12, "env.max_episode_frames": 15}
R2D2 = {"algo.pacing": "synchronous", "algo.sequence_length": 4, "algo.burn_in": 2, "net.stream_hidden": 4}
R2D2 |= {"replay.capacity": 400, "replay.warmup_steps": 60, "algo.minibatch_size": 5, "algo.steps_per_update": 30}


def second_round(given):
    """A learner, and its batch of a round that starts in the middle of episodes."""
    config = config_for("CartPole-v1", "ppo-lstm", LSTM | ROUNDS | given | {"layout.device": "cpu", "env.count": 15})
    maker = EnvironmentMaker(config.env)
    learner, actor = build_learner(config, maker.spaces), build_actor(config, maker)
    actor.restore({group: Journal() for group in range(8)})
    *_, results = (actor.collect(index, learner.context.weights(0)) for index in range(2))
    parts = [result.rollout for result in results.values()]
    rollout = parts[0].concatenate(parts)
    assert rollout.terminated[:-1].any()
    assert rollout.bootstraps[:-1].any()
    return learner.context, rollout, SequenceRollout(rollout, 0, maker.spaces, learner.context)


@pytest.mark.parametrize("shared", [True, False])
def test_actors_learner_and_bootstraps_give_the_values_of_a_slow_lstm(shared):
    context, rollout, batch = second_round({"net.shared": shared})
    weights, tower = context.weights(0).arrays, 0 if shared else 1

    def step(index, state, first):
        features = relu(linear(weights, "hidden.0" if shared else "value_hidden.0", rollout.frames[index[0]]))
        state = lstm(weights, f"lstms.{tower}", features, state, first)
        return linear(weights, "value_head", state[0])[0], state

    values, next_values = np.empty((2, *rollout.rewards.shape))
    for env, state in enumerate(rollout.policy_state["lstm_state"][:, 2 * tower :]):
        for t in range(len(values)):
            values[t, env], state = step(rollout.index[t, env], state, rollout.first[t, env])
            next_values[t, env], _ = step(rollout.next_index[t, env], state, False)

    assert rollout.extras["values"] == pytest.approx(values, abs=1e-6)
    assert batch.arrays(context.network.values(batch.observations()))[0] == pytest.approx(values, abs=1e-6)
    ours, goes_on = batch.next_values(rollout.extras["values"], context.network.values), ~rollout.terminated
    assert ours[goes_on] == pytest.approx(next_values[goes_on], abs=1e-6)

    seen = []
    for observation, columns in batch.minibatches({"values": np.float32(values)}, epochs=2, size=30):
        assert torch.allclose(context.network.values(observation), columns["values"], atol=1e-6)
        seen.append(len(observation["lstm_state"]))
    assert seen == ([2] * 7 + [1]) * 2


def test_a_gradient_flows_back_through_time_but_not_into_the_episode_before():
    context, rollout, batch = second_round({})
    t, env = np.argwhere(rollout.first[1:-2])[0] + (1, 0)
    observation = batch.observations()
    vectors = observation["vector"].requires_grad_()
    context.network.values(observation)[12 * env + t + 2].backward()
    assert vectors.grad.any(2).nonzero()[:, 0].tolist() == [12 * env + t + later for later in range(3)]


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        ("Pendulum-v1", "ppo-lstm", {"algo.bonus": "icm", "algo.custom_loss": "tests.plugins:standard"}),
        ("tests.toys:Mirror", "a2c", SMALL_IMAGES | {"drq.enabled": True, "drq.mode": "drac", "env.stack": 2}),
        ("CartPole-v1", "impala", {"algo.pacing": "synchronous"}),
    ],
)
def test_the_learner_reproduces_the_actors_probabilities(tmp_path, env, preset, given):
    train(tmp_path, env, preset, given | LSTM | ROUNDS | {"algo.lr": 0, "log.every_steps": 1}, steps=180)
    assert [abs(row["kl"]) < 1e-9 for row in lines(tmp_path / "metrics.jsonl")] == [True] * 3


@pytest.mark.parametrize(
    ("preset", "given", "message"),
    [
        ("dqn", {}, "only to algorithms that learn from sequences"),
        ("ppo", {"algo.minibatch_size": 8}, r"algo.minibatch_size \(8\) cannot be below algo.rollout_steps"),
        ("ppo", {"algo.minibatch_size": 24, "layout.learners": 2}, "each of the 2 learners, and a minibatch has 1"),
        ("ppo", {"net.encoder": "tests.networks.test_resnet:Remembering", "net.encoder_kwargs.layer": "GRU"}, "GRU"),
        ("r2d2", R2D2 | {"algo.bonus": "icm"}, "algo.bonus does not work with sequences"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, preset, given, message):
    with pytest.raises(joyride.InputError, match=message):
        train(tmp_path, "CartPole-v1", preset, LSTM | ROUNDS | given, steps=60, actors=1)
    assert not any(tmp_path.iterdir())


class Holding(PQN):
    def network(self, net, spaces):
        torso = joyride.Torso(net, spaces)
        return torch.nn.Sequential(torso, torch.nn.Linear(torso.width, spaces.action_count))


@pytest.mark.parametrize("given", [{}, LSTM])
def test_a_subclass_may_hold_its_torso(tmp_path, given):
    train(
        tmp_path,
        "CartPole-v1",
        None,
        {"algo.name": "tests.algorithms.test_recurrent:Holding"} | ROUNDS | given,
        steps=60,
    )
    policy, outputs = joyride.load(tmp_path), set()
    for _ in range(2):
        policy.act(np.ones(4))
        outputs.add(policy.outputs()["value"].item())
    assert len(outputs) == (2 if given else 1)


def test_a_warm_up_that_ends_before_the_first_sequence_is_pointed_out(tmp_path, capfd):
    given = LSTM | ROUNDS | R2D2 | {"algo.sequence_length": 40}
    assert train(tmp_path, "CartPole-v1", "r2d2", given, steps=120).updates == 0
    assert "complete after about 210 steps" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("preset", "given", "output", "inputs"),
    [
        pytest.param("ppo-lstm", {"net.shared": False}, "log_probs", [], marks=pytest.mark.slow),
        pytest.param("pqn", {}, "q_values", [], marks=pytest.mark.slow),
        ("r2d2", R2D2 | {"env.clip_rewards": True}, "q_values", ["reward", "state/previous_action"]),
    ],
)
def test_a_loaded_policy_and_its_onnx_graph_carry_the_same_state(tmp_path, preset, given, output, inputs):
    train(tmp_path / "run", "CartPole-v1", preset, LSTM | ROUNDS | given, steps=180)
    export_onnx(Model.load(tmp_path / "run"), tmp_path / "policy.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), joyride.load(tmp_path / "run")
    wanted, names = ([each.name for each in side] for side in (session.get_inputs(), session.get_outputs()))
    assert sorted(wanted) == sorted(["vector", "first", "state/lstm_state", *inputs])
    initial = json.loads(session.get_modelmeta().custom_metadata_map["joyride"])["initial_state"]
    state = {
        f"state/{key}": np.array([part] * 3, "f4" if key == "lstm_state" else int) for key, part in initial.items()
    }

    rng, same, outputs = np.random.default_rng(0), np.ones((3, 4), np.float32), []
    for t in range(5):
        first, reward = np.array([t == 0, t in (0, 3), t == 0]), np.float32([3, 3, rng.normal()])
        actions = policy.act_batch(same, first=first, greedy=True, reward=reward)
        offered = {"vector": same, "first": first, "reward": reward} | state
        given = dict(zip(names, session.run(None, {name: offered[name] for name in wanted}), strict=True))
        state = {name: given[f"next_{name}"] for name in state}
        assert given["action"].tolist() == actions.tolist()
        assert given[output] == pytest.approx(policy.outputs()[output], abs=1e-5)
        outputs.append(given[output][1])
    assert not np.allclose(outputs[0], outputs[1], atol=1e-6)
    assert np.array_equal(outputs[:2], outputs[3:])


def test_a_policy_that_reads_rewards_asks_for_them_and_loses_nothing_by_the_error(tmp_path):
    train(tmp_path, "CartPole-v1", "r2d2", LSTM | ROUNDS | R2D2, steps=180)
    policy, (observation, _) = joyride.load(tmp_path), gymnasium.make("CartPole-v1").reset(seed=0)
    policy.act(observation)
    for reward, message in [(None, "needs the argument reward"), (np.nan, "finite number"), ([1, 1], "finite number")]:
        with pytest.raises(joyride.InputError, match=message):
            policy.act(observation, reward=reward)

    def second_step(policy, reward):
        policy.act(observation, reward=reward)
        return policy.outputs()["q_values"].tolist()

    after_errors, fresh = second_step(policy, 1), []
    for reward in (1, 2):
        policy.reset(seed=0)
        policy.act(observation)
        fresh.append(second_step(policy, reward))
    assert after_errors == fresh[0] != fresh[1]
    assert len(joyride.evaluate(tmp_path, episodes=2)["scores"]) == 2
    assert joyride.play(tmp_path, tmp_path / "episode.gif", explain=True, max_steps=3).stat().st_size
