"""Every algorithm on the simulated GPU, against the CPU's plain layers."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch

import joyride
from joyride.envs.catalog import look_up
from joyride.storage.model_file import Model
from tests.making import resume, train
from tests.simulated_gpu.cases import CASES, ROUND_STEPS
from tests.simulated_gpu.simulation import simulated_gpu

FIRST_STEPS, ALL_STEPS = 4 * ROUND_STEPS, 7 * ROUND_STEPS


def uncompiled():
    """The simulation compiles nothing, so its reference must not."""
    return mock.patch.object(torch, "compile", lambda function, **_: function)


def weights_in(folder):
    return np.concatenate([array.ravel() for array in Model.load(folder / "final.safetensors").weights.arrays.values()])


def act(folder, env):
    made = look_up(env).factory()
    policy = joyride.load(folder)
    starts = (made.reset(seed=seed) for seed in range(5))
    actions = [policy.act(seen, action_mask=info.get("action_mask"), reward=1) for seen, info in starts]
    return joyride.evaluate(folder, episodes=1)["scores"], np.array(actions).tolist()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_cpus_bits_through_graphs_with_few_waits(tmp_path, case, capsys):
    on_cpu, on_gpu, moved = tmp_path / "cpu", tmp_path / "gpu", tmp_path / "moved"
    settings = case.settings | {"net.kernels": False}  # they round otherwise than torch's layers
    with uncompiled():
        expected = train(on_cpu, case.env, case.preset, settings, steps=ALL_STEPS, device="cpu")
        with simulated_gpu() as gpu:
            first = train(on_gpu, case.env, case.preset, settings, steps=FIRST_STEPS, device="cuda")
        shutil.copytree(on_gpu, moved)
        with simulated_gpu() as later:
            resumed = resume(on_gpu, steps=ALL_STEPS, device="cuda")
        with simulated_gpu() as idle:
            acted = act(on_gpu, case.env)

        assert 1 < first.updates < resumed.updates == expected.updates
        hashes = {resumed.weights_sha256, resume(moved, steps=ALL_STEPS, device="cpu").weights_sha256}
        if case.has_the_cpus_bits:
            assert hashes == {expected.weights_sha256}
        else:
            with simulated_gpu():
                eagerly = settings | {"learner.graphs": False}
                eager = train(tmp_path / "eager", case.env, case.preset, eagerly, steps=ALL_STEPS, device="cuda")
            assert resumed.weights_sha256 == eager.weights_sha256
            for folder in (on_gpu, moved):
                np.testing.assert_allclose(weights_in(folder), weights_in(on_cpu), atol=1e-5)
        assert acted == act(on_cpu, case.env)
        assert not idle.counts.operators

    is_eager = "algo.custom_loss" in settings
    assert ("without a CUDA graph" in capsys.readouterr().err) == is_eager
    assert bool(gpu.counts.replays) == bool(later.counts.replays) == (not is_eager)
    counts, updates = gpu.training_counts, first.updates - 1
    assert 0 < counts.waits.total() / updates <= case.waits, counts.waits
    assert 0 < counts.uploads.total() / updates <= case.uploads, counts.uploads
