"""What a run says at its start and its end: how it sees its environment, doubtful settings, and its result."""

import os
from collections.abc import Iterator

import torch
from torch import nn

from ..cluster.cores import learner_cores
from ..config.schema import Config
from ..core import machine
from ..core.algorithm import SequenceSpec
from ..core.errors import command_for
from ..core.sections import NetConfig
from ..envs.catalog import EnvironmentMaker
from ..monitor.status import scores_text
from ..networks.torso import Torso
from ..storage.liveness import stored_status
from .run import Run
from .run_status import advice_for
from .timing.advice import SHORTEST_SECONDS


def start_line(environments: EnvironmentMaker, net: NetConfig, network: nn.Module) -> str:
    what = type(network).__name__
    if any(isinstance(module, Torso) for module in network.modules()):
        what = f"{net.encoder} encoder, hidden {[*net.hidden, *net.stream_hidden]}"
        what += f", LSTM of {net.recurrent_size}" if net.recurrent else ""
    size = sum(parameter.numel() for parameter in network.parameters())
    return f"{environments.adapter.summary()}; network: {what}, {size:,} parameters"


def notes(run: Run) -> Iterator[str]:
    config = run.config
    groups = len(config.env.groups)
    device = run.training.context.device
    if config.layout.device == "auto" and _has_unusable_gpu():
        yield "this machine has an NVIDIA GPU that torch cannot use, so the CPU learns; `joyride doctor` says why"
    if run.previous_device not in (None, device.name):
        yield (
            f"the run was on {run.previous_device} and continues on {device.name}, so its weights will differ from an "
            "uninterrupted run's; --device chooses"
        )
    if run.acted_on_gpu != config.acts_on_gpu:
        before, now = ("cuda", "cpu") if run.acted_on_gpu else ("cpu", "cuda")
        yield (
            f"the actors were on {before} and continue on {now}, so the weights will differ from an uninterrupted "
            "run's; --actor-device chooses"
        )
    if (
        config.runs_without_ray
        and not config.layout.env_workers
        and run.environments.traits.runs_user_code
        and stored_status(run.folder.path).get("state") == "running"
    ):
        yield "the last attempt was killed; if its environment crashed it, --actors 1 gets past that episode"
    if (config.layout.actors or 0) > groups:
        yield f"starting {groups} of {config.layout.actors} actors, one a group; a smaller env.group_size makes more"
    yield from config.algo.warnings(config.env)
    if isinstance(spec := config.algo.replay_spec, SequenceSpec):
        empty_steps = config.env.count * (spec.burn_in + spec.length)
        if empty_steps > config.replay.warmup_steps + config.round_steps:
            yield (
                f"the first sequences of {config.env.count} environments are complete after about {empty_steps:,} "
                "steps, so no update is made before then, whatever replay.warmup_steps says"
            )


def idle_hardware(config: Config, cpus: int, cuda: bool, env_workers: int) -> str | None:
    """A warning about idle hardware. None if the user chose the number of processes, or most cores have work."""
    layout = config.layout
    actors = 1 if config.runs_without_ray else len(config.env.groups)
    stepping = min(actors * max(1, env_workers), config.env.count)
    is_chosen = layout.actors is not None or layout.env_workers is not None or layout.address != "local"
    if is_chosen or config.gains_nothing_from_ray or 2 * (stepping + learner_cores(config, cuda)) >= cpus:
        return None
    advice = ["a larger env.count or a smaller env.group_size makes more groups"]
    if stepping == config.env.count:
        advice = ["each environment has a core, so only a larger env.count would use more"]
    if cuda and not config.acts_while_learning:
        advice.append("algo.policy_lag=1 lets the GPU learn while actors step")
    if cuda and config.env.has_images:
        advice.append("the presets ppo-gpu, impala and apex are made for such a machine")
    idle = "the other cores and the GPU" if cuda else "the other cores"
    return f"environments step on {stepping} of {cpus} cores, and {idle} mostly wait; {'; '.join(advice)}"


def _has_unusable_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return machine.has_nvidia_driver() and not is_hidden and not torch.cuda.is_available()


def closing_lines(run: Run) -> str:
    folder = run.folder
    settings = run.config.eval
    by_task = run.recorder.task_stats or {"": run.recorder.episode_stats}
    training_score = scores_text({task: stats.score for task, stats in by_task.items()})
    fresh_score = run.evaluations.fresh_score
    score = f"{training_score} in the last episodes" if training_score else "no training score"
    has_best = folder.best_model.exists() and (settings.every_steps or settings.best_by == "training")
    model = folder.best_model if has_best else folder.final_model
    if settings.every_steps and fresh_score is not None:
        fresh_scores = fresh_score if isinstance(fresh_score, list) else [fresh_score]
        score += f", {scores_text(dict(zip(by_task, fresh_scores, strict=True)))} for the best model on fresh episodes"
    command = command_for("eval", folder.name) if run.is_trained else resume_command(run)
    lines = [
        f"result: {score}, after {run.agent_steps:,} steps",
        *(f"health: {verdict.code}: {verdict.message}" for verdict in run.judge.verdicts),
        f"model:  {folder.name / model.name}",
        f"next:   {command}",
    ]
    if run.recorder.throughput.split.seconds >= SHORTEST_SECONDS and (advice := advice_for(run)):
        lines.insert(0, f"speed:  {advice}")
    return "\n".join(lines)


def resume_command(run: Run) -> str:
    """With the layout that was given, since a run folder does not remember it."""
    options = []
    for name, value in run.config.layout.model_dump(exclude_defaults=True).items():
        text = ",".join(value) if isinstance(value, tuple) else value
        options += ["--set", f"layout.{name}={text}"]
    return command_for("resume", run.folder.name, *options)
