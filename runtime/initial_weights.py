"""`--init-from`: a new run that starts from a model's weights."""

from ..config.schema import Config
from ..core.errors import InputError
from ..core.spaces import Spaces
from ..networks.weights import Agent, load_weights
from ..storage.model_file import Model
from .unsaved_constants import acts_alike, network_source


def load_initial_weights(agent: Agent, model: Model, config: Config, spaces: Spaces) -> None:
    path = model.source
    if _reading(model.spaces) != _reading(spaces):
        raise InputError(
            f"{path} reads observations as {_reading(model.spaces)}, but this run as {_reading(spaces)}; "
            "env.observation chooses"
        )
    if model.spaces.action_parts != spaces.action_parts:  # the two kinds of head can be of one size
        heads = [list(each.action_parts) or [each.action_count] for each in (model.spaces, spaces)]
        raise InputError(f"{path} has action heads of {heads[0]}, but this run of {heads[1]}; env.action_heads chooses")
    normalizing = {
        "net.normalize_vectors": (model.config.net.normalize_vectors, config.net.normalize_vectors),
        "algo.normalize_rewards": (model.config.algo.normalize_rewards, config.algo.normalize_rewards),
    }
    hint = "".join(f"; it had {key}={str(had).lower()}" for key, (had, has) in normalizing.items() if had != has)
    given = {name: array.shape for name, array in model.weights.arrays.items()}
    needed = {name: tuple(tensor.shape) for name, tensor in agent.state_dict().items()}
    for name in [*needed, *given]:
        if given.get(name) != needed.get(name):
            raise InputError(
                f"{path} (preset {model.config.preset}, {model.config.env.id}) does not fit this run's "
                f"network: {name} is {given.get(name, 'absent')} there and {needed.get(name, 'absent')} here{hint}"
            )
    if model.config.seed != config.seed and not acts_alike(config, model.config.seed, spaces):
        raise InputError(
            f"{network_source(config)} draws values from the seed that are not among the weights of {path}. "
            f"Pass --seed {model.config.seed}, as that model had, or train it with them in register_buffer"
        )
    load_weights(agent, model.weights.arrays)


def _reading(spaces: Spaces) -> str:
    if spaces.keyed:
        return "a dict"
    if spaces.grid_bounds:
        return f"a grid with the bounds {list(spaces.grid_bounds)}"
    return "an image" if spaces.image_shape else "a vector"
