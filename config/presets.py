"""Presets, and the config that a preset, an environment and the user's settings come to."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import resources

from ..core.errors import InputError, unknown
from ..core.machine import GPU_LEARNER_CORES, usable_cpus
from . import layers as settings
from .layers import Layer
from .schema import Config

# Presets are written for Atari. These replace what would be wrong elsewhere.
_ADAPTATIONS: dict[str, dict[str, object]] = {
    "atari": {},
    "picture": {"env.clip_rewards": False},
    "mixed": {"env.clip_rewards": False},
    "vector": {"env.clip_rewards": False, "env.stack": 1, "net.encoder": "mlp", "icm.features": 6},
}
# A resume may well be on another machine.
_OF_THE_MACHINE = (
    "layout.actors",
    "layout.device",
    "layout.address",
    "layout.nodes",
    "layout.metrics_port",
    "layout.metrics_host",
)
_MAX_LEARNER_THREADS = 8  # these networks are too small to gain from more


def presets() -> dict[str, str]:
    """Each preset's TOML text, whose first line is a comment that describes it."""
    files = sorted((resources.files("joyride.algorithms") / "presets").iterdir(), key=lambda file: file.name[:-5])
    return {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in files if file.name.endswith(".toml")}


def preset_text(name: str) -> str:
    known = presets()
    if name not in known:
        raise InputError(unknown("preset", name, known))
    return known[name]


def new_config(given: Sequence[Layer]) -> Config:
    """The config of a new run. `given` holds at least `env.id` and `env.kind`."""
    values = settings.merged(given)
    name = str(values.get("preset") or _default_preset(values))
    adapted = Layer("defaults", _ADAPTATIONS[values["env.kind"]] | {"preset": name}, False)
    base = [*_preset_layers(name), adapted]
    if values["env.kind"] == "vector" and settings.merged(base).get("net.hidden") == []:
        base.append(Layer("defaults", {"net.hidden": 512}, False))  # without its convolutions it would be linear
    derived = Layer("defaults", _derived_defaults(settings.build([*base, *given])), False)
    return settings.build([derived, *base, *given])


def _default_preset(values: Mapping[str, object]) -> str:
    if values.get("env.actions") == "continuous":
        return "ppo-continuous"
    return "ppo-vector" if values["env.kind"] == "vector" else "ppo-fast"


def _preset_layers(name: str) -> list[Layer]:
    """Like a config file, a preset may name another to build on."""
    preset = tomllib.loads(preset_text(name))
    return [
        *(_preset_layers(preset["preset"]) if "preset" in preset else []),
        Layer.of(f"preset {name}", preset, False),
    ]


def _learner_cores(config: Config, cpus: int) -> int:
    """Actors that work while the learner does need their share of the cores."""
    if config.layout.device == "cuda":
        return min(cpus // 2, GPU_LEARNER_CORES * config.layout.learners)
    if not config.acts_while_learning:
        return cpus
    if config.is_bound_by_updates:
        return cpus - 1 if cpus > 2 or config.can_look_ahead else cpus
    return cpus // 2


def _derived_defaults(config: Config) -> dict[str, object]:
    cores = _learner_cores(config, usable_cpus()) // config.layout.learners
    threads = 1 if config.env.kind == "vector" else min(max(cores, 1), _MAX_LEARNER_THREADS)
    defaults: dict[str, object] = {"learner.threads": threads}
    if config.algo.epsilon_ladder:
        defaults["algo.epsilon"] = 0.4
    elif config.algo.noisy:
        defaults["algo.epsilon"] = 0.0
    return defaults


def continued_config(stored: Config, given: Sequence[Layer], folder: str) -> Config:
    """The config with which a stored run goes on. No preset is read, so retuning one never strands a run."""
    kept = {key: value for key, value in settings.to_values(stored).items() if key not in _OF_THE_MACHINE}
    base = Layer(f"{folder}/config.toml", kept, False)
    values = settings.merged(given)
    # Checked first, as other settings may make no sense beside these.
    differences = [
        f"{key} is {base.values[key]!r}, not {values[key]!r}"
        for key in ("env.id", "preset")
        if values.get(key, base.values[key]) != base.values[key]
    ]
    if not differences:
        config = settings.build([base, *given])
        if not (differences := settings.recipe_differences(stored, config)):
            return config
    raise InputError(f"{folder} holds a run with another recipe: {'; '.join(differences)}. Choose another --run-dir")
