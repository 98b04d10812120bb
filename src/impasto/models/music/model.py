"""A trained diffusion model of piano rolls, which draws any length in overlapping windows."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import torch
from torch import Tensor

from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Model, OnBatch, require_count
from impasto.core.notebooks import displayed
from impasto.core.phases import Batch
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of, validate
from impasto.data.midi.chords import Chords
from impasto.data.midi.pieces import Piece
from impasto.data.midi.spec import MidiSpec
from impasto.io.writing.displays import Pictured
from impasto.models.music import MusicFamily
from impasto.models.music.canvases import blank_canvas, canvas_of_roll, piece_of
from impasto.models.music.conditioner import Fields, MusicConditioner, MusicSettings
from impasto.models.music.context import Context, unprompted
from impasto.models.music.control import Control
from impasto.models.music.denoising import Output, RollDenoiser
from impasto.models.music.ensemble import Ensemble, Names
from impasto.models.music.filling import filled
from impasto.models.music.lines import as_line
from impasto.models.music.parts_denoiser import PartsDenoiser
from impasto.models.music.performer import Performer
from impasto.models.music.pictures import rolls_png
from impasto.models.music.request import Request, checked_roll
from impasto.models.music.sampling import Sampling
from impasto.nn.limits import Width
from impasto.nn.processes import Ddpm, Level, Process
from impasto.nn.samplers import guided, repaint, sampler_named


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
        performer_width: Width = 96
        """Of the network that gives the notes of parts their velocities and timing."""

    family = MusicFamily()
    config: Config
    spec: MidiSpec
    bars: Tensor
    """The steps in a bar of each metre."""

    def __init__(self, config: Config, spec: MidiSpec) -> None:
        if not isinstance(spec, MidiSpec):
            raise UserError("A model of music needs MIDI files. Use the recipe music.")
        super().__init__(config, spec)
        self.ensemble = ensemble = Ensemble(spec)
        self.metre, self.pitches = ensemble.metres[0], ensemble.pitches
        self.bar = int(self.metre.steps)
        bars = torch.tensor([int(metre.steps) for metre in ensemble.metres])
        self.register_buffer("bars", bars, persistent=False)
        self.process: Process = config.process.build()
        self.conditioner = MusicConditioner(config.conditioner, spec)
        self._check(config)
        network, condition = config.network, self.conditioner.spec
        self.denoiser = (
            PartsDenoiser(network, self.process, condition, ensemble)
            if ensemble.has_parts
            else RollDenoiser(
                network,
                self.process,
                config.output,
                condition,
                shape=spec.shape,
                beat=self.metre.beat,
                bar=self.bar,
            )
        )
        self.performer = Performer(config.performer_width, ensemble) if ensemble.has_parts else None

    def _check(self, config: Config) -> None:
        """Defaults that cannot work should fail now, not after the training."""
        self._levels(self.sampling())
        own = type(self.process).model_fields.get("prediction")
        if config.output == "notes" and own and vars(self.process)["prediction"] != own.default:
            raise UserError("model.process.prediction needs model.output=plain. Leave it out.")
        is_usual = config.output == "notes" and config.conditioner.form == "channels"
        if self.ensemble.has_parts and not is_usual:
            raise UserError(
                "Parts need model.output=notes and model.conditioner.form=channels. Leave those as "
                "they are, or set data.parts=none."
            )
        if not self.ensemble.has_parts and config.performer_width != self.Config().performer_width:
            raise UserError(
                "model.performer_width is for a model with parts. Leave it out, or set "
                "data.parts=auto."
            )

    def sample(
        self,
        n: int = 4,
        *,
        chords: str | Chords | None = None,
        texture: Tensor | None = None,
        melody: Tensor | None = None,
        bars: int | None = None,
        form: str | None = None,
        metre: str | None = None,
        track: Names = None,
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

        They join the pitched parts, which `compose` keeps apart, and leave out a given melody.
        `texture` and `melody` are such rolls, (2, T, P). Without `bars`, the music is as long as
        what is given, and at least one window. `track` names the parts that are to play.
        `repeat_noise` gives each bar the same noise.
        """
        wishes = chords, texture, melody, rhythm, soft_rhythm, key, scale, style
        request = Request(self.spec, self.ensemble.metre(metre), *wishes)
        options = self.sampling(
            steps=steps, guidance=guidance, rescale=rescale, sampler=sampler, repeats=repeats
        )
        canvas, request = blank_canvas(self.ensemble, request, bars, form, track, guidance)
        is_new, rolls = canvas.planes[:2] == 0, [torch.empty(0)]
        require_count(n)
        for takes in filled(
            self, canvas, request, options, n=n, seed=seed, repeat_noise=repeat_noise
        ):
            (on_batch or rolls.append)(self.ensemble.merged(takes[:, :2] * is_new).float())
        as_png = partial(rolls_png, pitches=self.pitches, metre=request.metre)
        return displayed(torch.cat(rolls), as_png)

    def compose(self, n: int = 4, **options: Any) -> list[Piece]:
        """`n` pieces, with their parts, velocities and timing. It takes `sample`'s options."""
        return Pictured(self.pieces(n, **options))

    def pieces(
        self,
        n: int,
        *,
        bars: int | None = None,
        form: str | None = None,
        metre: str | None = None,
        track: Names = None,
        seed: int = 0,
        repeat_noise: bool = False,
        first: int = 0,
        **wishes: Any,
    ) -> Iterator[Piece]:
        """What `compose` gives, one by one, from the piece numbered `first`."""
        changes = {key: wishes.pop(key) for key in Sampling.model_fields if key in wishes}
        request, ensemble = Request(self.spec, self.ensemble.metre(metre), **wishes), self.ensemble
        options = self.sampling(**changes)
        canvas, request = blank_canvas(
            ensemble, request, bars, form, track, changes.get("guidance")
        )
        require_count(n)
        for takes in filled(
            self, canvas, request, options, n=n, seed=seed, repeat_noise=repeat_noise, first=first
        ):
            yield from (piece_of(planes, ensemble, request) for planes in takes)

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
        wishes = chords, texture, melody, rhythm, soft_rhythm, key, scale, style
        request, redo = Request(self.spec, self.metre, *wishes), mask.cpu() > 0.5
        options = self.sampling(steps=steps, guidance=guidance, rescale=rescale, repeats=repeats)
        canvas = canvas_of_roll(self.ensemble, request, roll, redo)
        (takes,) = filled(self, canvas, request, options, n=1, seed=seed)
        return torch.where(redo, takes[0, :2, :, self.ensemble.place(self.ensemble.main)], roll)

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

    def require(self, fields: Fields) -> None:
        """What a model has never trained without must be given."""
        settings = self.config.conditioner
        for name in set(self.conditioner.given) - fields.keys():
            is_fixed = name == "chords" and settings.form == "fgg"
            if is_fixed or not (settings.dropout or (name == "rhythm" and settings.form != "fgg")):
                raise UserError(f"This model cannot do without {name}. Give --{name}.")

    def normal(self, noise: Noise, steps: int | None = None) -> Tensor:
        """Noise for a window, or for so many steps of one."""
        shape = 2, steps or self.spec.height, self.ensemble.width
        if not self.ensemble.has_parts:
            return noise.normal(*shape)
        # Rolls of parts are wide and their batches small: `normal` would draw mostly in vain.
        return math.sqrt(2) * (2 * noise.bulk_uniform(*shape) - 1).clamp(min=-1 + 1e-7).erfinv()

    def unprompted(self, count: int, metre: Tensor | int = 0) -> Context:
        """The context of so many windows that are all new. `metre` is its number, or each one's."""
        like = torch.zeros(count, 2, self.spec.height, self.ensemble.width, device=self.device)
        numbers = torch.as_tensor(metre, device=self.device).long().expand(count)
        return unprompted(like, numbers, self.bars, len(self.ensemble.parts))

    def draw(
        self,
        fresh: Callable[[], Tensor],
        fields: Mapping[str, Tensor],
        options: Sampling,
        context: Context,
        control: Control = Control(),  # noqa: B008
    ) -> Tensor:
        """One window of rolls (B, 2, T, K * P). The conditions that `fields` lacks are withheld."""
        x, denoiser, free = fresh(), self.denoiser, ~context.is_known
        towards, away = self.conditioner.pair(fields, len(x))

        def denoise(x: Tensor, level: Level) -> Tensor:
            output_for = partial(denoiser.output, x, x.new_full((len(x),), level.time), *level[1:])
            output = output_for(towards, context)
            if options.guidance != 1 and fields:
                output = guided(
                    output, output_for(away, context), options.guidance, options.rescale
                )
            if not output.isfinite().all():
                raise NotFinite()
            # A chain's estimate is a probability, which must become certain as the noise goes.
            margin = 0.001 if denoiser.is_plain else max(0.001, level.alpha**2 / 2)
            return control.edit(denoiser.clean(output, x, level, context), margin, free)

        levels, known = self._levels(options), context.known
        if free.all() or (self.ensemble.has_parts and options.repeats == 1):
            x = sampler_named(options.sampler)(denoise, x, levels, fresh)
        else:
            redo = free[:, None]
            x = repaint(denoise, x, levels, fresh, known=known, redo=redo, repeats=options.repeats)
        rolls = torch.where(free[:, None], control.edit(x, 0.001, free) > 0.5, known > 0.5).float()
        for number, part in enumerate(self.ensemble.parts):
            if part.is_line and control.counts is None:
                own = self.ensemble.place(number)
                rolls[..., own] = as_line(rolls[..., own], context.is_known[..., own])
        return torch.where(free[:, None], rolls, known)

    def performed(
        self,
        rolls: Tensor,
        context: Context,
        noise: Noise,
        touch: Tensor | None = None,
        pending: Tensor | None = None,
    ) -> Tensor:
        """A window's planes (B, 4, T, K * P). Notes keep any `touch` that is not `pending`."""
        touch = torch.zeros_like(rolls) if touch is None else touch.to(rolls)
        pending = ~context.is_known if pending is None else pending.to(self.device)
        if self.performer is not None:
            touch = self.performer.perform(rolls, touch, pending, context.metre, noise)
        return torch.cat([rolls, touch], 1).to(torch.int8)

    def like(self, batch: Batch, noise: Noise, options: Sampling) -> Tensor:
        """New planes for each window of a batch, on its conditions but for the rhythm."""
        fields = {k: v for k, v in self.conditioner.read(batch).items() if k != "rhythm"}
        context = self.unprompted(len(batch["roll"]), batch.get("metre", 0))
        rolls = self.draw(partial(self.normal, noise), fields, options, context)
        return self.performed(rolls, context, noise)
