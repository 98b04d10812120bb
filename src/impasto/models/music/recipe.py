"""Training a model of music: its denoiser, composer and performer, and any encoders."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.nested import take_rows
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget
from impasto.data.midi.batches import planes_of
from impasto.data.midi.spec import MidiSpec
from impasto.evaluation import health
from impasto.models.music import sizing
from impasto.models.music.composer.lessons import Lessons
from impasto.models.music.conditioner import texture_of
from impasto.models.music.context import for_training, with_lead_shown
from impasto.models.music.encoders import SequenceDecoder
from impasto.models.music.growing import with_more_parts
from impasto.models.music.model import Music
from impasto.models.music.parts_denoiser import PartsDenoiser
from impasto.models.music.pictures import draw_planes

CONDITIONS = ("chords", "rhythm", "texture", "melody")
_PREVIEWED = 4
_PREVIEW_STEPS = 10


def _parse_condition(value: Any) -> str:
    words = value if isinstance(value, list | tuple) else str(value).replace(",", "+").split("+")
    names = {str(word).strip().lower() for word in words}
    if names == {"none"}:
        return "none"
    if names == {"auto"}:
        return "chords+rhythm"
    if not names or not names <= set(CONDITIONS):
        raise ValueError(f"give none, or some of {', '.join(CONDITIONS)}, as in chords+melody")
    return "+".join(name for name in CONDITIONS if name in names)


class MusicRecipe(Recipe):
    """Music in parts from a folder of MIDI files: new, by chords, or to go with a file of yours."""

    class Config(Settings):
        condition: Annotated[str, BeforeValidator(_parse_condition)] = "auto"
        """none; or any of chords, rhythm, texture and melody, joined by +. auto: the first two."""
        model: Music.Config = default({})

    reads = "midi"
    adjustable = ("model.sampling", "data.transpose")
    score = "loss"
    model: Music

    @classmethod
    def defaults(cls, spec: MidiSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.music(budget, sizing.MusicChoices.of(overrides)).tree()

    @classmethod
    def inherited(cls, settings: Tree, spec: MidiSpec) -> Tree:
        return {**settings, "model": {"composer": None, **settings["model"]}}

    def __init__(self, config: Config, spec: MidiSpec) -> None:
        super().__init__()
        self.model = Music(config.model, spec)
        self.decoders = nn.ModuleDict()
        conditioner = self.model.conditioner
        beats = spec.height // conditioner.beat
        octaves = math.ceil(spec.width / 12)
        targets = {
            "chords": (beats, 36),
            "texture": (beats // conditioner.pieces, 2 * conditioner.beat * octaves),
        }
        for name in conditioner.encoders:
            sizes = getattr(config.model.conditioner, name)
            self.decoders[name] = SequenceDecoder(sizes.code_width, sizes.width, *targets[name])

    def start_from(self, source: Any) -> None:
        ours, theirs = self.model.ensemble, source.ensemble
        if ours.conditions != theirs.conditions:
            raise UserError("The model of train.init has another condition. Leave condition out.")
        has_parts = bool(ours.learned_parts)
        if has_parts != bool(theirs.learned_parts) or (has_parts and ours.metres != theirs.metres):
            raise UserError(
                "The model of train.init has other parts or metres. Leave data.parts and "
                "data.metre out; or, for others, train a new model without train.init."
            )

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        return Lessons(examples, self.model.ensemble) if self.model.composer else examples

    def weights_from(self, source: Music) -> dict[str, Tensor]:
        if self.model.ensemble.parts == source.ensemble.parts:
            return super().weights_from(source)
        return with_more_parts(self.model, source)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        groups: dict[str, list[nn.Module]] = {"main": [self.model.denoiser]}
        if self.model.performer:
            groups["performer"] = [self.model.performer]
        if self.model.composer:
            groups["composer"] = [self.model.composer]
        if self.decoders:
            groups["encoders"] = [self.model.conditioner, self.decoders]
        return groups

    def survey(self, batches: Iterable[Batch]) -> None:
        """Count the pitches, velocities and lags, unless a trained model has brought its own."""
        denoiser, performer = self.model.denoiser, self.model.performer
        if performer and isinstance(denoiser, PartsDenoiser) and not denoiser.usual.any():
            counts = [(b["roll"][:, 0].sum((0, 1)), *performer.counts(b["touch"])) for b in batches]
            onsets, *touch = (torch.stack(kind).sum(0) for kind in zip(*counts, strict=True))
            denoiser.fit(onsets)
            performer.fit(*touch)
        if composer := self.model.composer:
            flags = [(batch["key"].sum(0), batch["centre"].sum(0)) for batch in batches]
            keys, centres = (torch.stack(kind).sum(0) for kind in zip(*flags, strict=True))
            composer.keys.copy_(keys)
            composer.centres.copy_(centres)

    def phases(self) -> Sequence[Phase]:
        phases = [Phase("main", self._loss, "main")]
        if self.decoders:
            phases.insert(0, Phase("encoders", self._autoencoding, "encoders"))
        if self.model.performer:  # it has far less to learn
            phases.append(Phase("performer", self._performing, "performer", every=2))
        if self.model.composer:
            phases.append(Phase("composer", self._composing, "composer", every=2))
        return phases

    def _loss(self, batch: Batch, step: Step) -> Loss:
        model, conditioner, roll = self.model, self.model.conditioner, batch["roll"]
        condition = conditioner.condition(conditioner.read(batch), conditioner.withheld(step.noise))
        noise = model.normal(step.noise)
        levels = step.noise.stratified()
        if model.denoiser.sees_context:
            context = for_training(batch, step.noise, model.bars, len(model.ensemble.parts))
            if model.composer and model.composer.writes_tunes:
                context = with_lead_shown(context, step.noise, model.ensemble)
        else:
            context = model.unprompted(len(roll))
        return Loss({"denoising": model.denoiser.error(roll, noise, levels, condition, context)})

    def _performing(self, batch: Batch, step: Step) -> Loss:
        assert self.model.performer is not None
        roll, touch, metre = batch["roll"], batch["touch"], batch["metre"].long()
        return Loss(self.model.performer.error(roll, touch, metre, step.noise))

    def _composing(self, batch: Batch, step: Step) -> Loss:
        assert self.model.composer is not None
        return Loss(self.model.composer.error(batch["lessons"], step.noise))

    def _autoencoding(self, batch: Batch, step: Step) -> Loss:
        """A code must give back the chords; or the texture, which says nothing of the harmony."""
        conditioner = self.model.conditioner
        terms = {}
        for name, decoder in self.decoders.items():
            field = conditioner.read(batch)[name]
            logits = decoder(conditioner.code(name, field)).float()
            if name == "texture":
                wanted = texture_of(field).transpose(1, 2).reshape(logits.shape)
                terms[name] = binary_cross_entropy_with_logits(logits, wanted)
                continue
            root, tones, bass = logits.flatten(0, 1).chunk(3, 1)
            parts = field[:, :: conditioner.beat].flatten(0, 1).chunk(3, 1)
            terms["root"] = cross_entropy(root, parts[0])
            terms["bass"] = cross_entropy(bass, parts[2])
            terms["tones"] = binary_cross_entropy_with_logits(tones, parts[1])
        return Loss(terms)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        scores = {"loss": self._loss(batch, step).terms["denoising"]}
        if self.model.performer:
            scores |= self._performing(batch, step).terms
        if self.model.composer:
            scores |= self._composing(batch, step).terms
        return scores

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "raise data.transpose")

    def refit(self, batch: Batch, step: Step) -> None:
        self._loss(batch, step)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        """Some real music, and below it what the model makes of the same conditions."""
        model = self.model
        batch = take_rows(batch, range(_PREVIEWED))
        noise = Noise(0, "preview", rows=range(_PREVIEWED), total=_PREVIEWED, device=model.device)
        options = model.sampling(steps=min(_PREVIEW_STEPS, model.config.sampling.steps))
        planes = torch.cat([planes_of(batch), model.like(batch, noise, options)]).cpu()
        metres = batch.get("metre", torch.zeros(_PREVIEWED)).long().tolist()
        melodies = batch["melody"].cpu() if "melody" in batch else [None] * _PREVIEWED
        pictures = [
            draw_planes(window, model.ensemble, metres[n % _PREVIEWED], melodies[n % _PREVIEWED])
            for n, window in enumerate(planes)
        ]
        return {"samples": Sheet(torch.stack(pictures), _PREVIEWED, ["real", "generated"])}
