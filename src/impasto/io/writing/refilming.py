"""Writing a video again with other pictures, and with its own sound and timing."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.notices import warn
from impasto.core.progress import with_progress
from impasto.io.writing.pictures import to_picture
from impasto.io.writing.video import ACCURATELY, add_h264, as_h264_frame, new_mp4

_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"),
    *(".mts", ".m2ts", ".ts", ".3gp"),
)
# FFmpeg also reads playlists, whatever their suffix, and would fetch all that they name.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,asf"

Change = Callable[[Iterator[Tensor]], Iterator[Tensor]]
"""Upright uint8 frames (1, 3, H, W) -> as many in [0, 1]. It may read some ahead."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def refilm(source: Path, target: Path, change: Change) -> None:
    """Write `source` as an MP4 file, with its frames changed."""
    av = require("av", extra="video", purpose="A video")
    try:
        with av.open(str(source.absolute()), options={"format_whitelist": _CONTAINERS}) as video:
            if not video.streams.video:
                raise UserError(f"{source} has no pictures. Name a video that has.")
            with new_mp4(target) as file:
                refilming = _Refilming(video, file)
                refilming.run(change)
    except (av.FFmpegError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read the video {source}: {reason}. If it plays, save it again as MP4."
        ) from error
    if refilming.damaged:
        warn(f"{source} is damaged in {refilming.damaged:,} places, which were left out.")


class _Refilming:
    def __init__(self, video: Any, file: Any) -> None:
        self._video, self._file = video, file
        self._old = old = video.streams.best("video")
        self._new = add_h264(file, old.guessed_rate or old.average_rate)
        self._new.time_base = self._new.codec_context.time_base = old.time_base
        for name in ("color_primaries", "color_trc"):
            setattr(self._new.codec_context, name, getattr(old.codec_context, name))
        self._sounds = {sound.index: self._add_sound(sound) for sound in _audible(video)}
        self.damaged = 0
        self._times: deque[int] = deque()
        self._waiting: list[Any] = []
        """Packets of sound. None can be written before the pictures' size is known."""

    def run(self, change: Change) -> None:
        stream = self._new
        for result in change(self._frames()):
            pixels = np.asarray(to_picture(result[0]).convert("RGB"))
            rows, columns = (side % 2 for side in pixels.shape[:2])  # 4:2:0 needs even sides
            pixels = np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width = pixels.shape[:2]
            frame = as_h264_frame(pixels)
            frame.pts, frame.time_base = self._times.popleft(), self._old.time_base
            self._file.mux([*stream.encode(frame), *self._waiting])
            self._waiting.clear()
        if not stream.codec_context.is_open:
            raise EOFError("none of its frames can be decoded")
        self._file.mux([*stream.encode(), *self._waiting])

    def _frames(self) -> Iterator[Tensor]:
        old = self._old
        form = {"height": old.height, "width": old.width, "interpolation": ACCURATELY}
        usual_length = max(1, round(1 / (self._new.codec_context.framerate * old.time_base)))
        seconds = (self._video.duration or 0) / 1e6
        bar = with_progress(range(round(seconds / (usual_length * old.time_base))), "Frames")
        has_times = self._video.format.name != "avi"  # that has a slot for each frame, in turn
        last = first_slot = None
        for frame in self._decoded():
            next(bar, None)
            if first_slot is None:
                first_slot = frame.dts or 0
            time = frame.pts if has_times else frame.dts and frame.dts - first_slot
            if time is None or (last is not None and time <= last):
                time = 0 if last is None else last + usual_length
            self._times.append(last := time)
            turns = round(frame.rotation / 90)
            if ratio := old.sample_aspect_ratio:
                self._new.codec_context.sample_aspect_ratio = 1 / ratio if turns % 2 else ratio
            pixels = torch.from_numpy(frame.to_ndarray(format="rgb24", **form))
            yield pixels.permute(2, 0, 1)[None].rot90(turns, (2, 3))

    def _decoded(self) -> Iterator[Any]:
        """The frames in turn. The sound between them is put aside."""
        for packet in self._video.demux(self._old, *_audible(self._video)):
            if packet.stream is self._old:
                yield from self._frames_in(packet)
                continue
            sound = self._sounds[packet.stream.index]
            if not _plays_in_mp4(packet.stream):
                for frame in [*self._frames_in(packet), *([] if packet.size else [None])]:
                    self._waiting += sound.encode(frame)
            elif packet.size:
                packet.stream = sound
                self._waiting.append(packet)

    def _frames_in(self, packet: Any) -> list[Any]:
        try:
            return packet.decode()
        except ValueError:  # PyAV's InvalidDataError
            self.damaged += 1
            return []

    def _add_sound(self, old: Any) -> Any:
        if _plays_in_mp4(old):
            return self._file.add_stream_from_template(old)
        layout = "mono" if old.channels == 1 else "stereo"
        return self._file.add_stream("aac", 48_000, layout=layout, bit_rate=192_000)


def _plays_in_mp4(sound: Any) -> bool:
    name = sound.codec_context.name
    return name == "aac" or (name.startswith("mp3") and sound.rate >= 16_000)


def _audible(video: Any) -> list[Any]:
    """Its tracks of sound, without those of an unknown kind, such as a phone's spatial one."""
    return [sound for sound in video.streams.audio if sound.codec_context is not None]
