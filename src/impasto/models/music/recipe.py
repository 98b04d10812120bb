"""Training a model of music: the denoiser; and, beside it, any encoders of its conditions."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from impasto.core import health
from impasto.core.nested import take_rows
from impasto.core.recipe import Batch, Loss, Phase, Recipe, Row, Sheet, Step
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, default
from impasto.core.specs import DataSpec
from impasto.models.music import sizing
from impasto.models.music.conditioner import texture_of
from impasto.models.music.encoders import SequenceDecoder
from impasto.models.music.model import Music
from impasto.models.music.roll_pictures import draw_roll

CONDITIONS = ("chords", "rhythm", "texture", "melody")
_PREVIEWED, _PREVIEW_STEPS = 4, 10


def _parse_condition(value: Any) -> str:
    words = value if isinstance(value, list | tuple) else str(value).replace(",", "+").split("+")
    names = {str(word).strip().lower() for word in words}
    if names in ({"none"}, {"auto"}):
        return "none" if "none" in names else "chords+rhythm"
    if not names or not names <= set(CONDITIONS):
        raise ValueError(f"give none, or some of {', '.join(CONDITIONS)}, as in chords+melody")
    return "+".join(name for name in CONDITIONS if name in names)


class MusicRecipe(Recipe):
    """Music from a folder of MIDI files: by chords, by texture, or to accompany a melody."""

    class Config(Settings):
        condition: Annotated[str, BeforeValidator(_parse_condition)] = "auto"
        """none; or any of chords, rhythm, texture and melody, joined by +. auto: the first two."""
        model: Music.Config = default({})

    reads = "midi"
    adjustable = ("model.sampling", "data.transpose")
    score = "loss"
    model: Music
    defaults = staticmethod(sizing.defaults)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.model = Music(config.model, spec)
        conditioner, self.decoders = self.model.conditioner, nn.ModuleDict()
        beats, octaves = spec.height // conditioner.beat, -(-spec.width // 12)
        targets = {
            "chords": (beats, 36),
            "texture": (beats // conditioner.pieces, 2 * conditioner.beat * octaves),
        }
        for name in conditioner.encoders:
            sizes = getattr(config.model.conditioner, name)
            self.decoders[name] = SequenceDecoder(sizes.code_width, sizes.width, *targets[name])

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        encoders = {"encoders": [self.model.conditioner, self.decoders]} if self.decoders else {}
        return {"main": [self.model.denoiser], **encoders}

    def phases(self) -> Sequence[Phase]:
        encoders = [Phase("encoders", self._autoencoding, "encoders")] if self.decoders else []
        return [*encoders, Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        conditioner, roll = self.model.conditioner, batch["roll"]
        condition = conditioner.condition(conditioner.read(batch), conditioner.withheld(step.noise))
        noise, levels = step.noise.normal(*roll.shape[1:]), step.noise.stratified()
        return Loss({"denoising": self.model.denoiser.error(roll, noise, levels, condition)})

    def _autoencoding(self, batch: Batch, step: Step) -> Loss:
        """A code must give back the chords; or the texture, which says nothing of the harmony."""
        conditioner, terms = self.model.conditioner, {}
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
        return {"loss": self._loss(batch, step).terms["denoising"]}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "raise data.transpose")

    def refit(self, batch: Batch, step: Step) -> None:
        self._loss(batch, step)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        """Some real music, and below it what the model makes of the same conditions."""
        model, batch = self.model, take_rows(batch, range(_PREVIEWED))
        fields = {k: v for k, v in model.conditioner.read(batch).items() if k != "rhythm"}
        noise = Noise(0, "preview", rows=range(_PREVIEWED), total=_PREVIEWED, device=model.device)
        options = model.sampling(steps=min(_PREVIEW_STEPS, model.config.sampling.steps))
        drawn = model.draw(partial(noise.normal, *model.spec.shape), fields, options)
        rolls = (torch.cat([batch["roll"], drawn]) > 0.5).cpu().numpy()
        melodies = [*(batch["melody"] > 0.5).cpu().numpy()] * 2 if "melody" in batch else []
        pairs = zip_longest(rolls, melodies)
        pictures = [draw_roll(roll, model.pitches.start, model.bar, tune) for roll, tune in pairs]
        return {"samples": Sheet(torch.stack(pictures), _PREVIEWED, ["real", "generated"])}
