"""torch.compile, which here compiles nothing. Under CUDA graphs, what a function allocates lasts for one step."""

import functools

from tests.simulated_gpu.memory import is_on_gpu, tensors_in

_MODES_WITH_GRAPHS = ("reduce-overhead", "max-autotune")


class Compiler:
    def __init__(self, gpu):
        self._gpu = gpu
        self._steps_are_marked = False
        self._awaited_backward = None  # its number

    def mark_step_begin(self):
        self._steps_are_marked = True
        self._gpu.graph_step += 1

    def compile(self, function=None, *, mode=None, **_):
        if function is None:
            return functools.partial(self.compile, mode=mode)
        return functools.partial(self._replay, function) if mode in _MODES_WITH_GRAPHS else function

    def _replay(self, function, /, *arguments, **options):
        gpu, backwards = self._gpu, len(self._gpu.counts_at_backward)
        if not all(map(is_on_gpu, tensors_in([*arguments, *options.values()]))):
            raise RuntimeError("skipping cudagraphs due to cpu device")  # torch only logs it, and runs slowly
        # Left to guess, torch starts a step with each call, unless an earlier one still awaits its backward pass.
        if not self._steps_are_marked and self._awaited_backward != backwards and gpu.thread.graph_step is None:
            gpu.graph_step += 1
        with gpu.thread.using(graph_step=gpu.graph_step):
            result = function(*arguments, **options)
        if any(tensor.requires_grad for tensor in tensors_in(result)):
            self._awaited_backward = backwards
        return result
