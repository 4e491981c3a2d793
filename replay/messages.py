"""What both ends of a call agree on beyond shard.proto: limits, refusals, and how values are packed."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..core.spaces import Array
from . import shard_pb2 as pb
from .settings import ReplaySettings

SERVICE = pb.DESCRIPTOR.services_by_name["Shard"]
TOKEN_HEADER = "joyride-token-bin"
MAX_REQUEST_BYTES = 64 << 20
MAX_REPLY_BYTES = 1 << 30
MAX_DRAWS = 1 << 16
PAGE_BYTES = 2 << 20  # where pages and inserts are split
PAGE_VERSION = 1
PROTOCOL_VERSION = 1  # rises with any change to the calls
MASS_BYTES = 8
MAX_PRIORITY = float(np.finfo(np.float32).max)  # so that no sum overflows

Request: TypeAlias = (
    pb.OpenRequest
    | pb.CloseRequest
    | pb.InsertRequest
    | pb.CommitRequest
    | pb.SampleRequest
    | pb.ReadRequest
    | pb.ExportRequest
    | pb.RestoreRequest
)
Status: TypeAlias = Literal[
    "INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED"
]


class Refusal(Exception):
    """A shard turned a request down and changed nothing. `status` names the gRPC status."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def pack(values: Array, dtype: DTypeLike) -> bytes:
    return np.asarray(values, dtype).tobytes()


def unpack(data: bytes, dtype: DTypeLike, count: int | None = None) -> Array:
    length, rest = divmod(len(data), np.dtype(dtype).itemsize)
    if rest or count not in (None, length):
        raise Refusal("INVALID_ARGUMENT", f"an array of {len(data)} bytes has the wrong length")
    return np.frombuffer(data, dtype)


def are_priorities(values: Array) -> bool:
    """False for a negative number, an infinity or a NaN."""
    return len(values) == 0 or bool(values.min() >= 0 and values.max() <= MAX_PRIORITY)


def chunk_format(settings: ReplaySettings) -> pb.Format:
    spaces, reader = settings.spaces, settings.reader()
    return pb.Format(
        frame_shape=spaces.frame_shape,
        stack=spaces.stack,
        action_count=spaces.action_count,
        n_step=settings.n_step,
        record=reader.record,
        max_chunk_bytes=reader.max_plain_bytes if reader.record else 0,
        record_steps=settings.record_steps if reader.record else 0,
    )
