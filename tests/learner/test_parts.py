"""Resets, learning rates of their own, and `net.freeze`."""

import pytest
import torch
from torch import nn

import joyride
from joyride import InputError
from joyride.core import codec
from joyride.core.algorithm import TORCH_OPTIMIZERS
from joyride.core.protocols import Progress
from joyride.core.spaces import Spaces
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_learner
from joyride.storage.model_file import Model
from tests.making import config_for, spaces_of, train

SPACES = Spaces((4,), 1, 2)
INPUTS = torch.randn(8, 1, 4, generator=torch.Generator().manual_seed(0))
OPTIMIZERS = [{"algo.optimizer": name} for name in ("adam", "radam", "rmsprop", "muon", *TORCH_OPTIMIZERS)]
OPTIMIZERS += [
    {"algo.optimizer": "sgd", "algo.optimizer_kwargs": {"momentum": 0.9, "dampening": 0.5}},
    {"algo.optimizer": "RMSprop", "algo.optimizer_kwargs": {"momentum": 0.9, "centered": True}},
    {"algo.optimizer": "adagrad", "algo.optimizer_kwargs": {"initial_accumulator_value": 0.5}},
    {"algo.optimizer": "tests.plugins:GroupStateSGD"},
]


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factors = nn.Parameter(3 + torch.rand(2))


class Regression(joyride.Algorithm):
    """Its update is whatever a test gives it in the batch's place."""

    default_preset = "ppo-vector"
    scale_lr: float | None = None
    head_lr: joyride.Schedule | None = None

    def experience(self):
        return joyride.RolloutSpec()

    def network(self, net, spaces):
        network = joyride.Torso(net, spaces)
        network.head = nn.Linear(network.width, 2)
        return network

    def policy(self, network, context):
        return joyride.EpsilonGreedy(network, lambda at: 1.0, context)

    def learner(self, network, context):
        context.keep("scale", Scale(), lr=self.scale_lr)
        if self.head_lr:
            context.set_lr(network.head, self.head_lr)
        return lambda work, at: work()


def context_for(given=None):
    settings = {"algo.name": f"{__name__}:Regression", "net.hidden": [6, 6], "algo.lr": 0.01, "algo.max_grad_norm": 0}
    return build_learner(config_for("CartPole-v1", None, settings | (given or {})), SPACES).context


def step(context, times=1, agent_steps=0):
    network = context.network

    def loss():
        return {"loss": (network.head(network(INPUTS)) * context.kept["scale"].factors - 1).square()}

    for _ in range(times):
        context.update(lambda: context.step(loss), Progress(agent_steps, 100), lambda: context.parallel.rows(8))


def parameters(context):
    named = [*context.network.named_parameters(), *context.kept["scale"].named_parameters("scale")]
    return {name: parameter.detach().clone() for name, parameter in named}


def changed(before, after):
    return {name.rpartition(".")[0] for name in before if not (before[name] == after[name]).all()}


@pytest.mark.parametrize("given", OPTIMIZERS, ids=lambda given: given["algo.optimizer"])
def test_after_a_full_reset_the_steps_are_those_of_a_new_optimiser(given):
    used, new = context_for(given), context_for(given)
    step(used, 7)
    used.reset(used.network, "scale")
    new.network.load_state_dict(used.network.state_dict())
    new.kept["scale"].load_state_dict(used.kept["scale"].state_dict())
    step(used, 7), step(new, 7)
    assert not changed(parameters(used), parameters(new))


def test_a_reset_leaves_the_other_parts_and_their_optimiser_state():
    context = context_for()
    step(context, 3)
    before = parameters(context)
    context.reset("hidden.2", context.network.head)
    assert changed(before, parameters(context)) == {"hidden.2", "head"}
    steps = {name: state["step"] for name, state in context.state_dict()["optimizer"].items()}
    assert (steps["hidden.0.bias"], steps["scale.factors"], steps["hidden.2.bias"], steps["head.bias"]) == (3, 3, 0, 0)


def test_fresh_values_are_drawn_as_the_first_were_and_follow_from_the_seed_and_the_update():
    context, resumed, other = context_for(), context_for(), context_for({"seed": 1})
    first = parameters(context)
    step(context, 2), step(other, 2)
    resumed.load_state_dict(codec.decode(codec.encode(context.state_dict())))
    trained = parameters(context)
    context.reset("hidden", "scale"), other.reset("hidden", "scale"), resumed.reset("hidden", "scale", share=0.25)
    fresh = parameters(context)

    weight = fresh["hidden.2.weight"]
    torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(6))  # net.init is orthogonal
    assert not fresh["hidden.2.bias"].any()
    assert ((fresh["scale.factors"] >= 3) & (fresh["scale.factors"] < 4)).all()
    assert changed(first, fresh) == changed(parameters(other), fresh) == {"hidden.0", "hidden.2", "head", "scale"}
    torch.testing.assert_close(parameters(resumed), {name: 0.75 * trained[name] + 0.25 * fresh[name] for name in fresh})
    step(context)
    context.reset("hidden")
    assert not torch.equal(parameters(context)["hidden.2.weight"], weight)


@pytest.mark.parametrize(
    ("parts", "share", "message"),
    [
        (["hiden"], 1, "no weights lie under 'hiden'. Choose from hidden, head, scale"),
        ([nn.Linear(1, 1)], 1, "this Linear is none"),
        (["hidden.0"], 1, "'hidden.0' has no parameter that is trained"),
        ([], 2, "not between 0 and 1"),
    ],
)
def test_a_reset_that_makes_no_sense_is_refused(parts, share, message):
    with pytest.raises(InputError, match=message):
        context_for({"net.freeze": "hidden.0"}).reset(*parts, share=share)


@pytest.mark.parametrize("name", ["adam", "muon", "rprop"])
def test_each_part_steps_as_if_its_own_rate_were_the_runs(name):
    def moves(given):
        context = context_for({"algo.optimizer": name} | given)
        before = parameters(context)
        step(context, agent_steps=50)
        return {key: value - before[key] for key, value in parameters(context).items()}

    head_lr = {"start": 0, "end": 0.2}
    mixed = moves({"algo.lr": {"start": 0.02, "end": 0}, "algo.scale_lr": 0.5, "algo.head_lr": head_lr})
    for key, lr in {"hidden.0.weight": 0.01, "scale.factors": 0.25, "head.weight": 0.1}.items():
        torch.testing.assert_close(mixed[key], moves({"algo.lr": lr})[key], rtol=1e-3, atol=1e-6)


def test_own_rates_go_on_from_a_checkpoint():
    given = {"algo.scale_lr": 0.5, "algo.head_lr": 0.1}
    context, resumed = context_for(given), context_for(given | {"seed": 1})
    step(context, 2)
    resumed.load_state_dict(codec.decode(codec.encode(context.state_dict())))
    step(context, 2), step(resumed, 2)
    assert not changed(parameters(context), parameters(resumed))


def test_a_frozen_part_gets_no_gradient_decay_or_reset_and_is_not_in_the_norm():
    given = {"algo.optimizer": "adamw", "algo.optimizer_kwargs.weight_decay": 1, "net.freeze": "hidden.0,scale"}
    context = context_for(given)
    before = parameters(context)
    step(context)
    assert context.network.hidden[0].weight.grad is None
    gradients = [
        each.grad.flatten() for each in (*context.network.hidden[2:].parameters(), *context.network.head.parameters())
    ]
    assert context.take_metrics()["grad_norm"] == pytest.approx(torch.cat(gradients).norm().item())
    context.reset()
    assert changed(before, parameters(context)) == {"hidden.2", "head"}


@pytest.mark.parametrize(
    ("freeze", "message"),
    [
        ("encoder", "no weights lie under 'encoder'. Choose from hidden, head, scale, vector_inputs"),
        ("hidden,head", "leaves none of the network to train. Leave out one of hidden, head"),
    ],
)
def test_freezing_nothing_or_all_is_refused(freeze, message):
    with pytest.raises(InputError, match=message):
        context_for({"net.freeze": freeze})


def normed(shape):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.BatchNorm1d(4))


@pytest.mark.parametrize(
    ("freeze", "still"), [("encoder", {"encoder.0", "encoder.1"}), ("vector_inputs", {"vector_inputs"})]
)
def test_statistics_stand_still_only_under_a_frozen_prefix(tmp_path, freeze, still):
    settings = {"net.encoder": f"{__name__}:normed", "net.freeze": freeze, "net.hidden": 8, "algo.epochs": 1}
    settings |= {"env.count": 4, "algo.rollout_steps": 16, "algo.normalize_rewards": False}
    before = export_weights(build_learner(config_for("CartPole-v1", "ppo-vector", settings), SPACES).context.agent)
    train(tmp_path, "CartPole-v1", "ppo-vector", settings, steps=192)
    after = Model.load(tmp_path / "final.safetensors").weights.arrays
    assert {name.rpartition(".")[0] for name in before} - changed(before, after) == still


@pytest.mark.parametrize("preset", ["a2c", "ppo", "dqn", "qr-dqn", "iqn", "r2d2", "pqn", "sac"])
def test_every_algorithm_has_an_encoder_to_freeze(preset):
    env = "Pendulum-v1" if preset == "sac" else "CartPole-v1"
    config = config_for(env, preset, {"net.encoder": f"{__name__}:normed", "net.freeze": "encoder", "net.hidden": 8})
    network = build_learner(config, spaces_of(config)).context.network
    assert all(each.requires_grad != name.startswith("encoder.") for name, each in network.named_parameters())
