"""Builds the network, actors, evaluators and learners, giving each only the config that it uses.

Workers call these too.
"""

import functools
import inspect
from fractions import Fraction

import numpy as np
from torch import nn

from ..actors.acting_network import ActingNetwork, SmallNetwork
from ..actors.actor import Actor, with_priorities
from ..actors.evaluation import Evaluator
from ..actors.gpu import GpuNetwork, runs_on_gpu
from ..actors.inference import Inference
from ..config.schema import Config
from ..core import seeds, user_code
from ..core.algorithm import SequenceSpec, TransitionSpec
from ..core.errors import InputError
from ..core.fields import with_keywords
from ..core.protocols import ActingPolicy, PolicyContext
from ..core.spaces import Spaces
from ..envs.catalog import EnvironmentMaker
from ..learner.bonus import BonusLearner
from ..learner.context import Context
from ..learner.data_parallel import DataParallel
from ..learner.device import Device, wants_gpu
from ..learner.diagnostics.diagnostics import Diagnostics
from ..learner.diagnostics.probe import Probe
from ..learner.replay_batches import SequenceBatches, TransitionBatches
from ..learner.replay_learner import ReplayLearner, UpdateSchedule
from ..learner.rewards import RolloutRewards
from ..learner.rollout_learner import RolloutLearner
from ..networks import initialization
from ..networks.bonus import Bonus
from ..networks.cpu_graphs import is_small
from ..networks.kernels import accelerate, accelerate_linear_layers
from ..networks.normalization import RewardScaler
from ..networks.torch_state import torch_defaults, torch_seeded, torch_threads
from ..networks.weights import Agent
from ..replay.records.sequences import SequenceLayout, SequenceWriter, state_dtype
from ..replay.records.trajectories import ReturnSettings
from .stepping.env_workers import EnvWorkers

_GPU_EVALUATION_GROUP = 64  # episodes. On a CPU it is one, since a batch's other rows change the last bit of a pass.


@torch_defaults()
def build_network(config: Config, spaces: Spaces, initialize: bool = False, kernels: bool = True) -> nn.Module:
    """The network, in eval mode. Leave `initialize` off if weights will be loaded: orthogonal init is slow."""
    with torch_seeded(seeds.generator(config.seed, seeds.Stream.INITIAL_WEIGHTS)):
        network = config.algo.network(config.net, spaces)
        if not isinstance(network, nn.Module):
            raise InputError(f"the network of {config.algo.name} is a {type(network).__name__}, not a torch module")
        if initialize:
            initialization.initialize(network, config.net.init)
    if kernels and config.uses_kernels:
        accelerate(network)
    return network.eval()


@torch_defaults()
def build_agent(config: Config, spaces: Spaces, initialize: bool = False, kernels: bool = True) -> Agent:
    """The network with its reward scaler, as weights are published and stored."""
    algo = config.algo
    scaler = RewardScaler(around_zero=algo.replay_spec is not None, clamps=algo.clamp_rewards)
    return Agent(build_network(config, spaces, initialize, kernels), scaler if algo.normalize_rewards else None)


def _acting_network(config: Config, spaces: Spaces, may_use_gpu: bool = True) -> ActingNetwork:
    agent = build_agent(config, spaces)
    caches_norms = not config.has_custom_algorithm  # whose policy may change the weights, as parameter noise does
    if may_use_gpu and config.acts_on_gpu and runs_on_gpu(example_policy(config, spaces, agent.network)):
        return GpuNetwork(config.algo, agent, caches_norms, config.learner)
    if config.may_use_cpu_graphs and is_small([agent.network], spaces):
        return SmallNetwork(config.algo, agent)
    return ActingNetwork(config.algo, agent, caches_norms)


def example_policy(config: Config, spaces: Spaces, network: nn.Module) -> ActingPolicy:
    context = PolicyContext(spaces, np.random.default_rng(0), range(1), config.env.count, evaluation=None)
    return config.algo.policy(network, context)


def build_actor(
    config: Config, environments: EnvironmentMaker, env_workers: int = 0, timeout_seconds: float | None = None
) -> Actor:
    """`timeout_seconds` is for the stepping processes."""
    algo = config.algo
    spaces = environments.spaces
    network = _acting_network(config, spaces)
    batches = EnvWorkers(environments, env_workers, timeout_seconds)
    actor = functools.partial(
        Actor,
        *(network, environments, batches, config.seed, config.steps),
        compresses=config.layout.address != "local",
        interleaves=not config.has_custom_algorithm,  # which may keep a rollout's noise in the groups' shared network
        returns_images=clips_observations(config, environments),
    )
    if layout := sequence_layout(config, spaces, network.agent.network):
        return actor(functools.partial(SequenceWriter, layout=layout), keeps_states=True)
    if not isinstance(algo.replay_spec, TransitionSpec):
        return actor(keeps_states=config.learns_from_sequences)
    make_writer = functools.partial(ReturnSettings.of(algo).writer, spaces)
    if config.replay.actor_priorities:
        return actor(make_writer, functools.partial(with_priorities, network, spaces))
    return actor(make_writer)


def clips_observations(config: Config, environments: EnvironmentMaker) -> bool:
    """Whether the run's clips are made of the images that an actor observes."""
    spaces = environments.spaces
    has_pixels = bool(spaces.image_shape) and not spaces.grid_bounds
    return config.log.clips and has_pixels and not (config.eval.clip_steps or environments.simulator.renders_safely)


def sequence_layout(config: Config, spaces: Spaces, network: nn.Module) -> SequenceLayout | None:
    """None unless replay holds sequences."""
    if not isinstance(spec := config.algo.replay_spec, SequenceSpec):
        return None
    state = Inference(example_policy(config, spaces, network), spaces, 1, {}).state_arrays()
    return SequenceLayout(spaces, spec.burn_in, spec.length, state_dtype(state))


def build_evaluator(
    config: Config,
    environments: EnvironmentMaker,
    env_workers: int = 0,
    timeout_seconds: float | None = None,
    final: bool = False,
    greedy: bool = False,
) -> Evaluator:
    """Only one on a GPU has use for stepping processes, since only it plays several episodes at once."""
    network = _acting_network(config, environments.spaces, may_use_gpu=not final)
    size = _GPU_EVALUATION_GROUP if isinstance(network, GpuNetwork) else 1
    batches = EnvWorkers(environments, min(env_workers, config.eval.episodes) if size > 1 else 0, timeout_seconds)
    return Evaluator(network, environments, batches, config.eval, config.seed, config.progress_at, final, greedy, size)


@torch_defaults()
def build_learner(config: Config, spaces: Spaces, rank: int = 0) -> RolloutLearner | ReplayLearner:
    with torch_threads(config.learner.threads):
        agent = build_agent(config, spaces, initialize=True)
    # On one machine each learner takes the GPU of its rank. On a cluster Ray shows each learner only its own GPU.
    gpu = rank if config.layout.address == "local" else 0
    device = Device(config.learner, gpu if wants_gpu(config.layout.device, agent.network, spaces) else None)
    parallel = DataParallel(rank, config.layout.learners)
    looks_ahead = config.can_look_ahead and config.learner.threads == 1 and not device.is_cuda
    context = Context(
        *(config.algo, agent, device, parallel, spaces, config.net, config.env.count, config.drq, config.seed),
        looks_ahead=looks_ahead,
        may_use_cpu_graphs=config.may_use_cpu_graphs,
        accelerate_kept=accelerate_linear_layers if config.uses_kernels else None,
    )
    bonus = _build_bonus(config, spaces, context) if config.algo.has_bonus else None
    if (replay := config.algo.replay_spec) is None:
        rewards = RolloutRewards(context, spaces, bonus, config.env.count, config.round_steps)
        return RolloutLearner(context, spaces, rewards, config.steps, config.learns_from_sequences)
    steps_per_update = Fraction(str(replay.steps_per_update))
    schedule = UpdateSchedule(steps_per_update, config.replay.warmup_steps, config.round_steps, config.steps)
    layout = sequence_layout(config, spaces, agent.network)
    batches = SequenceBatches(context, layout) if layout else TransitionBatches(context, spaces, bonus)
    return ReplayLearner(context, batches, config.replay, replay.batch_size, schedule, bonus)


def build_diagnostics(config: Config, spaces: Spaces, context: Context) -> Diagnostics:
    probe = Probe(context, spaces, config.env.count, functools.partial(build_agent, config, spaces, kernels=False))
    return Diagnostics(context, spaces, probe, config.bonus, config.round_steps, config.steps)


def _build_bonus(config: Config, spaces: Spaces, context: Context) -> BonusLearner:
    name = config.algo.bonus
    code = config.bonus_class()
    if not (isinstance(code, type) and issubclass(code, Bonus)):
        raise InputError(f"algo.bonus: {name} is not a subclass of joyride.Bonus")
    if inspect.isabstract(code):
        raise InputError(f"algo.bonus: {name} lacks the method forward")
    available = {"net": config.net.model_copy(update={"recurrent": None}), "spaces": spaces}
    asked = {key: value for key, value in available.items() if key in inspect.signature(code).parameters}
    make = with_keywords(code, asked | config.algo.bonus_kwargs, "algo.bonus_kwargs")
    rng = seeds.generator(config.seed, seeds.Stream.BONUS_WEIGHTS)
    with torch_seeded(rng), user_code.wrap_errors(f"making the bonus {name}"):
        module = make()
    if config.uses_kernels:
        accelerate(module)
    return BonusLearner(config.bonus, module, context, spaces)
