# mypy: disable-error-code="type-arg"
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Caller(_message.Message):
    __slots__ = ("run_id", "shard")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    shard: int
    def __init__(self, run_id: _Optional[str] = ..., shard: _Optional[int] = ...) -> None: ...

class Format(_message.Message):
    __slots__ = ("frame_shape", "stack", "action_count", "n_step", "record", "max_chunk_bytes", "record_steps")
    FRAME_SHAPE_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    ACTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    N_STEP_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    MAX_CHUNK_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECORD_STEPS_FIELD_NUMBER: _ClassVar[int]
    frame_shape: _containers.RepeatedScalarFieldContainer[int]
    stack: int
    action_count: int
    n_step: int
    record: str
    max_chunk_bytes: int
    record_steps: int
    def __init__(self, frame_shape: _Optional[_Iterable[int]] = ..., stack: _Optional[int] = ..., action_count: _Optional[int] = ..., n_step: _Optional[int] = ..., record: _Optional[str] = ..., max_chunk_bytes: _Optional[int] = ..., record_steps: _Optional[int] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("size", "memory_bytes", "inserted", "stale_updates", "total_mass", "least_mass", "highest_priority", "generation", "protocol_version")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    INSERTED_FIELD_NUMBER: _ClassVar[int]
    STALE_UPDATES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_MASS_FIELD_NUMBER: _ClassVar[int]
    LEAST_MASS_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    size: int
    memory_bytes: int
    inserted: int
    stale_updates: int
    total_mass: float
    least_mass: float
    highest_priority: float
    generation: int
    protocol_version: int
    def __init__(self, size: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., inserted: _Optional[int] = ..., stale_updates: _Optional[int] = ..., total_mass: _Optional[float] = ..., least_mass: _Optional[float] = ..., highest_priority: _Optional[float] = ..., generation: _Optional[int] = ..., protocol_version: _Optional[int] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("caller", "format", "capacity", "prioritized", "alpha", "track_least_mass")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    PRIORITIZED_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    TRACK_LEAST_MASS_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    format: Format
    capacity: int
    prioritized: bool
    alpha: float
    track_least_mass: bool
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., format: _Optional[_Union[Format, _Mapping]] = ..., capacity: _Optional[int] = ..., prioritized: _Optional[bool] = ..., alpha: _Optional[float] = ..., track_least_mass: _Optional[bool] = ...) -> None: ...

class CloseRequest(_message.Message):
    __slots__ = ("caller",)
    CALLER_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("env", "sequence", "length", "data", "priorities")
    ENV_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    env: int
    sequence: int
    length: int
    data: bytes
    priorities: bytes
    def __init__(self, env: _Optional[int] = ..., sequence: _Optional[int] = ..., length: _Optional[int] = ..., data: _Optional[bytes] = ..., priorities: _Optional[bytes] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("caller", "round_index", "chunks", "lane")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ROUND_INDEX_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    round_index: int
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    lane: int
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., round_index: _Optional[int] = ..., chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., lane: _Optional[int] = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("caller", "round_index", "default_priority", "turns")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ROUND_INDEX_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    round_index: int
    default_priority: float
    turns: _containers.RepeatedCompositeFieldContainer[Turn]
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., round_index: _Optional[int] = ..., default_priority: _Optional[float] = ..., turns: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("lane", "round_index")
    LANE_FIELD_NUMBER: _ClassVar[int]
    ROUND_INDEX_FIELD_NUMBER: _ClassVar[int]
    lane: int
    round_index: int
    def __init__(self, lane: _Optional[int] = ..., round_index: _Optional[int] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("caller", "generations", "ids", "priorities", "fractions", "without_chunks")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    FRACTIONS_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    generations: bytes
    ids: bytes
    priorities: bytes
    fractions: bytes
    without_chunks: bool
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., generations: _Optional[bytes] = ..., ids: _Optional[bytes] = ..., priorities: _Optional[bytes] = ..., fractions: _Optional[bytes] = ..., without_chunks: _Optional[bool] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("state", "chunks", "offsets", "ids", "masses")
    STATE_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    MASSES_FIELD_NUMBER: _ClassVar[int]
    state: State
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    offsets: bytes
    ids: bytes
    masses: bytes
    def __init__(self, state: _Optional[_Union[State, _Mapping]] = ..., chunks: _Optional[_Iterable[bytes]] = ..., offsets: _Optional[bytes] = ..., ids: _Optional[bytes] = ..., masses: _Optional[bytes] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("caller", "generations", "ids")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    GENERATIONS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    generations: bytes
    ids: bytes
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., generations: _Optional[bytes] = ..., ids: _Optional[bytes] = ...) -> None: ...

class ReadReply(_message.Message):
    __slots__ = ("chunks",)
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, chunks: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ("caller", "cursor", "masses_until")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    MASSES_UNTIL_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    cursor: int
    masses_until: int
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., cursor: _Optional[int] = ..., masses_until: _Optional[int] = ...) -> None: ...

class ExportReply(_message.Message):
    __slots__ = ("page", "cursor")
    PAGE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    page: bytes
    cursor: int
    def __init__(self, page: _Optional[bytes] = ..., cursor: _Optional[int] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("caller", "page")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    caller: Caller
    page: bytes
    def __init__(self, caller: _Optional[_Union[Caller, _Mapping]] = ..., page: _Optional[bytes] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("header", "chunks", "lengths", "masses")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    MASSES_FIELD_NUMBER: _ClassVar[int]
    header: Header
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    lengths: bytes
    masses: bytes
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., chunks: _Optional[_Iterable[bytes]] = ..., lengths: _Optional[bytes] = ..., masses: _Optional[bytes] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("version", "format", "first_id", "end_id", "stale_updates", "highest_priority")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    END_ID_FIELD_NUMBER: _ClassVar[int]
    STALE_UPDATES_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    version: int
    format: Format
    first_id: int
    end_id: int
    stale_updates: int
    highest_priority: float
    def __init__(self, version: _Optional[int] = ..., format: _Optional[_Union[Format, _Mapping]] = ..., first_id: _Optional[int] = ..., end_id: _Optional[int] = ..., stale_updates: _Optional[int] = ..., highest_priority: _Optional[float] = ...) -> None: ...
