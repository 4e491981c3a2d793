"""`--init-from` and `--init-only`: fits other weights to a new run's network and kept modules, or says why not."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ..config import layers
from ..config.keys import is_within
from ..config.schema import Config
from ..core.errors import InputError
from ..core.spaces import Array, Spaces
from ..learner.context import Context
from ..networks.initialization import is_head
from ..networks.weights import with_prefixes
from ..storage.initial_weights import InitialWeights
from ..storage.model_file import Model
from .feature_order import feature_order
from .unsaved_constants import acts_alike, network_source

# Each setting that standardises inputs, and where a torso then holds their statistics.
_STATISTICS = {"net.normalize_pixels": "inputs", "net.normalize_vectors": "vector_inputs"}
_FITTED_TO_THE_TASK = (*_STATISTICS.values(), "keyed_inputs", "rewards")
_MOST_NAMES = 4  # in each list of an error


def load_initial_weights(context: Context, source: InitialWeights, config: Config) -> str:
    """Returns the line that says what was loaded. Target networks follow at the first update."""
    modules = {f"{name}.": module for name, module in context.kept.items()} | {"": context.agent}
    own = {prefix + name: tensor for prefix, module in modules.items() for name, tensor in module.state_dict().items()}
    given = {**source.kept, **source.arrays} if source.model else _renamed(source.arrays, own, config.init_only)
    prefixes = config.init_only or _whole(context, source, own, given)
    chosen = _under(prefixes, given)
    needed = with_prefixes(own, prefixes, "--init-only") if config.init_only else _under(prefixes, own)

    if source.model:
        _refuse_other_spaces(source.model, config, context.spaces, chosen)
    if misfits := _misfits(given, own, [*needed, *chosen]):
        origin = f" (preset {source.model.config.preset}, {source.model.config.env.id})" if source.model else ""
        ways_on = [*_other_settings(source, config, "algo.normalize_rewards"), _advice(source, given, own, config)]
        raise InputError(f"{source.path}{origin} does not fit this run's network: {'; '.join([*misfits, *ways_on])}")
    _refuse_other_network(source, config, context.spaces)

    arrays = _in_the_runs_order({name: given[name] for name in chosen}, source, config, context)
    tensors = {name: torch.tensor(array, dtype=own[name].dtype) for name, array in arrays.items()}
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise InputError(f"{source.path} has values that are not finite in {_listed(broken)}")
    with context.device.computing():
        for prefix, module in modules.items():
            module.load_state_dict({name: tensors.get(prefix + name, old) for name, old in module.state_dict().items()})

    parts = {
        f"loaded from {config.init_from}": _shortest_prefixes(chosen, own),
        "fresh": _shortest_prefixes(own.keys() - chosen, own) + (["the bonus"] if config.algo.has_bonus else []),
        "of no use to this run": [] if config.init_only else _shortest_prefixes(given.keys() - chosen, given),
    }
    return "; ".join(f"{what}: {', '.join(names)}" for what, names in parts.items() if names)


def scaling_doubts(source: InitialWeights | None, config: Config) -> Iterator[str]:
    """A plain state dict does not say how its inputs were scaled."""
    if not source or source.model or any(name.endswith(".variance") for name in source.arrays):
        return
    for key in _STATISTICS:
        if layers.to_values(config).get(key):
            yield f"this run standardises its inputs; if {config.init_from} was trained without that, set {key}=false"


def takes_statistics(source: InitialWeights, prefixes: Sequence[str]) -> bool:
    return not prefixes or bool(_under(_FITTED_TO_THE_TASK[:-1], _under(prefixes, source.arrays)))


# Which tensors


def _renamed(arrays: Mapping[str, Array], own: Collection[str], prefixes: Sequence[str]) -> dict[str, Array]:
    """A plain state dict under the run's names. That of a part alone, such as an encoder, lacks the part's prefix."""
    is_parallel = all(name.startswith("module.") for name in arrays) and not any("module." in name for name in own)
    arrays = {name.removeprefix("module." if is_parallel else ""): array for name, array in arrays.items()}
    parts = [prefix for prefix in prefixes if any(f"{prefix}.{name}" in own for name in arrays)]
    return {f"{part}.{name}": array for part in parts for name, array in arrays.items()} or arrays


def _whole(context: Context, source: InitialWeights, own: Collection[str], given: Collection[str]) -> list[str]:
    """The prefixes of the whole network, and of each kept module that both sides have."""
    optional = {*context.kept, *_parts(source.kept), *([] if source.model else ["rewards"])}
    shared = set(_parts(own)) & set(_parts(given))
    settings = {name for name, module in context.kept.items() if getattr(module, "is_setting", False)}
    left_out = (optional - shared) | settings
    return [part for part in _parts([*own, *given]) if part not in left_out]


def _under(prefixes: Sequence[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if any(is_within(name, prefix) for prefix in prefixes)]


def _parts(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.partition(".")[0] for name in names))


def _shortest_prefixes(names: Collection[str], among: Collection[str]) -> list[str]:
    """Those that take in `names`, and nothing else."""

    def shortest(name: str) -> str:
        parts = name.split(".")
        prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
        return next((each for each in prefixes if all(other in names for other in _under([each], among))), name)

    return list(dict.fromkeys(shortest(name) for name in among if name in names))


def _in_the_runs_order(
    arrays: Mapping[str, Array], source: InitialWeights, config: Config, context: Context
) -> dict[str, Array]:
    """A state dict and a user's encoder have an image's features in torch's order, and a built-in encoder in its own.

    The weights that read them are known for the network, and not for kept modules.
    """
    model = source.model
    is_in_torchs_order = not model or model.config.net.has_custom_encoder
    if is_in_torchs_order == config.net.has_custom_encoder:
        return dict(arrays)
    if model and not is_in_torchs_order:
        order = feature_order(config.model_copy(update={"net": model.config.net}), model.spaces)
    else:
        order = feature_order(config, context.spaces)
    features = order.channels * order.positions
    for name in _under(list(context.kept), arrays):
        if order.axes and "encoder" not in name and any(length >= features for length in arrays[name].shape):
            raise InputError(
                f"{source.path}: {name} may read an image's features, so only a run folder with the same kind of "
                "encoder can give it; leave it out with --init-only"
            )
    return order.from_torch(arrays) if is_in_torchs_order else order.to_torch(arrays)


# Refusals


def _misfits(given: Mapping[str, Array], own: Mapping[str, Tensor], names: Iterable[str]) -> list[str]:
    names = dict.fromkeys(names)
    both = [name for name in names if name in given and name in own]
    kinds = {
        "missing": [name for name in names if name not in given],
        "unexpected": [name for name in names if name not in own],
        "misshapen": [
            f"{name} ({list(given[name].shape)} there, {list(own[name].shape)} here)"
            for name in both
            if given[name].shape != own[name].shape
        ],
    }
    return [f"{kind}: {_listed(names)}" for kind, names in kinds.items() if names]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def _advice(source: InitialWeights, given: Mapping[str, Array], own: Mapping[str, Tensor], config: Config) -> str:
    """The `--init-only` that would work. Another environment's statistics would fit, but mislead."""

    def fits(part: str, arrays: Mapping[str, Array]) -> bool:
        return not _misfits(arrays, own, _under([part], [*own, *arrays]))

    is_other_task = source.model and source.model.config.env.id != config.env.id
    parts = [part for part in _parts(own) if not (is_other_task and part in _FITTED_TO_THE_TASK)]
    fitting = [part for part in parts if fits(part, given)]
    if not (fitting or source.model):
        fitting = [part for part in parts if fits(part, _renamed(source.arrays, own, [part]))][:1]
    if fitting:
        return "to load only what fits, pass " + " ".join(f"--init-only {shlex.quote(part)}" for part in fitting)
    return f"no part fits: it has {', '.join(_parts(source.arrays))}, and this run {', '.join(_parts(own))}"


def _other_settings(source: InitialWeights, config: Config, *more: str) -> list[str]:
    """Those that change what the same tensors compute. A plain state dict tells only by its statistics."""
    has = layers.to_values(config)
    keys = [*_STATISTICS, "net.scale_pixels", *more]
    if not (config.net.has_custom_encoder and set(_parts(config.init_only)) == {"encoder"}):
        keys += ["net.activation", "net.spectral_norm"]
    if source.model:
        had = layers.to_values(source.model.config)
    else:
        found = {key: f"{part}.variance" in source.arrays for key, part in _STATISTICS.items()}
        had = {key: is_on for key, is_on in found.items() if is_on or not config.init_only}
    shared = [key for key in keys if key in had and key in has]
    return [f"it had {key}={str(had[key]).lower()}" for key in shared if had[key] != has[key]]


def _refuse_other_network(source: InitialWeights, config: Config, spaces: Spaces) -> None:
    if (source.model or config.init_only) and (differences := _other_settings(source, config)):
        raise InputError(
            f"the weights of {source.path} would compute something else in this run: {'; '.join(differences)}. "
            "Give this run the same with --set"
        )
    if source.model and (seed := source.model.config.seed) != config.seed and not acts_alike(config, seed, spaces):
        raise InputError(
            f"{network_source(config)} draws values from the seed that are not among the weights of {source.path}. "
            f"Pass --seed {seed}, as that model had, or train it with them in register_buffer"
        )


def _refuse_other_spaces(model: Model, config: Config, spaces: Spaces, chosen: Iterable[str]) -> None:
    path = model.source
    if not config.init_only and _reading(model.spaces) != _reading(spaces):
        raise InputError(
            f"{path} reads observations as {_reading(model.spaces)}, but this run as {_reading(spaces)}; "
            "env.observation chooses"
        )
    has_action_head = any(is_head(part) and part != "value_head" for name in chosen for part in name.split("."))
    # The two kinds of head can be of one size.
    if model.spaces.action_parts != spaces.action_parts and (has_action_head or not config.init_only):
        heads = [list(each.action_parts) or [each.action_count] for each in (model.spaces, spaces)]
        raise InputError(f"{path} has action heads of {heads[0]}, but this run of {heads[1]}; env.action_heads chooses")


def _reading(spaces: Spaces) -> str:
    if spaces.keyed:
        return "a dict"
    if spaces.grid_bounds:
        return f"a grid with the bounds {list(spaces.grid_bounds)}"
    return "an image" if spaces.image_shape else "a vector"
