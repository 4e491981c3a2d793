"""`--actor-device cuda` on the simulated GPU."""

from unittest import mock

import pytest
import torch

from joyride.core.errors import InputError
from joyride.core.experience import Weights
from joyride.core.journal import Journal
from joyride.envs.catalog import EnvironmentMaker
from joyride.networks.weights import export_weights
from joyride.runtime.gpu_actors import require_gpu_memory
from joyride.runtime.roles import build_actor, build_network
from joyride.runtime.workers import InProcess
from tests.making import SMALL_IMAGES, config_for, resume, spaces_of, train
from tests.simulated_gpu.cases import CASES, IMAGE, ROUND_STEPS
from tests.simulated_gpu.simulation import simulated_gpu

ON_GPU = SMALL_IMAGES | {"layout.actor_device": "cuda", "env.count": 4, "env.group_size": 2, "algo.rollout_steps": 3}
OPTIONS = {
    "ppo-lstm-image-drq": {"net.normalize_pixels": True},
    "ppo-keys-masked-parts-icm": {},
    "rainbow-mixed-normalised": {"replay.actor_priorities": True},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_run_has_the_bits_of_actors_on_the_cpu(tmp_path, name, capsys):
    case, flags = CASES[name], {"device": "cpu", "steps": 3 * ROUND_STEPS}
    settings = case.settings | OPTIONS[name] | {"net.kernels": False}
    expected = train(tmp_path / "cpu", case.env, case.preset, settings, **flags)
    with simulated_gpu() as gpu:
        train(
            tmp_path / "gpu", case.env, case.preset, settings, actor_device="cuda", device="cpu", steps=2 * ROUND_STEPS
        )
    assert gpu.counts.uploads.total() >= ROUND_STEPS  # once for each step of a group of two
    assert resume(tmp_path / "gpu", **flags).weights_sha256 == expected.weights_sha256
    assert "the actors were on cuda and continue on cpu" in capsys.readouterr().err


class Jittery(torch.nn.Flatten):
    def __init__(self, shape):
        super().__init__()

    def forward(self, pixels):
        return super().forward(pixels + torch.randn_like(pixels))


def collect(config, groups, watch=lambda actor: None):
    maker = EnvironmentMaker(config.env)
    weights = Weights(0, export_weights(build_network(config, maker.spaces, initialize=True)))
    with simulated_gpu():
        actor = build_actor(config, maker)
        actor.restore({group: Journal() for group in groups})
        watch(actor)
        return {group: result.rollout.extras["values"].tolist() for group, result in actor.collect(0, weights).items()}


def test_a_group_gives_the_same_alone_and_in_turns_even_if_the_encoder_draws():
    config = config_for(IMAGE, "ppo", ON_GPU | {"net.encoder": "tests.simulated_gpu.test_actors:Jittery"})
    assert collect(config, [0, 1]) == collect(config, [0]) | collect(config, [1])


def test_one_group_steps_while_the_other_is_encoded():
    events = []

    def watch(actor):
        actor.network.encoder.register_forward_hook(lambda *_: events.append("encode"))
        for group, batch in actor._open.items():
            batch.finish_step = lambda group=group, finish=batch.finish_step: events.append(group) or finish()

    collect(config_for(IMAGE, "ppo", ON_GPU), [0, 1], watch)
    assert events == ["encode", "encode", 0, "encode", 1, "encode", 0, "encode", 1, "encode", 0, 1]


def test_too_many_actors_for_the_gpu_and_no_gpu_are_refused(tmp_path):
    config, host = config_for(IMAGE, "ppo", ON_GPU), InProcess()
    with simulated_gpu(), mock.patch.object(torch.cuda, "mem_get_info", return_value=(2 * 2**30, 2**33)):
        host.actors_per_gpu = 4
        require_gpu_memory(config, spaces_of(config), host, 1, lambda: None)
        host.actors_per_gpu = 5
        with pytest.raises(InputError, match=r"5 actors on one GPU need about .* use at most 4 for each GPU"):
            require_gpu_memory(config, spaces_of(config), host, 1, lambda: None)
    with mock.patch.object(torch.cuda, "is_available", bool), pytest.raises(InputError, match="needs a GPU"):
        train(tmp_path, IMAGE, "ppo", SMALL_IMAGES, actor_device="cuda", steps=1)
