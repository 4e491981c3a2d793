"""Sees every ATen operator, in backward passes too: applies the rules, and puts results where their inputs are."""

import contextlib
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulated_gpu import rules
from tests.simulated_gpu.copies import after_copy
from tests.simulated_gpu.memory import allocate, allocation_of, is_on_gpu, tensors_in


class Operators(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and the guard is slow

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        gpu, options = self._gpu, options or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors_in([*arguments, *options.values()])
            if not (any(map(is_on_gpu, inputs)) if inputs else gpu.thread.allocates_on_gpu):
                return operator(*arguments, **options)
            work = gpu.thread.stream.enqueue()
            run = operator if operator.is_view else functools.partial(self._launch, operator, work, inputs)
            result = run(*arguments, **options)
            for tensor in tensors_in(result):
                if not is_on_gpu(tensor) and not any(tensor is given for given in inputs):
                    allocate(gpu, tensor, work)
            return result

    def _launch(self, operator, work, inputs, /, *arguments, **options):
        gpu, name = self._gpu, operator.overloadpacket.__name__
        gpu.raise_faults()
        gpu.counts.operators[name] += 1
        written = tensors_in([arguments[i] if i < len(arguments) else options.get(key) for i, key in _writes(operator)])
        rules.check_devices(operator, inputs, written)
        rules.check_determinism(name)
        rules.check_fused_layout(name, arguments)
        for tensor in filter(is_on_gpu, inputs):
            allocation_of(tensor).use(name, work, writes=any(tensor is each for each in written))

        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        with self._drawing_from_own_generator() if is_random else contextlib.nullcontext():
            result = operator(*arguments, **options)

        if name in ("copy_", "_foreach_copy_"):
            non_blocking = arguments[2] if len(arguments) > 2 else options.get("non_blocking", False)
            for destination, source in zip(*map(tensors_in, arguments[:2]), strict=True):
                if is_on_gpu(destination) != is_on_gpu(source):
                    after_copy(gpu, work, destination, source, non_blocking)
        elif rules.uploads_indices(name, arguments):
            gpu.counts.add("uploads", "indices")
            gpu.wait("indices")
        elif rules.needs_values(name, arguments):
            gpu.wait(name)
        return result

    @contextlib.contextmanager
    def _drawing_from_own_generator(self):
        """CUDA has a generator of its own, which seeding the CPU's does not touch."""
        own, host = self._gpu.generator, torch.default_generator
        with torch._C._DisableTorchDispatch():
            before = host.get_state()
            host.set_state(own.get_state())
        try:
            yield
        finally:
            with torch._C._DisableTorchDispatch():
                own.set_state(host.get_state())
                host.set_state(before)


@functools.cache
def _writes(operator):
    """The position and name of each argument that is changed in place."""
    arguments = enumerate(operator._schema.arguments)
    return [(i, argument.name) for i, argument in arguments if argument.alias_info and argument.alias_info.is_write]
