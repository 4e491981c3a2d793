"""Sharded, compressed, prioritized replay and its gRPC service.

An actor packs steps into chunks (`records`), and sends them to the shards (`sink`). A shard holds them back until the
driver commits their round (`staging`), and then keeps them in a ring (`store`, `buffer`). The driver (`client`) draws
from all shards as from one buffer (`sampler`), ahead of the learner (`prefetch`). Frames stay compressed until then
(`decoder`). A shard in the driver's process and one behind gRPC (`service`) give the same batches, bit for bit.
"""
