"""The simulator's own tests: it catches each planted bug, and lets the mended code pass."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from tests.simulated_gpu.simulation import simulated_gpu


def ones(*shape):
    return torch.ones(*shape or [3], device="cuda")


def mixed_devices(bug):
    ones() + torch.arange(3, device=None if bug else "cuda")


def host_accumulator(bug):
    torch.zeros((), device=None if bug else "cuda").add_(ones().sum())


def module_left_on_host(bug):
    nn.Linear(3, 1).to("cpu" if bug else "cuda")(ones())


def host_tensor_indexed_from_gpu(bug):
    torch.ones(3, device=None if bug else "cuda")[ones().long()]


def numpy_on_another_thread(bug):
    with ThreadPoolExecutor(1) as pool:
        pool.submit((ones() if bug else ones().cpu()).numpy).result()


def upload(waits=True, records=True):
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    with torch.cuda.stream(side):
        tensor = torch.ones(3).pin_memory().to("cuda", non_blocking=True)
    if waits:
        main.wait_stream(side)
    if records:
        tensor.record_stream(main)
    return tensor


def no_wait_stream(bug):
    upload(waits=not bug)[:2].sum()


def no_record_stream(bug):
    upload(records=not bug).sum()


def buffer_refilled_while_read(bug):
    buffer, side = ones(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    buffer.sum()
    if not bug:
        side.wait_event(torch.cuda.current_stream().record_event())
    with torch.cuda.stream(side):
        buffer.zero_()
    torch.cuda.synchronize()


def pinned_buffer_reused(bug):
    pinned = torch.zeros(3, pin_memory=True)
    pinned.to("cuda", non_blocking=True)
    if not bug:
        torch.cuda.current_stream().synchronize()
    pinned.numpy()[:] = 1


def download_read_early(bug):
    early = torch.cuda.current_stream().record_event()
    arriving = ones().to("cpu", non_blocking=True)
    (early if bug else torch.cuda.current_stream().record_event()).synchronize()
    assert arriving.tolist() == [1, 1, 1], "has not arrived"


def moments_laid_out_otherwise(bug):
    weight = nn.Parameter(ones(2, 2, 2, 2).to(memory_format=torch.channels_last))
    weight.grad, adam = torch.ones_like(weight), torch.optim.Adam([weight], fused=True)
    adam.step()
    if bug:
        adam.state[weight]["exp_avg"] = ones(2, 2, 2, 2)
    adam.step()


def nondeterministic_backward(bug):
    torch.use_deterministic_algorithms(bug)
    try:
        nn.AdaptiveAvgPool2d(2)(ones(1, 3, 3).requires_grad_()).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)


def only_the_host_seeded(bug):
    def draw():
        (torch.default_generator if bug else torch.cuda).manual_seed(0)
        return torch.rand(3, device="cuda").tolist()

    with torch.random.fork_rng():
        assert draw() == draw(), "does not repeat"


BUGS = {
    mixed_devices: "on the same device",
    host_accumulator: "on the same device",
    module_left_on_host: "on the same device",
    host_tensor_indexed_from_gpu: "indices should be",
    numpy_on_another_thread: "can't convert cuda:0",
    no_wait_stream: "may still be writing",
    no_record_stream: "call record_stream",
    buffer_refilled_while_read: "may still be reading",
    pinned_buffer_reused: "pinned memory was overwritten",
    download_read_early: "has not arrived",
    moments_laid_out_otherwise: "same dtype, device, and layout",
    nondeterministic_backward: "adaptive_avg_pool2d_backward_cuda does not have a deterministic implementation",
    only_the_host_seeded: "does not repeat",
}


@pytest.mark.parametrize("code", BUGS)
def test_a_planted_bug_is_caught_and_its_mended_form_is_not(code):
    with simulated_gpu():
        code(bug=False)
    with pytest.raises((RuntimeError, TypeError, AssertionError), match=BUGS[code]), simulated_gpu():
        code(bug=True)


# Code, and its waits, uploads and downloads.
TRAFFIC = {
    "arithmetic": (lambda x: (x * torch.tensor(2.0)).sum(), 0, 0, 0),
    "one_hot": (lambda x: nn.functional.one_hot(x.long(), 2), 0, 0, 0),
    "item": (lambda x: x.sum().item(), 1, 0, 0),
    "if": (lambda x: bool(x.any()), 1, 0, 0),
    "mask": (lambda x: x[x > 0], 1, 0, 0),
    "tolist": (lambda x: x.tolist(), 1, 0, 1),
    "cpu": (lambda x: x.cpu(), 1, 0, 1),
    "non-blocking download": (lambda x: x.to("cpu", non_blocking=True), 0, 0, 1),
    "download to pageable memory": (lambda x: torch.empty(3).copy_(x, non_blocking=True), 1, 0, 1),
    "from a list": (lambda x: x.new_tensor([1, 2]), 1, 1, 0),
    "host indices": (lambda x: x[[0, 2]], 1, 1, 0),
    "pageable upload": (lambda x: torch.ones(3).to(x, non_blocking=True), 1, 1, 0),
    "pinned upload": (lambda x: x.copy_(torch.ones(3).pin_memory(), non_blocking=True), 0, 1, 0),
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_waits_and_copies_are_counted(gpu, name):
    code, *expected = TRAFFIC[name]
    code(ones())
    assert [gpu.counts.totals()[kind] for kind in ("waits", "uploads", "downloads")] == expected, gpu.counts


def test_results_and_gradients_lie_where_cuda_puts_them(gpu):
    on_host, there = torch.ones(4, requires_grad=True), ones(4).requires_grad_()
    (on_host.cuda() * there).cpu().sum().backward()
    on_gpu = [there.grad, there.detach().view(torch.uint8)[4:], copy.deepcopy(there), there.new_zeros(1)]
    on_gpu += [torch.zeros_like(on_host, device="cuda"), on_host.type_as(there), torch.func.grad(torch.sum)(there)]
    assert {str(tensor.device) for tensor in on_gpu} == {"cuda:0"}
    assert all(tensor.is_cpu for tensor in (on_host.grad, torch.zeros_like(there, device="cpu"), torch.ones(1)))


@pytest.mark.parametrize(
    ("name", "options"), [("Adam", {"fused": True}), ("RAdam", {"foreach": True}), ("RMSprop", {}), ("Muon", {})]
)
def test_torchs_optimisers_give_the_cpus_bits_without_a_wait(name, options):
    def descend(device):
        weight = nn.Parameter(torch.arange(6.0, device=device).view(2, 3))
        optimizer = getattr(torch.optim, name)([weight], **options)
        for _ in range(8):
            optimizer.zero_grad()
            weight.square().sum().backward()
            nn.utils.clip_grad_norm_(weight, 1.0)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        return weight.tolist()

    expected = descend("cpu")
    with simulated_gpu() as gpu, torch.cuda.device(0):
        assert descend("cuda") == expected
    assert not gpu.training_counts.waits


def test_torch_is_as_before_afterwards():
    before = torch.cuda.is_available, torch.autocast, torch.compile, torch.Tensor.record_stream
    with simulated_gpu():
        assert torch.cuda.is_available()
    assert (torch.cuda.is_available, torch.autocast, torch.compile, torch.Tensor.record_stream) == before
