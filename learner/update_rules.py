"""The optimisers that Joyride defines or adapts."""

import inspect
import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer


class _Unwrapped(Optimizer):
    """Without the wrappers that hide an optimiser from torch's compiler. They import it, which takes over a second."""

    add_param_group = inspect.unwrap(Optimizer.add_param_group)
    state_dict = inspect.unwrap(Optimizer.state_dict)
    load_state_dict = inspect.unwrap(Optimizer.load_state_dict)


class Adam(_Unwrapped, torch.optim.Adam):
    step = torch.no_grad()(inspect.unwrap(torch.optim.Adam.step))


class TensorFlowRMSProp(_Unwrapped):
    """RMSProp as TensorFlow 1 had it, and as A2C was tuned with: ε inside the root, and the mean square starting at 1.
    torch's own takes far larger first steps."""

    DECAY = 0.99

    def __init__(self, parameters: Iterable[Tensor], lr: float, eps: float, start: float = 1.0) -> None:
        super().__init__(parameters, {"lr": lr, "eps": eps, "start": start})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["mean_square"] = torch.full_like(parameter, group["start"])
            gradients = [parameter.grad for parameter in parameters]
            mean_squares = [self.state[parameter]["mean_square"] for parameter in parameters]
            # On a GPU each of these is one kernel for all parameters.
            torch._foreach_mul_(mean_squares, self.DECAY)
            torch._foreach_addcmul_(mean_squares, gradients, gradients, value=1 - self.DECAY)
            roots = torch._foreach_add(mean_squares, group["eps"])
            torch._foreach_sqrt_(roots)
            lr = group["lr"]
            if isinstance(lr, Tensor):  # as in a CUDA graph, where a number would stay as it was
                torch._foreach_addcdiv_(parameters, torch._foreach_mul(gradients, -lr), roots)
            else:
                torch._foreach_addcdiv_(parameters, gradients, roots, value=-lr)


class Muon(_Unwrapped):
    """Steps along the momentum with its singular values evened out (Jordan et al. 2024).

    torch's Muon takes no convolutions, and multiplies in bfloat16, which is 35 times as slow on a CPU without it.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, momentum: float, scale: float) -> None:
        super().__init__(weights, {"lr": lr, "momentum": momentum, "scale": scale})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                self.state[weight] = self.state[weight] or {"momentum": torch.zeros_like(weight)}
                momentum = self.state[weight]["momentum"]
                decay = group["momentum"]
                # A dead unit's would decay into denormal numbers, which slow a CPU's products tenfold.
                torch.hardshrink(momentum.lerp_(weight.grad, 1 - decay), 1e-15, out=momentum)
                nesterov = weight.grad.lerp(momentum, decay).flatten(1)
                # An orthogonal matrix's entries have a root mean square of 1 / sqrt(its longer side).
                size = group["lr"] * group["scale"] * math.sqrt(max(nesterov.shape))
                direction = orthogonalized(nesterov).view(weight.shape)
                if isinstance(size, Tensor):
                    weight.addcmul_(direction, size, value=-1)
                else:
                    weight.sub_(direction, alpha=size)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Five of Muon's Newton-Schulz steps, X ← (a + b X Xᵀ + c (X Xᵀ)²) X, which bring all but the least singular values
    near 1. They are taken on the small X Xᵀ, so X itself is multiplied only twice."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    a = 3.4445
    b = -4.7750
    c = 2.0315
    gram = (matrix @ matrix.T).double()  # the steps diverge under TF32, which a user's code may switch on
    square_norm = gram.diagonal().sum() + 1e-14
    gram /= square_norm
    identity = torch.eye(len(matrix), dtype=gram.dtype, device=matrix.device)
    product = identity / square_norm.sqrt()
    for steps_left in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product = factor @ product
        gram = factor @ gram @ factor if steps_left else gram
    return product.to(matrix.dtype) @ matrix
