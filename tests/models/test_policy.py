"""`Policy` with batches and masks, its outputs, and the same in ONNX."""

import copy

import gymnasium
import numpy as np
import onnxruntime
import pytest

import joyride
from joyride import InputError
from joyride.envs.catalog import look_up
from joyride.models.export import export_onnx
from joyride.storage.model_file import Model
from tests.envs import choosing
from tests.making import train

ENVS = "tests.envs.choosing"
SHORT = {"env.count": 2, "algo.rollout_steps": 8, "net.hidden": 16}
MASKED = SHORT | {"env.action_mask": True}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    settings = MASKED | {"env.observation": "dict", "net.encoder": f"{ENVS}:ByKey", "env.stack": 2}
    return train(tmp_path_factory.mktemp("house"), f"{ENVS}:House", None, settings, steps=16).run_dir


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    return train(tmp_path_factory.mktemp("doors"), f"{ENVS}:DoorsInObservation", "pqn", MASKED, steps=16).run_dir


def test_each_row_of_a_vector_environment_acts_as_a_policy_of_its_own_would(house):
    makers = [lambda n=n: gymnasium.wrappers.TimeLimit(choosing.House(), n) for n in (2, 3, 9)]
    envs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
    together, alone = joyride.load(house), [joyride.load(house) for _ in makers]
    (observations, info), first = envs.reset(seed=0), np.zeros(3, bool)
    for _ in range(8):
        actions = together.act_batch(observations, first=first, greedy=True, action_mask=info["action_mask"])
        assert actions in envs.action_space
        for i, row in enumerate(gymnasium.vector.utils.iterate(envs.observation_space, observations)):
            if first[i]:
                alone[i].reset()
            assert (alone[i].act(row, greedy=True, action_mask=info["action_mask"][i]) == actions[i]).all()
            for name, output in alone[i].outputs().items():
                np.testing.assert_allclose(together.outputs()[name][i], output, atol=1e-5, strict=True)
        probabilities = together.outputs()["probabilities"]
        assert ((probabilities > 0) == info["action_mask"]).all()
        assert probabilities[:, :3].sum(1) == pytest.approx(1) == probabilities[:, 3:].sum(1)
        observations, _, terminated, truncated, info = envs.step(actions)
        first = terminated | truncated


def test_each_row_has_its_own_state_and_outputs_do_not_move_it(tmp_path):
    settings = SHORT | {"algo.name": "tests.algorithms.recall:Recall"}
    policy = joyride.load(train(tmp_path, "CartPole-v1", None, settings, steps=1).run_dir)
    sums = []
    for first in ([0, 0], [0, 0], [0, 1], [0, 0]):
        policy.act_batch(np.zeros((2, 4)), first=first, greedy=True)
        sums.append([policy.outputs()["sum"].tolist() for _ in range(2)][-1])
    assert sums == [[0, 0], [1, 1], [1, 0], [1, 1]]


def test_q_values_follow_the_mask_in_an_observation(doors):
    policy = joyride.load(doors)
    actions = policy.act_batch([{"hall": [0, 1], "action_mask": mask} for mask in np.eye(4)])
    outputs = policy.outputs()
    assert actions.tolist() == [1, 2, 3, 4]
    assert (outputs["q_values"] == np.where(np.eye(4), outputs["value"], -1e9)).all()


def test_a_gaussian_is_given_in_the_environments_units(tmp_path):
    settings = SHORT | {"net.std": "fixed", "net.std_start": 0.25, "eval.greedy": False}
    policy = joyride.load(train(tmp_path, "Pendulum-v1", None, settings, steps=1).run_dir)
    observations = np.tile([1.0, 0, 0], (1000, 1))
    actions, outputs = policy.act_batch(observations), policy.outputs()
    assert outputs["action_deviation"][0, 0] == pytest.approx(0.5) == pytest.approx(actions.std(), abs=0.04)
    assert policy.act_batch(observations, greedy=True) == pytest.approx(outputs["action_mean"])
    assert outputs["value"].shape == (1000,)
    with pytest.raises(InputError, match="takes no action_mask"):
        policy.act([1, 0, 0], action_mask=[1])


def test_what_does_not_fit_is_refused_and_changes_nothing(doors):
    policy, row = joyride.load(doors), {"hall": [0, 1], "action_mask": [1, 0, 1, 0]}
    with pytest.raises(InputError, match="there has been none"):
        policy.outputs()
    policy.act_batch([row, row])
    for call, problem in [
        (lambda: policy.act(row), "frames of 2 rows, and got 1"),
        (lambda: policy.act({"hall": [0, 1]}), "needs the argument action_mask"),
        (lambda: policy.act(row | {"hall": [[0, 1]] * 2}), "act_batch several"),
        (lambda: policy.act_batch([row, row], first=[True]), "each of the 2 rows"),
        (lambda: policy.act_batch([row, row], action_mask=[1, 0, 1, 0]), "each of the 2 rows"),
        (lambda: policy.act_batch([row, row], action_mask=np.zeros((2, 4))), "forbids every action"),
        (lambda: policy.act_batch(row), "not a batch"),
        (lambda: policy.act_batch([]), "no observation"),
    ]:
        with pytest.raises(InputError, match=problem):
            call()
    assert policy.outputs()["value"].shape == (2,)


@pytest.mark.parametrize(
    ("env", "preset", "settings"),
    [
        ("CartPole-v1", "ppo-vector", {"eval.greedy": False}),
        ("CartPole-v1", "rainbow", {}),
        ("CartPole-v1", "iqn", {}),
        ("Pendulum-v1", "sac", {}),
        ("CartPole-v1", "r2d2", {"net.recurrent_size": 8}),
        (f"{ENVS}:DoorsInObservation", "pqn", {"env.action_mask": True}),
        ("tests.toys:Mirror", "pqn", {"env.size": 20, "net.encoder": "small"}),
    ],
)
def test_graphs_give_the_same_bits_as_the_network(env, preset, settings):
    def steps(policy):
        game, seen = look_up(env).factory(), []
        observation, _ = game.reset(seed=0)
        policy.reset(seed=0)
        for step in range(12):
            action = policy.act(observation, greedy=step % 2, reward=step / 10)
            seen.append((action, policy.outputs()))
            observation, _, terminated, truncated, _ = game.step(action)
            observation = game.reset()[0] if terminated or truncated else observation
        return seen

    settings = {"net.hidden": 16} | settings
    policy = joyride.new_policy(env, preset, settings=settings)
    plain = steps(joyride.new_policy(env, preset, settings=settings | {"learner.graphs": False}))
    np.testing.assert_equal(steps(policy), plain)
    assert any(graph._is_exact for graph in policy._graphs._known.values())
    np.testing.assert_equal(steps(copy.deepcopy(policy)), plain)


def exported(folder):
    export_onnx(Model.load(folder), folder / "model.onnx")
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(folder / "model.onnx")


@pytest.mark.slow
def test_onnx_takes_keys_and_a_mask_and_gives_an_action_of_several_parts(house):
    envs = gymnasium.vector.SyncVectorEnv([choosing.House] * 9)
    (observations, info), policy = envs.reset(seed=0), joyride.load(house)
    parts = {
        "observation/image": observations["image"].transpose(0, 3, 1, 2),
        "observation/map": np.float32(observations["map"][:, None]),
        "observation/rooms/floor": np.eye(3, dtype=np.float32)[observations["rooms"]["floor"]],
        "observation/rooms/table": observations["rooms"]["table"],
    }
    inputs = {name: np.concatenate([part] * 2, 1) for name, part in parts.items()}
    actions, log_probs = exported(house).run(["action", "log_probs"], inputs | {"action_mask": info["action_mask"] > 0})
    expected = policy.act_batch(observations, greedy=True, action_mask=info["action_mask"])
    np.testing.assert_array_equal(actions, expected, strict=True)
    np.testing.assert_allclose(np.exp(log_probs), policy.outputs()["probabilities"], atol=1e-5)


def test_onnx_takes_the_best_allowed_q_value(doors):
    inputs = {"vector": np.zeros((4, 6), np.float32), "action_mask": np.eye(4, dtype=bool)}
    assert exported(doors).run(["action"], inputs)[0].tolist() == [1, 2, 3, 4]
