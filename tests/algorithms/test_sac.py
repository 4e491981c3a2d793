"""SAC's three losses, against the paper's equations with torch's own distributions."""

import copy

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import joyride
from joyride.core.protocols import Progress
from joyride.core.spaces import Spaces
from joyride.models.export import export_onnx
from joyride.runtime.roles import build_learner
from joyride.storage.model_file import Model
from tests.making import config_for, train

SGD = {"algo.optimizer": "sgd", "algo.lr": 0.1, "net.hidden": 8, "layout.device": "cpu", "net.kernels": False}


def stepped(loss, weights):
    gradients = torch.autograd.grad(loss, list(weights.values()), retain_graph=True)
    return {name: (weights[name] - 0.1 * step).detach().numpy() for name, step in zip(weights, gradients, strict=True)}


@pytest.mark.parametrize("learns", [True, False])
def test_an_update_is_a_step_on_each_of_the_three_losses_and_moves_the_target(learns):
    given = SGD | {"algo.temperature": 0.3, "algo.target_tau": 0.25, "algo.learn_temperature": learns}
    context = build_learner(config_for("Pendulum-v1", "sac", given), Spaces((3,), 1, 2, continuous=True)).context
    torch.manual_seed(0)
    before, after, actions = torch.randn(5, 1, 3), torch.randn(5, 1, 3), torch.rand(5, 2) * 2 - 1
    rewards, discounts, weights = torch.randn(5), torch.tensor([0.9, 0, 0.9, 0.9, 0]), torch.rand(5)
    batch = joyride.TransitionBatch({"vector": before}, actions, rewards, discounts, {"vector": after}, weights)
    context.update(batch, Progress(0, 1, index=0), lambda: context.parallel.rows(5))  # so that the target differs
    old = copy.deepcopy(context.state_dict())
    noise = torch.randn(5, 2, 2)
    context.draw = lambda _: noise
    priorities = context.update(batch, Progress(0, 1, index=1), lambda: context.parallel.rows(5))
    new = context.state_dict()

    actor, critics, target, temperature = (
        {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in arrays.items()}
        for arrays in (
            old["network"],
            old["modules"]["critics"],
            *old["module_targets"].values(),
            old["modules"]["temperature"],
        )
    )

    def linear(of, name, inputs):
        return inputs.double() @ of[f"{name}.weight"].T + of[f"{name}.bias"]

    def sampled(states, noise):
        features = linear(actor, "hidden.0", states[:, 0]).relu()
        normal = Normal(linear(actor, "mean_head", features), linear(actor, "log_std_head", features).exp())
        actions = (normal.mean + normal.stddev * noise).tanh()
        return actions, TransformedDistribution(normal, TanhTransform()).log_prob(actions).sum(1)

    def q_values(of, states, actions):
        inputs = torch.cat([states[:, 0], actions], 1)
        return [linear(of, f"{i}.value_head", linear(of, f"{i}.layers.0", inputs).relu())[:, 0] for i in range(2)]

    alpha, (next_actions, next_log_probs) = temperature["log"].exp().item(), sampled(after, noise[:, 0])
    goal = (rewards + discounts * (torch.min(*q_values(target, after, next_actions)) - alpha * next_log_probs)).detach()
    errors = [goal - q for q in q_values(critics, before, actions)]
    new_actions, log_probs = sampled(before, noise[:, 1])
    expected = stepped(sum((weights * error**2 / 2).mean() for error in errors), critics)
    for ours, theirs in [
        (new["modules"]["critics"], expected),
        (
            new["network"],
            stepped((alpha * log_probs - torch.min(*q_values(critics, before, new_actions))).mean(), actor),
        ),
        (new["modules"]["temperature"], stepped(-learns * temperature["log"][0] * (log_probs - 2).mean(), temperature)),
        (new["module_targets"]["critics"], {k: 0.75 * target[k].detach().numpy() + 0.25 * expected[k] for k in target}),
    ]:
        assert ours.keys() == theirs.keys()
        assert all(np.allclose(ours[name], theirs[name], atol=1e-6) for name in ours)
    assert priorities.tolist() == pytest.approx(((errors[0].abs() + errors[1].abs()) / 2).tolist(), abs=1e-5)


def test_discrete_actions_are_refused():
    with pytest.raises(joyride.InputError, match="SAC needs Box actions, but CartPole-v1 has discrete ones"):
        config_for("CartPole-v1", "sac")


def test_a_std_that_would_be_ignored_is_refused():
    with pytest.raises(joyride.InputError, match="do not choose their own std"):
        config_for("Pendulum-v1", "sac", {"net.std_start": 0.1})


def test_bfloat16_reaches_the_critics_and_their_targets():
    config = config_for("Pendulum-v1", "sac", SGD | {"learner.bfloat16": True})
    context, types = build_learner(config, Spaces((3,), 1, 1, continuous=True)).context, []
    for critics in (context.kept["critics"], context._targets["critics"]):
        critics[0].value_head.register_forward_hook(lambda _, __, output: types.append(output.dtype))
    seen, ones = {"vector": torch.ones(1, 1, 3)}, torch.ones(1)
    context.update(
        joyride.TransitionBatch(seen, ones[None], ones, ones, seen, ones),
        Progress(0, 1),
        lambda: context.parallel.rows(1),
    )
    assert types == [torch.bfloat16] * 3


def test_a_model_holds_only_the_actor_and_exports_actions_within_the_bounds(tmp_path):
    given = {"net.hidden": 8, "replay.warmup_steps": 32, "algo.random_steps": 32, "algo.steps_per_update": 8}
    assert train(tmp_path / "run", "Pendulum-v1", "sac", given, steps=96).updates == 8
    model, policy = Model.load(tmp_path / "run"), joyride.load(tmp_path / "run")
    assert {name.partition(".")[0] for name in model.weights.arrays} == {"hidden", "mean_head", "log_std_head"}
    assert joyride.play(tmp_path / "run", tmp_path / "episode.gif", explain=True, max_steps=3).stat().st_size
    export_onnx(model, tmp_path / "policy.onnx")
    observations = np.random.default_rng(0).normal(0, 9, (20, 3)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"vector": observations})
    assert actions == pytest.approx(policy.act_batch(observations), abs=1e-5)
    assert actions == pytest.approx(2 * np.tanh(policy.outputs()["pre_tanh_mean"]), abs=1e-5)
    assert all(action in gymnasium.make("Pendulum-v1").action_space for action in actions)
