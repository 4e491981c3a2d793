"""Serialises a state tree without pickle: its arrays as safetensors, and the rest as JSON in the same file."""

import json
from typing import Any

import numpy as np
import safetensors.numpy

from .experience import State
from .spaces import Array


def encode(state: State) -> bytes:
    arrays: dict[str, Array] = {}

    def extract_array(value: object) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | bytes):
            raise TypeError(f"cannot store a {type(value).__name__}")
        name = str(len(arrays))
        arrays[name] = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.array(value, order="C")
        return {"$bytes" if isinstance(value, bytes) else "$array": name}

    tree = json.dumps(state, default=extract_array).encode()
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree, np.uint8)})


def decode(data: bytes) -> State:
    arrays = safetensors.numpy.load(data)

    def insert_array(table: dict[str, Any]) -> Any:
        if "$bytes" in table:
            return arrays[table["$bytes"]].tobytes()
        return arrays[table["$array"]] if "$array" in table else table

    state: State = json.loads(arrays["tree"].tobytes(), object_hook=insert_array)
    return state
