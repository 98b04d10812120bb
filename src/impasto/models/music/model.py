"""A trained diffusion model of piano rolls, which draws any length in overlapping windows."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor
from torch.nn.functional import pad

from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Model, OnBatch, evaluating, require_count
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of, validate
from impasto.core.specs import DataSpec
from impasto.data.midi.chords import Chords
from impasto.data.midi.metre import Metre
from impasto.models.music import MusicFamily
from impasto.models.music.conditioner import Fields, MusicConditioner, MusicSettings
from impasto.models.music.denoising import Output, RollDenoiser
from impasto.models.music.request import Control, Request, checked_roll
from impasto.nn.limits import Repeats, Steps
from impasto.nn.processes import Ddpm, Level, Process
from impasto.nn.samplers import guided, repaint, sampler_named

MOST_BARS = 2000
Share = Annotated[float, Field(ge=0, le=1)]


class Sampling(Settings):
    sampler: Literal["multistep", "ddim", "ddpm"] = "multistep"
    """For a window that is all new. One that keeps notes is inpainted, with ddpm's steps."""
    steps: Steps = 20
    """Number of sampling steps."""
    times: tuple[NonNegativeInt, ...] = ()
    """With process=ddpm: the noise levels to visit, noisiest first, in place of even steps."""
    guidance: NonNegativeFloat = 1.0
    """Classifier-free guidance. 1 is none; more is truer to what is asked, and less varied."""
    rescale: Share = 0.0
    """The share of the guided output that is brought back to its unguided spread."""
    repeats: Repeats = 1
    """Passes per step where notes are kept. More fits the new ones to them better."""


class Music(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("roll denoiser")] = default("mixer")
        """mixer, unet, or your own class."""
        process: Annotated[Choice, one_of("process")] = default("flow")
        """flow or ddpm."""
        output: Output = "notes"
        """notes scores onsets and sustains as a chain; plain predicts what the process says."""
        conditioner: MusicSettings = default({})
        sampling: Sampling = default({})

    family = MusicFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        if spec.roll is None:
            raise UserError("A model of music needs MIDI files. Use the recipe music.")
        super().__init__(config, spec)
        self.metre = Metre.parse(spec.roll.metre)
        self.bar = int(self.metre.steps)
        self.pitches = range(spec.roll.lowest, spec.roll.lowest + spec.width)
        self.process: Process = config.process.build()
        self.conditioner = MusicConditioner(config.conditioner, spec)
        self.denoiser = RollDenoiser(
            config.network,
            self.process,
            config.output,
            self.conditioner.spec,
            shape=spec.shape,
            beat=self.metre.beat,
            bar=self.bar,
        )
        self._check(config)

    def _check(self, config: Config) -> None:
        """Defaults that cannot work should fail now, not after the training."""
        self._levels(self.sampling())
        own = type(self.process).model_fields.get("prediction")
        if config.output == "notes" and own and vars(self.process)["prediction"] != own.default:
            raise UserError("model.process.prediction needs model.output=plain. Leave it out.")

    def sample(
        self,
        n: int = 4,
        *,
        chords: str | Chords | None = None,
        texture: Tensor | None = None,
        melody: Tensor | None = None,
        bars: int | None = None,
        key: str | None = None,
        scale: str | None = None,
        style: str | None = None,
        rhythm: str | None = None,
        soft_rhythm: bool = False,
        repeat_noise: bool = False,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        rescale: float | None = None,
        sampler: str | None = None,
        repeats: int | None = None,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` piano rolls of 0 and 1, (n, 2, T, P): onsets and sustains, by sixteenth and pitch.

        `texture` and `melody` are such rolls, (2, T, P). Without `bars`, the music is as long as
        what is given, and at least one window. `repeat_noise` gives each bar the same noise.
        """
        request = Request(
            self.spec, chords, texture, melody, rhythm, soft_rhythm, key, scale, style
        )
        if bars is None:
            lengths = [self.spec.height, *map(len, request.lines().values())]
            bars = math.ceil(max(lengths) / self.bar)
        if not 1 <= bars <= MOST_BARS:
            raise UserError(f"Cannot make {bars} bars. Ask for 1 to {MOST_BARS:,}.")
        require_count(n)
        options = self.sampling(
            steps=steps, guidance=guidance, rescale=rescale, sampler=sampler, repeats=repeats
        )
        if guidance not in (None, 1) and not request.lines():
            raise UserError(
                "There is nothing to guide towards. Give chords, or leave guidance out."
            )
        roll = torch.zeros(2, bars * self.bar, self.spec.width)
        return self._filled(n, roll, roll[0] == 0, request, options, seed, repeat_noise, on_batch)

    def inpaint(
        self,
        roll: Tensor,
        mask: Tensor,
        *,
        chords: str | Chords | None = None,
        texture: Tensor | None = None,
        melody: Tensor | None = None,
        key: str | None = None,
        scale: str | None = None,
        style: str | None = None,
        rhythm: str | None = None,
        soft_rhythm: bool = False,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        rescale: float | None = None,
        repeats: int | None = None,
    ) -> Tensor:
        """Redo a roll (2, T, P) where `mask` (T, P) is true. All other cells come back exactly."""
        roll = checked_roll(roll, "music", self.spec.width).float()
        if not isinstance(mask, Tensor) or mask.shape != roll.shape[1:]:
            raise UserError(f"Give the mask as a tensor {tuple(roll.shape[1:])}, like the roll.")
        request = Request(
            self.spec, chords, texture, melody, rhythm, soft_rhythm, key, scale, style
        )
        options = self.sampling(steps=steps, guidance=guidance, rescale=rescale, repeats=repeats)
        return self._filled(1, roll, mask.cpu() > 0.5, request, options, seed, False)[0]

    def sampling(self, **changes: object) -> Sampling:
        """The model's own settings, with those that are not None on top."""
        given = {key: value for key, value in changes.items() if value is not None}
        if "steps" in given:
            given["times"] = ()
        options = validate(Sampling, self.config.sampling.model_dump() | given)
        can_guide = self.conditioner.given and self.config.conditioner.dropout
        if options.guidance != 1 and not can_guide:
            raise UserError(
                "Guidance needs a model with a condition, and with model.conditioner.dropout above "
                "0. Set the guidance to 1."
            )
        if changes.get("rescale") and options.guidance == 1:
            raise UserError("Rescaling does nothing at a guidance of 1. Give more, like 3.")
        return options

    def _levels(self, options: Sampling) -> list[Level]:
        if not (times := options.times):
            return self.process.levels(options.steps)
        process, is_falling = self.process, all(a > b for a, b in pairwise(times))
        if not (isinstance(process, Ddpm) and is_falling and times[0] < process.timesteps):
            raise UserError("model.sampling.times must be falling levels of a ddpm process.")
        return process.levels_at(times)

    def _filled(
        self,
        n: int,
        roll: Tensor,
        redo: Tensor,
        request: Request,
        options: Sampling,
        seed: int,
        repeat_noise: bool,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """Fill in `n` copies of `roll`, window by window, each given all that is known by then."""
        window, length = self.spec.height, roll.shape[1]
        spare = max(window - length, -length % self.bar)
        fields, control = request.over(length + spare)
        self._require(fields)
        roll, redo = pad(roll, (0, 0, 0, spare)), pad(redo, (0, 0, 0, spare), value=True)
        count, takes = self.at_once(window * self.spec.width), [torch.empty(0)]
        with torch.no_grad(), evaluating(self):
            for rows in (range(row, min(row + count, n)) for row in range(0, n, count)):
                noise = Noise(seed, "sample", rows=rows, total=n, device=self.device, portable=True)
                fresh = partial(self._noise, noise, repeat_noise)
                rolls, left = roll.repeat(len(rows), 1, 1, 1), redo.clone()
                while left[:length].any():
                    here = self._next_window(left)
                    own = {name: self._rows(line[here], len(rows)) for name, line in fields.items()}
                    edit, known = control.window(here, self.device), _restruck(rolls[:, :, here])
                    drawn = self.draw(fresh, own, options, edit, known, left[here]).cpu()
                    rolls[:, :, here] = torch.where(left[here], drawn, rolls[:, :, here])
                    left[here] = False
                (on_batch or takes.append)(rolls[:, :, :length])
        return torch.cat(takes)

    def _require(self, fields: Fields) -> None:
        """What a model has never trained without must be given."""
        settings = self.config.conditioner
        for name in set(self.conditioner.given) - fields.keys():
            is_fixed = name == "chords" and settings.form == "fgg"
            if is_fixed or not (settings.dropout or (name == "rhythm" and settings.form != "fgg")):
                raise UserError(f"This model cannot do without {name}. Give --{name}.")

    def _next_window(self, left: Tensor) -> slice:
        """Around the first bars that are still to do; if those are many, half a window before."""
        is_left = left.reshape(-1, self.bar * left.shape[1]).any(1)
        size = self.spec.height // self.bar
        first = int(is_left.nonzero()[0])
        run = int(is_left[first:].cumprod(0).sum())
        before = size // 2 if run >= size else (size - run + 1) // 2
        start = max(0, min(first - before, len(is_left) - size)) * self.bar
        return slice(start, start + self.spec.height)

    def _rows(self, line: Tensor, count: int) -> Tensor:
        field = _restruck(line.transpose(0, 1)[None]) if line.ndim == 3 else line[None]
        return field.to(self.device).expand(count, *field.shape[1:])

    def _noise(self, noise: Noise, repeats: bool) -> Tensor:
        _, steps, pitches = self.spec.shape
        drawn = noise.normal(2, self.bar if repeats else steps, pitches)
        return drawn.repeat(1, 1, steps // drawn.shape[2], 1)

    def draw(
        self,
        fresh: Callable[[], Tensor],
        fields: Mapping[str, Tensor],
        options: Sampling,
        control: Control = Control(),  # noqa: B008
        known: Tensor | None = None,
        redo: Tensor | None = None,
    ) -> Tensor:
        """One window of rolls (B, 2, T, P). The conditions that `fields` lacks are withheld."""
        x, denoiser = fresh(), self.denoiser
        towards, away = self.conditioner.pair(fields, len(x))
        redo = torch.ones_like(x[0, 0], dtype=torch.bool) if redo is None else redo.to(self.device)
        free = redo.expand(len(x), -1, -1)

        def denoise(x: Tensor, level: Level) -> Tensor:
            output_for = partial(denoiser.output, x, x.new_full((len(x),), level.time), *level[1:])
            output = output_for(towards)
            if options.guidance != 1 and fields:
                output = guided(output, output_for(away), options.guidance, options.rescale)
            if not output.isfinite().all():
                raise NotFinite()
            # A chain's estimate is a probability, which must become certain as the noise goes.
            margin = 0.001 if denoiser.is_plain else max(0.001, level.alpha**2 / 2)
            return control.edit(denoiser.clean(output, x, level), margin, free)

        levels = self._levels(options)
        if known is None or redo.all():
            x = sampler_named(options.sampler)(denoise, x, levels, fresh)
        else:
            known = known.to(self.device)
            x = repaint(denoise, x, levels, fresh, known=known, redo=redo, repeats=options.repeats)
        return (control.edit(x, 0.001, free) > 0.5).float()


def _restruck(rolls: Tensor) -> Tensor:
    """A window of rolls (B, 2, T, P) as training shows it: what is held into it begins anew."""
    rolls = rolls.clone()
    rolls[:, 0, 0], rolls[:, 1, 0] = rolls[:, :, 0].amax(1), 0
    return rolls
