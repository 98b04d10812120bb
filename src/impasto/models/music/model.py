"""A trained diffusion model of piano rolls, which draws any length in overlapping windows."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, Literal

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
from impasto.models.music.composer.network import Composer
from impasto.models.music.composer.windows import with_tunes
from impasto.models.music.conditioner import Fields, MusicConditioner, MusicSettings
from impasto.models.music.context import Context, unprompted
from impasto.models.music.control import Control, as_line
from impasto.models.music.denoising import LEAST_MARGIN, RollDenoiser
from impasto.models.music.density import Tilt
from impasto.models.music.ensemble import Ensemble, Names
from impasto.models.music.filling import filled
from impasto.models.music.new_pieces import blank_canvas, canvas_of_roll, piece_of
from impasto.models.music.one_roll import OneRollDenoiser, PlainDenoiser
from impasto.models.music.parts_denoiser import PartsDenoiser
from impasto.models.music.performer import Performer
from impasto.models.music.pictures import rolls_png
from impasto.models.music.request import Request, Sampling, checked_roll
from impasto.nn.limits import Width
from impasto.nn.processes import Ddpm, Level, Process
from impasto.nn.samplers import guided, repaint, sampler_named


class Music(Model):
    """Composes a lead sheet, draws the other parts by diffusion, and gives the notes a touch."""

    class Config(Settings):
        network: Annotated[Choice, one_of("roll denoiser")] = default("mixer")
        """mixer, unet, or your own class."""
        process: Annotated[Choice, one_of("process")] = default("flow")
        """flow or ddpm."""
        output: Literal["notes", "plain"] = "notes"
        """notes scores onsets and sustains as a chain; plain predicts what the process says."""
        conditioner: MusicSettings = default({})
        sampling: Sampling = default({})
        performer_width: Width = 96
        """Width of the network that gives the notes of parts their velocities and timing."""
        composer: Composer.Config | None = None
        """Writes chords and a tune, for diffusion to arrange. null leaves all to diffusion."""

    family = MusicFamily()
    config: Config
    spec: MidiSpec
    bars: Tensor
    """The steps in a bar of each metre."""

    def __init__(self, config: Config, spec: MidiSpec) -> None:
        if not isinstance(spec, MidiSpec):
            raise UserError("A model of music needs MIDI files. Use the recipe music.")
        super().__init__(config, spec)
        self.ensemble = Ensemble(spec)
        self.pitches = self.ensemble.pitches
        self.metre = self.ensemble.metres[0]
        self.bar = int(self.metre.steps)
        bars = torch.tensor([int(metre.steps) for metre in self.ensemble.metres])
        self.register_buffer("bars", bars, persistent=False)
        self.process: Process = config.process.build()
        self.conditioner = MusicConditioner(config.conditioner, spec)
        self._check(config)
        arguments = config.network, self.process, self.conditioner.spec, self.ensemble
        self.denoiser: RollDenoiser
        if spec.roll.parts:
            self.denoiser = PartsDenoiser(*arguments)
            self.performer: Performer | None = Performer(config.performer_width, self.ensemble)
        else:
            kind = PlainDenoiser if config.output == "plain" else OneRollDenoiser
            self.denoiser = kind(*arguments)
            self.performer = None
        self.composer: Composer | None = None
        if config.composer:
            self.composer = Composer(config.composer, writes_tunes=self.ensemble.has_tune)

    def _check(self, config: Config) -> None:
        """Refuse settings that cannot work now, and not after the training."""
        self._levels(self.sampling())
        changed = self.process.model_dump(exclude_defaults=True)
        if config.output == "notes" and "prediction" in changed:
            raise UserError("model.process.prediction needs model.output=plain. Leave it out.")
        if self.spec.roll.parts:
            if config.output != "notes" or config.conditioner.form != "channels":
                raise UserError(
                    "Parts need model.output=notes and model.conditioner.form=channels. Leave "
                    "those as they are, or set data.parts=none."
                )
            return
        for name in ("performer_width", "composer"):
            if getattr(config, name) != getattr(self.Config(), name):
                raise UserError(
                    f"model.{name} is for a model with parts. Leave it out, or set data.parts=auto."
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
        density: str | float | None = None,
        register: str | None = None,
        loop: bool = False,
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
        request = Request(
            self.ensemble,
            self.ensemble.metre(metre),
            chords=chords,
            texture=texture,
            melody=melody,
            rhythm=rhythm,
            soft_rhythm=soft_rhythm,
            key=key,
            scale=scale,
            style=style,
            density=density,
            register=register,
        )
        options = self.sampling(
            steps=steps, guidance=guidance, rescale=rescale, sampler=sampler, repeats=repeats
        )
        canvas, request = blank_canvas(request, bars, form, track, guidance, loop)
        require_count(n)
        is_new = canvas.planes[:2] == 0
        rolls = [torch.empty(0)]
        keep = on_batch or rolls.append
        batches = filled(self, canvas, request, options, n=n, seed=seed, repeat_noise=repeat_noise)
        for takes in batches:
            planes = torch.stack([take.planes for take in takes])
            keep(self.ensemble.merged(planes[:, :2] * is_new).float())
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
        loop: bool = False,
        repeat_noise: bool = False,
        first: int = 0,
        **options: Any,
    ) -> Iterator[Piece]:
        """New pieces one by one, from the number `first` up to `n`. It takes `sample`'s options."""
        sampling, wishes = self.sampling_and_wishes(options)
        request = Request(self.ensemble, self.ensemble.metre(metre), **wishes)
        canvas, request = blank_canvas(request, bars, form, track, options.get("guidance"), loop)
        require_count(n)
        for takes in filled(
            self, canvas, request, sampling, n=n, seed=seed, repeat_noise=repeat_noise, first=first
        ):
            yield from (piece_of(take, canvas, request) for take in takes)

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
        density: str | float | None = None,
        register: str | None = None,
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
            self.ensemble,
            self.metre,
            chords=chords,
            texture=texture,
            melody=melody,
            rhythm=rhythm,
            soft_rhythm=soft_rhythm,
            key=key,
            scale=scale,
            style=style,
            density=density,
            register=register,
        )
        redo = mask.cpu() > 0.5
        options = self.sampling(steps=steps, guidance=guidance, rescale=rescale, repeats=repeats)
        canvas = canvas_of_roll(request, roll, redo)
        ((take,),) = filled(self, canvas, request, options, n=1, seed=seed)
        return torch.where(redo, take.planes[:2, :, self.ensemble.place(self.ensemble.main)], roll)

    def sampling_and_wishes(self, options: Mapping[str, Any]) -> tuple[Sampling, dict[str, Any]]:
        """Divide a caller's options into the sampler's settings, and the fields of a `Request`."""
        wishes = dict(options)
        changes = {key: wishes.pop(key) for key in Sampling.model_fields if key in wishes}
        return self.sampling(**changes), wishes

    def sampling(self, **changes: object) -> Sampling:
        """The model's settings for sampling, with the `changes` that are not None on top."""
        changes = {key: value for key, value in changes.items() if value is not None}
        if "steps" in changes:
            changes["times"] = ()
        options = validate(Sampling, self.config.sampling.model_dump() | changes)
        can_guide = self.ensemble.conditions and self.config.conditioner.dropout
        if options.guidance != 1 and not can_guide:
            raise UserError(
                "Guidance needs a model with a condition, and with model.conditioner.dropout above "
                "0. Set the guidance to 1."
            )
        if changes.get("rescale") and options.guidance == 1:
            raise UserError("Rescaling does nothing at a guidance of 1. Give more, like 3.")
        return options

    def _levels(self, options: Sampling) -> list[Level]:
        process, times = self.process, options.times
        if not times:
            return process.levels(options.steps)
        is_falling = all(a > b for a, b in pairwise(times))
        if not (isinstance(process, Ddpm) and is_falling and times[0] < process.timesteps):
            raise UserError("model.sampling.times must be falling levels of a ddpm process.")
        return process.levels_at(times)

    def require(self, fields: Fields) -> None:
        """Refuse to go without a condition that training never withheld."""
        settings = self.config.conditioner
        optional = set(self.ensemble.conditions) if settings.dropout else set()
        if settings.form == "fgg":
            optional.discard("chords")
        else:
            optional.add("rhythm")
        for name in self.ensemble.conditions:
            if name not in fields and name not in optional:
                raise UserError(f"This model cannot do without {name}. Give --{name}.")

    @property
    def takes_at_once(self) -> int:
        """How many takes are drawn in one batch."""
        return self.at_once(self.spec.height * self.spec.width)

    def normal(self, noise: Noise, steps: int | None = None) -> Tensor:
        """Noise for a window, or for so many steps of one."""
        return self.denoiser.normal(noise, 2, steps or self.spec.height, self.ensemble.width)

    def unprompted(self, count: int, metre: Tensor | int = 0) -> Context:
        """The context of so many windows that are all new. `metre` is its number, or each one's."""
        like = torch.zeros(count, 2, self.spec.height, self.ensemble.width, device=self.device)
        numbers = torch.zeros(count, dtype=torch.long, device=self.device) + metre
        return unprompted(like, numbers.long(), self.bars, len(self.ensemble.parts))

    def draw(
        self,
        fresh: Callable[[], Tensor],
        fields: Mapping[str, Tensor],
        options: Sampling,
        context: Context,
        control: Control = Control(),  # noqa: B008
    ) -> Tensor:
        """One window of rolls (B, 2, T, K * P). The conditions that `fields` lacks are withheld."""
        denoiser, free, known = self.denoiser, ~context.is_known, context.known
        x = fresh()
        towards, away = self.conditioner.pair(fields, len(x))
        tilt = None if control.density is None else Tilt(control.density, free)

        def denoise(x: Tensor, level: Level) -> Tensor:
            time = x.new_full((len(x),), level.time)
            output = denoiser.output(x, time, level.alpha, level.sigma, towards, context)
            if options.guidance != 1 and fields:
                unguided = denoiser.output(x, time, level.alpha, level.sigma, away, context)
                output = guided(output, unguided, options.guidance, options.rescale)
            if not output.isfinite().all():
                raise NotFinite()

            def expected(scores: Tensor) -> Tensor:
                return denoiser.clean(scores, x, level, context)

            clean = expected(output) if tilt is None else tilt.clean(output, expected)
            return control.edit(clean, denoiser.margin(level), free)

        levels = self._levels(options)
        if free.all() or (denoiser.sees_context and options.repeats == 1):
            x = sampler_named(options.sampler)(denoise, x, levels, fresh)
        else:
            redo = free[:, None]
            x = repaint(denoise, x, levels, fresh, known=known, redo=redo, repeats=options.repeats)
        is_on = control.edit(x, LEAST_MARGIN, free) > 0.5
        rolls = torch.where(free[:, None], is_on, known > 0.5).float()
        for number, part in enumerate(self.ensemble.parts):
            if part.is_line and control.counts is None:
                place = self.ensemble.place(number)
                rolls[..., place] = as_line(rolls[..., place], context.is_known[..., place])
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
        pending = ~context.is_known
        if self.composer and self.composer.writes_tunes:
            context = with_tunes(self.composer, self.ensemble, context, batch["chords"], noise)
        rolls = self.draw(partial(self.normal, noise), fields, options, context)
        return self.performed(rolls, context, noise, pending=pending)
