"""What actors ask of a GPU under `--actor-device cuda`, and whether it has the memory for them."""

from collections.abc import Callable

import numpy as np
import torch

from ..actors.gpu import GpuEncoders
from ..config.schema import Config
from ..core.errors import InputError
from ..core.machine import format_bytes
from ..core.spaces import Spaces
from ..networks.observations import named_parts
from ..networks.torch_state import acting
from .roles import build_network
from .workers import Host, gpu_fraction, wait_for

# CUDA's context and cuDNN's kernels, which torch does not count. A common figure, not one measured for Joyride.
_CONTEXT_BYTES = 600 * 2**20
_SMALLEST_SHARE = 2e-4  # Ray counts in steps of 1e-4


def gpu_share(config: Config, host: Host, is_reserved: bool) -> float:
    """The fraction of a GPU for which Ray is asked. Some is left over, for actors that replace those of a lost node."""
    if config.layout.actor_device != "cuda":
        return 0
    return max(gpu_fraction(host.actors_per_gpu, of=0.99) * is_reserved, _SMALLEST_SHARE)


def require_gpu_memory(config: Config, spaces: Spaces, host: Host, seconds: float, poll: Callable[[], None]) -> None:
    """Tries the encoder in one worker first. Many that run out of memory together would give no clear error."""
    if config.layout.actor_device == "cuda":
        probe = host.spawn(_Probe, config, spaces, host.actors_per_gpu, gpus=gpu_share(config, host, False))
        try:
            wait_for(probe.started, seconds, poll)
        finally:
            host.stop(probe)


class _Probe:
    def __init__(self, config: Config, spaces: Spaces, actors: int) -> None:
        encoders = GpuEncoders(build_network(config, spaces))
        observations = np.zeros((config.env.group_size, spaces.stack, *spaces.frame_shape), spaces.frame_dtype)
        with acting():
            encoders.start(named_parts(torch.from_numpy(observations), spaces))
        each, (free, _) = _CONTEXT_BYTES + torch.cuda.memory_reserved(), torch.cuda.mem_get_info()
        if (actors - 1) * each > free:  # this process has taken one actor's part
            raise InputError(
                f"{actors} actors on one GPU need about {format_bytes(actors * each)} of its memory, and it has "
                f"{format_bytes(free + each)} free; use at most {1 + free // each} for each GPU, or --actor-device cpu"
            )

    def close(self) -> None:
        pass
