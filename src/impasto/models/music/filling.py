"""Filling in music of any length, in overlapping windows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.core.model import Model, evaluating
from impasto.core.nested import to_device
from impasto.core.seeds import Noise
from impasto.data.midi.recall import FARTHEST, recalled_distance
from impasto.models.music.context import Context
from impasto.models.music.form import Section, returning
from impasto.models.music.request import Request, Sampling


@dataclass(frozen=True)
class Canvas:
    """Music in one metre, of which some is still to be drawn."""

    planes: Tensor
    """(4, T, K * P) of int8: the notes that stay."""
    redo: Tensor
    """(T, K * P): the cells to draw."""
    plays: Tensor
    """(T, K): 1 in a bar where a part must play, -1 where it rests, and 0 if it is free."""
    sections: Sequence[Section] = ()
    insists: bool = False
    """Whether a part that must play is made to, and not merely told so."""


def filled(
    model: Model,
    canvas: Canvas,
    request: Request,
    options: Sampling,
    *,
    n: int,
    seed: int,
    repeat_noise: bool = False,
    first: int = 0,
) -> Iterator[Tensor]:
    """The takes of a model of music from `first` up to `n`, in batches of planes (B, 4, T, K * P).

    Each depends on the seed and its number.
    """
    filler = _Filler(model, canvas, request, options, repeat_noise)
    count = model.at_once(model.spec.height * model.spec.width)
    for start in range(first, n, count):
        rows = range(start, min(start + count, n))
        noise = Noise(seed, "sample", rows=rows, total=n, device=model.device, portable=True)
        with torch.no_grad(), evaluating(model):
            takes = filler.fill(noise)
        yield takes


class _Filler:
    """Draws window by window, each given all that is known by then."""

    def __init__(
        self, model: Model, canvas: Canvas, request: Request, options: Sampling, repeat_noise: bool
    ) -> None:
        self.model = model
        self.options = options
        self.repeat_noise = repeat_noise
        self.ensemble = request.ensemble
        self.lines = request.lines()
        self.metre = self.ensemble.metre_number(request.metre)
        self.bar = int(request.metre.steps)
        self.span = self.ensemble.steps // self.bar * self.bar
        """The steps of a window that hold whole bars."""
        self.length = len(canvas.redo)
        self.sections = canvas.sections or [Section(range(self.length))]
        # A canvas is lengthened to whole bars and to a window. What is drawn there is dropped.
        spare = max(self.span - self.length, -self.length % self.bar)
        columns = canvas.redo.any(0)
        self.redo = torch.cat([canvas.redo, columns.expand(spare, -1)])
        self.planes = pad(canvas.planes, (0, 0, 0, spare))
        self.plays = pad(canvas.plays, (0, 0, 0, spare))
        self.fields, self.control = request.over(len(self.redo), columns)
        if canvas.insists:
            self.control = replace(self.control, must_play=self.plays > 0, bar=self.bar)
        model.require(self.fields)

    def fill(self, noise: Noise) -> Tensor:
        """The planes of a take for each row of the noise."""
        takes = self.planes.repeat(len(noise.rows), 1, 1, 1)
        left = self.redo.clone()
        for section in self.sections:
            start = section.steps.start
            stop = math.ceil(section.steps.stop / self.bar) * self.bar
            if section.source is not None:
                kept = returning(section, self.ensemble, self.bar, self.lines)
                first_time = takes[:, :, section.source : section.source + stop - start]
                takes[:, :, start:stop] = restruck(first_time) * kept
                left[start:stop] &= ~kept
            while left[start:stop].any():
                here = self._next_window(left)
                context = self._context(takes, left[here], here)
                if section.source is None and self._is_continued(left[here]):
                    context = self._recalling(context, takes, here, start)
                drawn = self._window(noise, takes[:, :, here], context, here)
                done = slice(here.start, min(here.stop, stop))
                takes[:, :, done] = drawn[:, :, : done.stop - done.start]
                left[done] = False
        return takes[:, :, : self.length]

    def _by_bar(self, cells: Tensor) -> Tensor:
        """For each bar of (T, K * P), whether any of its cells is true."""
        return cells.view(len(cells) // self.bar, -1).any(1)

    def _next_window(self, left: Tensor) -> slice:
        """The window around the first bars `left` to do; if they are many, it is half done."""
        is_left = self._by_bar(left)
        size = self.span // self.bar
        first = int(is_left.byte().argmax())
        run = int(is_left[first : first + size].cumprod(0).sum())
        before = size // 2 if run >= size else (size - run + 1) // 2
        start = max(0, min(first - before, len(is_left) - size)) * self.bar
        return slice(start, start + self.span)

    def _is_continued(self, left: Tensor) -> bool:
        """Whether a window's first half is done, and its end is not."""
        is_left = self._by_bar(left)
        return bool(is_left[-1]) and not is_left[: len(is_left) // 2].any()

    def _context(self, takes: Tensor, redo: Tensor, here: slice) -> Context:
        """What the denoiser is shown of the window `here`, whose cells to `redo` are unknown."""
        count = len(takes)
        return replace(
            self.model.unprompted(count, self.metre),
            known=self._padded(restruck(takes[:, :2, here])).float(),
            is_known=~self._padded(redo).expand(count, -1, -1),
            plays=self._padded(self.plays[here]).expand(count, -1, -1),
        )

    def _recalling(self, context: Context, takes: Tensor, here: slice, since: int) -> Context:
        """The context, with the place after `since` that is most like each take's music so far."""
        rolls, flags = zip(*(self._recalled(take, here, since) for take in takes), strict=True)
        recalled = self._padded(restruck(torch.stack(rolls))).float()
        return replace(context, recalled=recalled, has_recalled=torch.tensor(flags).float())

    def _window(self, noise: Noise, before: Tensor, context: Context, here: slice) -> Tensor:
        """The planes `before` of the window `here`, with the cells that are not known drawn."""
        model, redo = self.model, ~context.is_known
        context, fields = to_device((context, self._fields(here, len(before))), model.device)
        control = self.control.window(here, self.ensemble.steps, model.device)
        rolls = model.draw(partial(self._noise, noise), fields, self.options, context, control)
        # A known note that came without a velocity gets one too.
        pending = redo | self._padded((before[:, 0] > 0) & (before[:, 2] == 0))
        drawn = model.performed(rolls, context, noise, self._padded(before[:, 2:]), pending).cpu()
        changes = torch.stack([redo, redo, pending, pending], 1)
        return torch.where(changes[:, :, : self.span], drawn[:, :, : self.span], before)

    def _padded(self, x: Tensor) -> Tensor:
        """Whole bars, with silence up to a window's end. Time is the last axis but one."""
        return pad(x, (0, 0, 0, self.ensemble.steps - self.span))

    def _fields(self, here: slice, count: int) -> Mapping[str, Tensor]:
        def rows(line: Tensor) -> Tensor:
            if line.ndim == 3:
                field = self._padded(restruck(line[here].transpose(0, 1)[None]))
            else:
                field = self._padded(line[here].reshape(self.span, -1)).view(1, -1, *line.shape[1:])
            return field.expand(count, *field.shape[1:])

        return {name: rows(line) for name, line in self.fields.items()}

    def _recalled(self, take: Tensor, here: slice, since: int) -> tuple[Tensor, bool]:
        """The roll of the earlier place that is most like the music so far, and if there is one."""
        now = here.start + self.span // self.bar // 2 * self.bar
        since = max(since, here.start - FARTHEST * self.bar)
        step, column = take[0, since:now].nonzero().numpy().T
        part, key = np.divmod(column, len(self.ensemble.pitches))
        notes = np.stack([since + step, key, np.ones_like(key), part], 1)
        distance = recalled_distance(notes, now, since, self.bar, self.span, here.stop - now)
        earlier = take[:2, max(0, here.start - distance) : here.stop - distance] * bool(distance)
        return pad(earlier, (0, 0, self.span - earlier.shape[1], 0)), bool(distance)

    def _noise(self, noise: Noise) -> Tensor:
        steps = self.ensemble.steps
        drawn = self.model.normal(noise, self.bar if self.repeat_noise else steps)
        return drawn.repeat(1, 1, math.ceil(steps / drawn.shape[2]), 1)[:, :, :steps]


def restruck(rolls: Tensor) -> Tensor:
    """Rolls or planes (B, C, T, P) as training shows a window: what is held into it begins anew."""
    rolls = rolls.clone()
    rolls[:, 0, 0], rolls[:, 1, 0] = rolls[:, :2, 0].amax(1), 0
    return rolls
