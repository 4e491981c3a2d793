"""The `LearnerContext` that algorithms are given, and the training state behind it."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn

from ..core import seeds
from ..core.algorithm import Algorithm
from ..core.errors import InputError, warn
from ..core.experience import State, Weights
from ..core.protocols import Arguments, LearnerContext, Module, Observation, Part, Progress, Result, Stepped
from ..core.schedules import RateSchedule, Schedule, highest
from ..core.sections import DrqConfig, NetConfig
from ..core.spaces import Array, Spaces
from ..networks import trees
from ..networks.cpu_graphs import CpuGraphs, is_small
from ..networks.initialization import initialize
from ..networks.normalization import AllReduce, RunningMeanStd
from ..networks.torch_state import torch_seeded
from ..networks.torso import update_input_statistics
from ..networks.weights import Agent, export_weights, load_weights
from .data_parallel import DataParallel, Rows
from .device import Device
from .lookahead import Lookahead
from .metrics import Diverged, Means, Metrics, check_names
from .optimizers import Optimizers, build_optimizers
from .parts import FreshModules, Snapshot, freeze, parameters_of, trained_in
from .wrapper import is_same_network

_Rates: TypeAlias = Sequence[float | Tensor]


class Context:
    """`core.protocols.LearnerContext` says what its first methods do. The rest are for the learner's own use."""

    def __init__(
        self,
        algo: Algorithm,
        agent: Agent,
        device: Device,
        parallel: DataParallel,
        spaces: Spaces,
        net: NetConfig,
        env_count: int,
        drq: DrqConfig,
        seed: int,
        looks_ahead: bool = False,
        may_use_cpu_graphs: bool = False,
        accelerate_kept: Callable[[nn.Module], None] | None = None,
    ) -> None:
        self.agent = agent
        self.algo = algo
        self.device = device
        self.parallel = parallel
        self.spaces = spaces
        self.net = net
        self.env_count = env_count
        self.drq = drq
        self.seed = seed
        with device.computing():  # so that the memory belongs to the stream that uses it
            agent.to(device.torch)
        self.network = device.wrap(agent.network.train())
        self.lookahead: Lookahead | None = None  # once the algorithm has asked for a target network
        self._looks_ahead = looks_ahead
        self._accelerate_kept = accelerate_kept
        self.metrics = Metrics(parallel)
        self.updates = 0
        self.fits_statistics = True  # of inputs and rewards, in this round
        self._rows: Callable[[], Rows] = _no_batch
        self.at = Progress(0, 1)  # of the batch that is being made or learned from
        self._rng: np.random.Generator | None = None
        self._lr: float | None = None  # of the last step since the metrics were taken
        self._is_in_step = False
        self._graphs = device.graphs("the update")
        self._obstacle: str | None = None  # to graphs, where it is known from the start
        self.shares_gpu = False  # with an actor in this process, which then takes the weights there
        self.after_step: Callable[[], None] = lambda: None  # work for the host, while a GPU is busy with the step
        self._targets: dict[str, nn.Module] = {}  # by the kept module's name; the network's has an empty one
        self.kept: dict[str, nn.Module] = {}
        self._own_rates: list[tuple[Part, float | Schedule]] = []
        self._watched: list[nn.Module] = []
        self._snapshot: Snapshot | None = None  # from the first step on, which may still build things
        self._runs_user_code_between_steps = ":" in f"{algo.name}{algo.optimizer}{algo.bonus}"

        with device.computing(), torch_seeded(seeds.generator(seed, seeds.Stream.LEARNER_WEIGHTS)):
            self._update: Callable[[Any, Progress], Any] = algo.learner(self.network, self)
        if net.freeze:
            freeze(net.freeze, self._trained)
        own_rates = [
            (trained_in(part, self._trained, "context.set_lr").keys(), highest(lr)) for part, lr in self._own_rates
        ]
        self._optimizers = build_optimizers(algo, self._trained, own_rates)
        if self._graphs is not None:
            self._obstacle = _obstacle_to_graphs(algo, parallel) or self._optimizers.make_capturable()
        self.watch(*self._trained.values(), *self._targets.values())
        takes_cpu_graphs = may_use_cpu_graphs and device.is_plain_cpu and parallel.size == 1
        self._cpu_graphs = CpuGraphs() if takes_cpu_graphs and is_small(self._trained.values(), spaces) else None

    @property
    def rng(self) -> np.random.Generator:
        self._check_between_steps("rng or context.draw")
        self._rng = self._rng or seeds.generator(self.seed, seeds.Stream.LEARNER_NOISE, self.at.index)
        return self._rng

    @property
    def uses_graphs(self) -> bool:
        return self._graphs is not None and self._obstacle is None

    @property
    def gamma(self) -> float:
        return self.at.value(self.algo.gamma)

    @property
    def target(self) -> nn.Module | None:
        return self._targets.get("")

    def draw(self, sample: Callable[[np.random.Generator, int], Array]) -> Tensor:
        rows = self._rows()
        return self.device.upload(sample(self.rng, rows.total)[rows.own])

    def step(self, function: Callable[..., Stepped], *arguments: Any) -> Stepped:
        self._check_between_steps("step")
        result: Stepped
        result, means = self.call(self._step, function, self._next_rates(), *arguments)
        self._count_step(means)
        return result

    def minimize(self, terms: Mapping[str, Tensor]) -> None:
        self._check_between_steps("minimize")
        self._notice_changes()
        means = self._set_gradients(terms)
        self._optimizers.step(*self._next_rates())
        self._count_step(means)

    def mean(self, values: Tensor) -> Tensor:
        mean = values.detach().float().mean()
        self.parallel.average([mean], self._rows().total)
        return mean

    def log(self, **values: float) -> None:
        self._check_between_steps("log")
        check_names(values)
        self.metrics.add_values(values)

    def target_network(self, kept: nn.Module | None = None) -> nn.Module:
        self._check_setting_up("target_network")
        original = self.network if kept is None else kept
        name = next((name for name, module in self._trained.items() if is_same_network(module, original)), None)
        if name is None:
            raise InputError(f"{self.algo.name} asks for the target network of a module that it has not kept")
        if name not in self._targets:
            target = copy.deepcopy(self._trained[name]).requires_grad_(False).eval()
            target = self.device.wrap(target)
            if self._looks_ahead and not name:
                self.lookahead = Lookahead(target)
                target = self.lookahead.network
            self._targets[name] = target
        return self._targets[name]

    def update_target(self, tau: float = 1.0) -> None:
        self._check_between_steps("update_target")
        if not self._targets:
            raise InputError(f"{self.algo.name} calls context.update_target, but not context.target_network before")
        if self.lookahead:
            self.lookahead.discard()
        for name, target in self._targets.items():
            state = self._trained[name].state_dict()
            if tau != 1:
                for key, parameter in target.named_parameters():
                    parameter.lerp_(state[key], tau)
                for key, _ in target.named_parameters(remove_duplicate=False):
                    del state[key]
            target.load_state_dict(state, strict=tau == 1)

    def keep(self, name: str, module: Module, lr: float | Schedule | None = None) -> Module:
        self._check_setting_up("keep")
        if not name or name in self.kept or hasattr(self.network, name):
            raise InputError(f"{self.algo.name} keeps a module as {name!r}, but that name is taken")
        module.to(self.device.torch).train()
        if self._accelerate_kept:
            self._accelerate_kept(module)
        if lr is not None:
            self.set_lr(name, lr)
        # A kept module with a target network is a critic, and as much work as the network.
        self.kept[name] = module = self.device.wrap(module, only_if=lambda: name in self._targets)
        return module

    def set_lr(self, part: Part, lr: float | Schedule) -> None:
        self._check_setting_up("set_lr")
        if not (isinstance(lr, Schedule) or (isinstance(lr, int | float) and 0 <= lr < math.inf)):
            raise InputError(f"{self.algo.name} sets a learning rate of {lr!r}; give a number from 0, or a Schedule")
        self._own_rates.append((part, lr))

    def reset(self, *parts: Part, share: float = 1.0) -> None:
        self._check_between_steps("reset")
        if not hasattr(self, "_optimizers"):
            raise InputError(f"{self.algo.name} calls context.reset in learner(); call it in the update instead")
        if not 0 <= share <= 1:
            raise InputError(f"{self.algo.name} calls context.reset with a share of {share}, not between 0 and 1")
        chosen: dict[nn.Parameter, str] = {}
        for part in parts or [self.network]:
            chosen |= trained_in(part, self._trained, "context.reset")
        fresh = self._fresh_parameters(chosen.values())
        for parameter, name in sorted(chosen.items(), key=lambda item: item[1]):  # in one order on all learners
            if name not in fresh or fresh[name] is parameter:
                raise InputError(f"context.reset has no fresh values for {name}: network() or learner() has to make it")
            values = fresh[name].detach().to(parameter.device).contiguous()
            # From rank 0 alone, since another kind of CPU may round an orthogonal matrix differently.
            values = self.parallel.all_reduce(values * (self.parallel.rank == 0))
            parameter.detach().lerp_(values, share)
        self._optimizers.reset(chosen.keys())

    def augmented(self, observations: Sequence[Observation]) -> list[Observation]:
        self._check_between_steps("augmented")
        # Drawn for the whole batch, so that the number of ranks does not change them.
        rng = seeds.generator(self.seed, seeds.Stream.AUGMENTATION, self.updates)
        rows = self._rows()
        drawn = rng.integers(-self.drq.pad, self.drq.pad + 1, (len(observations), rows.total, 2))
        shifts = self.device.upload(drawn[:, rows.own])
        steps = len(next(iter(observations[0].values()))) // shifts.shape[1]
        if steps > 1:  # a sequence's frames all move together
            shifts = shifts[:, :, None].expand(-1, -1, steps, -1).flatten(1, 2)
        return [{**observation, "shift": shift} for observation, shift in zip(observations, shifts, strict=True)]

    def compiled(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        return self.device.compiled(function)

    def watch(self, *modules: nn.Module) -> None:
        """Names the modules that a graph may hold, so that one whose state is in Python is noticed."""
        self._watched += modules
        if self._graphs is not None:
            self._graphs.capturing.modules += modules

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Through a CUDA graph, where the learner uses them."""
        self._notice_changes()
        if self._graphs is None:
            return function(*arguments)
        if self._obstacle is not None:
            self._graphs.capturing.give_up(self._obstacle)
            return function(*arguments)
        return self._graphs.call(function, *arguments)

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Wraps a round. A user's code may draw from torch's own generator, as dropout does, so that is seeded too."""
        rng = seeds.generator(self.seed, seeds.Stream.USER_CODE, self.updates, self.parallel.rank)
        with self.device.computing(), torch_seeded(rng, self.device.torch):
            yield

    def begin_round(self, at: Progress) -> None:
        """Once the learning rate has ended, the network could not follow its statistics, so they stand still too."""
        self.at = at
        self.fits_statistics = not self.algo.lr.has_ended(self.updates, at.agent_steps, at.budget)

    def update(self, batch: object, at: Progress, rows: Callable[[], Rows]) -> Any:
        """Calls the algorithm's update. `rows` gives those of the batch, or of the minibatch that it last took."""
        if self.updates == 0 and self._targets:  # now the network has any initial model and statistics
            self.update_target()
        self.at = at
        self._rng = None
        self._rows = rows
        try:
            return self._update(batch, at)
        finally:
            self._rows = _no_batch  # which frees a rollout's frames

    def backward(self, optimizers: Optimizers, loss: Tensor, batch_size: int) -> list[Tensor]:
        """From a mean over this rank's shard to the whole batch's gradients. Returns the parameters that got one."""
        parameters = optimizers.backward(loss)
        self.parallel.average(_gradients(parameters), batch_size)
        return parameters

    @property
    def has_input_statistics(self) -> bool:
        return any(isinstance(each, RunningMeanStd) for each in nn.ModuleList(self._trained.values()).modules())

    def update_input_statistics(self, frames: Tensor, all_reduce: AllReduce | None = None) -> None:
        if not self.fits_statistics:
            return
        # In one call, so that a torso that several modules share sees the frames once.
        update_input_statistics(nn.ModuleList(self._trained.values()), frames, all_reduce)

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call. All ranks have to call it together."""
        lr = self._lr
        self._lr = None
        metrics = self.metrics.take(self.updates)
        return metrics if lr is None else metrics | {"lr": lr}

    def weights(self, version: int) -> Weights:
        with self.device.computing():
            # Copied first, so that the export's wait covers it.
            on_gpu = trees.map_tensors(torch.clone, self.agent.state_dict()) if self.shares_gpu else None
            arrays = export_weights(self.agent)
            for name, array in arrays.items():
                # The sum is the quick test, but it may overflow.
                if not math.isfinite(torch.from_numpy(array).sum()) and not np.isfinite(array).all():
                    raise Diverged(name, self.updates)
        return Weights(version, arrays, on_gpu)

    def state_dict(self) -> State:
        state = {"network": export_weights(self.agent), "updates": self.updates, **self._optimizers.state_dict()}
        state["modules"] = {name: export_weights(module) for name, module in self.kept.items()}
        state["module_targets"] = {name: export_weights(target) for name, target in self._targets.items() if name}
        if self.target is not None:
            state["target"] = export_weights(self.target)
        return state

    def load_state_dict(self, state: State) -> None:
        load_weights(self.agent, state["network"])
        if self.target is not None:
            load_weights(self.target, state["target"])
        for name, module in self.kept.items():
            if name in state["modules"]:
                load_weights(module, state["modules"][name])
            else:
                warn(f"the checkpoint does not hold the module {name!r}, which so starts from its initial weights")
        for name in filter(None, self._targets):
            load_weights(self._targets[name], state["module_targets"][name])
        self._optimizers.load_state_dict(state)
        self.updates = state["updates"]

    @property
    def _trained(self) -> dict[str, nn.Module]:
        return {"": self.agent.network, **self.kept}

    def _fresh_parameters(self, needed: Iterable[str]) -> dict[str, nn.Parameter]:
        """By name, as a new run makes them."""
        rng = seeds.generator(self.seed, seeds.Stream.RESETS, self.updates)
        with torch_seeded(rng):
            network = self.algo.network(self.net, self.spaces)
            initialize(network, self.net.init)
            fresh = FreshModules(network, self)
            if any(name.partition(".")[0] in self.kept for name in needed):
                self.algo.learner(network, cast(LearnerContext, fresh))
        return parameters_of({"": network, **fresh.kept})

    def _next_rates(self) -> tuple[float, ...]:
        """`algo.lr`, and then those of `set_lr`."""
        self._lr = self._rate_of(self.algo.lr)
        return self._lr, *(self._rate_of(lr) for _, lr in self._own_rates)

    def _rate_of(self, lr: float | Schedule) -> float:
        if isinstance(lr, RateSchedule):
            return lr.at_update(self.updates, self.at.agent_steps, self.at.budget)
        if isinstance(lr, Schedule):
            return self.at.value(lr)
        peak = self.algo.lr.highest
        return lr * (self._rate_of(self.algo.lr) / peak if peak else 1.0)

    def _step(self, function: Callable[..., Stepped], rates: _Rates, *arguments: Any) -> tuple[Stepped, Means]:
        """All that a CUDA graph holds. A CPU's leaves out the optimiser, since it would hold the rates as constants."""
        if self._cpu_graphs is None:
            result, means, _ = self._differentiated(function, *arguments)
        else:
            result, means, gradients = self._cpu_graphs.call(None, self._differentiated, function, *arguments)
            result, means = trees.map_tensors(torch.clone, result), Means(means.names, means.values.clone())
            self._optimizers.gradients = gradients
        self._optimizers.step(*rates)
        return result, means

    def _differentiated(
        self, function: Callable[..., Stepped], *arguments: Any
    ) -> tuple[Stepped, Means, list[Tensor | None]]:
        self._is_in_step = True
        try:
            result = function(*arguments)
        finally:
            self._is_in_step = False
        means = self._set_gradients(result[0] if isinstance(result, tuple) else result)
        return trees.map_tensors(Tensor.detach, result), means, self._optimizers.gradients

    def _set_gradients(self, terms: Mapping[str, Tensor]) -> Means:
        if not isinstance(terms, Mapping) or "loss" not in terms:
            raise InputError(f"a step of {self.algo.name} needs a dict of tensors, with one named 'loss'")
        check_names(terms)
        means = {name: term.mean() if term.ndim else term for name, term in terms.items()}
        if not self.updates:  # a run that has such a loss already goes on
            self._refuse_untrained_parameters(means["loss"])
        parameters = self.backward(self._optimizers, means["loss"], self._rows().total)
        norm = nn.utils.get_total_norm(_gradients(parameters))
        if self.algo.max_grad_norm:
            nn.utils.clip_grads_with_norm_(parameters, self.algo.max_grad_norm, norm)
        return Means.of(means | {"grad_norm": norm})

    def _count_step(self, means: Means) -> None:
        self.updates += 1
        self.metrics.add_means(means, self._rows().total)
        if self._runs_user_code_between_steps and not self._snapshot:
            self._snapshot = Snapshot(self._watched)
        self.after_step()

    def _notice_changes(self) -> None:
        """Such as `weight.data = ...`, after which a graph would go on training the old memory."""
        if not (self._snapshot and (changed := self._snapshot.first_change())):
            return
        for name, parameter in parameters_of(self._trained).items():
            if parameter.requires_grad and not self._optimizers.holds(parameter):
                raise InputError(
                    f"{self.algo.name} has replaced {name}, which no optimiser would train. "
                    "Call context.reset, or change its values in place"
                )
        if self._graphs is not None:
            self._graphs.capturing.give_up(f"{changed} changes between steps, and a graph would keep the old one")
        self._cpu_graphs = None
        self._snapshot = None

    def _check_between_steps(self, method: str) -> None:
        """On any device, so that what works on a CPU is not repeated in silence by a GPU's graph."""
        if self._is_in_step:
            raise InputError(
                f"{self.algo.name} uses context.{method} in the function that it gives to context.step, which a GPU "
                "runs only once; use it in the update, and pass what it gives as an argument"
            )

    def _check_setting_up(self, method: str) -> None:
        if hasattr(self, "_optimizers"):
            raise InputError(f"{self.algo.name} calls context.{method} in its update; call it in learner() instead")

    def _refuse_untrained_parameters(self, loss: Tensor) -> None:
        trained = {parameter for module in self._trained.values() for parameter in module.parameters()}
        if shapes := [tuple(leaf.shape) for leaf in _parameters_behind(loss) if leaf not in trained]:
            raise InputError(
                f"the loss depends on parameters that are neither trained nor saved, of shapes {sorted(shapes)}. To "
                "train them, make the loss a torch.nn.Module class that holds them, or give them to context.keep. "
                "A list of layers has to be an nn.ModuleList. To keep them as they are, call requires_grad_(False)"
            )


def _no_batch() -> Rows:
    return Rows(1, slice(None))


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def _obstacle_to_graphs(algo: Algorithm, parallel: DataParallel) -> str | None:
    if algo.custom_loss:
        return "a custom loss may depend on the step, or on anything else in Python"
    return "several learners wait for each other in every step" if parallel.size > 1 else None


def _parameters_behind(loss: Tensor) -> Iterator[Tensor]:
    seen = set()
    nodes = [loss.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf
