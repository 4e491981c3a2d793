"""Tensors inside dicts, lists, tuples and dataclasses."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from torch import Tensor

Tree = TypeVar("Tree")
Path: TypeAlias = tuple[Any, ...]  # the keys that lead to a leaf


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """A copy of the containers, with `function` applied to everything else."""
    mapped: Any
    if isinstance(tree, Mapping):
        mapped = {key: map_leaves(function, value) for key, value in tree.items()}
    elif isinstance(tree, list | tuple):
        make = getattr(tree, "_make", type(tree))  # which a named tuple has
        mapped = make(map_leaves(function, value) for value in tree)
    elif _is_dataclass(tree):
        mapped = type(tree)(**map_leaves(function, _fields(tree)))
    else:
        mapped = function(tree)
    return mapped  # type: ignore[no-any-return]


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def leaves(tree: Any, path: Path = ()) -> dict[Path, Any]:
    """By their paths, in the order of `map_leaves`."""
    if isinstance(tree, Mapping):
        children = tree.items()
    elif isinstance(tree, list | tuple):
        children = dict(enumerate(tree)).items()
    elif _is_dataclass(tree):
        children = _fields(tree).items()
    else:
        return {path: tree}
    return {at: leaf for key, child in children for at, leaf in leaves(child, (*path, key)).items()}


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree).values() if isinstance(leaf, Tensor)]


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
