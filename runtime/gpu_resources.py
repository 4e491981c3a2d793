"""What a run asks of a GPU, and whether it has the memory for that."""

import torch
from torch import Tensor, nn

from ..actors.gpu import runs_on_gpu
from ..cluster.workers import Host, gpu_fraction
from ..config.schema import Config
from ..core.algorithm import SequenceSpec
from ..core.errors import InputError, warn
from ..core.machine import format_bytes
from ..core.spaces import Spaces, frame_bytes
from ..learner.device import Device
from ..networks.torch_state import torch_defaults
from ..networks.torso import Torso
from .limits import BYTES_PER_WEIGHT
from .pools.supervisor import Supervisor
from .roles import build_network, example_policy

# CUDA's context and cuDNN's kernels, which torch does not count. A common figure, not one measured for Joyride.
_CONTEXT_BYTES = 600 * 2**20
_SMALLEST_SHARE = 2e-4  # Ray counts in steps of 1e-4


def gpu_share(config: Config, host: Host, is_reserved: bool) -> float:
    """The fraction of a GPU for which Ray is asked. Some is left over, for evaluators and for replaced actors."""
    if not config.acts_on_gpu:
        return 0
    return max(gpu_fraction(host.actors_per_gpu, of=0.99) * is_reserved, _SMALLEST_SHARE)


def check_gpu(config: Config, spaces: Spaces, device: Device) -> None:
    """Warns of a policy that cannot act on a GPU, and refuses an update that cannot fit on the learner's."""
    if not (config.acts_on_gpu or device.is_cuda):
        return
    # The learner's own network is on the GPU, and a user's policy may change the one that it is given.
    net = config.net.model_copy(update={"kernels": False})
    network = build_network(config.model_copy(update={"net": net}), spaces)
    if device.is_cuda:
        _require_memory_for_learner(config, spaces, network, device.torch)
    if config.acts_on_gpu and not runs_on_gpu(example_policy(config, spaces, network)):
        warn(f"the policy of {config.algo.name} is a class of its own, so it acts on the CPU despite --actor-device")


def _require_memory_for_learner(config: Config, spaces: Spaces, network: nn.Module, device: torch.device) -> None:
    """A lower bound. Without it, a run with replay would fail only after its warm-up."""
    needed = BYTES_PER_WEIGHT * sum(each.numel() for each in network.parameters())
    spec = config.algo.replay_spec
    rows = config.batch_size * (spec.length if isinstance(spec, SequenceSpec) else 1)
    if spec is None and config.has_custom_algorithm:  # which splits a round as it likes
        rows = 1
    activations = rows // config.layout.learners * _activation_bytes(network, spaces)
    # bfloat16 halves the activations, and a compiler may keep only some.
    needed += activations // (2 if config.learner.bfloat16 or config.learner.compile else 1)
    if config.algo.replay_spec is None:
        needed += config.round_steps * frame_bytes(spaces) // config.layout.learners
    if needed > (usable := torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)):
        raise InputError(
            f"an update needs at least {format_bytes(needed)} of GPU memory, and {device} has {format_bytes(usable)} "
            "free; lower algo.minibatch_size, env.count or algo.rollout_steps, or use --device cpu"
        )


def require_memory_for_actors(config: Config, spaces: Spaces, host: Host, supervisor: Supervisor) -> None:
    """Asks in one worker first. Many that run out of memory together would give no clear error."""
    if config.acts_on_gpu and host.actors_per_gpu > 1:
        probe = host.spawn(_Probe, config, spaces, host.actors_per_gpu, gpus=gpu_share(config, host, False))
        try:
            supervisor.wait_for_slow_call("a new actor", probe.started)
        finally:
            host.stop(probe)


class _Probe:
    def __init__(self, config: Config, spaces: Spaces, actors: int) -> None:
        if not torch.cuda.is_available():
            return  # which the actors report
        weights = sum(each.nbytes for each in build_network(config, spaces).parameters())
        each = _CONTEXT_BYTES + weights
        free = torch.cuda.mem_get_info()[0] + _CONTEXT_BYTES  # which this process has taken
        if actors * each > free:
            raise InputError(
                f"{actors} actors on one GPU need about {format_bytes(actors * each)} of its memory, and it has "
                f"{format_bytes(free)} free; use at most {free // each} for each GPU, or --actor-device cpu"
            )

    def close(self) -> None:
        pass


def _activation_bytes(network: nn.Module, spaces: Spaces) -> int:
    """What the encoders keep of one observation, for the backward pass."""

    def kept(rows: int) -> int:
        tensors: dict[int, Tensor] = {}
        observations = torch.zeros(rows, spaces.stack, *spaces.frame_shape, dtype=getattr(torch, spaces.frame_dtype))
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: tensors.setdefault(tensor.data_ptr(), tensor.detach()), lambda tensor: tensor
        )
        with torch_defaults(), torch.random.fork_rng(devices=[]), hooks:
            for torso in (module for module in network.modules() if isinstance(module, Torso)):
                torso.encode(observations)
        return sum(tensor.untyped_storage().nbytes() for tensor in tensors.values())

    return kept(3) - kept(2)
