"""Videos: records an episode, draws the policy's outputs beside it, and writes a GIF or an MP4.

Frames are written one at a time, so that memory does not grow with the episode's length.
"""

import io
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import GifImagePlugin, Image

from ..core.errors import InputError, import_extra
from ..core.experience import Episode, Rollout
from ..core.protocols import PolicyOutput, Tensors
from ..core.spaces import Array, Spaces
from ..envs.catalog import EnvironmentMaker
from ..envs.serial_batch import SerialBatch
from ..networks.observations import FORBIDDEN
from ..networks.torch_state import acting
from .group import Group
from .inference import Inference, Inputs

_WIDTH = 260
_MARGIN = 10
_LINE = 16
_CURVE_HEIGHT = 60
_CURVE_STEPS = 120
_BACKGROUND = (24, 24, 28)
_TEXT = (225, 225, 225)
_BAR = (96, 104, 120)
_CHOSEN = (86, 180, 233)


class ActionScores(NamedTuple):
    meaning: str  # what the numbers are, such as "Q-value"
    numbers: Array  # one for each action
    shares: Array  # the lengths of their bars, from 0 to 1
    chosen: int | None
    value: float | None


def with_panel(image: Array, action_names: Sequence[str], scores: Sequence[ActionScores]) -> Array:
    """The image with a panel: bars for the latest step's action scores, and a curve of recent values.

    If not all actions fit, those with the highest scores are shown.
    """
    now = scores[-1]
    height = max(len(image), 210)
    panel = np.full((height, _WIDTH, 3), _BACKGROUND, np.uint8)
    curve_top = height - _MARGIN - _CURVE_HEIGHT

    def write(text: str, x: int, y: int) -> None:
        cv2.putText(panel, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TEXT, 1, cv2.LINE_8)

    write(now.meaning, _MARGIN, _LINE)
    rows = range(2 * _LINE + 4, curve_top - _LINE, _LINE)
    shown = np.sort(np.argsort(-now.shares, kind="stable")[: len(rows)])
    for y, action in zip(rows, shown.tolist(), strict=False):
        write(action_names[action][:13], _MARGIN, y)
        colour = _CHOSEN if action == now.chosen else _BAR
        cv2.rectangle(panel, (120, y - 9), (120 + round(80 * float(now.shares[action])), y), colour, cv2.FILLED)
        write(f"{now.numbers[action]:.2f}", 208, y)

    if now.value is not None:
        write(f"value {now.value:.2f}", _MARGIN, curve_top - 6)
        values = np.array([each.value for each in scores[-_CURVE_STEPS:]])
        heights = (values - values.min()) / max(np.ptp(values), 0.1)
        across = _MARGIN + np.arange(len(values)) * (_WIDTH - 2 * _MARGIN) / _CURVE_STEPS
        points = np.stack([across, curve_top + (1 - heights) * _CURVE_HEIGHT], 1).astype(np.int32)
        cv2.polylines(panel, [points], False, _CHOSEN)
    return np.hstack([np.pad(image, [(0, height - len(image)), (0, 0), (0, 0)]), panel])


_SHORTEST_GIF_DELAY = 2  # hundredths of a second; browsers slow anything faster right down


def write_gif(file: BinaryIO, images: Iterable[Array], per_second: float) -> None:
    """Writes a GIF in which each frame holds only the rectangle that changed, with its own palette."""
    previous = None
    for number, image in enumerate(images):
        top, bottom, left, right = _changed_rectangle(previous, image)
        part = Image.fromarray(image[top:bottom, left:right])
        part = part.quantize(method=Image.Quantize.MAXCOVERAGE)
        if previous is None:
            file.writelines(GifImagePlugin.getheader(part.copy(), info={"loop": 0})[0])
        delay = max(round(100 * (number + 1) / per_second) - round(100 * number / per_second), _SHORTEST_GIF_DELAY)
        corner = left, top
        file.writelines(GifImagePlugin.getdata(part, corner, duration=10 * delay, include_color_table=True, disposal=1))
        previous = image
    file.write(b";")


def _changed_rectangle(previous: Array | None, image: Array) -> tuple[int, int, int, int]:
    """Its top, bottom, left and right. It holds at least one pixel."""
    height, width, channels = image.shape
    if previous is None:
        return 0, height, 0, width
    changed = (image != previous).reshape(height, -1)  # NumPy is slow to reduce along the short axis of the colours
    changed[-1, -1] |= not changed.any()
    rows = np.flatnonzero(changed.any(1))
    columns = np.flatnonzero(changed.any(0)) // channels
    return int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1


def gif(images: Iterable[Array], per_second: float, deadline: float = math.inf) -> bytes:
    """It ends with the image that is written as `time.monotonic` passes the deadline."""

    def in_time() -> Iterator[Array]:
        for image in images:
            yield image
            if time.monotonic() >= deadline:
                return

    file = io.BytesIO()
    write_gif(file, in_time(), per_second)
    return file.getvalue()


def write_mp4(file: BinaryIO, images: Iterable[Array], per_second: float) -> None:
    """Writes H.264 in the pixel format that browsers play, which needs an even width and height."""
    av = import_extra("av", "video")
    with av.open(file, "w", "mp4") as video:
        quality = {"crf": "18", "preset": "veryfast"}
        stream = video.add_stream("libx264", Fraction(per_second).limit_denominator(1000), quality)
        for number, image in enumerate(images):
            even = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")
            if number == 0:
                stream.height, stream.width, stream.pix_fmt = *even.shape[:2], "yuv420p"
            video.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        video.mux(stream.encode())


_SMALLEST_HEIGHT = 210  # Atari's
OBSERVED_STEPS = 150
_OBSERVED_PER_SECOND = 15


def _enlarged(screen: Array, zoom: int) -> Array:
    scale = max(1, zoom * _SMALLEST_HEIGHT // len(screen))
    return cv2.resize(screen, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)


def observed_images(rollout: Rollout, spaces: Spaces) -> Array:
    """The last images that the rollout's first environment showed, as [steps, 1 or 3 channels, height, width]."""
    frames = rollout.frames[rollout.index[-OBSERVED_STEPS:, 0, -1]]
    images: Array = frames.reshape(len(frames), -1)[:, : math.prod(spaces.image_shape)].reshape(-1, *spaces.image_shape)
    return images if images.shape[1] == 3 else images[:, :1]


def observed_gif(images: Iterable[Array], deadline: float) -> bytes:
    """Takes what `observed_images` gives."""
    screens = (np.repeat(image, 3 // len(image), axis=0).transpose(1, 2, 0) for image in images)
    return gif((_enlarged(screen, zoom=1) for screen in screens), _OBSERVED_PER_SECOND, deadline)


class Recording:
    def __init__(self, environments: EnvironmentMaker, rng: np.random.Generator) -> None:
        environment, self._recorded = environments.make_recorded(rng)
        batch = SerialBatch([environment], single_episode=True)
        self._group = Group(environments.config, environments.spaces, range(1), batch)
        self.per_second = self._recorded.per_second
        self.episode: Episode | None = None  # once it has ended
        self.steps = 0

    def frames(self, inference: Inference, explained: bool, max_steps: int | None, zoom: int) -> Iterator[Array]:
        """The video frames: one before each step, and the final screen. `explained` adds the policy's outputs."""
        scores: list[ActionScores] = []

        def act(inputs: Inputs) -> PolicyOutput:
            state = inference.state
            output = inference(inputs)
            if explained:
                with acting():
                    outputs = inference.policy.outputs(inference.time_step(inputs), state)[0]
                scores.append(action_scores(outputs, output))
            return output

        def frame() -> Array:
            screen = _enlarged(self._recorded.screens.pop(0), zoom)
            return with_panel(screen, self._recorded.action_names, scores) if scores else screen

        while self.episode is None and self.steps != max_steps:
            self.episode = next(iter(self._group.collect(act, 1)[1]), None)
            self.steps += 1
            yield frame()
        yield frame()

    def close(self) -> None:
        self._group.close()


def action_scores(outputs: Tensors, chosen: PolicyOutput) -> ActionScores:
    """The scores to display, from whichever of `q_values`, `log_probs` and a Box's action the policy outputs."""
    row = {name: output[0].numpy() for name, output in outputs.items()}
    value = float(row["value"]) if "value" in row else float(row["q_values"].max()) if "q_values" in row else None
    index = None if np.ndim(chosen.actions[0]) else int(chosen.actions[0])
    if "q_values" in row:
        allowed = row["q_values"][is_allowed := row["q_values"] > FORBIDDEN]
        shares = ((row["q_values"] - allowed.min()) / (np.ptp(allowed) or 1)).clip(0)
        return ActionScores("Q-value", np.where(is_allowed, row["q_values"], -np.inf), shares, index, value)
    if "log_probs" in row:
        return ActionScores("probability", np.exp(row["log_probs"]), np.exp(row["log_probs"]), index, value)
    if "action_mean" in row:
        return ActionScores("mean, -1 to 1", row["action_mean"], (row["action_mean"].clip(-1, 1) + 1) / 2, None, value)
    if row["action"].dtype.kind == "f":
        return ActionScores("greedy, -1 to 1", row["action"], (row["action"].clip(-1, 1) + 1) / 2, None, value)
    raise InputError("to be explained, a policy needs an output named q_values or log_probs, or Box actions")
