"""The simulator's tests of CUDA graphs: it catches each planted bug, and lets the mended code pass."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from tests.simulated_gpu.simulation import simulated_gpu

pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable=True")

NOT_PERMITTED, INVALIDATED = "not permitted", "previous error during capture"


def ones():
    return torch.ones(3, device="cuda")


def captured(function, **options):
    """The graph, and what the function returned."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        return graph, function()


@contextlib.contextmanager
def capture_begun(mode="thread_local"):
    """Leaves it to the test to end the capture."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
        graph.capture_begin(capture_error_mode=mode)
        yield graph


def stepped_adam(**options):
    weight = nn.Parameter(ones())
    weight.grad = ones()
    adam = torch.optim.Adam([weight], fused=True, **options)
    adam.step()
    return weight, adam


def learning_rate_baked(bug):
    rate = torch.tensor(0.1, device="cuda")
    weight, adam = stepped_adam(lr=0.1 if bug else rate, capturable=True)
    graph, _ = captured(adam.step)
    adam.param_groups[0]["lr"] = 0.0 if bug else rate.zero_()
    before = weight.tolist()
    graph.replay()
    assert weight.tolist() == before, "is stale"


def host_scalar_baked(bug):
    x, scale = ones(), torch.tensor(1.0, device=None if bug else "cuda")
    graph, y = captured(lambda: x * scale)
    scale.fill_(2)
    graph.replay()
    assert y.tolist() == [2, 2, 2], "is stale"


def host_branch_baked(bug):
    x, negates = ones(), torch.tensor(False, device=None if bug else "cuda")
    graph, y = captured(lambda: (-x if negates else x.clone()) if bug else torch.where(negates, -x, x))
    negates.fill_(True)
    graph.replay()
    assert y.tolist() == [-1, -1, -1], "is stale"


def branch_on_a_value(bug):
    x = ones()
    captured(lambda: (x + 1 if x.sum() > 0 else x) if bug else torch.where(x.sum() > 0, x + 1, x))


def optimiser_not_capturable(bug):
    weight, adam = stepped_adam(capturable=not bug)
    captured(lambda: (weight.sum(), adam.step()))


def optimiser_state_made_in_the_graph(bug):
    weight = nn.Parameter(ones())
    weight.grad = ones()
    adam = torch.optim.Adam([weight], fused=True, capturable=True)
    if not bug:
        adam.step()
    graph, _ = captured(adam.step)
    graph.replay()
    graph.replay()
    assert adam.state[weight]["step"].item() > 1, "starts again"


def input_at_a_new_address(bug):
    inputs = {"x": ones()}
    graph, _ = captured(lambda: inputs["x"] * 2)
    inputs["x"] = ones() if bug else inputs["x"].copy_(ones())
    graph.replay()


def weight_rebound(bug):
    layer, x = nn.Linear(3, 3).cuda(), ones()
    graph, _ = captured(lambda: layer(x).detach())
    old = layer.weight.data
    layer.weight.data = old.clone() if bug else old.zero_()
    graph.replay()


def pinned_buffer_freed(bug):
    buffers = [torch.ones(3, pin_memory=True)]
    graph, _ = captured(lambda: buffers[0].to("cuda", non_blocking=True))
    if bug:
        buffers.clear()
    graph.replay()


def output_read_before_a_replay(bug):
    x = ones()
    graph, y = captured(lambda: x * 2)
    if not bug:
        graph.replay()
    assert y.tolist() == [2, 2, 2], "is garbage"


def output_kept_over_a_replay(bug):
    x = ones()
    graph, y = captured(lambda: x.add_(1) * 1)
    graph.replay()
    kept = y if bug else y.clone()
    graph.replay()
    assert kept.tolist() == [2, 2, 2], "was overwritten"


def pinned_output_read_early(bug):
    x, pinned = ones(), torch.zeros(3, pin_memory=True)
    graph, _ = captured(lambda: pinned.copy_(x, non_blocking=True))
    graph.replay()
    if not bug:
        torch.cuda.current_stream().synchronize()
    assert pinned.tolist() == [1, 1, 1], "has not arrived"


def pinned_input_refilled_early(bug):
    x, pinned = ones(), torch.zeros(3, pin_memory=True)
    graph, _ = captured(lambda: x.copy_(pinned, non_blocking=True))
    graph.replay()
    if not bug:
        torch.cuda.current_stream().synchronize()
    pinned.numpy()[:] = 1


def replay_ahead_of_its_input(bug):
    x, side = ones(), torch.cuda.Stream()
    graph, _ = captured(lambda: x * 2)
    x.zero_()
    if not bug:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        graph.replay()
    torch.cuda.synchronize()


def output_read_ahead_of_the_replay(bug):
    x, side = ones(), torch.cuda.Stream()
    graph, y = captured(lambda: x * 2)
    with torch.cuda.stream(side):
        graph.replay()
    if not bug:
        torch.cuda.current_stream().wait_stream(side)
    y.tolist()


def pool_replayed_out_of_order(bug):
    x = ones()
    first, _ = captured(lambda: (x + 1) * 2)
    second, y = captured(lambda: x * 2, pool=first.pool())
    for graph in (second, first) if bug else (first, second):
        graph.replay()
    assert y.tolist() == [2, 2, 2], "was overwritten"


def pool_replayed_on_two_streams(bug):
    x, pool = ones(), torch.cuda.graph_pool_handle() if bug else None
    graphs = [captured(lambda: x * 2, pool=pool)[0] for _ in range(2)]
    for graph in graphs:
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
    torch.cuda.synchronize()


def default_stream_captured(bug):
    captured(ones, stream=torch.cuda.default_stream() if bug else None)


def side_stream(forks=True, joins=True):
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    if forks:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        ones()
    if joins:
        main.wait_stream(side)


def side_stream_not_forked(bug):
    captured(lambda: side_stream(forks=not bug))


def side_stream_not_joined(bug):
    captured(lambda: side_stream(joins=not bug))


def another_thread_waits(bug):
    event = torch.cuda.current_stream().record_event()
    with ThreadPoolExecutor(1) as pool:
        mode = "global" if bug else "thread_local"
        captured(lambda: (ones(), pool.submit(event.synchronize).result()), capture_error_mode=mode)


def seeded_in_the_graph(bug):
    captured(lambda: (torch.rand(3, device="cuda"), bug and torch.cuda.manual_seed(0)))


def replayed_after_reset(bug):
    graph, _ = captured(ones)
    if bug:
        graph.reset()
    graph.replay()


def begun_in_the_debug_mode(bug):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.set_sync_debug_mode("error" if bug else "default")
        graph.capture_begin()
        ones()
        graph.capture_end()


def another_graph_of_the_stream_dropped(bug):
    x, stream = torch.ones(2, 2, device="cuda"), torch.cuda.Stream()
    graphs = [captured(lambda: x @ x, stream=stream)[0] for _ in range(2)]
    if bug:
        graphs.pop()
    graphs[0].replay()


BUGS = {
    learning_rate_baked: "is stale",
    host_scalar_baked: "is stale",
    host_branch_baked: "is stale",
    branch_on_a_value: INVALIDATED,
    optimiser_not_capturable: "capturable is False",
    optimiser_state_made_in_the_graph: "starts again",
    input_at_a_new_address: "a tensor .* was freed",
    weight_rebound: "was rebound",
    pinned_buffer_freed: "a pinned buffer .* was freed",
    output_read_before_a_replay: "is garbage",
    output_kept_over_a_replay: "was overwritten",
    pinned_output_read_early: "has not arrived",
    pinned_input_refilled_early: "pinned memory was overwritten",
    replay_ahead_of_its_input: "may still be writing",
    output_read_ahead_of_the_replay: "may still be writing",
    pool_replayed_out_of_order: "was overwritten",
    pool_replayed_on_two_streams: "may still be writing",
    default_stream_captured: "non-default stream",
    side_stream_not_forked: INVALIDATED,
    side_stream_not_joined: "unjoined work",
    another_thread_waits: INVALIDATED,
    seeded_in_the_graph: "during CUDA graph capture",
    begun_in_the_debug_mode: "synchronizing CUDA operation",
    another_graph_of_the_stream_dropped: "cuBLAS workspace",
    replayed_after_reset: "without a preceding successful capture",
}


@pytest.mark.parametrize("code", BUGS)
def test_a_planted_bug_is_caught_and_its_mended_form_is_not(code):
    with simulated_gpu():
        code(bug=False)
    with pytest.raises((RuntimeError, AssertionError), match=BUGS[code]), simulated_gpu():
        code(bug=True)


# Code that waits, and whether torch's sync debug mode sees that.
WAITS = {
    "item": (lambda x: x.sum().item(), True),
    "nonzero": (lambda x: x.nonzero(), True),
    "mask": (lambda x: x[x > 0], True),
    "host indices": (lambda x: x[[0, 2]], True),
    "blocking download": (lambda x: torch.empty(3, pin_memory=True).copy_(x), True),
    "stream": (lambda x: torch.cuda.current_stream().synchronize(), True),
    "device": (lambda x: torch.cuda.synchronize(), False),
    "event": (lambda x: torch.cuda.current_stream().record_event().synchronize(), False),
    "query": (lambda x: torch.cuda.Event().query(), False),
}


@pytest.mark.parametrize("debug_mode", ["default", "error"])
@pytest.mark.parametrize("name", WAITS)
def test_a_wait_spoils_the_capture_unless_the_debug_mode_stops_it_first(gpu, name, debug_mode):
    code, is_seen = WAITS[name]
    is_stopped = is_seen and debug_mode == "error"
    x = ones()
    with capture_begun() as graph:
        torch.cuda.set_sync_debug_mode(debug_mode)
        x.add_(1)
        with pytest.raises(RuntimeError, match="synchronizing CUDA operation" if is_stopped else NOT_PERMITTED):
            code(x)
        assert torch.cuda.is_current_stream_capturing()
        with contextlib.nullcontext() if is_stopped else pytest.raises(RuntimeError, match=INVALIDATED):
            graph.capture_end()
        assert not torch.cuda.is_current_stream_capturing()
    torch.cuda.set_sync_debug_mode(0)
    assert x.tolist() == [1, 1, 1]


PAGEABLE_COPIES = {
    "from a list": lambda x: x.new_tensor([1, 2]),
    "to a list": lambda x: x.tolist(),
    "non-blocking": lambda x: x.copy_(torch.ones(3), non_blocking=True),
    "a number put at indices": lambda x: x.index_put_([x.long()], torch.tensor(0.0)),
}


@pytest.mark.parametrize("name", PAGEABLE_COPIES)
def test_torch_refuses_a_pageable_copy_before_it_spoils_the_capture(gpu, name):
    with capture_begun() as graph:
        with pytest.raises(RuntimeError, match="unless the CPU tensor is pinned"):
            PAGEABLE_COPIES[name](ones())
        graph.capture_end()


def test_a_capture_executes_nothing(gpu):
    x, norm, pinned = ones(), nn.BatchNorm1d(1).cuda(), torch.zeros(3, pin_memory=True)
    garbage = torch.full((3,), 99, device="cuda")
    generators = torch.cuda.get_rng_state().tolist(), torch.get_rng_state().tolist()
    captured(lambda: pinned.copy_(norm(x.normal_()[garbage, None])[:, 0].detach(), non_blocking=True))
    torch.cuda.synchronize()
    assert (x.tolist(), garbage.tolist(), pinned.tolist()) == ([1] * 3, [99] * 3, [0] * 3)
    assert norm.running_var.item() == 1
    assert (torch.cuda.get_rng_state().tolist(), torch.get_rng_state().tolist()) == generators


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.planes = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Dropout())
        self.memory = nn.LSTM(8, 4)

    def forward(self, pixels):
        return self.memory(self.planes(pixels))[0]


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize(("name", "kind"), [("Adam", "fused"), ("AdamW", "foreach"), ("RAdam", "foreach")])
def test_replayed_updates_give_the_eager_bits_with_no_launch_and_no_wait(name, kind):
    def descend(replays):
        torch.manual_seed(0)
        network, pixels, rate = Network().cuda(), torch.zeros(5, 1, 4, 4).cuda(), torch.zeros((), device="cuda")
        optimizer = getattr(torch.optim, name)(network.parameters(), lr=rate, capturable=True, **{kind: True})

        def update():
            optimizer.zero_grad()
            network(pixels).square().sum().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.1)
            optimizer.step()

        step = update
        for number in range(1, 8):  # RAdam changes its rule at the sixth
            if replays and number == 2:
                step = captured(update)[0].replay
            pixels.normal_()
            rate.fill_(0.1 / number)
            step()
        return [each.tolist() for each in network.parameters()]

    with torch.random.fork_rng(devices=[]):
        with simulated_gpu() as eager:
            expected = descend(replays=False)
        with simulated_gpu() as gpu:
            assert descend(replays=True) == expected
    counts = gpu.training_counts
    assert not eager.training_counts.waits
    assert (counts.captures.total(), counts.replays.total(), counts.operators["normal_"]) == (1, 6, 6)
    assert "convolution" not in counts.operators


def test_inference_from_pinned_inputs_to_pinned_outputs(gpu):
    layer, pixels = nn.Linear(6, 2).cuda(), torch.zeros(2, 3, dtype=torch.uint8, pin_memory=True)

    @torch.inference_mode()
    def infer():
        flat = pixels.to("cuda", non_blocking=True).t().reshape(-1).float()  # views that have to copy
        return layer(flat).to("cpu", non_blocking=True)

    graph, outputs = captured(infer)
    for start in (0, 6):
        pixels.copy_(torch.arange(start, start + 6).view(2, 3))
        expected = infer()
        graph.replay()
        torch.cuda.synchronize()
        assert outputs.tolist() == expected.tolist()
