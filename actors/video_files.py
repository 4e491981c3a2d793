"""Writes RGB frames as a GIF or an MP4, one at a time, so that memory does not grow with the episode's length."""

from collections.abc import Iterable
from fractions import Fraction
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from ..core.errors import import_extra
from ..core.spaces import Array

_SHORTEST_GIF_DELAY = 2  # hundredths of a second; browsers slow anything faster right down


def write_gif(file: BinaryIO, images: Iterable[Array], per_second: float) -> None:
    """Writes a GIF in which each frame holds only the rectangle that changed, with its own palette."""
    previous = None
    for number, image in enumerate(images):
        changed = np.ones(image.shape[:2], bool) if previous is None else (image != previous).any(-1)
        changed[-1, -1] |= not changed.any()
        rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
        part = Image.fromarray(image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
        part = part.quantize(method=Image.Quantize.MAXCOVERAGE)
        if previous is None:
            file.writelines(GifImagePlugin.getheader(part.copy(), info={"loop": 0})[0])
        delay = max(round(100 * (number + 1) / per_second) - round(100 * number / per_second), _SHORTEST_GIF_DELAY)
        corner = int(columns[0]), int(rows[0])
        file.writelines(GifImagePlugin.getdata(part, corner, duration=10 * delay, include_color_table=True, disposal=1))
        previous = image
    file.write(b";")


def write_mp4(file: BinaryIO, images: Iterable[Array], per_second: float) -> None:
    """Writes H.264 in the pixel format that browsers play, which needs an even width and height."""
    av = import_extra("av", "video")
    with av.open(file, "w", "mp4") as video:
        stream = video.add_stream("libx264", Fraction(per_second).limit_denominator(1000), {"crf": "18"})
        for number, image in enumerate(images):
            even = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")
            if number == 0:
                stream.height, stream.width, stream.pix_fmt = *even.shape[:2], "yuv420p"
            video.mux(stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))
        video.mux(stream.encode())
