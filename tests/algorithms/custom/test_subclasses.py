"""Building on a built-in algorithm."""

import pytest

import joyride
from joyride import InputError
from tests.making import SMALL_IMAGES, config_for, lines, resume, train

ROUNDS = {"env.count": 4, "algo.rollout_steps": 8, "net.hidden": 8, "algo.lr": 0.05, "log.every_steps": 1}
ROUNDS |= {"net.kernels": False}
REPLAY = {"replay.warmup_steps": 32, "algo.steps_per_update": 16, "algo.minibatch_size": 8}
OWN = {"PPO": {"algo.epochs": 2}, "A2C": {}, "DQN": REPLAY, "PQN": {"algo.epsilon": 0.3}, "SAC": REPLAY}


def named(name):
    return {"algo.name": f"tests.algorithms.subclasses:{name}"}


def run(folder, base, given, steps=96, env=None, preset=None):
    env = env or ("Pendulum-v1" if base == "SAC" else "CartPole-v1")
    return train(folder, env, preset, ROUNDS | OWN[base] | given, steps=steps)


@pytest.mark.parametrize("base", OWN)
def test_a_subclass_that_overrides_nothing_gives_the_same_weights(tmp_path, base):
    built_in = run(tmp_path / "built-in", base, {"algo.name": base.lower()})
    assert built_in.updates >= 3
    assert run(tmp_path / "subclass", base, named(f"Plain{base}")).weights_sha256 == built_in.weights_sha256


@pytest.mark.parametrize("base", OWN)
def test_each_method_takes_part_and_a_kept_module_is_trained_and_resumed(tmp_path, base):
    run(tmp_path, base, named(f"Extended{base}"))
    resume(tmp_path, steps=160)
    rows = [row for row in lines(tmp_path / "metrics.jsonl") if "guess" in row]
    guesses = [row["guess"] for row in rows]
    assert len(set(guesses)) >= 4
    assert guesses == sorted(guesses)
    assert [row["goal"] for row in rows] == pytest.approx([4 - row["agent_steps"] / 256 for row in rows], abs=0.13)
    assert {row["gap"] for row in rows} == {0}
    assert rows[-1]["calls"] == (7.5 if base in ("DQN", "SAC") else 5)  # the mean of the last round's


@pytest.mark.parametrize("base", ["PPO", "DQN"])
def test_drq_and_a_custom_loss_build_on_the_subclasses_losses(tmp_path, base):
    given = SMALL_IMAGES | {"drq.enabled": True, "algo.custom_loss": "examples.auxiliary_head:Reconstruction"}
    run(tmp_path, base, given | named(f"Extended{base}"), env="tests.toys:Catch")
    last = lines(tmp_path / "metrics.jsonl")[-1]
    assert last["guess"] > 0 < last["reconstruction_error"]


@pytest.mark.parametrize(
    ("env", "name", "preset"),
    [
        ("CartPole-v1", "ExtendedPPO", "ppo-vector"),
        ("Pendulum-v1", "ExtendedPPO", "ppo-continuous"),
        ("pong", "ExtendedPPO", "ppo-fast"),
        ("CartPole-v1", "ExtendedDQN", "dqn-fast"),
        ("Pendulum-v1", "ExtendedSAC", "sac"),
    ],
)
def test_a_subclass_gets_the_default_preset_and_the_kernels(env, name, preset):
    config = config_for(env, None, named(name))
    assert (config.preset, config.uses_kernels) == (preset, True)


def test_the_target_network_runs_ahead_only_for_the_built_in_code():
    names = "PlainDQN", "ExtendedDQN", "ScalarTarget", "MeanLoss"
    static = [config_for("pong", None, named(name)).algo.experience().static_target for name in names]
    assert static == [True, False, False, False]


@pytest.mark.parametrize(
    ("base", "name", "given", "message"),
    [
        ("PPO", "MisspeltTarget", {}, "nothing reads the target 'advantage'"),
        ("PQN", "NoReturns", {}, "the losses need 'returns'"),
        ("DQN", "ScalarTarget", {"algo.distributional": True}, "the losses need 'probabilities'"),
        ("SAC", "ColumnTarget", {}, r"has the shape \(8, 1\), but needs \(8,\)"),
        ("DQN", "BareTarget", {}, "targets should return a dict, not a Tensor"),
        ("A2C", "BareLoss", {}, "losses should return a dict"),
        ("DQN", "MeanLoss", {}, "one value for each transition"),
        ("DQN", "ExtendedDQN", {"replay.prioritized": True, "replay.actor_priorities": True}, "priorities=false"),
    ],
)
def test_a_wrong_result_of_a_method_is_named(tmp_path, base, name, given, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, base, named(name) | given)


@pytest.mark.parametrize(
    ("base", "name", "message"),
    [
        (joyride.PPO, "loss", "never calls Mine.loss; did you mean losses"),
        (joyride.DQN, "loss", "never calls Mine.loss; did you mean losses"),
        (joyride.SAC, "target", "did you mean targets"),
        (joyride.PQN, "after_update", r"should take the arguments \(self, network, context, at\)"),
    ],
)
def test_a_misspelt_method_is_refused_as_the_class_is_made(base, name, message):
    with pytest.raises(InputError, match=message):
        type(base)("Mine", (base,), {"__module__": __name__, name: lambda self, batch: None})
