"""Records each round's episodes, metrics and throughput."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..core.errors import warn
from ..core.experience import Episode, State, info_means
from ..core.stopwatch import Seconds
from .episode_stats import WINDOW, EpisodeStats, Score
from .logs import Logs
from .status import INFO, RunInfo, task_prefix
from .time_split import TimeSplit
from .wandb_mirror import WandbMirror

_GAUGES = ("lr", "epsilon", "replay_size", "replay_bytes", "replay_lost")  # logged as their last value, not averaged


class Means:
    """Averages named values over a logging interval."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.extend(name, [value])

    def extend(self, name: str, values: Sequence[float]) -> None:
        if values:
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = sum(values, total), count + len(values)

    def take(self) -> dict[str, float]:
        sums = self._sums
        self._sums = {}
        return {name: total / count for name, (total, count) in sums.items()}

    def state_dict(self) -> State:
        return dict(self._sums)

    def load_state_dict(self, state: State) -> None:
        self._sums = {name: (total, count) for name, (total, count) in state.items()}


class Throughput:
    """The run's elapsed time, its speed, and where its time goes."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._warming_up = True
        self._steps = 0
        self._busy_seconds = 0.0
        self.split = TimeSplit()

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started_at, 3)

    @property
    def steps_per_second(self) -> float:
        return self._steps / self._busy_seconds if self._busy_seconds else 0.0

    def round_done(self, steps: int, of_actors: Sequence[Seconds], warming_up: bool) -> None:
        if self._warming_up and not warming_up:
            self._steps = 0
            self._busy_seconds = 0.0
            self.split.end_warm_up()
        self._warming_up = warming_up
        self._busy_seconds += self.split.lap(of_actors)
        self._steps += steps

    def state_dict(self) -> State:
        return {
            "seconds": self.seconds,
            "steps": self._steps,
            "busy_seconds": self._busy_seconds,
            "warming_up": self._warming_up,
        }

    def load_state_dict(self, state: State) -> None:
        self._started_at -= state["seconds"]
        self._steps = state["steps"]
        self._busy_seconds = state["busy_seconds"]
        self._warming_up = state["warming_up"]


class Recorder:
    def __init__(self, info: RunInfo, every_steps: int) -> None:
        self._budget = info.steps
        self._hyperparameters = {key: info.settings[key] for key in sorted(info.hyperparameters)}
        self._every_steps = every_steps
        self.episode_stats = EpisodeStats(info.stop_at_score, info.scored_envs)
        self.task_stats = {name: EpisodeStats(None, task.scored_envs) for name, task in info.tasks.items()}
        self._by_prefix = {task_prefix(name): stats for name, stats in self.task_stats.items()}
        self.throughput = Throughput()
        self._means = Means()
        self._gauges: dict[str, float] = {}
        self.latest: dict[str, float] = {}
        self.diagnostics: dict[str, float] = {}
        self.last_line: dict[str, float] = {}
        self._logged_steps = 0
        self._log_sizes: dict[str, int] = {}
        self._unseen_keys = list(info.env.info_keys)
        self._episode_count = 0

    def open(self, locate: Callable[[], Path], agent_steps: int, mirror: WandbMirror | None) -> None:
        self.logs = Logs(locate, agent_steps, self._log_sizes, mirror, self._hyperparameters.get("algo.bonus"))
        self.logs.hyperparameters(self._hyperparameters)
        self.episodes([])

    def episodes(self, episodes: Sequence[Episode]) -> bool:
        """Returns whether there is a new score."""
        added, counted = self.episode_stats.add(episodes)
        self.logs.episodes(added, self.throughput.seconds, list(self.task_stats))
        by_prefix = {"": counted} | {prefix: stats.add(added).counted for prefix, stats in self._by_prefix.items()}
        for prefix, own in by_prefix.items():
            self._means.extend(prefix + "score", [episode.score for episode in own])
            self._means.extend(prefix + "length", [episode.length for episode in own])
            for info in (episode.info for episode in own if episode.info):
                self._means.add({prefix + INFO + key: value for key, value in info_means([info]).items()})
        self._unseen_keys = [key for key in self._unseen_keys if not any(key in episode.info for episode in added)]
        self._episode_count += len(added)
        return any(by_prefix.values())

    @property
    def full_score(self) -> Score | None:
        """The score that may choose a model."""
        if not self.task_stats:
            return self.episode_stats.full_score
        scores = [stats.full_score for stats in self.task_stats.values() if stats.full_score is not None]
        return scores if len(scores) == len(self.task_stats) else None

    @property
    def episode_info(self) -> dict[str, float]:
        """Means over the last episodes. With several tasks, a key starts with its task and a slash."""
        of_tasks = {
            f"{name}/{key}": mean for name, stats in self.task_stats.items() for key, mean in stats.info.items()
        }
        return of_tasks or self.episode_stats.info

    def metrics(
        self,
        agent_steps: int,
        updates: int,
        metrics: Mapping[str, float],
        is_last: bool,
        diagnose: Callable[[bool], Mapping[str, float]] = lambda _: {},
    ) -> bool:
        """Returns whether a line was logged. `diagnose(is_last)` adds to a line, but yields to a term of its name."""
        self._means.add({name: value for name, value in metrics.items() if name not in _GAUGES})
        self._gauges |= {name: value for name, value in metrics.items() if name in _GAUGES}
        self.latest = self.latest | dict(metrics)  # a new dict, since another thread reads it
        if self._unseen_keys and self._episode_count >= (1 if is_last else WINDOW):
            warn(
                f"env.info_keys: the last info of {self._episode_count:,} episodes had no finite number or text under "
                f"{', '.join(map(repr, self._unseen_keys))}"
            )
            self._unseen_keys = []
        every = self._every_steps
        if is_due := is_last or agent_steps // every > self._logged_steps // every:
            by_prefix = {"": self.episode_stats, **self._by_prefix}
            score = {
                prefix + "score_last20": each.score for prefix, each in by_prefix.items() if each.score is not None
            }
            speed = {"steps_per_second": self.throughput.steps_per_second, **self.throughput.split.metrics}
            if rate := self.throughput.steps_per_second:
                speed["seconds_left"] = max(0, self._budget - agent_steps) / rate
            diagnostics = {name: value for name, value in diagnose(is_last).items() if name not in self.latest}
            self.diagnostics = self.diagnostics | diagnostics
            values = self._means.take() | self._gauges | score | speed | diagnostics
            self.last_line = self.logs.metrics(agent_steps, self.throughput.seconds, updates, values)
            self._logged_steps = agent_steps
        return is_due

    def state_dict(self) -> State:
        return {
            **{prefix: stats.state_dict() for prefix, stats in self._by_prefix.items()},
            "episode_stats": self.episode_stats.state_dict(),
            "throughput": self.throughput.state_dict(),
            "means": self._means.state_dict(),
            "logged_steps": self._logged_steps,
            "log_sizes": self.logs.synced_sizes(),
        }

    def load_state_dict(self, state: State) -> None:
        self.episode_stats.load_state_dict(state["episode_stats"])
        for prefix, stats in self._by_prefix.items():
            stats.load_state_dict(state[prefix])
        self.throughput.load_state_dict(state["throughput"])
        self._means.load_state_dict(state["means"])
        self._logged_steps = state["logged_steps"]
        self._log_sizes = state["log_sizes"]
