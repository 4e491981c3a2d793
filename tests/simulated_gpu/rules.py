"""What an operator refuses, or waits for, on CUDA but not on the CPU."""

import warnings

import torch

from tests.simulated_gpu.memory import is_on_gpu, tensors_in

# From the documentation of torch.use_deterministic_algorithms.
_NONDETERMINISTIC = {
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "avg_pool3d_backward",
    "fractional_max_pool2d_backward",
    "fractional_max_pool3d_backward",
    "grid_sampler_2d_backward",
    "histc",
    "nll_loss2d_forward",
    "put_",
}
# The host needs the result, or the result's shape depends on values.
_NEED_VALUES = {
    "_linalg_check_errors",
    "_local_scalar_dense",
    "_unique2",
    "allclose",
    "bincount",
    "equal",
    "is_nonzero",
    "item",
    "masked_select",
    "nonzero",
    "unique_consecutive",
    "unique_dim",
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TAKE_HOST_SCALARS = ("_foreach_", "fill", "masked_fill", "index_put", "_index_put")  # as pointwise operators do


def check_devices(operator, inputs, written):
    name = operator.overloadpacket.__name__
    on_host = [tensor for tensor in inputs if not is_on_gpu(tensor)]
    if not on_host or name in ("copy_", "_foreach_copy_"):
        return
    if name in _INDEXING:
        if not is_on_gpu(inputs[0]):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        on_host = [] if name == "index" or is_on_gpu(inputs[-1]) else inputs[-1:]  # indices may come from the host
    takes_scalars = torch.Tag.pointwise in operator.tags or name.startswith(_TAKE_HOST_SCALARS)
    if any(tensor.ndim or not takes_scalars for tensor in on_host) or not all(map(is_on_gpu, written)):
        raise RuntimeError(
            f"{name}: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )


def check_determinism(name):
    if name not in _NONDETERMINISTIC or not torch.are_deterministic_algorithms_enabled():
        return
    start = f"{name.strip('_')}_cuda does not have a deterministic implementation, but you set "
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(
            f"{start}'torch.use_deterministic_algorithms(True)'. You can turn off determinism just for this "
            "operation, or you can use the 'warn_only=True' option, if that's acceptable for your application."
        )
    warnings.warn(f"{start}'torch.use_deterministic_algorithms(True, warn_only=True)'.", stacklevel=1)


def check_fused_layout(name, arguments):
    """Fused Adam walks the memory of a parameter, its gradient and its moments in step."""
    if name in ("_fused_adam_", "_fused_adamw_"):
        for tensors in zip(*arguments[:4], strict=True):
            if len({_layout(tensor) for tensor in tensors}) > 1:
                raise RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout")


def uploads_indices(name, arguments):
    return name in _INDEXING and not all(map(is_on_gpu, tensors_in(arguments[1])))


def uploads_value(name, arguments):
    """`x[indices] = 0` copies the 0 to the GPU, unless a single mask makes it a masked_fill_."""
    if name not in _INDEXING or name == "index" or is_on_gpu(arguments[2]):
        return False
    return [index.dtype for index in tensors_in(arguments[1])] != [torch.bool]


def needs_values(name, arguments):
    if name in _INDEXING:
        fills = name != "index" and not is_on_gpu(arguments[2])  # `x[mask] = 0` becomes masked_fill_
        return not fills and any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
    return name in _NEED_VALUES


def _layout(tensor):
    return tensor.dtype, *(stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)
