"""Filling in music of any length, in overlapping windows."""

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
from impasto.models.music.form import Section, returning
from impasto.models.music.request import Request
from impasto.models.music.sampling import Sampling


@dataclass(frozen=True)
class Canvas:
    """Music in one metre, of which some is still to be drawn."""

    planes: Tensor
    """(4, T, K * P) of int8: the notes that stay."""
    redo: Tensor
    """(T, K * P): the cells to draw."""
    plays: Tensor | None = None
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
    for rows in (range(row, min(row + count, n)) for row in range(first, n, count)):
        noise = Noise(seed, "sample", rows=rows, total=n, device=model.device, portable=True)
        with torch.no_grad(), evaluating(model):
            takes = filler.fill(noise)
        yield takes


class _Filler:
    """Draws window by window, each given all that is known by then."""

    def __init__(
        self, model: Model, canvas: Canvas, request: Request, options: Sampling, repeats: bool
    ) -> None:
        self.model, self.options, self.repeats_noise = model, options, repeats
        self.ensemble, self.lines = (ensemble := model.ensemble), request.lines()
        self.metre, self.bar = ensemble.metre_number(request.metre), int(request.metre.steps)
        self.span = ensemble.steps // self.bar * self.bar
        """The steps of a window that hold whole bars."""
        self.length = len(canvas.redo)
        spare = max(self.span - self.length, -self.length % self.bar)
        beyond = canvas.redo.any(0) | (not ensemble.has_parts)
        self.redo = torch.cat([canvas.redo, beyond.expand(spare, -1)])
        self.planes = pad(canvas.planes, (0, 0, 0, spare))
        plays = (
            torch.zeros(self.length, len(ensemble.parts)) if canvas.plays is None else canvas.plays
        )
        self.plays = pad(plays.float(), (0, 0, 0, spare))
        self.sections = canvas.sections or [Section(range(self.length))]
        self.fields, self.control = request.over(len(self.redo), canvas.redo.any(0))
        if canvas.insists:
            self.control = replace(self.control, must_play=self.plays > 0, bar=self.bar)
        model.require(self.fields)

    def fill(self, noise: Noise) -> Tensor:
        takes, left, bar = self.planes.repeat(len(noise.rows), 1, 1, 1), self.redo.clone(), self.bar
        is_left = left.view(len(left) // bar, -1).any(1)
        for section in self.sections:
            start, stop = section.steps.start, -(-section.steps.stop // bar) * bar
            if section.source is not None:
                kept = returning(section, self.ensemble, bar, self.lines)
                first = restruck(takes[:, :, section.source :][:, :, : stop - start])
                takes[:, :, start:stop] = first * kept
                left[start:stop] &= ~kept
                is_left[start // bar : stop // bar] = (
                    left[start:stop].view(-1, kept[:bar].numel()).any(1)
                )
            while is_left[start // bar : stop // bar].any():
                here = self._next_window(is_left)
                is_continued = section.source is None and self._is_continued(is_left, here)
                drawn = self._window(
                    noise, takes, left[here], here, start if is_continued else None
                )
                done = slice(here.start, min(here.stop, stop))
                takes[:, :, done] = drawn[:, :, : done.stop - done.start]
                left[done], is_left[done.start // bar : done.stop // bar] = False, False
        return takes[:, :, : self.length]

    def _next_window(self, is_left: Tensor) -> slice:
        """Around the first bars that are still to do; if those are many, half a window before."""
        size, first = self.span // self.bar, int(is_left.byte().argmax())
        run = int(is_left[first : first + size].cumprod(0).sum())
        before = size // 2 if run >= size else (size - run + 1) // 2
        start = max(0, min(first - before, len(is_left) - size)) * self.bar
        return slice(start, start + self.span)

    def _is_continued(self, is_left: Tensor, here: slice) -> bool:
        """Whether the window's first half is done, and its end is not."""
        own = is_left[here.start // self.bar : here.stop // self.bar]
        return self.ensemble.has_parts and bool(own[-1]) and not own[: len(own) // 2].any()

    def _window(
        self, noise: Noise, takes: Tensor, redo: Tensor, here: slice, recalls_since: int | None
    ) -> Tensor:
        """The planes of a window, with the cells to `redo` drawn."""
        model, count, before = self.model, len(takes), takes[:, :, here]
        known, redo = self._padded(restruck(before)), self._padded(redo)
        context = replace(
            model.unprompted(count, self.metre),
            known=known[:, :2].float(),
            is_known=~redo.expand(count, -1, -1),
            plays=self._padded(self.plays[here]).expand(count, -1, -1),
        )
        if recalls_since is not None:
            recalled, found = zip(
                *(self._recalled(t, here, recalls_since) for t in takes), strict=True
            )
            rolls = self._padded(restruck(torch.stack(recalled))).float()
            context = replace(context, recalled=rolls, has_recalled=torch.tensor(found).float())
        context, fields = to_device((context, self._fields(here, count)), model.device)
        control = self.control.window(here, self.ensemble.steps, model.device)
        rolls = model.draw(partial(self._noise, noise), fields, self.options, context, control)
        # A given note that came without a velocity gets one too.
        pending = redo | self._padded((before[:, 0] > 0) & (before[:, 2] == 0))
        drawn = model.performed(rolls, context, noise, known[:, 2:], pending).cpu()
        changes = torch.stack(
            [redo.expand_as(pending), redo.expand_as(pending), pending, pending], 1
        )
        return torch.where(changes[:, :, : self.span], drawn[:, :, : self.span], before)

    def _padded(self, x: Tensor) -> Tensor:
        """With silence after the whole bars. Time is the last axis but one."""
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
        """The roll of the earlier place that is most like the music so far, as in training."""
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
        drawn = self.model.normal(noise, self.bar if self.repeats_noise else steps)
        return drawn.repeat(1, 1, -(-steps // drawn.shape[2]), 1)[:, :, :steps]


def restruck(rolls: Tensor) -> Tensor:
    """Rolls or planes (B, C, T, P) as training shows a window: what is held into it begins anew."""
    rolls = rolls.clone()
    rolls[:, 0, 0], rolls[:, 1, 0] = rolls[:, :2, 0].amax(1), 0
    return rolls
