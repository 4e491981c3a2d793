"""PPO that records which CPU kernels ran, in which role and process. Small networks and groups skip the kernels."""

import os
from pathlib import Path
from unittest import mock

from joyride.algorithms.ppo import PPO
from joyride.networks.kernels import dense, differences, loops

# For ppo-fast, whose network, groups and minibatches stay as they are.
PONG = {"env.sticky": 0.25}


class WatchedPPO(PPO):
    kernel_marks: str

    def policy(self, network, context):
        policy = super().policy(network, context)
        policy.act = self._watched("actor", policy.act, linear="times_transposed")
        return policy

    def learner(self, network, context):
        return self._watched("learner", super().learner(network, context), linear="sparse_times")

    def _watched(self, role, function, linear):
        def watched(*arguments):
            with (
                mock.patch.object(differences, "Pass", wraps=differences.Pass) as convolution,
                mock.patch.object(loops, linear, wraps=getattr(loops, linear)) as product,
                mock.patch.object(dense, "linear", wraps=dense.linear) as dense_product,  # where few numbers are zero
            ):
                result = function(*arguments)
            for kernel, spy in [("convolution", convolution), ("linear", product), ("linear", dense_product)]:
                if spy.called:
                    Path(self.kernel_marks, f"{role}-{os.getpid()}-{kernel}.mark").touch()
                spy.reset_mock()  # which holds the arguments
            return result

        return watched


def settings(folder):
    return {"algo.name": f"{__name__}:WatchedPPO", "algo.kernel_marks": str(folder)}


def take(folder):
    """The marks that were left since the last call."""
    marks = list(folder.glob("*.mark"))
    for mark in marks:
        mark.unlink()
    return {mark.stem for mark in marks}


def both_ran(**pids):
    """The marks of both kernels, in each of those processes of each role."""
    return {f"{role}-{pid}-{kernel}" for role in pids for pid in pids[role] for kernel in ("convolution", "linear")}
