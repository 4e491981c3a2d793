"""Joyride's side of calls.py, with its default placement, evaluation, checkpoints and logs."""

import joyride
from benchmarks.peers.call_work import BATCH, JOB_STEPS, SWEEP_SEEDS, SWEEP_STEPS, Work, run_named


def prepare(work: Work) -> None:
    """A run of one round, whose resume plays no evaluation."""
    settings = {"eval.every_steps": 0}
    joyride.train(work.env, work.config["preset"], steps=work.round_steps, settings=settings, run_dir=_run(work))


def act(work: Work) -> None:
    work.time_each(joyride.load(_run(work)).act, work.observations(512))


def act_batch(work: Work) -> None:
    observations = work.observations(512)
    work.time_each(joyride.load(_run(work)).act_batch, observations.reshape(-1, BATCH, *observations.shape[1:]))


def load(work: Work) -> None:
    work.time_each(joyride.load, [_run(work)])


def job(work: Work) -> None:
    joyride.train(work.env, steps=JOB_STEPS, run_dir=work.folder / "job")


def sweep(work: Work) -> None:
    joyride.sweep(work.env, seeds=SWEEP_SEEDS, steps=SWEEP_STEPS, out=work.folder / "sweep")


def resume(work: Work) -> None:
    joyride.resume(_run(work), steps=2 * work.round_steps)


def evaluate(work: Work) -> None:
    joyride.evaluate(_run(work), episodes=work.episodes)


def record(work: Work) -> None:
    joyride.record(_run(work), work.folder / "own-v0", episodes=work.episodes)


def play(work: Work) -> None:
    joyride.play(_run(work), work.folder / "own.mp4", max_steps=work.video_steps)


def export(work: Work) -> None:
    joyride.export(_run(work), onnx=work.folder / "own.onnx")


def _run(work: Work) -> str:
    return str(work.folder / "run")


if __name__ == "__main__":
    run_named(globals())
