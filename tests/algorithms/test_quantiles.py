"""QR-DQN, IQN and Munchausen."""

import math
from statistics import NormalDist, fmean

import gymnasium
import numpy as np
import pytest
import torch

import joyride
from joyride.algorithms.q_network import Levels
from joyride.algorithms.value_losses import quantile_loss, soft_policy
from joyride.core.protocols import PolicyContext, Progress, TimeStep, TransitionBatch
from joyride.core.spaces import Spaces
from joyride.networks.weights import load_weights
from joyride.runtime.roles import build_agent, build_network
from joyride.storage.model_file import Model
from tests.making import config_for, q_learner, train

SPACES, ROWS = Spaces((4,), 1, 3), 12
MUNCHAUSEN = {"algo.munchausen": True, "algo.munchausen_temperature": 0.2, "algo.munchausen_clip": 0.25}
SIZES = {
    "dqn": {},
    "qr-dqn": {"algo.quantiles": 5, "algo.kappa": 2},
    "iqn": {"algo.quantiles": 5, "algo.target_quantiles": 4, "algo.policy_quantiles": 3, "algo.kappa": 2},
}


@pytest.mark.parametrize(("kappa", "distances"), [(1, (0.125, 2.5, 1, 0.5)), (0, (0.5, 3, 1.5, 1))])
def test_the_quantile_loss_on_worked_numbers(kappa, distances):
    # At level 1/4 the errors are 0.5 and 3, and at 3/4 they are -1.5 and 1.
    expected = np.dot([1 / 4, 1 / 4, 1 / 4, 3 / 4], distances) / 2
    loss, error = quantile_loss(torch.tensor([[0.0, 2]]), torch.tensor([[0.25, 0.75]]), torch.tensor([[0.5, 3]]), kappa)
    assert (loss.item(), error.item()) == (expected, 1.5)


def test_the_soft_policy_stays_finite_at_any_temperature():
    policy, log_policy = soft_policy(torch.tensor([[1e4, 9999, -1e9]]), 1e-35)
    assert (policy.tolist(), log_policy[0, :2].tolist()) == ([[1, 0, 0]], [0, -1])
    assert log_policy.isfinite().all()


def slow_policy(q_values, allowed, temperature):
    total = sum(math.exp(q_values[a] / temperature) for a in allowed)
    return {a: math.exp(q_values[a] / temperature) / total for a in allowed}


def slow_huber(error, kappa):
    return error**2 / 2 if abs(error) <= kappa else kappa * (abs(error) - kappa / 2)


@pytest.mark.parametrize("switch", [{}, {"algo.double": True}, MUNCHAUSEN], ids=["plain", "double", "munchausen"])
@pytest.mark.parametrize("name", SIZES)
def test_the_losses_agree_with_a_slow_oracle(name, switch):
    config = config_for("CartPole-v1", name, SIZES[name] | switch | {"net.hidden": 16, "algo.dueling": True})
    online, target = (build_network(config.model_copy(update={"seed": seed}), SPACES) for seed in (0, 1))
    rng = np.random.default_rng(0)
    actions, returns, discounts = rng.integers(3, size=ROWS), rng.normal(0, 3, ROWS), rng.choice([0, 0.81, 0.9], ROWS)
    masks = (rng.random((2, ROWS, 3)) < 0.6) | np.eye(3, dtype=bool)[actions]
    before, after = (
        {"vector": torch.tensor(rng.normal(0, 5, (ROWS, 1, 4))).float(), "action_mask": torch.tensor(mask)}
        for mask in masks
    )
    levels = Levels(*(torch.tensor(rng.random((ROWS, n), np.float32)) for n in (5, 4, 3) if name == "iqn"))
    columns = torch.tensor(actions), torch.tensor(returns).float(), torch.tensor(discounts).float()
    batch = TransitionBatch(before, *columns, after, torch.ones(ROWS))
    terms = config.algo.terms(q_learner(online, target, levels), batch, [before], [after])

    def values(network, observation, at, row):
        """For each action, a list. IQN is asked about one row and one level at a time."""
        one = {"vector": observation["vector"][row : row + 1]}
        if at is None:
            return network(one).reshape(3, -1).tolist()
        return torch.cat([network(one, level.view(1, 1))[0] for level in at[row]], 1).tolist()

    for row in range(ROWS):
        allowed, next_allowed = (np.flatnonzero(mask[row]) for mask in masks)
        chooser = online if "algo.double" in switch else target
        next_q = [fmean(each) for each in values(chooser, after, levels.policy, row)]
        following, reward = values(target, after, levels.target, row), returns[row]
        samples = following[max(next_allowed, key=next_q.__getitem__)]
        if switch is MUNCHAUSEN:
            policy = slow_policy([fmean(each) for each in values(target, before, levels.policy, row)], allowed, 0.2)
            reward += 0.9 * max(0.2 * math.log(policy[actions[row]]), -0.25)
            policy = slow_policy(next_q, next_allowed, 0.2)
            samples = [
                sum(p * (following[a][j] - 0.2 * math.log(p)) for a, p in policy.items()) for j in range(len(samples))
            ]
        loss, sizes = 0, []
        for i, predicted in enumerate(values(online, before, levels.prediction, row)[actions[row]]):
            level = levels.prediction[row, i].item() if name == "iqn" else (i + 0.5) / 5
            for sample in samples:
                error = reward + discounts[row] * sample - predicted
                loss += (
                    error**2 if name == "dqn" else abs(level - (error < 0)) * slow_huber(error, 2) / 2 / len(samples)
                )
                sizes.append(abs(error))
        got = terms["loss"][row].item(), terms["td_error"][row].item()
        assert got == pytest.approx((loss, fmean(sizes)), rel=1e-4, abs=1e-4)

    terms["loss"].sum().backward()
    assert all(parameter.grad is None for parameter in target.parameters())
    assert all(parameter.grad is not None for parameter in online.parameters())


@pytest.mark.parametrize(
    ("preset", "given", "message"),
    [
        ("rainbow", {"algo.munchausen": True}, "algo.munchausen .* only with algo.distributional off"),
        ("btr", {"algo.double": True}, "algo.double .* only with algo.munchausen off"),
        ("iqn", {"algo.munchausen_alpha": 0.5}, "only with algo.munchausen on"),
        ("qr-dqn", {"algo.cosines": 8}, "only to IQN"),
        ("iqn", {"algo.custom_loss": "examples.munchausen:munchausen"}, "whose loss can be replaced"),
    ],
)
def test_settings_without_an_effect_are_refused(preset, given, message):
    with pytest.raises(joyride.InputError, match=message):
        config_for("CartPole-v1", preset, given)


def test_iqn_acts_on_levels_from_the_policys_generator_and_its_outputs_draw_none():
    config = config_for("CartPole-v1", "iqn", {"algo.policy_quantiles": 1, "algo.epsilon": 0, "net.hidden": 16})
    network = build_network(config, SPACES)
    step = TimeStep({"vector": torch.full((64, 1, 4), 9.0)}, torch.ones(64, dtype=torch.bool), None, None)

    def policy(seed):
        return config.algo.policy(network, PolicyContext(SPACES, np.random.default_rng(seed), range(64), 64, None))

    first, again, other = (policy(seed).act(step, {}, Progress(0, 1)).actions.tolist() for seed in (0, 0, 1))
    assert first == again != other
    at_median = network(step.observation, torch.full((64, 1), 0.5))[:, :, 0]
    torch.testing.assert_close(policy(0).outputs(step, {})[0]["q_values"], at_median)


TINY = {"env.count": 2, "env.group_size": 2, "algo.rollout_steps": 8, "algo.minibatch_size": 8, "net.hidden": 16}
TINY |= {"algo.steps_per_update": 8, "replay.capacity": 100, "replay.warmup_steps": 16}


@pytest.mark.parametrize(
    ("preset", "env", "given"),
    [
        ("btr", "tests.toys:QuickCatch", {"env.size": 10, "env.stack": 1, "net.encoder": "resnet"}),
        pytest.param("iqn", "CartPole-v1", {}, marks=pytest.mark.slow),
        ("qr-dqn", "CartPole-v1", {}),
    ],
)
def test_onnx_gives_what_the_loaded_policy_does(tmp_path, preset, env, given):
    onnxruntime = pytest.importorskip("onnxruntime")
    from joyride.models.export import export_onnx

    resnet = {"net.resnet_channels": 4, "net.resnet_pool": 3} if preset == "btr" else {}
    train(tmp_path, env, preset, TINY | given | resnet, steps=48)
    export_onnx(model := Model.load(tmp_path / "final.safetensors"), tmp_path / "model.onnx")
    rng = np.random.default_rng(0)
    name, part, inputs = ("vector", "vector", rng.normal(size=(5, 4)).astype(np.float32))
    if resnet:
        name, part, inputs = "picture", "image", rng.integers(256, size=(5, *model.spaces.image_shape), dtype=np.uint8)
    actions, q_values = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {name: inputs})
    expected = network_of(model)({part: torch.tensor(inputs[:, None])}).mean(2).detach()
    np.testing.assert_allclose(q_values, expected, atol=1e-5)
    assert actions.tolist() == expected.argmax(1).tolist()
    if not resnet:
        assert [joyride.load(tmp_path).act(each, greedy=True) for each in inputs] == actions.tolist()


def network_of(model):
    load_weights(agent := build_agent(model.config, model.spaces), model.weights.arrays)
    return agent.network


class Lottery(gymnasium.Env):
    """The first step pays N(0, 3²). In the last, action 0 pays an exponential of mean 2, and 1 pays N(5, 4²)."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_second = False
        return np.float32([0]), {}

    def step(self, action):
        rng, over, self.is_second = self.np_random, self.is_second, True
        reward = rng.normal(0, 3) if not over else rng.normal(5, 4) if action else rng.exponential(2)
        return np.float32([1]), reward, over, False, {}


def quantile_errors(folder, name, seed):
    """The largest error between the levels 0.1 and 0.9, in standard deviations, of each state and action."""
    given = {"algo.gamma": 0.9, "algo.epsilon": 1, "algo.kappa": 0, "algo.quantiles": 32, "net.hidden": 64}
    given |= {"algo.lr": {"start": 5e-3, "end": 0}, "algo.minibatch_size": 64, "algo.steps_per_update": 8}
    given |= {"algo.target_every_steps": 500, "replay.capacity": 24_000, "replay.warmup_steps": 2000}
    given |= {"algo.target_quantiles": 16} if name == "iqn" else {}
    train(folder, "tests.algorithms.test_quantiles:Lottery", name, given, steps=24_000, seed=seed)
    learned = network_of(Model.load(folder / "final.safetensors"))({"vector": torch.tensor([[[0.0]], [[1.0]]])})
    start, risky = NormalDist(0.9 * 5, math.hypot(3, 0.9 * 4)), NormalDist(5, 4)
    truth = [(start.inv_cdf, start.stdev)] * 2 + [(lambda level: -2 * math.log(1 - level), 2), (risky.inv_cdf, 4)]
    return [
        max(abs(quantiles[i] - exact((i + 0.5) / 32)) / std for i in range(3, 29))
        for quantiles, (exact, std) in zip(learned.flatten(0, 1).tolist(), truth, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qr-dqn", "iqn"])
def test_the_learned_quantiles_match_a_known_distribution(tmp_path, name):
    assert max(quantile_errors(tmp_path, name, 0)) < 0.15


CATCH = {"env.count": 8, "env.group_size": 8, "algo.rollout_steps": 8, "algo.minibatch_size": 32, "net.hidden": 64}
CATCH |= {"algo.lr": 1e-3, "algo.steps_per_update": 8, "algo.epsilon": {"start": 1, "end": 0.05, "over_steps": 3000}}
CATCH |= {"replay.capacity": 10_000, "replay.warmup_steps": 500, "algo.target_every_updates": 50}
SMALL_BTR = {"env.observation": "image", "env.size": 20, "env.stack": 1, "net.resnet_channels": [8, 16, 16]}
SMALL_BTR |= {"net.resnet_pool": 2}


def catch_score(folder, preset, seed):
    given = SMALL_BTR if preset == "btr" else {"algo.munchausen": True}
    train(folder, "tests.toys:Catch", preset, CATCH | given, steps=16_000 if preset == "btr" else 8000, seed=seed)
    return joyride.evaluate(folder, episodes=100)["mean"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["dqn", "qr-dqn", "btr"])
def test_munchausen_learns_catch(tmp_path, preset):
    assert catch_score(tmp_path, preset, 0) > 0.8
