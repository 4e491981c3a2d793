"""Joyride: distributed actor-learner reinforcement learning. docs/reference.md lists what is public."""

import ast
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .algorithms.a2c import A2C as A2C
    from .algorithms.actor_critic import Minibatch as Minibatch
    from .algorithms.custom_loss import PolicyBatch as PolicyBatch
    from .algorithms.custom_loss import QBatch as QBatch
    from .algorithms.dqn import DQN as DQN
    from .algorithms.extensible import Learner as Learner
    from .algorithms.policies import EpsilonGreedy as EpsilonGreedy
    from .algorithms.policies import Sampling as Sampling
    from .algorithms.policy_losses import approximate_kl as approximate_kl
    from .algorithms.policy_losses import clipped_surrogate as clipped_surrogate
    from .algorithms.policy_losses import clipped_value_loss as clipped_value_loss
    from .algorithms.policy_losses import value_loss as value_loss
    from .algorithms.ppo import PPO as PPO
    from .algorithms.pqn import PQN as PQN
    from .algorithms.q_network import CategoricalHead as CategoricalHead
    from .algorithms.q_network import Head as Head
    from .algorithms.q_network import QNetwork as QNetwork
    from .algorithms.q_network import ScalarHead as ScalarHead
    from .algorithms.qr_dqn import QuantileHead as QuantileHead
    from .algorithms.returns import generalized_advantages as generalized_advantages
    from .algorithms.returns import lambda_returns as lambda_returns
    from .algorithms.returns import vtrace as vtrace
    from .algorithms.sac import SAC as SAC
    from .algorithms.sac import squashed_sample as squashed_sample
    from .algorithms.value_losses import categorical_loss as categorical_loss
    from .algorithms.value_losses import categorical_projection as categorical_projection
    from .algorithms.value_losses import quantile_loss as quantile_loss
    from .app.api import Result as Result
    from .app.api import new_policy as new_policy
    from .app.api import resume as resume
    from .app.api import sweep as sweep
    from .app.api import train as train
    from .app.api_results import curves as curves
    from .app.api_results import evaluate as evaluate
    from .app.api_results import export as export
    from .app.api_results import load as load
    from .app.api_results import play as play
    from .app.api_results import record as record
    from .app.api_results import report as report
    from .app.status import status as status
    from .core.algorithm import Algorithm as Algorithm
    from .core.algorithm import RolloutSpec as RolloutSpec
    from .core.algorithm import SequenceSpec as SequenceSpec
    from .core.algorithm import TransitionSpec as TransitionSpec
    from .core.errors import InputError as InputError
    from .core.errors import RunError as RunError
    from .core.protocols import ActingPolicy as ActingPolicy
    from .core.protocols import LearnerContext as LearnerContext
    from .core.protocols import PolicyContext as PolicyContext
    from .core.protocols import PolicyOutput as PolicyOutput
    from .core.protocols import Progress as Progress
    from .core.protocols import RolloutBatch as RolloutBatch
    from .core.protocols import SequenceBatch as SequenceBatch
    from .core.protocols import TimeStep as TimeStep
    from .core.protocols import TransitionBatch as TransitionBatch
    from .core.protocols import ValuePrediction as ValuePrediction
    from .core.schedules import Schedule as Schedule
    from .core.sections import NetConfig as NetConfig
    from .core.spaces import Spaces as Spaces
    from .models.policy import Policy as Policy
    from .networks.actor_critic import ActorCritic as ActorCritic
    from .networks.bonus import Bonus as Bonus
    from .networks.distributions import Categorical as Categorical
    from .networks.distributions import Gaussian as Gaussian
    from .networks.distributions import of_actions as of_actions
    from .networks.normalization import ReturnScaler as ReturnScaler
    from .networks.observations import masked as masked
    from .networks.torso import Torso as Torso
    from .runtime.signals import Event as Event
    from .storage.stopping import stop as stop
else:
    # The imports above are the one list of public names, so they are read from this file.
    _MODULE_OF = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        """Imports on first use, so that `import joyride.replay` or `joyride --help` loads no torch."""
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'joyride' has no attribute {name!r}")
        from .core.machine import no_garbage_collection

        with no_garbage_collection():
            module = importlib.import_module(f".{_MODULE_OF[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))  # so that a loss or a policy pays only once
