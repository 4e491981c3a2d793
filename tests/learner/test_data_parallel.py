"""A lost learner must end each collective with an error. tests/runtime/pools/test_learners.py runs them over gloo."""

import pytest
import torch

from joyride.learner import data_parallel
from joyride.learner.data_parallel import DataParallel, LearnerLost


class NcclWithoutAPeer:
    """With TORCH_NCCL_BLOCKING_WAIT, only a work's `wait` times out, and a synchronous call has no work."""

    def all_reduce(self, *_, async_op=False):
        return self if async_op else None

    all_to_all_single = all_reduce

    def wait(self):
        raise torch.distributed.DistBackendError("Watchdog caught collective operation timeout")


COLLECTIVES = {
    "all_reduce": lambda parallel: parallel.all_reduce(torch.ones(2)),
    "average": lambda parallel: parallel.average([torch.ones(2)], 4),
    "all_gather": lambda parallel: parallel.all_gather(torch.ones(2), 4),
    "all_gather_json": lambda parallel: parallel.all_gather_json({}),
    "rebalance": lambda parallel: parallel.rebalance(torch.ones(3), [3, 1]),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_under_nccl_a_lost_learner_is_noticed(monkeypatch, name):
    monkeypatch.setattr(data_parallel, "distributed", NcclWithoutAPeer())
    with pytest.raises(LearnerLost, match="timeout"):
        COLLECTIVES[name](DataParallel(0, 2))
