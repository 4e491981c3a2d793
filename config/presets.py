"""Presets, and the config that a preset, an environment and the user's settings come to."""

import functools
import itertools
import tomllib
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from ..algorithms import registry
from ..core.errors import InputError, unknown
from ..core.machine import GPU_LEARNER_CORES, usable_cpus
from . import layers
from .keys import is_hyperparameter
from .layers import Layer
from .schema import Config

# The folders of algorithms/presets/.
_GROUPS = {
    "start_here": "Start here",
    "published": "Published algorithms",
    "replicas": "Replicas of other code bases",
}
# Presets are written for Atari. These replace what would be wrong elsewhere.
_ADAPTATIONS: dict[str, dict[str, object]] = {
    "image": {"env.clip_rewards": False},
    "mixed": {"env.clip_rewards": False},
    "vector": {"env.clip_rewards": False, "env.stack": 1, "net.encoder": "mlp"},
}
_FOR_RAM = {"env.stack": 1, "net.encoder": "mlp", "net.normalize_vectors": True}
_FOR_GRIDS = {"env.stack": 1, "net.encoder": "grid"}
# Joyride's own presets take vectors and rewards of any size. The others keep to their source.
_OWN_PRESETS = ("ppo-fast", "ppo-gpu", "ppo-grid", "ppo-vector", "dqn-fast")
_NORMALIZED = {"net.normalize_vectors": True, "algo.normalize_rewards": True}
# These add one option to the environment's default preset.
_ADDITIONS = ("ppo-icm", "ppo-drq")
# A resume may well be on another machine.
OF_THE_MACHINE = (
    "layout.actors",
    "layout.env_workers",
    "layout.evaluators",
    "layout.device",
    "layout.actor_device",
    "layout.address",
    "layout.nodes",
    "layout.metrics_port",
    "layout.metrics_host",
)
_FEWEST_ENVS_FOR_TWO_GROUPS = 32
_LARGEST_GPU_GROUP = 64  # so that a large env.count still has groups for several nodes
_LARGEST_VECTOR_GROUP = 1024
MAX_LEARNER_THREADS = 8  # these networks are too small to gain from more
_LEAST_PRODUCT_FOR_THREADS = 256**3  # multiplications of one layer's pass; fewer are over before a thread wakes


def presets() -> dict[str, str]:
    """Each preset's TOML text, whose first line is a comment that describes it."""
    return {name: text for folder in _GROUPS for name, text in _presets_in(folder).items()}


def overview() -> str:
    """The presets' names and descriptions, by group."""
    paragraphs = []
    for folder, title in _GROUPS.items():
        lines = [title]
        for name, text in _presets_in(folder).items():
            description = text.splitlines()[0].removeprefix("# ")
            lines.append(f"  {name:<19}{description}")
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def _presets_in(folder: str) -> dict[str, str]:
    files = (resources.files("joyride.algorithms") / "presets" / folder).iterdir()
    texts = {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in files if file.name.endswith(".toml")}
    return dict(sorted(texts.items()))


def preset_text(name: str) -> str:
    known = presets()
    if name not in known:
        raise InputError(unknown("preset", name, known))
    return known[name]


def method_name(settings: Mapping[str, Any]) -> str:
    """The preset's name, followed by another algorithm and the user's loss and bonus. Takes flat settings."""
    preset = str(settings["preset"])
    algorithm = str(settings["algo.name"])
    parts = [preset]
    if not _is_presets_algorithm(preset, algorithm):
        parts.append(f"algo.name={algorithm}")
    parts += [f"{key}={settings[key]}" for key in ("algo.custom_loss", "algo.bonus") if ":" in str(settings.get(key))]
    return " ".join(parts)


@functools.cache
def _is_presets_algorithm(preset: str, algorithm: str) -> bool:
    try:
        return bool(layers.merged(_preset_layers(preset))["algo.name"] == algorithm)
    except InputError:  # a preset of another release
        return algorithm in registry.BUILT_IN


def new_config(given: Sequence[Layer]) -> Config:
    """The config of a new run. `given` holds at least `env.id` and `env.kind`.

    A custom algorithm's own defaults give way only to a preset that the user named.
    """
    values = layers.merged(given)
    name = str(values.get("preset") or _default_preset(values))
    own = registry.own_defaults(values["algo.name"]) if "algo.name" in values and not values.get("preset") else set()
    names = [_default_preset(values), name] if name in _ADDITIONS else [name]
    base = [layer.without(own) for each in names for layer in _preset_layers(each)]
    base.append(Layer("defaults", _ADAPTATIONS.get(values["env.kind"], {}) | {"preset": name}, False))
    if is_ram := values.get("env.observation") == "ram":
        base.append(Layer("defaults", _FOR_RAM, False))
    if (values["env.kind"] == "vector" or is_ram) and layers.merged(base).get("net.hidden") == []:
        base.append(Layer("defaults", {"net.hidden": 512}, False))  # without its convolutions it would be linear
    if _has_grids(values):
        is_flat = layers.merged(base).get("net.encoder") == "mlp"
        base.append(Layer("defaults", _FOR_GRIDS | ({"net.encoder": "mlp"} if is_flat else {}), False))
    if is_ours := names[0] in _OWN_PRESETS:
        base.append(Layer("defaults", _NORMALIZED, False).without(own))
    config = layers.build([*base, *given])
    base.append(Layer("defaults", registry.bonus_defaults(config.algo.bonus, config.env.kind), False))
    if not config.env.clip_rewards:
        base.append(Layer("defaults", config.algo.unclipped_defaults(own | values.keys()), False).without(own))
    elif is_ours:
        base.append(Layer("defaults", {"algo.normalize_rewards": False}, False).without(own))
    if config.acts_on_gpu or config.env.vectorized:
        base.append(Layer("defaults", {"env.group_size": _large_group_size(config)}, False))
    threads = Layer("defaults", {"learner.threads": _learner_threads(config)}, False)
    return layers.build([threads, *base, *given])


def continued_config(
    stored: Config,
    given: Sequence[Layer],
    folder: str,
    inherits: Callable[[str], bool] = lambda key: key not in OF_THE_MACHINE,
) -> Config:
    """The config with which a stored run goes on: `given`, over the run's own settings. No hyperparameter may change.

    No preset is read, so retuning one never strands a run.
    """
    inherited = {key: value for key, value in layers.to_values(stored).items() if inherits(key)}
    values = layers.merged(given)
    # Checked first, as other settings may make no sense beside these.
    differences = [
        f"{key} is {inherited[key]!r}, not {values[key]!r}"
        for key in ("env.id", "preset", "algo.name")
        if values.get(key, inherited[key]) != inherited[key]
    ]
    if not differences:
        config = layers.build([Layer(f"{folder}/config.toml", inherited, False), *given])
        differences = layers.hyperparameter_differences(stored, config)
    if differences:
        raise InputError(
            f"{folder} holds a run with other hyperparameters: {'; '.join(differences)}. "
            "To change them, train a new run in another --run-dir"
        )
    return config


def repeated_config(stored: Config, new: Config, given: Sequence[Layer], folder: str) -> Config:
    """A repeated command continues its run too, but inherits only what the weights depend on."""
    chosen = layers.merged(given)

    def inherits(key: str) -> bool:
        return is_hyperparameter(key) or (key == "learner.threads" and key not in chosen)

    asked = {key: value for key, value in layers.to_values(new).items() if not inherits(key)}
    return continued_config(stored, [Layer("the command", asked, False)], folder, inherits)


def _default_preset(values: Mapping[str, object]) -> str:
    if "algo.name" in values and (preset := registry.find(values["algo.name"]).default_preset):
        return preset
    if values.get("env.actions") == "continuous":
        return "ppo-continuous"
    if _has_grids(values):
        return "ppo-grid"
    return "ppo-vector" if values["env.kind"] == "vector" else "ppo-fast"


def _has_grids(values: Mapping[str, object]) -> bool:
    return values.get("env.observation") in ("grid", "dict") and values["env.kind"] != "vector"


def _preset_layers(name: str) -> list[Layer]:
    """Like a config file, a preset may name another to build on."""
    preset = tomllib.loads(preset_text(name))
    return [
        *(_preset_layers(preset["preset"]) if "preset" in preset else []),
        Layer.of(f"preset {name}", preset, False),
    ]


def _large_group_size(config: Config) -> int:
    """A GPU or a batched simulator takes hardly longer for a large group. With two, one can be stepped during the
    other's pass."""
    count = config.env.count
    largest = _LARGEST_VECTOR_GROUP if config.env.vectorized and not config.env.has_images else _LARGEST_GPU_GROUP
    size = count if count < _FEWEST_ENVS_FOR_TWO_GROUPS else min(-(-count // 2), largest)
    if not config.algo.is_asynchronous:
        return size
    return max(each for each in range(1, size + 1) if count % each == config.round_envs % each == 0)


def _learner_threads(config: Config) -> int:
    most = MAX_LEARNER_THREADS
    if not config.env.has_images:
        widest_product = max((a * b for a, b in itertools.pairwise(config.net.hidden)), default=0) * config.batch_size
        most = 2 if widest_product >= _LEAST_PRODUCT_FOR_THREADS else 1
    return min(max(_learner_cores(config, usable_cpus()) // config.layout.learners, 1), most)


def _learner_cores(config: Config, cpus: int) -> int:
    """Actors that work while the learner does need their share of the cores."""
    if config.layout.device == "cuda":
        return min(cpus // 2, GPU_LEARNER_CORES * config.layout.learners)
    if not config.acts_while_learning:
        return cpus
    if config.is_bound_by_updates:
        return cpus - 1 if cpus > 2 or config.can_look_ahead else cpus
    return cpus // 2
