"""Training the sketch generator: its composer against the judge, and all against the critic."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from impasto.core.batches import Batches, fixed_choice
from impasto.core.condition import Condition
from impasto.core.devices import place
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Step
from impasto.core.settings import Settings
from impasto.data.pixels.batches import CachedImages
from impasto.data.text.embeddings import with_pictures_as
from impasto.models.gan.anchor import Anchor, look_distance, told
from impasto.models.gan.method import Method, Terms
from impasto.models.gan.model import Gan
from impasto.models.gan.sketch.cached import Sketched
from impasto.models.gan.sketch.generator import SketchGenerator, as_style
from impasto.models.gan.sketch.judge import Judge, disguised
from impasto.models.gan.sketch.painter import SEEDS
from impasto.models.gan.sketch.windows import Windows
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.augment import Augmentation
from impasto.nn.conditioners import Conditioner
from impasto.nn.critic import Critic, feature_distance
from impasto.nn.sketcher import Sketcher
from impasto.storage.atomic import digest

_LAYOUT_SIDE = 8
_COLOUR_WEIGHT = 3.0
_READING_WEIGHT = 10.0  # captions are much alike, so the errors are small
_RESTORED_EVERY = 4


class SketchSettings(Settings):
    crop: Annotated[int, Field(ge=4, le=4096)] = 64
    """Side of the windows that the critic sees, in pixels."""
    every: PositiveInt = 2
    """One picture in so many is painted. The others only teach the composer, which is cheap."""
    perceptual: NonNegativeFloat = 1.0
    """Weight of the distance between the features of a picture and of its painted sketch."""
    matching: NonNegativeFloat = 0.0
    """With captions: weight of the error with which the judge reads them back from the sketches."""
    cached: bool = True
    """Sketch all pictures before the run, which pays if it sees each several times."""


class WithSketches(Method):
    """The method for photographs.

    The composer learns real pictures' sketches, from the anchor and against the judge. The painter
    gets windows of real sketches and of composed ones. From the first it must restore the
    picture, which teaches it far sooner than an adversary could. On the second only the critic
    speaks, and through the painter it reaches the composer too.

    With captions, the generator attends to no single words, and the judge sees no mismatched
    captions: in runs of five minutes, neither made a clear difference.
    """

    steadying_setting = "anchor.layout_weight"
    adversary: Pretrained

    def __init__(
        self,
        model: Gan,
        conditioner: Conditioner,
        settings: SketchSettings,
        critic: Critic.Config,
        anchor: Anchor.Config | None,
        augmentations: Sequence[Augmentation],
    ) -> None:
        self.settings = settings
        self.generator: SketchGenerator = model.network
        sizes, grid, rate = self.generator.config, self.generator.grid, self.generator.painter.rate
        if sizes.described != (anchor.width if anchor else 0):
            raise UserError(
                f"anchor.layout and anchor.look must add up to {sizes.described}, which is "
                "model.network.described. Leave all three out: a train.init model has its own."
            )
        if anchor and (model.config.noise != "normal" or model.config.unit_noise):
            raise UserError(
                "The sketch generator's mixture needs normal noise. Leave model.noise and "
                "model.unit_noise out, or add model.network.type=thin."
            )
        self.shape = model.spec.channels + sizes.features, *grid
        self.windows = Windows(settings.crop, rate, grid)
        vector = conditioner.spec.vector + sizes.described
        self.critic = Critic(
            critic,
            shape=(model.spec.channels, *self.windows.seen),
            condition=replace(conditioner.spec, vector=vector + self.windows.zooms),
        )
        widths, side = self.critic.pyramid.widths, (grid[0] * grid[1]) ** 0.5
        self.sketcher = Sketcher(widths, features=sizes.features, rate=rate)
        text = model.spec.text
        if settings.matching and not text:
            raise UserError("sketch.matching is for captions, and there are none. Leave it out.")
        sentence = text.width if text and settings.matching else 0
        self.judge = Judge(
            self.shape[0], side, width=critic.width, vector=vector, sentence=sentence
        )
        self.networks = nn.ModuleDict(
            {"critic": self.critic, "sketcher": self.sketcher, "judge": self.judge}
        )
        self.layout_factor = max(1, round(side / _LAYOUT_SIDE))
        if anchor is not None:
            layout = self._layouts(torch.empty(1, *self.shape)).numel()
            self.networks["anchor"] = self.anchor = Anchor(anchor, model.spec, layout, sum(widths))
            # Measured, not trained. It is not in the model, as it holds means of captions.
            self.networks["affinity"] = nn.Linear(len(self.anchor.explained), sizes.centres)
        super().__init__(model, conditioner, Pretrained(self.critic, augmentations=augmentations))

    def generator_networks(self) -> list[nn.Module]:
        return list(self.generator.children())

    def adversary_networks(self) -> list[nn.Module]:
        return [self.critic.heads, self.judge]

    @torch.no_grad()
    def encoded(self, examples: Any, device: torch.device) -> Any:
        def cached(images: CachedImages) -> Batches:
            if images.settings.margin or images.settings.is_turned:  # each pass sees another
                return images
            pyramid = place(self.critic.pyramid, device)
            first = (images.batch(row[None])["image"] for row in fixed_choice(images, 1024))
            place(self.sketcher, device).measure(pyramid, (image.to(device) for image in first))
            identity = digest(self.sketcher.state_dict(), {"device": device.type})
            return Sketched(
                images,
                lambda pictures: self.sketcher(pyramid, pictures.to(device)),
                f"{identity} {pyramid.backbone.fingerprint}",
                shape=self.shape,
                look_width=sum(pyramid.widths),
            )

        return with_pictures_as(examples, cached) if self.settings.cached else examples

    def survey(self, batches: Iterable[Batch]) -> None:
        self.sketcher.measure(self.critic.pyramid, (batch["image"] for batch in batches))
        self.critic.measure(self._shrunk(batch["image"]) for batch in batches)
        if self.anchor and self.generator.mixture:
            found = self.anchor.measure((b, self._descriptors(*self._sketches(b))) for b in batches)
            weight, bias = self.generator.mixture.fit(*found, self.anchor.config.noise)
            self.networks["affinity"].load_state_dict({"weight": weight, "bias": bias})

    def generator_terms(self, batch: Batch, step: Step) -> Terms:
        real, looks = self._sketches(batch)
        condition = self.model.conditioner.of(batch)
        normal = step.noise.normal(self.model.config.noise_width)
        with torch.no_grad():
            noise = self.generator.shaped(self.model.latents(normal), condition)
        is_anchored = step.noise.uniform(1) < step.values.get("anchor_share", 0)
        terms = {}
        if self.anchor and (mixture := self.generator.mixture):
            described = self.anchor.described(normal, batch, self._descriptors(real, looks))
            noise = torch.where(is_anchored, described, noise)
            if condition.vector is not None:
                affinities = self.networks["affinity"](self.anchor.keys(batch))
                asked = Condition(condition.vector.detach())
                terms["odds"] = mixture.error(described, affinities, asked)
        style = as_style(noise, condition)
        composed = self.generator.composer(style)
        shown = disguised(composed, step.noise)
        step.keep("sketch", real)
        step.keep("composed", shown)
        step.keep("description", told(noise, self.generator.config.described, is_anchored))
        terms["sketch"] = self.judge.adversarial_term(shown, self._told(batch, step))
        if weight := self.settings.matching:
            terms["matching"] = weight * self.judge.matching_term(shown, batch["text"]["sentence"])
        if self.anchor:
            error = (self._layouts(composed - real).square().mean(1) + 1e-8).sqrt()
            terms["layout"] = self.anchor.config.layout_weight * (error * is_anchored[:, 0]).mean()
        terms |= self._painting_terms(batch, step, real, composed, style, is_anchored[:, 0])
        return Terms(terms, lambda: self.model.draw_from(normal, self.conditioner.read(batch)))

    def _painting_terms(
        self,
        batch: Batch,
        step: Step,
        real: Tensor,
        composed: Tensor,
        style: Tensor,
        is_anchored: Tensor,
    ) -> dict[str, Tensor]:
        """Paint a window for one row in `every`: mostly of its composed sketch."""
        rows, noise, weight = step.noise.thinned(self.settings.every)
        step, windows = replace(step, noise=noise), self.windows
        numbers = torch.arange(noise.rows.start, noise.rows.stop, device=real.device)
        restores = numbers % _RESTORED_EVERY == 0
        sketches = torch.where(restores[:, None, None, None], real[rows], composed[rows])
        corners, zoom = windows.corners(noise), windows.zoom(noise)
        pictures = windows.of_pictures(self.sketcher.padded(batch["image"][rows]), corners)
        seeds = noise.normal(SEEDS, *(cells + 2 for cells in windows.cells))
        painted = self.generator.painter(windows.of_sketches(sketches, corners), style[rows], seeds)

        seen, fake = windows.zoomed(pictures, zoom), windows.zoomed(painted, zoom)
        for name, tensor in {"zoom": zoom, "window": seen, "painted": fake}.items():
            step.keep(name, tensor)
        look = self.adversary.look(seen, step)
        condition = _with_zoom(self._told(batch, step), rows, zoom)
        terms, views = self.adversary.judge(look, fake, condition, step)
        colours = avg_pool2d(painted - pictures, windows.rate).abs().mean((1, 2, 3))
        features = feature_distance(views, look.views)
        terms["colour"] = _COLOUR_WEIGHT * (colours * restores).mean()
        terms["perceptual"] = self.settings.perceptual * (features * restores).mean()
        if self.anchor:
            errors = look_distance(views, look.views) * (is_anchored[rows] & ~restores)
            terms["look"] = self.anchor.config.look_weight * errors.mean()
        return {name: weight * term for name, term in terms.items()}

    def discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        rows, _, weight = step.noise.thinned(self.settings.every)
        condition = _with_zoom(self._told(batch, step), rows, step.kept("zoom"))
        loss = self.adversary.loss(step.kept("window"), step.kept("painted"), condition, step)
        sketches = disguised(step.kept("sketch"), step.noise), step.kept("composed")
        terms = {name: weight * term for name, term in loss.terms.items()}
        terms["sketch"] = self.judge.loss(*sketches, self._told(batch, step))
        if self.settings.matching:
            errors = self.judge.misreading(sketches[0], batch["text"]["sentence"])
            terms["matching"] = _READING_WEIGHT * errors.mean()
        return Loss(terms, {name: weight * score for name, score in loss.metrics.items()})

    def real_scores(self, batch: Batch, step: Step) -> Tensor:
        windows = self.windows
        corners, zoom = windows.corners(step.noise), windows.zoom(step.noise)
        pictures = windows.of_pictures(self.sketcher.padded(batch["image"]), corners)
        step.keep("description", zoom.new_zeros(len(zoom), self.generator.config.described))
        condition = _with_zoom(self._told(batch, step), slice(None), zoom)
        return self.adversary.scores(windows.zoomed(pictures, zoom), condition, step)

    def _sketches(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if "sketch" in batch:
            return batch["sketch"], batch["look"]
        sketches, looks = self.sketcher(self.critic.pyramid, batch["image"])
        return sketches, looks

    def _shrunk(self, images: Tensor) -> Tensor:
        return avg_pool2d(images, 2 ** (self.windows.zooms - 1), ceil_mode=True)

    def _layouts(self, sketches: Tensor) -> Tensor:
        return avg_pool2d(sketches, self.layout_factor, ceil_mode=True).flatten(1)

    def _descriptors(self, sketches: Tensor, looks: Tensor) -> Tensor:
        return torch.cat([self._layouts(sketches), looks], 1)

    def _told(self, batch: Batch, step: Step) -> Condition:
        """What both adversaries know: the sketch's description, and the class or the text."""
        vector = as_style(step.kept("description"), self.conditioner.of(batch))
        return Condition(vector if vector.shape[1] else None)


def _with_zoom(told: Condition, rows: slice, zoom: Tensor) -> Condition:
    """What the critic knows of the painted `rows`. The zoom is last, as growing adds to it."""
    return Condition(zoom if told.vector is None else torch.cat([told.vector[rows], zoom], 1))
