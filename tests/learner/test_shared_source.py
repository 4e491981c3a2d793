"""Each of several learners reads its own rows from the shards. The ranks are threads, with real gloo groups."""

import datetime
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch.distributed as distributed

from joyride.learner import data_parallel
from joyride.learner.data_parallel import DataParallel
from joyride.learner.shared_source import ReadFailed, ReceivingSource, ScatteringSource
from joyride.replay.connection import connect
from joyride.replay.prefetch import Part
from joyride.replay.sampler import Sampler
from joyride.replay.shard import Shard
from joyride.replay.shard_set import ShardSet
from tests.replay.rig import Rig, labelled_chunk, labels_of

RANKS, BATCH, UPDATES = 3, 10, range(6)


class GroupOfThread(threading.local):
    """torch's default group belongs to the process."""

    def all_reduce(self, tensor, async_op):
        return self.group.allreduce([tensor])

    def send(self, tensor, rank):
        self.group.send([tensor], rank, 0).wait()

    def recv(self, tensor, rank):
        self.group.recv([tensor], rank, 0).wait()


def filled(**changes):
    rig = Rig(2, **changes)
    rig.add(*(labelled_chunk(range(8 * env, 8 * env + 8), env=env) for env in range(6)))
    return rig


def drawn(source):
    batches = []
    for update, sample in enumerate(source.samples(UPDATES, BATCH, 0.5)):
        batches.append((labels_of(sample).tolist(), sample.weights.tolist()))
        source.update_priorities(sample, np.random.default_rng(update).exponential(size=BATCH))
    return batches


def drawn_by_ranks(rig, monkeypatch, shards_of_last=None):
    """A future for each rank."""
    monkeypatch.setattr(data_parallel, "distributed", local := GroupOfThread())
    store, options = distributed.HashStore(), distributed.ProcessGroupGloo._Options()
    options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = datetime.timedelta(seconds=30)

    def run(rank):
        local.group, parallel = distributed.ProcessGroupGloo(store, rank, RANKS, options), DataParallel(rank, RANKS)
        if rank == 0:
            return drawn(ScatteringSource(rig.replay, parallel))
        shards = shards_of_last if shards_of_last and rank == RANKS - 1 else rig.targets
        sampler = Sampler(rig.settings, ShardSet("run", list(map(connect, shards))))
        return drawn(ReceivingSource(sampler.read, rig.settings.reader().gather, parallel))

    with ThreadPoolExecutor(RANKS) as threads:
        return [threads.submit(run, rank) for rank in range(RANKS)]


@pytest.mark.parametrize(
    "changes", [{"priority_delay_updates": 1}, {"priority_delay_updates": 4}, {"prioritized": False}]
)
def test_the_ranks_get_the_rows_of_one_learners_batches_and_each_chunk_travels_once(monkeypatch, changes):
    expected, sample, read = drawn(filled(**changes).replay), Shard.sample, Shard.read
    sent = {"sample": 0, "read": 0}

    def counting(name, method):
        def call(shard, request):
            reply = method(shard, request)
            with lock:
                sent[name] += len(reply.chunks)
            return reply

        return call

    lock = threading.Lock()
    monkeypatch.setattr(Shard, "sample", counting("sample", sample))
    monkeypatch.setattr(Shard, "read", counting("read", read))
    ranks = [each.result() for each in drawn_by_ranks(filled(**changes), monkeypatch)]
    for (labels, weights), *parts in zip(expected, *ranks, strict=True):
        assert [label for own, _ in parts for label in own] == labels
        assert all(all_weights == weights for _, all_weights in parts)
    assert sent == {"sample": 0, "read": BATCH * len(UPDATES)}


def test_a_shard_that_only_one_rank_has_lost_ends_the_round_on_all_at_the_same_update(monkeypatch):
    rig = filled()
    first, *others = drawn_by_ranks(rig, monkeypatch, [rig.targets[0], Shard()])
    with pytest.raises(ReadFailed, match="reaches replay shard 1, but learner 2 does not"):
        first.result()
    assert len(others[0].result()) == len(others[1].result()) < len(UPDATES)


@pytest.mark.parametrize("changes", [{"priority_delay_updates": 2}, {"prioritized": False}])
def test_each_batch_is_announced_an_update_ahead(changes):
    rig, announced = filled(**changes), []
    for update, sample in enumerate(rig.replay.samples(range(120), BATCH, 0.5, Part(slice(5), announced.append))):
        assert len(announced) >= min(update + 2, 120)
        rig.replay.update_priorities(sample, np.ones(BATCH))
