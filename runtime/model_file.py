"""A model file: weights as safetensors, with everything needed to act with them in the metadata."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.numpy

from ..config import layers
from ..config.schema import Config
from ..core.errors import InputError
from ..core.experience import State, Weights
from ..core.files import write_atomically
from ..core.spaces import Spaces

FORMAT_VERSION = 1
# No paths or addresses: model files get shared.
_SAVED_KEY_PREFIXES = ("preset", "steps", "env.", "net.", "algo.", "eval.")


@dataclass(frozen=True)
class Model:
    config: Config
    spaces: Spaces
    raw_spaces: State  # the environment's own observation and action spaces
    weights: Weights

    def save(self, path: Path) -> None:
        description = {
            "format": FORMAT_VERSION,
            "config": {
                key: value
                for key, value in layers.to_values(self.config).items()
                if key.startswith(_SAVED_KEY_PREFIXES)
            },
            "spaces": self.spaces.to_dict(),
            "raw_spaces": self.raw_spaces,
            "weights_version": self.weights.version,
            "weights_sha256": self.weights.sha256(),
        }
        write_atomically(path, safetensors.numpy.save(self.weights.arrays, {"joyride": json.dumps(description)}))

    @staticmethod
    def load(path: Path) -> "Model":
        """Loads a model file, or from a run folder its best model or else its final one.

        No code is imported: the settings of a custom algorithm stay plain data.
        """
        if path.is_dir():
            found = [file for name in ("best", "final") if (file := path / f"{name}.safetensors").exists()]
            if not found:
                raise InputError(f"{path} holds no model: a run writes one when it is evaluated, and when it finishes")
            path = found[0]
        if not path.exists():
            raise InputError(f"{path}: no such model file or run folder")
        try:
            return _read(path)
        except InputError:
            raise
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is not a Joyride model, or is damaged ({error})") from None


def _read(path: Path) -> Model:
    with safetensors.safe_open(path, "numpy") as file:
        if "joyride" not in (file.metadata() or {}):
            raise ValueError("it has no description")
        description = json.loads(file.metadata()["joyride"])
    if description["format"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {description['format']}, newer than this Joyride reads; upgrade Joyride")
    weights = Weights(description["weights_version"], safetensors.numpy.load_file(path))
    if weights.sha256() != description["weights_sha256"]:
        raise ValueError("its weights do not match their checksum")
    config = layers.build([layers.Layer.of(str(path), description["config"], from_user=False)], import_algorithm=False)
    return Model(config, Spaces.from_dict(description["spaces"]), description["raw_spaces"], weights)
