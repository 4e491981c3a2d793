"""Keyword arguments for encoders and losses, a loss's features, PPO's target KL and DQN's soft target updates."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import joyride
from joyride import InputError
from joyride.core.protocols import Progress, TransitionBatch
from joyride.core.spaces import Spaces
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_learner
from joyride.storage.model_file import Model
from joyride.storage.run_folder import RunFolder
from joyride.sweeps import plan
from tests.making import SMALL_IMAGES, SMALL_Q, config_for, lines, resume, train

HERE = "tests.algorithms.test_methods"
PPO = {"net.hidden": 8, "env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.minibatch_size": 15}
PPO |= {"algo.epochs": 4, "algo.lr": 0.01, "algo.clip": 0.2, "log.every_steps": 1}
DQN = SMALL_Q | {"env.count": 4, "env.group_size": 2, "replay.warmup_steps": 32, "algo.minibatch_size": 15}
EVERYTHING = {
    "net.encoder": f"{HERE}:Counting",
    "net.encoder_kwargs.width": 6,
    "algo.custom_loss": f"{HERE}:Decoder",
    "algo.loss_kwargs.weight": 0.5,
    "algo.optimizer": "sgd",
    "algo.optimizer_kwargs.momentum": 0.5,
    "algo.lr": {"start": 0.3, "end": 0.1, "over_steps": 200, "shape": "cosine"},
}
RUNS = {
    "ppo-vector": PPO | EVERYTHING | {"algo.target_kl": 0.002},
    "dqn": DQN | EVERYTHING | {"algo.target_tau": 0.1, "algo.target_every_updates": 1},
}
SEEN = []


class Counting(nn.Linear):
    def __init__(self, shape, width=3):
        super().__init__(shape[0], width)
        self.passes = 0

    def forward(self, inputs):
        self.passes += torch.is_grad_enabled()
        return super().forward(inputs)


class Decoder(nn.Module):
    def __init__(self, feature_size, spaces, weight):
        super().__init__()
        self.head, self.weight = nn.Linear(feature_size, spaces.vector_size), weight

    def forward(self, batch):
        error = (self.head(batch.features) - batch.observations[:, 0]).square().mean(1)
        return batch.default_loss()["loss"] + self.weight * error


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.LazyLinear(1)


def in_order(batch, order):
    parts = {
        "features": lambda: batch.features,
        "default": lambda: batch.default_loss()["loss"],
        "online": lambda: batch.online(batch.observations).sum(1),
    }
    SEEN.append({name: parts[name]() for name in order})
    return sum(part.sum(1) if part.ndim == 2 else part for part in SEEN[-1].values())


def against_a_second_pass(batch):
    again = copy.deepcopy(batch.network).encode(batch.observations)
    SEEN.append(batch.features.requires_grad and torch.equal(batch.features, again))
    return batch.default_loss()


def noting_kl(batch):
    log_ratio = (batch.policy.log_prob(batch.actions) - batch.actor_log_probs).detach().double().numpy()
    SEEN.append(np.mean(np.exp(log_ratio) - 1 - log_ratio))
    return batch.default_loss()


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


def q_context(given):
    return build_learner(config_for("CartPole-v1", "dqn", DQN | given), Spaces((4,), 1, 2)).context


def q_update(context, index=0):
    before, after = ({"vector": each} for each in torch.randn(2, 5, 1, 4, generator=torch.Generator().manual_seed(0)))
    actions, ones = torch.zeros(5, dtype=torch.int64), torch.ones(5)
    batch = TransitionBatch(
        observation=before, next_observation=after, actions=actions, returns=ones, discounts=ones, weights=ones
    )
    context.update(batch, Progress(0, 1, index=index), lambda: context.parallel.rows(5))
    return before["vector"]


@pytest.mark.parametrize("order", ["features default", "default features", "features online", "online features"])
def test_a_q_loss_gets_the_features_of_the_observations_in_one_pass(order):
    given = {"net.encoder": f"{HERE}:Counting", "algo.custom_loss": f"{HERE}:in_order", "algo.double": True}
    context = q_context(given | {"algo.loss_kwargs.order": order.split(), "algo.lr": 0})
    observations, encoder = q_update(context), context.network.encoder
    assert encoder.passes == 1
    assert SEEN[0]["features"].requires_grad
    torch.testing.assert_close(SEEN[0]["features"], observations[:, 0] @ encoder.weight.T + encoder.bias)


@pytest.mark.parametrize(("preset", "given"), [("ppo", {"algo.epochs": 1}), ("a2c", {"algo.vtrace": True})])
def test_a_policy_loss_gets_the_features_of_its_minibatch(tmp_path, preset, given):
    given = given | SMALL_IMAGES | {"env.count": 2, "algo.rollout_steps": 8}
    train(tmp_path, "tests.toys:Catch", preset, given, loss=f"{HERE}:against_a_second_pass", steps=32)
    assert SEEN == [True, True]


def test_soft_updates_average_the_online_network_into_the_target():
    context = q_context({"algo.target_tau": 0.25, "algo.target_every_updates": 2, "algo.lr": 0.1})
    expected = export_weights(context.network)
    for index in range(5):
        q_update(context, index)
        if index % 2:
            expected = {
                name: 0.75 * expected[name] + 0.25 * now for name, now in export_weights(context.network).items()
            }
    for name, target in context.state_dict()["target"].items():
        np.testing.assert_allclose(target, expected[name], atol=1e-6)


def test_ppo_stops_a_round_at_the_first_minibatch_beyond_its_target_kl(tmp_path):
    def updates(name, given):
        return train(tmp_path / name, "CartPole-v1", None, PPO | given, loss=f"{HERE}:noting_kl", steps=32).updates

    assert updates("free", {}) == 12
    free = np.array(SEEN)
    highest = free[:7].argmax()
    assert highest > 1
    assert updates("limited", {"algo.target_kl": 0.99 * free[highest] / 1.5}) == highest
    assert updates("loose", {"algo.target_kl": 1.01 * free.max() / 1.5}) == 12
    assert updates("tight", {"algo.target_kl": 1e-30}) == 1


@pytest.mark.parametrize("preset", RUNS)
def test_all_of_them_together_are_stored_and_resume_exactly(tmp_path, preset):
    for name, steps in (("resumed", 128), ("whole", 256)):
        whole = train(tmp_path / name, "CartPole-v1", preset, RUNS[preset], steps=steps)
    assert resume(tmp_path / "resumed", steps=256).weights_sha256 == whole.weights_sha256
    assert Model.load(whole.run_dir).weights.arrays["encoder.weight"].shape == (6, 4)
    assert joyride.load(whole.run_dir / "final.safetensors", allow_import=True).act(np.zeros(4)) in (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("preset", RUNS)
def test_remote_actors_and_a_second_learner_learn_the_same(tmp_path, preset):
    def run(name, **layout):
        result = train(tmp_path / name, "CartPole-v1", preset, RUNS[preset], steps=128, **layout)
        state = RunFolder(result.run_dir).checkpoints().newest().state()
        return result, state["training"]["learner"]["modules"]["custom_loss"]

    (alone, head), (remote, _), (two, shared_head) = run("0"), run("1", actors=2), run("2", actors=1, learners=2)
    assert remote.weights_sha256 == alone.weights_sha256
    assert two.updates == alone.updates < 48
    np.testing.assert_allclose(shared_head["head.weight"], head["head.weight"], atol=1e-5)


def test_a_table_in_a_grid_is_one_value(tmp_path):
    grid = plan.read_grid(["algo.loss_kwargs={a=1,b=2},{a=3,b=4},{b=5},{}"])
    runs = plan.plan(["CartPole-v1"], [], grid, [0], tmp_path, [], {"algo.custom_loss": f"{HERE}:Decoder"}, {})
    assert [run.config.algo.loss_kwargs for run in runs] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}, {"b": 5}, {}]


def test_the_auxiliary_head_example_learns_only_with_a_weight(tmp_path):
    def last_error(weight):
        given = PPO | SMALL_IMAGES | {"algo.loss_kwargs": {"weight": weight, "side": 2}, "algo.lr": 1e-3}
        loss = "examples.auxiliary_head:Reconstruction"
        train(tmp_path / str(weight), "examples.chase:Chase", "ppo", given, loss=loss, steps=96)
        return lines(tmp_path / str(weight) / "metrics.jsonl")[-1]["reconstruction_error"]

    assert last_error(1) < last_error(0) / 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"net.encoder_kwargs.width": 3}, "applies only to a custom net.encoder"),
        ({"algo.loss_kwargs.weight": 3}, "applies only with algo.custom_loss"),
        (EVERYTHING | {"net.encoder_kwargs.widht": 3}, "net.encoder_kwargs.widht: .* did you mean 'width'"),
        (EVERYTHING | {"algo.loss_kwargs.wieght": 3}, "algo.loss_kwargs.wieght: .* did you mean 'weight'"),
        ({"algo.custom_loss": f"{HERE}:Lazy"}, "give its constructor the argument feature_size"),
        ({"algo.target_tau": 0}, "algo.target_tau = 0: should be greater than 0"),
        ({"algo.target_kl": 0.1}, "applies only to PPO"),
    ],
)
def test_what_cannot_work_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        q_context(given)
