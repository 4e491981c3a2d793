"""Prometheus metrics of a run and of a standalone replay server. docs/monitoring.md lists them.

Counters start at 0 in each process, since Prometheus would read a resume that goes back a few steps as a counter reset.
"""

import contextlib
import hashlib
import json
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from ..core.errors import InputError, warn
from ..core.files import write_atomically
from ..core.sections import bonus_prefix
from .published import PublishedRange
from .status import Phase, ReplayInfo, RunInfo, RunStats, VerdictCode

# Training metrics that are not loss terms, with their Prometheus names and help texts.
_STATISTICS = {
    "entropy": ("policy_entropy_nats", "Entropy of the policy."),
    "kl": ("policy_divergence_nats", "KL divergence from the acting policy to the learner's."),
    "clip_fraction": ("clipped_ratio", "Share of samples that PPO clipped."),
    "explained_variance": ("explained_variance_ratio", "Share of the returns' variance that the values explain."),
    "q_value": ("q_value", "Mean value of the actions taken."),
    "clamped_mass": ("clamped_mass_ratio", "Share of C51's target mass that lies outside its support."),
    "epsilon": ("exploration_ratio", "Chance of a random action."),
    "grad_norm": ("gradient_norm", "Norm of the gradient before clipping."),
    "lr": ("learning_rate", "Learning rate."),
    "policy_lag": ("policy_lag_rounds", "Age of the weights that collected the last round."),
}
_DIAGNOSTICS = {
    "dormant_ratio": "Share of the network's units that are dormant.",
    "weight_norm": "Norm of the weights.",
    "update_norm": "Norm of an optimiser step's change of the weights.",
    "predicted_value": "Mean value that the network predicted.",
    "discounted_return": "Mean discounted return that followed those predictions.",
    "max_reward": "Largest reward that the learner has seen, in its own units.",
}
_ACTION_SHARE = "action_share/"
_NOT_TERMS = {*_STATISTICS, "replay_size", "replay_bytes", "replay_lost"}


@contextlib.contextmanager
def serving(
    host: str, port: int, collect: Callable[[], Iterable[Metric]], labels: Mapping[str, str] | None = None
) -> Iterator[str]:
    """Serves metrics over HTTP, each with the `labels`, and yields the URL."""
    registry = CollectorRegistry()
    registry.register(_Collector(collect, labels or {}))
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"cannot serve metrics on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    try:
        yield f"http://{_address(host.strip('[]'), server.server_port)}/metrics"
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def listed(url: str, run: Path, sweep: Path | None) -> Iterator[None]:
    """For `file_sd_configs`. The file is named after the run, so a resume replaces the one that a kill has left."""
    # Prometheus takes no wildcard in a folder's name, so all runs and sweeps beside each other share one.
    targets = (sweep or run).parent / ".prometheus"
    digest = hashlib.sha256(os.fsencode(run.relative_to(targets.parent))).hexdigest()
    file = targets / f"{run.name[:50]}-{digest[:8]}.json"
    served = urlsplit(url)
    host = served.hostname or "::"
    address = _address(socket.gethostname() if host in ("0.0.0.0", "::") else host, served.port)
    try:
        targets.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps([{"targets": [address]}]).encode())
    except OSError as error:
        warn(f"cannot write to {targets} ({error.strerror}), so give Prometheus the target {address} yourself")
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            file.unlink()
            targets.rmdir()  # unless other runs are listed


def _address(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def run_metrics(info: RunInfo, stats: RunStats) -> Iterator[Metric]:
    status = stats.status
    run = GaugeMetricFamily("joyride_run_info", "What is being trained.", labels=["env", "preset", "seed"])
    run.add_metric([info.env.id, info.method, str(info.seed)], 1)
    yield run
    yield _family("device_info", "The device of the rank 0 learner.", {status.device: 1}, "device")
    phases = {phase: float(phase == status.phase) for phase in get_args(Phase)}
    yield _family("phase", "1 for the phase that the run is in.", phases, "phase")
    verdicts = {verdict.code for verdict in status.health}
    health = {code: float(code in verdicts) for code in get_args(VerdictCode)}
    yield _family("health", "1 for each verdict that says what is wrong with the run.", health, "code")
    yield _family("progress_steps", "Agent steps of the run, across resumes.", status.agent_steps)
    yield _family("budget_steps", "Agent steps at which the run ends.", info.steps)
    yield _family("agent_steps_total", "Agent steps learned from.", status.agent_steps - status.resumed_at_steps)
    yield _family("updates_total", "Optimiser steps.", stats.new_updates)
    for name, meaning, part in [
        ("score", "Mean raw score of the last 20 episodes.", "score_last20"),
        ("best_evaluation_score", "Mean evaluation score of the best model.", "best_eval_score"),
    ]:
        scores = {task: score for task, each in status.tasks.items() if (score := getattr(each, part)) is not None}
        yield _family(name, meaning, scores, "task") if status.tasks else _family(name, meaning, getattr(status, part))
    yield from _published_metrics(PublishedRange.of(info), status.agent_steps)
    yield _family("episode_info_mean", "Each logged key of info, over the last 20 episodes.", stats.episode_info, "key")
    for key, (name, meaning) in _STATISTICS.items():
        yield _family(name, meaning, stats.latest.get(key))
    losses = {key: value for key, value in stats.latest.items() if key not in _NOT_TERMS}
    bonus = losses.pop(f"{bonus_prefix(info.settings.get('algo.bonus'))}bonus", None)
    yield _family("curiosity_bonus", "Mean size of the reward bonus.", bonus)
    yield _family("loss", "Each term of the loss, in the last round.", losses, "term")
    yield from _diagnostic_metrics(stats.diagnostics)
    yield _family("time_split_ratio", "Each part's share of the run's recent time.", status.time_split, "part")
    yield _family("learner_seconds_total", "Where the learner's time went.", stats.seconds_spent, "activity")
    yield _family("checkpoint_age_seconds", "Since the last checkpoint, or the start.", stats.checkpoint_age_seconds)
    yield _family("checkpoint_interval_seconds", "The checkpoint timer.", stats.checkpoint_interval_seconds)
    yield _family("checkpoint_seconds_total", "Time for which training paused to save.", stats.checkpoint_seconds)
    yield _family("rollbacks_total", "Times that the run went back to a checkpoint by itself.", status.rollbacks)
    yield _family("evaluators", "Evaluator processes.", len(status.evaluators))
    yield _family("evaluation_backlog", "Evaluations that are due or under way.", stats.evaluation_backlog)
    yield _family("evaluation_wait_seconds_total", "Time spent waiting for evaluations.", stats.evaluation_wait_seconds)
    yield _family("gpu_memory_bytes", "Held by the rank 0 learner; 0 on a CPU.", stats.gpu_memory_bytes)
    for name, meaning, part in [
        ("actor_groups", "Groups that the actor holds.", "groups"),
        ("actor_steps_total", "Agent steps that the actor took.", "steps"),
        ("actor_busy_seconds_total", "Time that the actor spent stepping environments.", "busy_seconds"),
        ("actor_restarts_total", "Times that the actor was replaced.", "restarts"),
    ]:
        yield _family(name, meaning, {str(i): getattr(actor, part) for i, actor in enumerate(stats.actors)}, "actor")
    if info.replay:
        yield from _replay_metrics(info.replay, stats)


def _diagnostic_metrics(diagnostics: Mapping[str, float]) -> Iterator[Metric]:
    for name, meaning in _DIAGNOSTICS.items():
        yield _family(name, meaning, diagnostics.get(name))
    names = [name for name in diagnostics if name.startswith(_ACTION_SHARE)]
    shares = {name.removeprefix(_ACTION_SHARE): diagnostics[name] for name in names}
    yield _family("action_ratio", "Each action's share of the recent steps.", shares, "action")
    yield _family("top_action_ratio", "The most frequent action's share.", diagnostics.get("top_action_share"))


def _published_metrics(published: PublishedRange | None, steps: int) -> Iterator[Metric]:
    if not (published and (scores := published.at(steps))):
        return
    bounds = GaugeMetricFamily("joyride_published_score", "The published range.", labels=["bound", "episodes"])
    bounds.add_metric(["low", published.episodes], scores.low)
    bounds.add_metric(["high", published.episodes], scores.high)
    yield bounds
    yield _family("published_steps", "Agent steps that the published range is for.", scores.steps)
    yield _family("published_alert_score", "A score under this is far below the range.", published.alert_score(steps))


def _replay_metrics(replay: ReplayInfo, stats: RunStats) -> Iterator[Metric]:
    for name, meaning, part in [
        ("shard_up", "0 from when the shard is found lost until it is refilled.", "is_up"),
        ("shard_transitions", "Transitions in the shard.", "size"),
        ("shard_bytes", "Memory of the transitions and their index.", "bytes"),
        ("shard_restarts_total", "Times that the shard was replaced.", "restarts"),
    ]:
        yield _family(name, meaning, {str(i): getattr(shard, part) for i, shard in enumerate(stats.shards)}, "shard")
    latency = SummaryMetricFamily(
        "joyride_shard_call_duration_seconds", "The learner's calls to the shard.", labels=["shard"]
    )
    for index, shard in enumerate(stats.shards):
        latency.add_metric([str(index)], shard.calls, shard.call_seconds)
    yield latency
    status = stats.status
    steps = status.agent_steps - replay.warmup_steps
    samples = status.updates * replay.batch_size
    yield _family("replay_ratio", "Samples learned from per step after the warm-up.", samples / max(steps, 1))
    yield _family("replay_lost_transitions", "Lost with shards, across resumes.", status.replay_lost)


class ServerMetrics:
    """The metrics of `joyride replay-server`."""

    def __init__(self) -> None:
        name = "joyride_replay_server_call_duration_seconds"
        labels = ["method", "status"]
        buckets = [0.0001 * 4**power for power in range(9)]
        self._calls = Histogram(name, "Time spent serving calls.", labels, registry=None, buckets=buckets)

    def observe(self, method: str, status: str, seconds: float) -> None:
        self._calls.labels(method, status).observe(seconds)

    def collect(self, size: int, memory_bytes: int, inserted: int) -> Iterator[Metric]:
        yield _family("replay_server_transitions", "Transitions held.", size)
        yield _family("replay_server_bytes", "Memory of the transitions and their index.", memory_bytes)
        yield _family("replay_server_inserted_transitions_total", "Committed by the current run.", inserted)
        yield from self._calls.collect()


def _family(name: str, meaning: str, values: float | Mapping[str, float] | None, label: str = "") -> Metric:
    """A metric family: a counter if the name ends in `_total`, else a gauge. None gives no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"joyride_{name}", meaning, labels=[label] if label else [])
    if isinstance(values, Mapping):
        for key, value in values.items():
            family.add_metric([key], value)
    elif values is not None:
        family.add_metric([], values)
    return family


class _Collector:
    def __init__(self, collect: Callable[[], Iterable[Metric]], labels: Mapping[str, str]) -> None:
        self._collect = collect
        self._process = ProcessCollector(registry=None)
        # A folder's name need not be valid UTF-8.
        self._labels = {name: text.encode(errors="replace").decode() for name, text in labels.items()}

    def collect(self) -> Iterator[Metric]:
        for family in [*self._collect(), *self._process.collect()]:
            family.samples = [each._replace(labels=each.labels | self._labels) for each in family.samples]
            yield family
