"""Sharded, compressed, prioritized replay and its gRPC service."""
