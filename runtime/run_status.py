"""What is shown of a run in progress: in status.json, in the display, and to Prometheus."""

import time
from collections.abc import Mapping
from typing import Any

from ..cluster.workers import this_process
from ..core.machine import usable_cpus
from ..monitor.status import MAIN_TERMS, Phase, Process, RunState, RunStats, Status, TaskStatus
from .run import Run
from .timing.advice import Situation, advice

_OF_TRAINING = (
    "device",
    "processes",
    "evaluators",
    "actor_restarts",
    "shard_restarts",
    "rollbacks",
    "replay_size",
    "replay_bytes",
    "replay_lost",
    "time_shares",
    "time_split",
    "advice",
    "why_no_clip",
)


def status_of(run: Run, state: RunState, phase: Phase, error: str | None) -> Status:
    throughput = run.recorder.throughput
    agent_steps = run.agent_steps  # read once, since the loop goes on in another thread
    checkpoint = run.checkpoints.current
    processes = [Process("learner", *this_process()), *run.pool.processes, *run.training.processes]
    of_replay: dict[str, Any] = {}
    if run.replay:
        processes += run.replay.processes
        of_replay = run.replay.sizes | {"shard_restarts": run.replay.restarts}
    best = run.evaluations.score
    tasks = {
        name: TaskStatus(stats.score, best[index] if isinstance(best, list) else None, run.judge.tasks[name].verdicts)
        for index, (name, stats) in enumerate(run.recorder.task_stats.items())
    }
    return Status(
        state=state,
        phase=phase,
        error=error,
        agent_steps=agent_steps,
        frames=agent_steps * run.config.env.frames_per_step,
        updates=run.training.context.updates,
        seconds=throughput.seconds,
        steps_per_second=round(throughput.steps_per_second, 1),
        score_last20=run.recorder.episode_stats.score,
        best_eval_score=None if isinstance(best, list) else best,
        tasks=tasks,
        weights_sha256=None if state == "running" else run.pool.weights.sha256(),
        resumed_at_steps=run.resumed_at_steps,
        actor_restarts=run.pool.restarts,
        rollbacks=run.supervisor.rollbacks.total(),
        evaluators=run.evaluations.processes,
        device=run.training.context.device.name,
        checkpoint_steps=checkpoint.agent_steps if checkpoint else None,
        losses={name: value for name, value in run.recorder.latest.items() if name in MAIN_TERMS},
        time_shares=throughput.split.activity_shares,
        time_split=throughput.split.shares,
        advice=advice_for(run),
        why_no_clip=run.clips.why_none,
        health=run.judge.verdicts,
        processes=processes,
        **of_replay,
    )


def of_training(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of status.json that only a command that trains can measure."""
    return {key: stored[key] for key in _OF_TRAINING if key in stored}


def advice_for(run: Run) -> str | None:
    """None until a round after the warm-up has been measured in this process."""
    throughput = run.recorder.throughput
    shares = throughput.split.shares
    speed = throughput.steps_per_second
    if not (shares and speed) or run.agent_steps <= max(run.warmup_steps, run.resumed_at_steps):
        return None
    situation = Situation(
        config=run.config,
        shares=shares,
        agent_steps=run.agent_steps,
        steps_per_second=speed,
        actors=len(run.pool.remote_actors),
        env_workers=run.pool.env_workers,
        cpus=usable_cpus(),
        idle_cpus=run.idle_cores.count,
        cuda=run.training.context.device.is_cuda,
    )
    return advice(situation)


def stats_of(run: Run, status: Status) -> RunStats:
    return RunStats(
        status=status,
        new_updates=run.training.context.updates - run.resumed_at_updates,
        latest=run.recorder.latest,
        seconds_spent=run.recorder.throughput.split.activity_seconds,
        actors=run.pool.stats,
        shards=run.replay.health if run.replay else [],
        checkpoint_age_seconds=time.monotonic() - run.saved_at,
        checkpoint_interval_seconds=run.config.checkpoint.every_seconds,
        checkpoint_seconds=run.saving_seconds,
        evaluation_backlog=run.evaluations.backlog,
        evaluation_wait_seconds=run.evaluations.wait_seconds,
        gpu_memory_bytes=run.training.context.device.memory_bytes,
        episode_info=run.recorder.episode_info,
        diagnostics=run.recorder.diagnostics,
    )
