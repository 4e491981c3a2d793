"""`Policy.network`, what goes into it, and saving it."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import joyride
from examples import cloning
from joyride import InputError
from joyride.storage.model_file import Model
from tests.making import lines, train
from tests.processes import ROOT
from tests.toys import Catch

CATCH = "tests.toys:Catch"
IMAGES = {"env.size": 20, "env.stack": 2, "net.encoder": "small", "net.hidden": 16, "net.normalize_pixels": True}
VECTORS = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"eval.every_steps": 512, "eval.episodes": 2}
    return train(tmp_path_factory.mktemp("run"), "CartPole-v1", None, settings, steps=1536)


def outputs(policy, observations, name="log_probs"):
    policy.reset()
    policy.act_batch(observations)
    return policy.outputs()[name]


def screens(count=6):
    return np.random.default_rng(0).integers(2, size=(count, *Catch.observation_space.shape), dtype=np.uint8) * 255


def description(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["joyride"])


def prune_everywhere(network):
    layers = [(layer, "weight") for layer in network.modules() if type(layer) in (nn.Linear, nn.Conv2d)]
    for layer in layers:
        prune.l1_unstructured(*layer, amount=0.3)
    with torch.no_grad():  # as an optimiser would
        for layer, _ in layers:
            layer.weight_orig *= 1.5


def average_in_place(network):
    other = joyride.new_policy(CATCH, "ppo", settings=IMAGES, seed=1).network.state_dict()
    for name, tensor in network.state_dict().items():
        tensor.lerp_(other[name], 0.5)


EDITS = {
    "prune": prune_everywhere,
    "average": average_in_place,
    "load": lambda network: network.load_state_dict({k: 2 * v for k, v in network.state_dict().items()}),
    "statistics": lambda network: network.inputs.variance.data.mul_(9),
    "parametrise": lambda network: parametrizations.spectral_norm(network.hidden[0]).eval(),
}


@pytest.mark.parametrize(("edit", "encoder"), [*((edit, "small") for edit in EDITS), ("prune", "resnet")])
def test_acting_and_a_saved_file_follow_an_edit(tmp_path, edit, encoder):
    policy = joyride.new_policy(CATCH, "ppo", settings=IMAGES | {"net.encoder": encoder})
    before = outputs(policy, screens(), "value")
    network = policy.network
    np.testing.assert_allclose(outputs(policy, screens(), "value"), before, atol=1e-5)
    EDITS[edit](network)
    policy.save(tmp_path / "edited.safetensors")
    after = outputs(policy, screens(), "value")
    assert np.abs(after - before).max() > 0.01
    saved = joyride.load(tmp_path / "edited.safetensors")
    np.testing.assert_allclose(outputs(saved, screens(), "value"), after, atol=1e-4, rtol=1e-4)


def normed_encoder(shape):
    layers = nn.Linear(shape[0], 6), nn.Linear(6, 6), nn.Linear(6, 6)
    parametrizations.spectral_norm(layers[0])
    parametrizations.weight_norm(layers[1])
    prune.random_unstructured(layers[2], "weight", amount=0.5)
    return nn.Sequential(*layers)


def test_an_encoder_that_is_made_with_parametrisations_keeps_them(tmp_path):
    policy = joyride.new_policy("CartPole-v1", encoder=normed_encoder)
    before = outputs(policy, VECTORS, "value")
    prune.l1_unstructured(policy.network.encoder[0], "bias", amount=0.5)
    parametrizations.weight_norm(policy.network.encoder[1], "bias")
    policy.save(tmp_path / "edited.safetensors")
    after = outputs(policy, VECTORS, "value")
    assert np.abs(after - before).max() > 0.01
    saved = joyride.load(tmp_path / "edited.safetensors", allow_import=True)
    np.testing.assert_allclose(outputs(saved, VECTORS, "value"), after, atol=1e-5)


def test_hooks_see_what_a_layer_gave_and_can_change_it_in_the_middle_of_an_episode():
    policy, seen = joyride.new_policy(CATCH, "ppo", settings=IMAGES), []
    for _ in range(60):  # after which it acts by a graph
        policy.act(screens()[0])
    policy.network.encoder[0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
    policy.network.policy_head.register_forward_hook(lambda layer, inputs, output: output + torch.tensor([0, 0, 99]))
    assert [policy.act(screen, greedy=row % 2) for row, screen in enumerate(screens())] == [2] * 6
    assert seen[0].min() < 0

    policy.network.encoder[2].register_full_backward_hook(lambda layer, _, gradients: seen.append(gradients[0]))
    image = policy.inputs(screens(), first=[True] * 6)["image"].float().requires_grad_()
    (saliency,) = torch.autograd.grad(policy.network({"image": image})[1].sum(), image, create_graph=True)
    assert seen[-1].any()
    assert torch.autograd.grad(saliency.square().sum(), policy.network.encoder[0].weight)[0].any()


@pytest.mark.parametrize("settings", [{"env.stack": 3}, {"net.recurrent": "lstm"}])
def test_the_inputs_of_several_episodes_give_what_acting_through_them_does(settings):
    policy, expected = joyride.new_policy("CartPole-v1", settings=settings), []
    first = np.arange(8) % 5 == 0
    for observation, starts in zip(VECTORS, first, strict=True):
        policy.act_batch([observation], first=[starts])
        expected.append(policy.outputs()["value"][0])
    np.testing.assert_allclose(policy.network(policy.inputs(VECTORS, first=first))[1].detach(), expected, atol=1e-5)
    with pytest.raises(InputError, match="needs the argument first"):
        policy.inputs(VECTORS)


def test_recorded_atari_frames_are_stacked_and_ready_stacks_are_kept():
    policy = joyride.new_policy("pong", "ppo-fast")
    frames = np.arange(5, dtype=np.uint8).repeat(42 * 42).reshape(5, 1, 42, 42)
    stacks = policy.inputs(frames, first=[1, 0, 0, 1, 0])["image"][:, :, 0]
    assert stacks[:, :, 0, 0].tolist() == [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 2], [3, 3, 3, 3], [3, 3, 3, 4]]
    assert torch.equal(policy.inputs(stacks.numpy())["image"][:, :, 0], stacks)


def test_statistics_standardise_the_observations_that_they_were_given():
    policy = joyride.new_policy("CartPole-v1")
    policy.update_statistics(7 + 3 * VECTORS)
    scaled = policy.network.vector_inputs(policy.inputs(7 + 3 * VECTORS)["vector"])[:, 0]
    np.testing.assert_allclose(scaled, (VECTORS - VECTORS.mean(0)) / VECTORS.std(0), atol=1e-4)


def test_a_run_from_a_new_policy_is_the_run_from_scratch(tmp_path, run):
    joyride.new_policy("CartPole-v1").save(tmp_path / "new.safetensors")
    again = train(tmp_path / "run", "CartPole-v1", steps=1536, init_from=tmp_path / "new.safetensors")
    assert again.weights_sha256 == run.weights_sha256


def test_a_model_says_its_step_score_and_versions(run, tmp_path):
    evaluated = {line["agent_steps"]: line["mean"] for line in lines(run.run_dir / "evaluations.jsonl")}
    best, final = (description(run.run_dir / f"{name}.safetensors") for name in ("best", "final"))
    assert (best["score"], best["score_kind"]) == (run.best_eval_score, "evaluation")
    assert final["score"] == (best["score"] if best["agent_steps"] == 1536 else evaluated[1536])
    assert final["versions"]["torch"] == torch.__version__
    assert final["versions"].keys() >= {"joyride", "gymnasium", "ale-py"}
    policy = joyride.load(run.run_dir / "final.safetensors")
    assert (policy.agent_steps, policy.score, policy.versions) == (1536, final["score"], final["versions"])

    unevaluated = train(tmp_path, "CartPole-v1", steps=512)
    final = description(tmp_path / "final.safetensors")
    assert (final["score"], final["score_kind"]) == (unevaluated.score_last20, "training")


def test_only_unchanged_weights_keep_their_score(run, tmp_path):
    policy = joyride.load(run.run_dir)
    bias = policy.network.policy_head.bias
    policy.save(tmp_path / "same.safetensors")
    assert joyride.load(tmp_path / "same.safetensors").score == policy.score == run.best_eval_score
    bias.data[0] = 99
    policy.save(tmp_path / "left.safetensors")
    assert joyride.load(tmp_path / "left.safetensors").score is policy.score is None
    assert joyride.evaluate(tmp_path / "left.safetensors", episodes=2)["mean"] < 12


def test_a_released_model_is_saved_in_todays_form(tmp_path):
    released = ROOT / "tests/runtime/released/format-1/a2c-cartpole"
    policy = joyride.load(released)
    policy.save(tmp_path / "copy.safetensors")
    assert (policy.score, policy.versions) == (None, {})
    assert description(tmp_path / "copy.safetensors")["agent_steps"] == policy.agent_steps > 0
    assert Model.load(tmp_path / "copy.safetensors").weights.sha256() == Model.load(released).weights.sha256()


def test_saving_spares_a_runs_files_and_refuses_what_would_not_load(run, tmp_path):
    policy = joyride.load(run.run_dir)
    (tmp_path / "link").symlink_to(run.run_dir)
    for path in (tmp_path / "link/best.safetensors", *run.run_dir.rglob("*.safetensors")):
        with pytest.raises(InputError, match="belongs to a run"):
            policy.save(path)
    with pytest.raises(InputError, match=r"ends in \.safetensors"):
        policy.save(run.run_dir / "config.toml")
    policy.network.policy_head = nn.Linear(64, 5)
    with pytest.raises(InputError, match=r"(?s)have changed.*policy_head"):
        policy.save(tmp_path / "wider.safetensors")
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


def test_a_file_edited_by_other_means_is_told_the_way_on(run, tmp_path):
    original, edited = run.run_dir / "final.safetensors", tmp_path / "edited.safetensors"
    tensors = safetensors.torch.load_file(original) | {"policy_head.bias": torch.tensor([0.0, 99])}
    safetensors.torch.save_file(tensors, edited, {"joyride": json.dumps(description(original))})
    with pytest.raises(InputError, match=r"checksum.*load_state_dict.*policy\.save"):
        joyride.load(edited)
    policy = joyride.load(original)
    policy.network.load_state_dict(safetensors.torch.load_file(edited), strict=False)
    policy.save(edited)
    assert joyride.load(edited).act_batch(VECTORS).all()


@pytest.mark.slow
def test_a_clone_plays_like_its_teacher_and_fine_tuning_starts_from_it(tmp_path):
    teacher = joyride.new_policy("CartPole-v1", settings={"net.hidden": []})
    teacher.network.policy_head.weight.data[1] = torch.tensor([0, 10, 300, 100])
    teacher.save(tmp_path / "teacher.safetensors")
    assert joyride.record(tmp_path / "teacher.safetensors", tmp_path / "pole-v0", episodes=4)["mean"] > 450

    model = tmp_path / "clone.safetensors"
    cloning.clone("CartPole-v1", tmp_path / "pole-v0", updates=500).save(model)
    assert joyride.evaluate(model, episodes=4)["mean"] > 400
    tuned = cloning.fine_tune("CartPole-v1", model, tmp_path, steps=5000, actors=0, quiet=True)
    assert joyride.evaluate(tuned.run_dir, episodes=4)["mean"] > 300  # about 100 from scratch
