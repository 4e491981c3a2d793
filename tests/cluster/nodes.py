"""Ray nodes on loopback: python -m tests.cluster.nodes CPUS GPUS

It is a process of its own, since Ray keeps the first token that a process sees. It prints the cluster's address, and
then the pid of each worker node's raylet. There are two at first, and each line of input adds one.
"""

import itertools
import sys

from ray.cluster_utils import Cluster

from joyride.cluster.ray_compat import loopback_only, noticing_a_dead_raylet


def add_node(cluster, cpus, gpus, attempts=3):
    """Call it within `loopback_only`. The first node is the head."""
    try:
        with noticing_a_dead_raylet():
            return cluster.add_node(
                num_cpus=cpus, num_gpus=gpus, object_store_memory=100 * 2**20, include_dashboard=False
            )
    except Exception:  # now and then a raylet dies as it starts
        if attempts == 1:
            raise
        return add_node(cluster, cpus, gpus, attempts - 1)


def main():
    cpus, gpus = map(int, sys.argv[1:])
    with loopback_only():
        cluster = Cluster()
        add_node(cluster, cpus=0, gpus=0)
        print(cluster.address, flush=True)
        for _ in itertools.chain(range(2), sys.stdin):
            node = add_node(cluster, cpus, gpus)
            print(node.all_processes["raylet"][0].process.pid, flush=True)
        cluster.shutdown()


if __name__ == "__main__":
    main()
