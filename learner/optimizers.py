"""Optimisers. They are not built on torch.optim.Optimizer, whose first use imports the compiler: two seconds a run."""

import abc
import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..config.schema import AlgoConfig
from ..core.experience import State
from ..networks.weights import to_arrays


class Optimizer(abc.ABC):
    def __init__(self, network: nn.Module) -> None:
        self._parameters = dict(network.named_parameters())
        self._moments: dict[str, dict[str, Tensor]] = {name: {} for name in self._parameters}

    def backward(self, loss: Tensor) -> list[Tensor]:
        """Returns the gradients, which may be changed in place before the step."""
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        return [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        parameters: list[Tensor] = []
        gradients, moments = [], []
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                self._moments[name] = self._moments[name] or self._first_moments(parameter)
                parameters.append(parameter)
                gradients.append(parameter.grad)
                moments.append(self._moments[name])
        self._apply(parameters, gradients, moments, lr)

    def state_dict(self) -> State:
        arrays = iter(to_arrays([value for moments in self._moments.values() for value in moments.values()]))
        return {name: {key: next(arrays) for key in moments} for name, moments in self._moments.items()}

    def load_state_dict(self, state: State) -> None:
        for name, parameter in self._parameters.items():
            # Copied into fresh ones: fused Adam walks memory in order, so each must be laid out as its parameter is.
            fresh = self._first_moments(parameter)
            self._moments[name] = {key: fresh[key].copy_(torch.tensor(array)) for key, array in state[name].items()}

    @abc.abstractmethod
    def _first_moments(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abc.abstractmethod
    def _apply(
        self, parameters: list[Tensor], gradients: list[Tensor], moments: list[dict[str, Tensor]], lr: float
    ) -> None: ...


class Adam(Optimizer):
    """torch's fused Adam."""

    def __init__(self, network: nn.Module, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8) -> None:
        super().__init__(network)
        self._betas, self._eps = betas, eps

    def _first_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        step = torch.zeros((), device=parameter.device)
        return {"step": step, "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}

    def _apply(
        self, parameters: list[Tensor], gradients: list[Tensor], moments: list[dict[str, Tensor]], lr: float
    ) -> None:
        means, squares, steps = ([each[key] for each in moments] for key in ("exp_avg", "exp_avg_sq", "step"))
        adam(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=lr,
            eps=self._eps,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )


class Muon(Adam):
    """Hidden layers' weights follow their momentum with its singular values evened out (Jordan et al. 2024), so that
    weak directions move as fast as strong ones. Heads, biases and gains follow Adam."""

    def __init__(self, network: nn.Module, betas: tuple[float, float], eps: float, scale: float) -> None:
        super().__init__(network, betas, eps)
        self._scale = scale
        self._hidden = {
            layer.weight
            for name, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and not name.endswith("head")
        }

    def _first_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        if parameter in self._hidden:
            return {"momentum": torch.zeros_like(parameter)}
        return super()._first_moments(parameter)

    def _apply(
        self, parameters: list[Tensor], gradients: list[Tensor], moments: list[dict[str, Tensor]], lr: float
    ) -> None:
        rest = [i for i, parameter in enumerate(parameters) if parameter not in self._hidden]
        super()._apply([parameters[i] for i in rest], [gradients[i] for i in rest], [moments[i] for i in rest], lr)
        decay = self._betas[0]
        for parameter, gradient, own in zip(parameters, gradients, moments, strict=True):
            if parameter in self._hidden:
                # A dead unit's would decay into denormal numbers, which slow a CPU's products tenfold.
                momentum = torch.hardshrink(own["momentum"].lerp_(gradient, 1 - decay), 1e-15, out=own["momentum"])
                nesterov = gradient.lerp(momentum, decay).flatten(1)
                # An orthogonal matrix's entries have a root mean square of 1 / sqrt(its longer side).
                size = lr * self._scale * math.sqrt(max(nesterov.shape))
                parameter.sub_(orthogonalized(nesterov).view(parameter.shape), alpha=size)


def orthogonalized(matrix: Tensor) -> Tensor:
    """Five of Muon's Newton-Schulz steps, X ← (a + b X Xᵀ + c (X Xᵀ)²) X, which bring all but the least singular values
    near 1. They are taken on the small X Xᵀ, so X itself is multiplied only twice."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    a, b, c = 3.4445, -4.7750, 2.0315
    gram = (matrix @ matrix.T).double()  # the steps diverge under TF32, which a user's code may switch on
    square_norm = gram.diagonal().sum() + 1e-14
    gram /= square_norm
    identity = torch.eye(len(matrix), dtype=gram.dtype, device=matrix.device)
    product = identity / square_norm.sqrt()
    for steps_left in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product, gram = factor @ product, factor @ gram @ factor if steps_left else gram
    return product.to(matrix.dtype) @ matrix


class TensorFlowRMSProp(Optimizer):
    """RMSProp as TensorFlow 1 had it, and as A2C was tuned with: ε inside the root, and the mean square starting at 1.
    torch's own takes far larger first steps."""

    DECAY = 0.99

    def __init__(self, network: nn.Module, eps: float, start: float = 1.0) -> None:
        super().__init__(network)
        self._eps, self._start = eps, start

    def _first_moments(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"mean_square": torch.full_like(parameter, self._start)}

    def _apply(
        self, parameters: list[Tensor], gradients: list[Tensor], moments: list[dict[str, Tensor]], lr: float
    ) -> None:
        # On a GPU each of these is one kernel for all parameters.
        mean_squares = [own["mean_square"] for own in moments]
        torch._foreach_mul_(mean_squares, self.DECAY)
        torch._foreach_addcmul_(mean_squares, gradients, gradients, value=1 - self.DECAY)
        roots = torch._foreach_add(mean_squares, self._eps)
        torch._foreach_sqrt_(roots)
        torch._foreach_addcdiv_(parameters, gradients, roots, value=-lr)


def build_optimizer(config: AlgoConfig, network: nn.Module) -> Optimizer:
    if config.optimizer == "rmsprop":
        return TensorFlowRMSProp(network, config.optimizer_eps, config.rmsprop_start)
    if config.optimizer == "muon":
        return Muon(network, config.adam_betas, config.optimizer_eps, config.muon_scale)
    return Adam(network, config.adam_betas, config.optimizer_eps)
