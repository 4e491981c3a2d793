"""Reads what `--init-from` names: a run folder, a checkpoint, a model file or a plain state dict. No code is run."""

import contextlib
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.experience import Weights
from ..core.spaces import Array
from .checkpoints import Checkpoint, Damaged
from .model_file import Model
from .run_folder import RunFolder

_HOW_TO_SAVE = 'torch.save(module.state_dict(), "weights.pt")'


@dataclass(frozen=True)
class InitialWeights:
    path: Path
    arrays: Mapping[str, Array]  # a model's are in the run's order of features, and a plain state dict's in torch's
    model: Model | None = None  # None for a plain state dict
    kept: Mapping[str, Array] = field(default_factory=dict)  # of a checkpoint's kept modules, after each one's name

    @staticmethod
    def load(path: Path) -> "InitialWeights":
        if path.is_file() and (state := _plain_state(path)) is not None:
            return InitialWeights(path, _arrays(path, state))
        model = Model.load(path)
        return InitialWeights(path, model.weights.arrays, model, _kept_modules(path) if path.is_dir() else {})

    def sha256(self) -> str:
        """The kept modules' digest, if there are any, and then the network's."""
        return "".join(Weights(0, dict(arrays)).sha256() for arrays in (self.kept, self.arrays) if arrays)


def _plain_state(path: Path) -> object:
    """None for a model file, whole or damaged."""
    with contextlib.suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        return None if "joyride" in (file.metadata() or {}) else {name: file.get_tensor(name) for name in names}
    if path.suffix == ".safetensors":
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise anything
        holds_objects = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        problem = "holds objects, such as a whole module, that could run code" if holds_objects else "cannot be read"
        raise InputError(f"{path} {problem}. Give a Joyride model, or a file from {_HOW_TO_SAVE}") from None


def _arrays(path: Path, state: object) -> dict[str, Array]:
    if not _is_state_dict(state):
        inner = [key for key, value in state.items() if _is_state_dict(value)] if isinstance(state, Mapping) else []
        if not inner:
            raise InputError(f"{path} is no state dict, which holds only tensors by name. Use {_HOW_TO_SAVE}")
        raise InputError(
            f"{path} holds state dicts under {', '.join(map(repr, inner))}. Save one by itself, as in "
            f'torch.save(torch.load("{path}")[{inner[0]!r}], "weights.pt")'
        )
    assert isinstance(state, Mapping)
    arrays = {}
    for name, tensor in state.items():
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
        try:
            array = (tensor.float() if is_narrow else tensor).numpy(force=True).copy()
        except (TypeError, RuntimeError):
            raise InputError(f"{path}: {name} is sparse, quantised or without data; save it as plain floats") from None
        arrays[name.replace("_orig_mod.", "")] = array  # which torch.compile adds
    return arrays


def _is_state_dict(state: object) -> bool:
    entries = state.items() if isinstance(state, Mapping) else []
    return bool(entries) and all(isinstance(name, str) and isinstance(value, Tensor) for name, value in entries)


def _kept_modules(folder: Path) -> dict[str, Array]:
    """From a checkpoint, or a run's newest. Its replay, which may be large, is not read."""
    paths = [folder] if (folder / "state.safetensors").exists() else RunFolder(folder).checkpoints().paths()
    for path in reversed(paths):
        with contextlib.suppress(Damaged):
            checkpoint = Checkpoint.unchecked(path)
            checkpoint.check("state.safetensors")
            modules = checkpoint.state()["training"]["learner"]["modules"]
            return {f"{module}.{name}": array for module, arrays in modules.items() for name, array in arrays.items()}
    return {}
