"""Sees every ATen operator, in backward passes too: applies the rules, and puts results where their inputs are."""

import contextlib
import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulated_gpu import rules
from tests.simulated_gpu.copies import crossings, start_copy
from tests.simulated_gpu.memory import allocate, allocation_of, is_on_gpu, is_pinned, tensors_in
from tests.simulated_gpu.streams import Work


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
            if capture := work.stream.capture:
                return self._record(capture, operator, inputs, arguments, options)
            if operator.is_view:
                result = operator(*arguments, **options)
            else:
                result = self._launch(work, operator, inputs, arguments, options)
            for tensor in _new_tensors(result, inputs).values():
                allocate(gpu, tensor, work)
            return result

    def _launch(self, work, operator, inputs, arguments, options):
        gpu, name = self._gpu, operator.overloadpacket.__name__
        gpu.counts.operators[name] += 1
        written = _written(operator, arguments, options)
        self._check(operator, inputs, written, arguments)
        for tensor in filter(is_on_gpu, inputs):
            allocation_of(tensor).use(name, work, writes=_is_among(tensor, written))
        copies = self._wait_if_needed(name, arguments, options)
        with gpu.drawing() if _is_random(operator) else contextlib.nullcontext():
            result = operator(*arguments, **options)
        for host, is_upload in copies:
            start_copy(gpu, work, host, is_upload)
        return result

    def _record(self, capture, operator, inputs, arguments, options):
        gpu, name = self._gpu, operator.overloadpacket.__name__
        written = _written(operator, arguments, options)
        if torch.Tag.inplace_view in operator.tags:
            written = []  # only a shape changes
        copies = []
        if not operator.is_view:
            capture.check_valid()
            self._check(operator, inputs, written, arguments)
            copies = self._wait_if_needed(name, arguments, options)
        for tensor in [*filter(is_on_gpu, inputs), *(host for host, _ in copies)]:
            capture.note_use(tensor, writes=_is_among(tensor, written))
        for host, is_upload in copies:
            capture.add_copy(host, is_upload)

        result = _dry_run(operator, inputs, written, arguments, options)
        new = _new_tensors(result, inputs)
        for tensor in new.values():
            allocate(gpu, tensor, Work(capture.stream, 0))
            capture.own(tensor)
        if written or (new and "empty" not in name):
            capture.add_node(operator, arguments, options, new)
        return result

    def _check(self, operator, inputs, written, arguments):
        name = operator.overloadpacket.__name__
        self._gpu.raise_faults()
        rules.check_devices(operator, inputs, written)
        rules.check_determinism(name)
        rules.check_fused_layout(name, arguments)

    def _wait_if_needed(self, name, arguments, options):
        """Returns the copies that let the host go on: each one's pinned tensor, and whether it is an upload."""
        gpu, overlapping = self._gpu, []
        if name in ("copy_", "_foreach_copy_"):
            non_blocking = arguments[2] if len(arguments) > 2 else options.get("non_blocking", False)
            for host, is_upload in crossings(*arguments[:2]):
                if non_blocking and is_pinned(host):
                    overlapping.append((host, is_upload))
                else:
                    self._wait_for_copy(host, is_upload)
        elif rules.uploads_indices(name, arguments):
            gpu.wait("indices")
            gpu.counts.add("uploads", "indices")
        elif rules.uploads_value(name, arguments):
            self._wait_for_copy(arguments[2], is_upload=True)
        elif rules.needs_values(name, arguments):
            gpu.wait(name)
        return overlapping

    def _wait_for_copy(self, host, is_upload):
        gpu = self._gpu
        if gpu.thread.stream.is_capturing() and not is_pinned(host):  # torch refuses it, so the capture stays valid
            raise RuntimeError(
                "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned."
            )
        gpu.wait("upload" if is_upload else "download")
        gpu.counts.add("uploads" if is_upload else "downloads", "blocking")


def _dry_run(operator, inputs, written, arguments, options):
    """Gives results of the right shapes, and leaves memory and the generator as they were."""
    with torch.random.fork_rng(devices=[], enabled=_is_random(operator)):
        try:
            with _restoring(written):
                return operator(*arguments, **options)
        except (RuntimeError, IndexError):  # indices may be garbage, which a capture does not read
            indices = [tensor for tensor in inputs if tensor.dtype == torch.int64]
            with _restoring(written + indices):
                for tensor in indices:
                    tensor.zero_()
                return operator(*arguments, **options)


@contextlib.contextmanager
def _restoring(tensors):
    before = [(tensor.untyped_storage(), tensor.untyped_storage().clone()) for tensor in tensors if tensor.numel()]
    try:
        yield
    finally:
        for storage, saved in before:
            storage.copy_(saved)


def _new_tensors(result, inputs):
    """By their place in the result."""
    tensors = enumerate(tensors_in(result))
    return {place: tensor for place, tensor in tensors if not is_on_gpu(tensor) and not _is_among(tensor, inputs)}


def _is_among(tensor, tensors):
    return any(tensor is each for each in tensors)


def _is_random(operator):
    return torch.Tag.nondeterministic_seeded in operator.tags


def _written(operator, arguments, options):
    return tensors_in([arguments[i] if i < len(arguments) else options.get(key) for i, key in _writes(operator)])


@functools.cache
def _writes(operator):
    """The position and name of each argument that is changed in place."""
    arguments = enumerate(operator._schema.arguments)
    if operator is torch.ops.aten.native_batch_norm.default:  # its schema does not say so
        return [(i, argument.name) for i, argument in arguments if argument.name.startswith("running_")]
    return [(i, argument.name) for i, argument in arguments if argument.alias_info and argument.alias_info.is_write]
