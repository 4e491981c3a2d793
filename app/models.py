"""Opens a saved model. Custom code that the model names is imported only with the user's consent."""

from dataclasses import replace
from pathlib import Path

from ..config import layers
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from ..envs.catalog import EnvironmentMaker
from ..runtime.checkpoints import steps_of
from ..runtime.model_file import Model
from ..runtime.run_folder import RunFolder


def open_model(path: Path, allow_import: bool, to_play: bool) -> Model:
    """Loads a model. A run folder is the user's own, so its code is trusted.

    The environment's code is needed only if `to_play` is set, and a custom loss is never needed.
    """
    model = Model.load(path)
    if path.name == "final.safetensors":
        steps = model.weights.version * model.config.round_steps
        if (newest := max(map(steps_of, RunFolder(path.parent).checkpoints().paths()), default=0)) > steps:
            warn(f"{path} is the model of step {steps:,}, and its run has since gone on to step {newest:,}")
    named = {"algorithm": model.config.algo.name, "encoder": model.config.net.encoder}
    named |= {"environment": model.config.env.id} if to_play else {}
    if code := [f"the {what} {name!r}" for what, name in named.items() if ":" in name]:
        if not (allow_import or RunFolder(path).holds_run):
            raise InputError(
                f"{path} needs {' and '.join(code)}, and importing runs that code; "
                "pass --allow-import, or in Python allow_import=True, to agree"
            )
        user_code.look_in(RunFolder(path if path.is_dir() else path.parent).import_folders())
    return replace(model, config=layers.build([Layer(str(path), layers.to_values(model.config), from_user=False)]))


def evaluation_setup(model: Model, seed: int, episodes: int | None) -> tuple[Config, EnvironmentMaker]:
    """The config and the environments with which to evaluate a model as its run did."""
    given = [Layer("the model", layers.to_values(model.config), False), Layer("--seed", {"eval.seed": seed})]
    config = layers.build(given if episodes is None else [*given, Layer("--episodes", {"eval.episodes": episodes})])
    environments = EnvironmentMaker(config.env)
    if environments.spaces != model.spaces:
        raise InputError(f"{config.env.id} now has {environments.spaces}, but the model was made for {model.spaces}")
    return config, environments
