"""Plays episodes with a saved model."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..actors.video import write_gif, write_mp4
from ..config import layers
from ..config.layers import Layer
from ..config.schema import Config
from ..core.errors import InputError
from ..core.files import output_file
from ..core.sections import LayoutConfig
from ..envs.catalog import EnvironmentMaker
from ..runtime.request import environment_of
from ..storage.model_file import Model
from .opening import open_model

if TYPE_CHECKING:
    from ..actors.evaluation import Evaluator
    from ..runtime.pools.evaluator_pool import Job

_SLICE_SECONDS = 4.0
_SECONDS_WORTH_SPREADING = 20  # Ray and the evaluators take about 8 to start
_NOT_FOR_EVALUATION = (
    *("env.id", "env.kind", "env.actions", "env.count", "env.group_size"),
    *("eval.seed", "eval.every_steps", "eval.best_by", "eval.clip_steps", "eval.env.id"),
)


@dataclass(frozen=True)
class Evaluation:
    """A model, with the config and the environments in which it is evaluated: by default, as in its run's evaluations.

    `eval.env` has been moved into the config's `env`.
    """

    model: Model
    config: Config
    environments: EnvironmentMaker
    greedy: bool

    @staticmethod
    def of(
        path: Path,
        allow_import: bool,
        seed: int,
        episodes: int | None = None,
        env: str | None = None,
        settings: Mapping[str, Any] | None = None,
        greedy: bool = False,
    ) -> "Evaluation":
        model = open_model(path, allow_import, to_play=True, in_other_env=env is not None)
        chosen = Layer.of("--set", settings or {})
        for key in chosen.values:
            if not key.startswith(("env.", "eval.", "net.kernels")) or key in _NOT_FOR_EVALUATION:
                raise InputError(f"--set: {key} cannot be changed in an evaluation, which takes env.* and eval.* keys")
        of_env = chosen.without(["eval.env"])
        stored = Layer("the model", layers.to_values(model.config), False)
        run = layers.build([stored, Layer("--set", {k: v for k, v in chosen.values.items() if k not in of_env.values})])
        evaluated = Layer.of("the model", layers.to_values(run.model_copy(update={"env": run.eval_env})), False)
        is_read_anew = env and not run.eval_env.passes_vectorized_to(env)
        given = [
            evaluated.without(["eval.env", *(["env.vectorized"] if is_read_anew else [])]),
            Layer("--seed", {"eval.seed": seed}),
        ]
        if episodes is not None:
            given.append(Layer("--episodes", {"eval.episodes": episodes}))
        simulator = None if env is None else environment_of(env, [*given, of_env])
        if simulator:
            simulator.check_stands_in_for(model.config.env, env or simulator.id)
            implied = {key: value for key, value in simulator.implied.items() if key != "env.kind"}
            given.append(Layer("--env", implied | {"env.id": simulator.id}, False))
        config = layers.build([*given, of_env])
        environments = EnvironmentMaker(config.env, simulator)
        if environments.spaces != model.spaces:
            raise InputError(
                f"{config.env.id} now has {environments.spaces}, but the model was made for {model.spaces}"
            )
        return Evaluation(model, config, environments, greedy)

    @property
    def conditions(self) -> str:
        """The settings in which the environment is not that of training, beside its id."""
        trained = layers.to_values(self.model.config) | {"env.id": self.config.env.id}
        values = layers.to_values(self.config)
        return layers.evaluation_conditions(
            {f"eval.{key}": values[key] for key in values if values[key] != trained.get(key)}
        )

    def evaluator(self) -> "Evaluator":
        from ..runtime.roles import build_evaluator

        return build_evaluator(self.config, self.environments, final=True, greedy=self.greedy)

    def summary(self, evaluators: int = 1) -> dict[str, Any]:
        """Runs the episodes: in this process, unless they take long enough to pay for starting others."""
        from ..actors.evaluation import summary
        from ..runtime.pools.evaluator_pool import Job

        job = Job(self.model.weights, range(self.config.evaluation_episodes))
        with contextlib.closing(self.evaluator()) as evaluator:
            while left := job.numbers[len(job.finished) :]:
                finished = evaluator.advance(job.weights, _SLICE_SECONDS, left).finished
                job.finished |= {episode.env: episode for episode in finished}
                seconds_left = _SLICE_SECONDS * (count := len(left) - len(finished)) / max(len(finished), 0.5)
                if min(evaluators, count) > 1 and seconds_left > _SECONDS_WORTH_SPREADING:
                    break
        if not job.is_over:
            self._spread(job, min(evaluators, count))
        return summary(self.config.env, job.episodes)

    def _spread(self, job: "Job", count: int) -> None:
        from ..cluster import connect
        from ..runtime.pools.evaluator_pool import EvaluatorPool
        from ..runtime.pools.supervisor import Supervisor
        from ..runtime.roles import build_evaluator

        config = self.config.model_copy(update={"layout": LayoutConfig(actors=count)})
        connect.check_sendable(config.env.id, self.environments)
        build = functools.partial(build_evaluator, config, self.environments, final=True, greedy=self.greedy)
        weight_bytes = sum(array.nbytes for array in job.weights.arrays.values())
        with connect.connected(config, weight_bytes, lambda: None) as host, contextlib.ExitStack() as stack:
            pool = EvaluatorPool(
                host, build, Supervisor(config.layout, self.environments.traits), count, count, self.environments.traits
            )
            stack.callback(pool.stop)
            while not job.is_over:
                pool.advance([job], must_wait=True)
        if job.failure:
            raise job.failure


_WRITERS = {".gif": write_gif, ".mp4": write_mp4}


def record_video(evaluation: Evaluation, out: Path, explain: bool, max_steps: int | None) -> str:
    """Records the first episode that `joyride eval` runs with this seed, and returns a one-line summary."""
    if (write := _WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"--out {out} should end in .mp4 or .gif")

    with (
        evaluation.evaluator().recording(evaluation.model.weights, explain, max_steps, zoom=2) as (recording, frames),
        output_file(out) as partial,
        partial.open("wb") as file,
    ):
        write(file, frames, recording.per_second)
    first, *others = evaluation.config.env.tasks
    episode = f"an episode on {first}" if others else "an episode"
    if recording.episode is None:
        return f"the first {recording.steps:,} steps of {episode}"
    ending = ", truncated," if recording.episode.truncated else ""
    return f"{episode} of {recording.steps:,} steps{ending} with a score of {recording.episode.score:g}"
