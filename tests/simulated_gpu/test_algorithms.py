"""Every algorithm on the simulated GPU, against the CPU's plain layers."""

import contextlib
import shutil
from unittest import mock

import numpy as np
import pytest
import torch

import joyride
from joyride.envs.catalog import look_up
from tests.making import resume, train
from tests.simulated_gpu.cases import CASES, ROUND_STEPS
from tests.simulated_gpu.simulation import simulated_gpu

FIRST_STEPS, ALL_STEPS = 4 * ROUND_STEPS, 6 * ROUND_STEPS


@contextlib.contextmanager
def uncompiled():
    """The simulation compiles nothing, so its reference must not."""
    with (
        mock.patch.object(torch, "compile", lambda function, **_: function),
        mock.patch.object(torch.compiler, "cudagraph_mark_step_begin"),
    ):
        yield


def act(folder, env):
    made = look_up(env).factory()
    policy = joyride.load(folder)
    starts = (made.reset(seed=seed) for seed in range(5))
    actions = [policy.act(seen, action_mask=info.get("action_mask"), reward=1) for seen, info in starts]
    return joyride.evaluate(folder, episodes=1)["scores"], np.array(actions).tolist()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_cpus_bits_with_few_waits(tmp_path, case):
    on_cpu, on_gpu, moved = tmp_path / "cpu", tmp_path / "gpu", tmp_path / "moved"
    settings = case.settings | {"net.kernels": False}  # they round otherwise than torch's layers
    with uncompiled():
        expected = train(on_cpu, case.env, case.preset, settings, steps=ALL_STEPS, device="cpu")
        with simulated_gpu() as gpu:
            first = train(on_gpu, case.env, case.preset, settings, steps=FIRST_STEPS, device="cuda")
        shutil.copytree(on_gpu, moved)
        with simulated_gpu():
            resumed = resume(on_gpu, steps=ALL_STEPS, device="cuda")
        with simulated_gpu() as idle:
            acted = act(on_gpu, case.env)

        assert 1 < first.updates < resumed.updates == expected.updates
        assert resumed.weights_sha256 == expected.weights_sha256
        assert resume(moved, steps=ALL_STEPS, device="cpu").weights_sha256 == expected.weights_sha256
        assert acted == act(on_cpu, case.env)
        assert not idle.counts.operators

    counts, updates = gpu.training_counts, first.updates - 1
    assert 0 < counts.waits.total() / updates <= case.waits, counts.waits
    assert 0 < counts.uploads.total() / updates <= case.uploads, counts.uploads
