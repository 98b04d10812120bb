"""Writing MP4 files frame by frame, through PyAV."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from impasto.core.extras import require
from impasto.io.writing.pictures import to_picture
from impasto.storage.atomic import written_aside

# Colour is stored at half the resolution, which would smear a thumbnail's pixels.
_SMALLEST_SIDE = 256
_BT709 = 1
ACCURATELY = 0x42002
"""FFmpeg's flags for bilinear, rounded and interpolated colour. By default it comes out darker."""


@contextmanager
def writing_mp4(path: Path, *, fps: float, background: str) -> Iterator[Callable[[Tensor], None]]:
    """Gives a function that appends frames (B, C, H, W) in [0, 1], all of one size.

    The file is H.264 in 4:2:0, which every player and browser opens.
    """
    with new_mp4(path) as file:
        stream = add_h264(file, Fraction(fps).limit_denominator(1001))

        def append(frames: Tensor) -> None:
            if not stream.codec_context.is_open:
                stream.height, stream.width = _shown_size(*frames.shape[2:])
            for picture in map(to_picture, frames):
                opaque = Image.new("RGB", picture.size, background)
                opaque.paste(picture, mask=picture if picture.mode == "RGBA" else None)
                opaque = opaque.resize((stream.width, stream.height), Image.Resampling.NEAREST)
                file.mux(stream.encode(as_h264_frame(np.asarray(opaque))))

        yield append
        file.mux(stream.encode())


@contextmanager
def new_mp4(path: Path) -> Iterator[Any]:
    """Gives a PyAV container, which appears at `path` once it is whole."""
    with (
        written_aside(path) as aside,
        _av().open(str(aside.absolute()), "w", "mp4", options={"movflags": "faststart"}) as file,
    ):
        yield file


def add_h264(file: Any, rate: Fraction | None) -> Any:
    stream = file.add_stream("libx264", rate, options={"crf": "16"})
    stream.pix_fmt = "yuv420p"
    stream.codec_context.colorspace = _BT709
    return stream


def as_h264_frame(pixels: NDArray[np.uint8]) -> Any:
    """RGB (H, W, 3) as a frame for the stream of `add_h264`."""
    frame = _av().VideoFrame.from_ndarray(pixels, format="rgb24")
    return frame.reformat(format="yuv420p", dst_colorspace="ITU709")


def _av() -> Any:
    return require("av", extra="video", purpose="An MP4 file")


def _shown_size(height: int, width: int) -> tuple[int, int]:
    """The frames' size: a whole multiple with even sides, which 4:2:0 needs."""
    zoom = math.ceil(_SMALLEST_SIDE / max(height, width))
    if height % 2 or width % 2:
        zoom += zoom % 2
    return zoom * height, zoom * width
