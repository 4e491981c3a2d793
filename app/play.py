"""`joyride play`: records one episode of a model as a video."""

from pathlib import Path

from ..actors.video_files import write_gif, write_mp4
from ..core.errors import InputError
from ..core.files import output_file
from .models import Trial

_WRITERS = {".gif": write_gif, ".mp4": write_mp4}


def record_video(trial: Trial, out: Path, explain: bool, max_steps: int | None) -> str:
    """Records the first episode that `joyride eval` runs with this seed, and returns a one-line summary."""
    if (write := _WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"--out {out} should end in .mp4 or .gif")

    with (
        trial.evaluator().recording(trial.model.weights, explain, max_steps, zoom=2) as (recording, frames),
        output_file(out) as partial,
        partial.open("wb") as file,
    ):
        write(file, frames, recording.per_second)
    if recording.episode is None:
        return f"the first {recording.steps:,} steps of an episode"
    ending = ", truncated," if recording.episode.truncated else ""
    return f"an episode of {recording.steps:,} steps{ending} with a score of {recording.episode.score:g}"
