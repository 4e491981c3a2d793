"""Tensors inside dicts, lists, tuples and dataclasses."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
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


def leaves(tree: Any) -> dict[Path, Any]:
    """By their paths, in the order of `map_leaves`."""
    found: dict[Path, Any] = {}
    _add_leaves(found, tree, ())
    return found


def _add_leaves(found: dict[Path, Any], tree: Any, path: Path) -> None:
    children: Iterable[tuple[Any, Any]]
    if isinstance(tree, dict | Mapping):  # the first is the quicker test
        children = tree.items()
    elif isinstance(tree, list | tuple):
        children = enumerate(tree)
    elif _is_dataclass(tree):
        children = _fields(tree).items()
    else:
        found[path] = tree
        return
    for key, child in children:
        if type(child) is Tensor:
            found[*path, key] = child
        else:
            _add_leaves(found, child, (*path, key))


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree).values() if isinstance(leaf, Tensor)]


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value))


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _field_names(value.__class__)}


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
