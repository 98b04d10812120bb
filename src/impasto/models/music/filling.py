"""Filling in music of any length, in overlapping windows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.core.model import evaluating
from impasto.core.nested import to_device
from impasto.core.seeds import Noise, derive_seed
from impasto.data.midi.metre import STEPS_PER_QUARTER
from impasto.data.midi.recall import FARTHEST, recalled_distance
from impasto.models.music.canvas import Canvas, Take
from impasto.models.music.composer.leading import Lead, lead_for
from impasto.models.music.context import Context
from impasto.models.music.control import Control
from impasto.models.music.ending import with_last_chord_held
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.form import Section, returning_steps
from impasto.models.music.request import Request, Sampling


def filled(
    model: Any,
    canvas: Canvas,
    request: Request,
    options: Sampling,
    *,
    n: int,
    seed: int,
    repeat_noise: bool = False,
    first: int = 0,
) -> Iterator[list[Take]]:
    """The takes of a model of music from `first` up to `n`, in batches.

    Each depends on the seed and its number.
    """
    canvas = replace(canvas, redo=request.within_registers(canvas.redo))
    if repeat_noise:  # it acts on what diffusion draws
        canvas = replace(canvas, wants_tune=False)
    count = model.takes_at_once
    for start in range(first, n, count):
        rows = range(start, min(start + count, n))
        noise = Noise(seed, "sample", rows=rows, total=n, device=model.device, portable=True)
        with torch.no_grad(), evaluating(model):
            seeds = (derive_seed(seed, "lead", row) for row in rows)
            leads = [lead_for(model.composer, canvas, request, own) for own in seeds]
            drawn = _Filler(model, canvas, request, leads, options, repeat_noise).fill(noise)
        yield [_take(model, canvas, *own) for own in zip(leads, drawn, strict=True)]


def _take(model: Any, canvas: Canvas, lead: Lead, planes: Tensor) -> Take:
    """A take, with its ending. Pieces of less than a window have no room for one."""
    ensemble, request, steps = lead.request.ensemble, lead.request, planes.shape[1]
    line = request.lines().get("chords")
    chords = None if line is None else line.numpy()[np.arange(steps) % len(line)]
    is_free = request.rhythm is None and request.texture is None and steps >= ensemble.steps
    if model.composer and canvas.ending == "close" and chords is not None and is_free:
        spared = canvas.planes[0].any(0) | (ensemble.columns([ensemble.lead]) & ensemble.has_tune)
        planes = with_last_chord_held(planes, chords, ensemble, int(request.metre.steps), spared)
    return Take(planes, chords, lead.key)


class _Filler:
    """Draws a batch of takes window by window, each given all that is known by then."""

    def __init__(
        self,
        model: Any,
        canvas: Canvas,
        request: Request,
        leads: Sequence[Lead],
        options: Sampling,
        repeat_noise: bool,
    ) -> None:
        self.model = model
        self.options = options
        self.repeat_noise = repeat_noise
        self.ensemble = ensemble = request.ensemble
        self.lines = request.lines()
        self.metre = ensemble.metre_number(request.metre)
        self.bar = int(request.metre.steps)
        self.span = ensemble.span(request.metre)
        self.length = len(canvas.redo)
        self.sections = canvas.sections or [Section(range(self.length))]
        self.loops = canvas.ending == "loop"
        self.written = ensemble.columns([ensemble.lead]) & leads[0].has_tune
        """The columns of the composer's tune, which has only its velocities still to get."""
        self.sources, is_wrapped = _columns_to_draw_in(ensemble, request.registers, self.written)

        # A canvas is lengthened to whole bars and to a window, and a loop by its own beginning.
        # What is drawn there is dropped.
        spare = self.span if self.loops else max(self.span - self.length, -self.length % self.bar)
        steps = self.length + spare
        columns = canvas.redo.any(0)
        redo = torch.cat([canvas.redo, columns.expand(spare, -1)])
        self.redo = redo[:, self.sources] & ~is_wrapped
        planes = pad(torch.stack([lead.planes for lead in leads]), (0, 0, 0, spare))
        self.planes = planes[..., self.sources]
        time = torch.arange(steps) % (self.length if self.loops else steps)
        self.plays = pad(canvas.plays, (0, 0, 0, spare))[time]
        fields, controls = zip(*(lead.request.over(time, columns) for lead in leads), strict=True)
        self.fields = {name: torch.stack([own[name] for own in fields]) for name in fields[0]}
        if leads[0].has_tune:
            onsets = planes[:, 0, :, ensemble.place(ensemble.lead)] > 0
            onsets &= redo[:, ensemble.place(ensemble.lead)]
            controls = tuple(map(Control.beside, controls, onsets))
        self.control = replace(Control.of_takes(controls), density=self._density(request))
        if canvas.insists:
            self.control = replace(self.control, must_play=self.plays > 0, bar=self.bar)
        model.require(self.fields)

    def _density(self, request: Request) -> Tensor | None:
        """The onsets a step that are asked of each part. One that is free to rest has its share."""
        if not request.densities:
            return None
        parts = self.ensemble.parts
        wanted = torch.tensor([request.densities.get(n, 0) for n in range(len(parts))])
        shares = torch.tensor([part.share for part in parts])
        return wanted / STEPS_PER_QUARTER * torch.where(self.plays == 0, shares, self.plays > 0)

    def fill(self, noise: Noise) -> Tensor:
        """The planes of the takes, for as many rows of noise."""
        takes, left = self.planes, self.redo.clone()
        for section in self.sections:
            start = section.steps.start
            stop = math.ceil(section.steps.stop / self.bar) * self.bar
            if section.source is not None:
                kept = self._returning(section)
                first_time = restruck(takes[:, :, section.source : section.source + stop - start])
                takes[:, :, start:stop] = torch.where(kept, first_time, takes[:, :, start:stop])
                left[start:stop] &= ~kept
            # A loop's last bar is drawn once its first can be seen to follow.
            is_joined = self.loops and stop == self.length
            for end in (stop - self.bar, stop) if is_joined else (stop,):
                while left[start:end].any():
                    self._draw_next(noise, takes, left, section, end)
        return takes[:, :, : self.length, self.sources.argsort()]

    def _draw_next(
        self, noise: Noise, takes: Tensor, left: Tensor, section: Section, end: int
    ) -> None:
        """Draw a window into the `takes`, and strike its steps before `end` off those `left`."""
        if self.loops:
            again = torch.arange(self.span) % self.length
            takes[:, :, self.length :], left[self.length :] = (
                restruck(takes[:, :, again]),
                left[again],
            )
        here = self._next_window(left)
        context = self._context(takes, left[here] & ~self.written, here)
        if section.source is None and self._is_continued(left[here]):
            context = self._recalling(context, takes, here, section.steps.start)
        drawn = self._window(noise, takes[:, :, here], context, here)
        done = slice(here.start, min(here.stop, end))
        takes[:, :, done] = drawn[:, :, : done.stop - done.start]
        left[done] = False

    def _returning(self, section: Section) -> Tensor:
        """(T, K * P): the cells of a section that come back as they were drawn."""
        of_lead, of_others = (
            returning_steps(section, self.bar, self.lines, is_lead=is_lead)
            for is_lead in (True, False)
        )
        steps = torch.where(self.ensemble.columns([self.ensemble.lead]), of_lead, of_others)
        return (torch.arange(len(section.steps))[:, None] < steps) & ~self.written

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
        context, fields = to_device((context, self._fields(here)), model.device)
        control = self.control.window(here, self.ensemble.steps, model.device)
        rolls = context.known
        if redo.any():
            rolls = model.draw(partial(self._noise, noise), fields, self.options, context, control)
        # A known note that came without a velocity gets one too.
        pending = redo | self._padded((before[:, 0] > 0) & (before[:, 2] == 0))
        drawn = model.performed(rolls, context, noise, self._padded(before[:, 2:]), pending).cpu()
        changes = torch.stack([redo, redo, pending, pending], 1)
        return torch.where(changes[:, :, : self.span], drawn[:, :, : self.span], before)

    def _padded(self, x: Tensor) -> Tensor:
        """Whole bars, with silence up to a window's end. Time is the last axis but one."""
        return pad(x, (0, 0, 0, self.ensemble.steps - self.span))

    def _fields(self, here: slice) -> Mapping[str, Tensor]:
        def cut(lines: Tensor) -> Tensor:
            if lines.ndim == 4:
                return self._padded(restruck(lines[:, here].transpose(1, 2)))
            field = self._padded(lines[:, here].reshape(len(lines), self.span, -1))
            return field.view(len(lines), -1, *lines.shape[2:])

        return {name: cut(lines) for name, lines in self.fields.items()}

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


def _columns_to_draw_in(
    ensemble: Ensemble, registers: Mapping[int, range], spared: Tensor
) -> tuple[Tensor, Tensor]:
    """An order of the columns (K * P,) that brings each register to its part's usual pitch.

    A part is drawn where it has learned to play, and then moved by whole octaves. The columns that
    are `spared` stay. It also gives those that this takes round the end of their part.
    """
    order, is_wrapped = torch.arange(ensemble.width), torch.zeros(ensemble.width, dtype=torch.bool)
    for number, register in registers.items():
        place, usual = ensemble.place(number), ensemble.parts[number].pitch
        if not spared[place].any():
            shift = min((n for n in range(-120, 121, 12) if usual + n in register), key=abs)
            order[place] = order[place].roll(-shift)
            is_wrapped[place] = order[place] != torch.arange(place.start, place.stop) + shift
    return order, is_wrapped


def restruck(rolls: Tensor) -> Tensor:
    """Rolls or planes (B, C, T, P) as training shows a window: what is held into it begins anew."""
    rolls = rolls.clone()
    rolls[:, 0, 0], rolls[:, 1, 0] = rolls[:, :2, 0].amax(1), 0
    return rolls
