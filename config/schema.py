"""The whole config, and the checks that span its sections."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from ..algorithms import registry
from ..core.algorithm import Algorithm, RolloutSpec, SequenceSpec, TransitionSpec
from ..core.fields import Condition, Count, Positive, PositiveCount, Real, Section, listed
from ..core.machine import usable_cpus
from ..core.protocols import Progress
from ..core.sections import (
    BonusConfig,
    CheckpointConfig,
    DrqConfig,
    EvalConfig,
    LayoutConfig,
    LearnerConfig,
    LogConfig,
    NetConfig,
    ReplayConfig,
)
from ..envs.config import EnvConfig

_FROM_WEIGHTS = Condition("with --init-from", bool, "init_from")

_MOST_STEPS_WITHOUT_RAY = 50_000
_MOST_IMAGE_STEPS_WITHOUT_RAY = 5_000


class Config(Section):
    preset: str
    """The preset to start from. If you set `algo.name` to an algorithm that has a default preset, that one is taken.
    Default: `ppo-fast` for images, `ppo-grid` for grids, `ppo-vector` for vectors, `ppo-continuous` for Box actions"""
    seed: Count = 0
    """Decides every random stream."""
    steps: PositiveCount = 10_000_000
    """How many steps to train for, including the warm-up. It is rounded up to whole rounds."""
    stop_at_score: Real | None = None
    """Stop once the mean score of the last 20 episodes reaches this."""
    stop_after_seconds: Positive | None = None
    """Stop after this much wall time, counted over all resumes."""
    init_from: str | None = None
    """A run folder, model file or torch state dict whose weights a new run starts from."""
    init_only: Annotated[tuple[str, ...], BeforeValidator(listed), _FROM_WEIGHTS] = ()
    """Load only the tensors with these prefixes, such as `encoder`. Default: all, and the networks must match"""
    env: EnvConfig
    net: NetConfig = NetConfig()
    algo: SerializeAsAny[Algorithm]
    replay: ReplayConfig = ReplayConfig()
    bonus: BonusConfig = BonusConfig()
    drq: DrqConfig = DrqConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    layout: LayoutConfig = LayoutConfig()

    @property
    def eval_env(self) -> EnvConfig:
        return self.env.changed_by(self.eval.env)

    @property
    def round_envs(self) -> int:
        """How many environments' rollouts make a round."""
        return (self.algo.is_asynchronous and self.algo.batch_envs) or self.env.count

    @property
    def round_steps(self) -> int:
        return self.round_envs * self.algo.rollout_steps

    @property
    def batch_size(self) -> int:
        """Of an update, over all learners: the steps of a minibatch, or the transitions or sequences from replay."""
        if replay := self.algo.replay_spec:
            return replay.batch_size
        size = getattr(self.algo, "minibatch_size", None)
        if isinstance(size, int) and size > 0:  # a user's algorithm may mean something else by the name
            return min(size, self.round_steps)
        return self.round_steps

    @property
    def rounds(self) -> int:
        return -(-self.steps // self.round_steps)

    @property
    def evaluation_episodes(self) -> int:
        """Of one evaluation, over all tasks."""
        return self.eval.episodes * len(self.env.tasks)

    @property
    def acts_while_learning(self) -> bool:
        return self.algo.policy_lag > 0 or self.algo.is_asynchronous

    @property
    def acts_on_gpu(self) -> bool:
        """`auto` means the CPU, for as long as no card has been measured to be faster."""
        return self.layout.actor_device == "cuda"

    @property
    def runs_without_ray(self) -> bool:
        """By default, a policy on the GPU shares the learner's process, so that weights never leave the card."""
        layout = self.layout
        needs_ray = layout.address != "local" or layout.learners > 1 or layout.evaluators is not None
        if layout.actors is not None or needs_ray:
            return layout.actors == 0
        return self.acts_on_gpu or self.gains_nothing_from_ray

    @property
    def gains_nothing_from_ray(self) -> bool:
        """Whether Ray would cost more than its actors save, and there is no user's code to guard against."""
        from ..envs.simulators.gymnasium_ids import is_stock_id  # which imports the emulator

        if self.layout.env_workers is not None or self.layout.shards > 1 or self.import_paths:
            return False
        if not all(env.kind == "atari" or all(map(is_stock_id, env.tasks)) for env in (self.env, self.eval_env)):
            return False
        if self.steps <= (_MOST_IMAGE_STEPS_WITHOUT_RAY if self.env.has_images else _MOST_STEPS_WITHOUT_RAY):
            return True
        # Ray's processes would only interrupt the learner's threads, each of which the others then wait for.
        return self.env.count == 1 and not self.acts_while_learning and self.learner.threads >= usable_cpus()

    @property
    def is_bound_by_updates(self) -> bool:
        """Whether so many images are drawn from replay for each step that acting is a small part of the work."""
        replay = self.algo.replay_spec
        steps = replay.burn_in + replay.length if isinstance(replay, SequenceSpec) else 1
        return bool(replay and self.env.has_images and steps * replay.batch_size / replay.steps_per_update > 4)

    @property
    def learns_from_sequences(self) -> bool:
        if isinstance(experience := self.algo.experience(), RolloutSpec):
            return experience.sequences or self.net.recurrent is not None
        return isinstance(experience, SequenceSpec)

    @property
    def shards_rollouts(self) -> bool:
        """Whether each learner gets the frames of only some groups. A bonus needs them all."""
        groups = -(-self.round_envs // self.env.group_size)
        return 1 < self.layout.learners <= groups and not (self.algo.replay_spec or self.algo.has_bonus)

    @property
    def can_look_ahead(self) -> bool:
        """Whether it pays, and changes nothing, to run the target network a batch ahead on a second thread."""
        is_static = isinstance(replay := self.algo.replay_spec, TransitionSpec) and replay.static_target
        varies = self.drq.enabled or self.net.has_custom_encoder or self.replay.prioritized
        return (
            self.is_bound_by_updates and is_static and not (varies or self.learner.compile or self.layout.learners > 1)
        )

    @property
    def has_custom_algorithm(self) -> bool:
        return self.algo.name not in registry.BUILT_IN

    @property
    def may_use_cpu_graphs(self) -> bool:
        """A user's code may count or branch in Python, which a graph would not do again."""
        runs_user_code = self.has_custom_algorithm or self.net.has_custom_encoder or self.algo.custom_loss
        return self.learner.graphs and not runs_user_code

    @property
    def uses_kernels(self) -> bool:
        """Off by default under a custom loss, which may take second derivatives."""
        return not self.algo.custom_loss if self.net.kernels is None else self.net.kernels

    @property
    def import_paths(self) -> list[str]:
        """The user's code that the run names."""
        envs = [self.env, self.eval_env] if self.eval.env else [self.env]
        names = (
            *(task for env in envs for task in env.tasks),
            self.net.encoder,
            self.algo.name,
            self.algo.optimizer,
            self.algo.custom_loss or "",
            str(self.algo.bonus),
        )
        return [name for name in names if ":" in name] + [wrapper.name for env in envs for wrapper in env.wrappers]

    def bonus_class(self) -> Callable[..., Any]:
        """It imports the user's code, which only a learner needs."""
        return registry.find_bonus(str(self.algo.bonus))

    def progress_at(self, weights_version: int) -> Progress:
        return Progress(weights_version * self.round_steps, self.steps)

    def is_due(self, every_steps: int, agent_steps: int) -> bool:
        """Whether the round that ended at `agent_steps` completed a period. A period of 0 never ends."""
        return every_steps > 0 and agent_steps % every_steps < self.round_steps

    @model_validator(mode="after")
    def _check_environment(self) -> Self:
        env, net = self.env, self.net
        if not env.has_images and net.encoder != "mlp" and not net.has_custom_encoder:
            raise ValueError(f"net.encoder = {net.encoder!r} needs images, but {env.id} gives vectors")
        env.check_observation()
        if not env.has_images and self.drq.enabled:
            raise ValueError(f"DrQ (drq.enabled) needs images, but {env.id} gives vectors")
        if env.actions == "continuous" and not self.algo.takes_box_actions:
            name = type(self.algo).__name__
            raise ValueError(
                f"{name} needs discrete actions, but {env.id} has Box actions; try --preset ppo-continuous or sac"
            )
        if env.actions == "discrete" and not self.algo.takes_discrete_actions:
            raise ValueError(f"{type(self.algo).__name__} needs Box actions, but {env.id} has discrete ones")
        env.check_episode_cap()
        return self

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        env = self.env
        if (count := len(env.tasks)) == 1:
            return self
        if env.count < count:
            raise ValueError(f"{count} tasks need an env.count of at least {count}, not {env.count}")
        if env.kind == "atari" and not env.full_action_set:
            raise ValueError("several games need env.full_action_set, in which an index means the same in each")
        if self.stop_at_score is not None:
            raise ValueError("stop_at_score needs one task, since the scores of several share no scale")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        net, replay, size = self.net, self.replay, self.env.group_size
        if net.encoder == "convolutions" and not net.convolutions:
            raise ValueError("net.encoder = 'convolutions' needs net.convolutions")
        if net.std != "fixed" and net.std_floor >= net.std_start:
            raise ValueError("net.std_floor should be below net.std_start")
        if self.algo.replay_spec and replay.warmup_steps > replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({replay.warmup_steps:,}) is above replay.capacity ({replay.capacity:,})"
            )
        if (spec := self.algo.replay_spec) and spec.steps_per_update < 1e-6:
            raise ValueError("algo.steps_per_update asks for over a million updates in each step")
        if isinstance(spec, SequenceSpec) and (self.algo.has_bonus or replay.actor_priorities):
            key = "algo.bonus" if self.algo.has_bonus else "replay.actor_priorities"
            raise ValueError(f"{key} does not work with sequences in replay")
        if self.algo.is_asynchronous and (self.env.count % size or self.round_envs % size):
            raise ValueError("in asynchronous mode, env.group_size has to divide both env.count and algo.batch_envs")
        return self

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        layout = self.layout
        if layout.actors == 0 and layout.address != "local":
            raise ValueError("layout.address has no effect with layout.actors = 0, which runs in one process")
        if layout.env_workers and self.env.vectorized:
            raise ValueError("layout.env_workers cannot divide a batched simulator; use more actors instead")
        if layout.actors == 0 and layout.learners > 1:
            raise ValueError("layout.learners above 1 needs more processes than the one of layout.actors = 0")
        if layout.learners > self.batch_size:
            raise ValueError(f"layout.learners is above the {self.batch_size} samples of a batch")
        return self

    @model_validator(mode="after")
    def _check_sequence_minibatches(self) -> Self:
        if self.algo.replay_spec or not self.learns_from_sequences:
            return self
        steps, envs, learners = self.algo.rollout_steps, self.round_envs, self.layout.learners
        if (size := self.batch_size) < steps:
            raise ValueError(
                f"a recurrent network learns from whole rollouts, so algo.minibatch_size ({size}) cannot be below "
                f"algo.rollout_steps ({steps})"
            )
        if learners > (fewest := envs // -(-envs // (size // steps))):
            raise ValueError(
                f"a recurrent network needs a whole rollout for each of the {learners} learners, and a minibatch has "
                f"{fewest}; raise algo.minibatch_size or env.count, or lower algo.rollout_steps"
            )
        return self


SECTIONS = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
