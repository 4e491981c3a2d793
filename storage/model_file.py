"""A model file: weights as safetensors, with everything needed to act with them in the metadata."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.numpy

from ..config import layers
from ..config.schema import Config
from ..core.errors import InputError, warn
from ..core.experience import State, Weights
from ..core.files import write_atomically
from ..core.spaces import Spaces
from ..monitor.status import ScoreKind
from ..networks.flattening import FeatureOrder
from . import migrate
from .checkpoints import Checkpoint, Damaged, steps_of
from .provenance import Provenance
from .run_folder import RunFolder
from .saved_logs import last_evaluated_steps

# No paths or addresses: model files get shared. The seed gives a network the constants that it drew as it was built.
_SAVED_KEY_PREFIXES = ("preset", "seed", "steps", "env.", "net.", "algo.", "eval.")


class ModelScore(NamedTuple):
    mean: float | dict[str, float]  # by name, with several tasks
    kind: ScoreKind  # of an evaluation of these weights, or of the training episodes that led up to them

    @staticmethod
    def of(
        scores: float | Sequence[float | None] | None, kind: ScoreKind, tasks: Collection[str]
    ) -> "ModelScore | None":
        """None unless each task has a score."""
        means = [mean for mean in (scores if isinstance(scores, Sequence) else [scores]) if mean is not None]
        if len(means) < max(len(tasks), 1):
            return None
        return ModelScore(dict(zip(tasks, means, strict=True)) if tasks else means[0], kind)


@dataclass(frozen=True)
class Model:
    config: Config
    spaces: Spaces
    raw_spaces: State  # the environment's own observation and action spaces
    weights: Weights
    source: Path | None = field(default=None, compare=False)  # the file or checkpoint that it was read from
    run_id: str | None = field(default=None, compare=False)
    variables: dict[str, str] | None = field(default=None, compare=False)  # as its run's `Provenance` has them
    versions: dict[str, str] = field(default_factory=dict, compare=False)  # likewise
    score: ModelScore | None = field(default=None, compare=False)
    order: FeatureOrder = field(default=FeatureOrder(), compare=False)  # from `weights` to the tensors in its file

    @property
    def agent_steps(self) -> int:
        return self.weights.version * self.config.round_steps

    @property
    def origin(self) -> State:
        """What a file says of where its weights come from."""
        score, kind = self.score or (None, None)
        return {"agent_steps": self.agent_steps, "score": score, "score_kind": kind, "versions": self.versions}

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        description = {
            "format": migrate.FORMAT_VERSION,
            **self.origin,
            "run_id": self.run_id,
            "variables": self.variables,
            "config": {
                key: value
                for key, value in layers.to_values(self.config).items()
                if key.startswith(_SAVED_KEY_PREFIXES)
            },
            "spaces": self.spaces.to_dict(),
            "raw_spaces": self.raw_spaces,
            "weights_version": self.weights.version,
            "weights_sha256": self.weights.sha256(),
            "feature_order": asdict(self.order),
        }
        return safetensors.numpy.save(self.order.to_torch(self.weights.arrays), {"joyride": json.dumps(description)})

    @staticmethod
    def load(path: Path) -> "Model":
        """Loads a model file or a checkpoint, or from a run folder its best model or its newest weights.

        No code is imported: the settings of a custom algorithm stay plain data.
        """
        if (path / "state.safetensors").exists():
            try:
                return _of_checkpoint(Checkpoint.open(path))
            except Damaged as damage:
                raise InputError(f"{path} is damaged: {damage}") from None
        if path.is_dir():
            return _of_run(RunFolder(path))
        if not path.exists():
            raise InputError(f"{path}: no such model file or run folder")
        try:
            return _read(path)
        except InputError:
            raise
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
            folder = RunFolder(path.parent)
            is_restorable = path.absolute() in (folder.best_model, folder.final_model) and folder.checkpoints().paths()
            remedy = f"; `joyride resume {path.parent}` restores it from a checkpoint" if is_restorable else ""
            if isinstance(error, _OtherWeights):
                remedy += (
                    ". If you edited it, put its tensors into a Policy and save that: policy = joyride.load(ORIGINAL), "
                    "or joyride.new_policy(ENV) with its settings; policy.network.load_state_dict("
                    f"safetensors.torch.load_file({str(path)!r}), strict=False); policy.save(NEW_FILE)"
                )
            raise InputError(f"{path} is not a Joyride model, or is damaged ({error}){remedy}") from None


class _OtherWeights(ValueError):
    """The file opens, but its tensors are not those that Joyride wrote."""


def _of_run(folder: RunFolder) -> Model:
    """The best model, if the newest weights had their chance to be it. Otherwise those."""
    best = _of_file(folder, folder.best_model)
    if best and best.config.eval.best_by == "training":  # which follows every round
        return best
    if best:
        evaluated_steps = last_evaluated_steps(folder.path)
        if evaluated_steps is None:  # the models were copied without the logs
            return best
        return _newer_than(folder, evaluated_steps) or best
    if (newest := _newer_than(folder, -1)) is None:
        raise InputError(f"{folder.name} holds no model: a run writes one after its first round")
    return newest


def _newer_than(folder: RunFolder, steps: int) -> Model | None:
    """The folder's newest weights, if they are of a later step."""
    newest = None
    for path in (folder.final_model, folder.latest_model):
        if (model := _of_file(folder, path)) and model.agent_steps > steps:
            newest = model
            steps = model.agent_steps
    checkpoints = folder.checkpoints()
    is_newer = any(steps_of(path) > steps for path in checkpoints.paths())
    if is_newer and (checkpoint := checkpoints.newest()) and checkpoint.agent_steps > steps:
        newest = _of_checkpoint(checkpoint)
    if newest and newest.source != folder.name / folder.final_model.name:
        warn(f"{folder.name} is unfinished, so these are its newest weights, of step {newest.agent_steps:,}")
    return newest


def _of_file(folder: RunFolder, path: Path) -> Model | None:
    if not path.exists():
        return None
    model = Model.load(folder.name / path.name)
    if (owner := folder.owner()) and not owner.has_id(model.run_id):
        warn(f"{model.source} is the model of another run, and is not used")
        return None
    return model


def _of_checkpoint(checkpoint: Checkpoint) -> Model:
    state = checkpoint.state()
    path = checkpoint.path
    config = layers.build([layers.Layer(str(path), state["config"], from_user=False)], import_algorithm=False)
    if (raw_spaces := state["raw_spaces"]) is None:  # the run's model files have them too
        if (file := next(path.parent.parent.glob("*.safetensors"), None)) is None:
            raise InputError(f"{path} does not record its spaces, and gives a model only once its run has been resumed")
        raw_spaces = Model.load(file).raw_spaces
    weights = Weights.from_state(state["pool"]["versions"][-1])
    spaces = Spaces.from_dict(state["spaces"])
    stored = Provenance.stored_in(path.absolute().parent.parent) or Provenance({}, {})
    return Model(config, spaces, raw_spaces, weights, path, checkpoint.run_id, stored.variables, stored.versions)


def _read(path: Path) -> Model:
    with safetensors.safe_open(path, "numpy") as file:
        if "joyride" not in (file.metadata() or {}):
            raise _OtherWeights("it has no description")
        description = json.loads(file.metadata()["joyride"])
    migrate.refuse_newer(description["format"], path)
    description = migrate.model(description)
    order = FeatureOrder(**description["feature_order"])
    weights = Weights(description["weights_version"], order.from_torch(safetensors.numpy.load_file(path)))
    if weights.sha256() != description["weights_sha256"]:
        raise _OtherWeights("its weights do not match their checksum")
    config = layers.build([layers.Layer.of(str(path), description["config"], from_user=False)], import_algorithm=False)
    spaces = Spaces.from_dict(description["spaces"])
    variables = dict(description["variables"]) if description.get("variables") is not None else None
    versions = dict(description.get("versions", {}))
    score = None if description.get("score") is None else ModelScore(description["score"], description["score_kind"])
    run_id = description.get("run_id")
    return Model(config, spaces, description["raw_spaces"], weights, path, run_id, variables, versions, score, order)
