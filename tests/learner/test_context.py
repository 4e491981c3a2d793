import pytest
import torch

from joyride import InputError, RunError
from joyride.core import codec
from joyride.core.algorithm import TORCH_OPTIMIZERS
from joyride.core.protocols import Progress
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_learner
from tests.making import config_for

SPACES = Spaces((1, 20, 20), 4, 3)
IMPORTED = ["torch.optim:RMSprop", "tests.plugins:GroupStateSGD"]


def context_for(given=None):
    return build_learner(config_for("pong", "ppo-fast", {"layout.device": "cpu"} | (given or {})), SPACES).context


def step(context, scale=1.0, agent_steps=0):
    pixels = torch.randint(256, (8, 4, 1, 20, 20), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    policy, values = context.network(pixels)
    context._update = lambda *_: context.minimize({"loss": scale * (policy.log_probs[:, 0] + values)})
    context.update(None, Progress(agent_steps, budget=1000), lambda: context.parallel.rows(8))


def test_gradients_are_clipped_and_the_norm_before_that_is_logged():
    context = context_for({"algo.max_grad_norm": 0.5, "algo.lr": {"start": 1e-3, "end": 0}})
    step(context, scale=1000, agent_steps=250)
    norm = torch.cat([parameter.grad.flatten() for parameter in context.network.parameters()]).norm()
    metrics = context.take_metrics()
    assert norm.item() == pytest.approx(0.5, rel=1e-4)
    assert metrics["grad_norm"] > 100
    assert metrics["lr"] == pytest.approx(7.5e-4)


@pytest.mark.parametrize("optimizer", ["adam", "radam", "rmsprop", "muon", *TORCH_OPTIMIZERS, *IMPORTED])
def test_a_restored_optimiser_takes_the_same_steps(optimizer):
    original, copy = context_for({"algo.optimizer": optimizer}), context_for({"algo.optimizer": optimizer, "seed": 1})
    step(original)
    copy.load_state_dict(codec.decode(codec.encode(original.state_dict())))
    step(original, scale=0.01), step(copy, scale=0.01)
    assert copy.weights(0).sha256() == original.weights(0).sha256()
    assert copy.updates == 2


def test_published_weights_do_not_change_as_learning_goes_on():
    context = context_for()
    published = context.weights(0)
    before = published.sha256()
    step(context)
    assert published.sha256() == before != context.weights(1).sha256()


def test_nan_is_neither_reported_nor_published():
    context = context_for()
    step(context, scale=float("nan"))
    with pytest.raises(RunError, match="loss, grad_norm became NaN"):
        context.take_metrics()
    with pytest.raises(RunError, match="became NaN"):
        context.weights(1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="needs 1 GPU"):
        context_for({"layout.device": "cuda"})
