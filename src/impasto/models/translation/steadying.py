"""Keeping what a translator has painted in its place from frame to frame of a video.

A network paints other stripes on an animal that has moved by a pixel, and so flickers. Here every
24th frame is a key. Its result is carried along the optical flow to the frames on both sides, and
fades into that of the next key (Jamriška et al. 2019). Where neither key shows what a frame does,
as at a cut or behind something that moves, the frame's own result stands.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from impasto.core.extras import require
from impasto.models.translation.resizing import as_channels
from impasto.nn.resampling import resized

_BETWEEN_KEYS = 24
_FLOW_SIDE = 480
_TOLERANCE = 0.04  # the mean difference from a key, in [0, 1], at which trust has fallen to a third
_OWN_SHARE = 0.002


class _Key(NamedTuple):
    frame: Tensor
    result: Tensor


def steadied(
    frames: Iterator[Tensor], translate: Callable[[Tensor], Tensor], *, keeps_detail: bool
) -> Iterator[Tensor]:
    """Translate uint8 frames (1, 1 or 3, H, W) into as many (1, C, H, W) in [0, 1].

    `translate` takes a frame in [0, 1]. If it `keeps_detail`, then whatever has changed since a key
    shows through that key's paint.
    """

    def key_of(frame: Tensor) -> _Key:
        return _Key(frame / 255, translate(frame / 255))

    if (first := next(frames, None)) is None:
        return
    before = key_of(first)
    yield before.result
    while ahead := list(islice(frames, _BETWEEN_KEYS)):
        after = key_of(ahead.pop())
        greys = [_small_grey(frame / 255) for frame in ahead]
        flows = _flows_to(before, greys), _flows_to(after, greys[::-1])[::-1]
        for number, (frame, back, forth) in enumerate(zip(ahead, *flows, strict=True), 1):
            own, progress = key_of(frame), number / (len(ahead) + 1)
            total, weights = _OWN_SHARE * own.result, torch.tensor(_OWN_SHARE)
            for key, flow, share in ((before, back, 1 - progress), (after, forth, progress)):
                carried, trust = _carried(key, flow, own.frame, keeps_detail=keeps_detail)
                total, weights = total + share * trust * carried, weights + share * trust
            yield (total / weights).clamp_(0, 1)
        yield (before := after).result


def _small_grey(frame: Tensor) -> NDArray[np.uint8]:
    size = tuple(max(64, side * _FLOW_SIDE // max(frame.shape[2:])) for side in frame.shape[2:])
    return (255 * resized(as_channels(frame, 1), size)[0, 0].clamp(0, 1)).round().byte().numpy()


def _flows_to(key: _Key, greys: Sequence[NDArray[np.uint8]]) -> list[Tensor]:
    """How far each pixel of each frame is from its place in a key: (h, w, 2), across and down.

    The frames come nearest first, so that each search (Kroeger et al. 2016) starts from the last.
    """
    cv2 = require("cv2", extra="video", purpose="A video")
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    target, flow, flows = _small_grey(key.frame), None, []
    for grey in greys:
        flow = search.calc(grey, target, flow)
        flows.append(torch.tensor(flow))
    return flows


def _carried(
    key: _Key, flow: Tensor, frame: Tensor, *, keeps_detail: bool
) -> tuple[Tensor, Tensor]:
    """A key's result, moved to where things are in `frame`; and how far to trust it, by pixel."""
    moves = 2 * flow / torch.tensor([flow.shape[1], flow.shape[0]])
    across, down = interpolate(moves.permute(2, 0, 1)[None], frame.shape[2:], mode="bilinear")[0]
    y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in frame.shape[2:])
    places = torch.stack([x + across, y[:, None] + down], 2)[None]
    seen, carried = (grid_sample(part, places, "bicubic", "border", False) for part in key)
    missed = frame - seen
    error = avg_pool2d(missed.abs().mean(1, keepdim=True), 5, 1, 2, count_include_pad=False)
    is_inside = places.abs().amax(3)[:, None] < 1
    if keeps_detail:
        carried += as_channels(missed, carried.shape[1])
    return carried, (-(error / _TOLERANCE).square()).exp() * is_inside
