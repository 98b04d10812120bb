"""A trained GAN generator: sampling, variations of a picture, and latent walks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Conditioning, Label, Model, OnBatch, Pictures, evaluating
from impasto.core.nested import count_rows, take_rows, to_device
from impasto.core.progress import with_progress
from impasto.core.seeds import CPU, Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.core.text import Prompt
from impasto.inference import steering, walks
from impasto.models.gan import GanFamily, noise_priors
from impasto.models.gan.inversion import nearest_noise
from impasto.models.gan.noise_priors import from_normal, truncate
from impasto.nn.conditioners import ConditionerSettings, build_conditioner
from impasto.nn.limits import Width


class Gan(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("generator")] = default("residual")
        """residual, thin, sketch, biggan_deep, or your own class."""
        noise_width: Width = 64
        """Width of the noise vector."""
        noise: noise_priors.NoisePrior = "normal"
        """normal; censored_normal, with negatives at 0; uniform, from -1 to 1; or bernoulli."""
        unit_noise: bool = False
        """Scale each noise vector to length 1."""
        conditioner: ConditionerSettings | None = None
        """Only with classes or captions."""

    family = GanFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        if config.unit_noise and config.noise == "bernoulli":
            raise UserError("model.unit_noise does not apply to bernoulli noise. Leave it out.")
        spread = _condition_spread(config, spec)
        self.conditioner = build_conditioner(spec, config.conditioner, spread=spread)
        self.network = config.network.build(
            noise_width=config.noise_width, shape=spec.shape, condition=self.conditioner.spec
        )

    def draw(self, noise: Noise, request: Conditioning, truncation: float | None = None) -> Tensor:
        """Images (B, C, H, W) in [-1, 1]."""
        return self.draw_from(noise.normal(self.config.noise_width), request, truncation)

    def draw_from(
        self, normal: Tensor, request: Conditioning, truncation: float | None = None
    ) -> Tensor:
        """Images (B, C, H, W) in [-1, 1], from standard normal numbers (B, D)."""
        return self.network(self.latents(normal, truncation), self.conditioner(request))

    def sample(
        self,
        n: int = steering.USUAL_COUNT,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int = 0,
        truncation: float | None = None,
        image: Pictures | None = None,
        strength: float | None = None,
        noise: Any = None,
        first: int = 0,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1].

        Args:
            n: By default 16, or one for each row of `noise`.
            truncation: Keeps the noise within that many standard deviations (Brock et al. 2019):
                smaller gives more typical and less varied images.
            image: Pictures to vary, in turn. At a `strength` of 0 each sample is the nearest that
                the generator can draw; at 1 its noise is all new.
            noise: Standard normal numbers (n, D), in place of the seed's.
            first: The number of the first sample. Those before it are not drawn.
        """
        n, normals = steering.count_and_noise(n, noise, (self.config.noise_width,), first)
        pictures, share = steering.pictures_to_vary(self, image, strength)
        request = self.request(label, prompt)
        inversions = None
        if pictures is not None:
            inversions, likeliest = self._inverted(pictures, self._vectors(request), truncation)
            if label is None and prompt is None:
                request = take_rows(request, likeliest)
        kept, new = math.cos(share * math.pi / 2), math.sin(share * math.pi / 2)

        def draw(source: Noise, rows: tuple[Conditioning, Tensor | None, Tensor | None]) -> Tensor:
            condition, normal, inverted = rows
            if normal is None:
                normal = source.normal(self.config.noise_width)
            if inverted is not None:
                normal = kept * inverted + new * normal
            return self.draw_from(normal, condition, truncation)

        return self.generate(n, (request, normals, inversions), seed, draw, on_batch, first=first)

    def walk(
        self,
        frames: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int | Sequence[int] | None = None,
        truncation: float | None = None,
        image: Pictures | None = None,
        loop: bool = False,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """Images (frames, C, H, W) on an even path through the pictures and then the seeds.

        The labels or prompts are spread over the same path. At a seed, the picture is the first
        that `sample` gives; at a picture, the nearest that the generator can draw. With no seed,
        the noise is that of seed 0; and if nothing else would change, it goes on to that of seed 1.
        With `loop`, the last frame leads back to the first.
        """
        route = walks.Route(frames, loop, exact=image is not None)
        pictures = None if image is None else self.pictures(image, fitted=True)
        vectors = self._vectors(self.request(label, prompt))
        names_conditions = label is not None or prompt is not None
        conditions = len(vectors) if vectors is not None and names_conditions else 1
        picture_count = 0 if pictures is None else len(pictures)
        seeds = walks.seeds_of(seed, pictures=picture_count, conditions=conditions)
        normals = [source.normal(self.config.noise_width) for source in walks.first_noises(seeds)]
        stops = list(range(conditions))
        if pictures is not None:
            inversions, likeliest = self._inverted(pictures, vectors, truncation)
            normals = [inversions, *normals]
            if not names_conditions:  # the seeds keep the class of the last picture
                stops = likeliest + [likeliest[-1]] * len(seeds)
        blended = walks.blend_normals(route.weights(sum(map(len, normals))), torch.cat(normals))
        if vectors is not None:
            vectors = route.weights(len(stops)) @ vectors[stops]
        path = self.latents(blended, truncation), Condition(vectors)
        return self.generate(frames, path, 0, lambda _, inputs: self.network(*inputs), on_batch)

    def _vectors(self, request: Conditioning) -> Tensor | None:
        with torch.no_grad():
            return to_device(self.conditioner(to_device(request, self.device)).vector, CPU)

    def _inverted(
        self, pictures: Tensor, vectors: Tensor | None, truncation: float | None
    ) -> tuple[Tensor, list[int]]:
        """Each picture's normal numbers (N, D), and which of the conditions `vectors` suits it."""
        if self.config.noise == "bernoulli":
            raise UserError("This model's noise is 0 or 1, which cannot be fitted to a picture.")
        known = to_device(vectors, self.device)

        def draw(normal: Tensor, choices: Tensor) -> Tensor:
            condition = Condition(None if known is None else known[choices])
            return self.network(self.latents(normal, truncation), condition)

        search = partial(
            nearest_noise,
            draw,
            width=self.config.noise_width,
            conditions=count_rows(vectors),
            at_once=self.at_once(self.spec.height * self.spec.width),
        )
        with evaluating(self):
            each = with_progress((2 * pictures - 1).split(1), "Finding each picture's noise")
            normals, choices = zip(*(search(image.to(self.device)) for image in each), strict=True)
        return torch.cat(normals).cpu(), list(choices)

    def latents(self, normal: Tensor, truncation: float | None = None) -> Tensor:
        """What the network gets for standard normal numbers (B, D)."""
        if truncation is not None:
            if not truncation >= 0:
                raise UserError(f"A truncation of {truncation} is not possible. Try 0.5 to 2.")
            if self.config.noise == "bernoulli":
                raise UserError("This model's noise is 0 or 1, which cannot be truncated.")
            normal = truncate(normal, truncation)
        return from_normal(normal, self.config.noise, unit=self.config.unit_noise)


def _condition_spread(config: Gan.Config, spec: DataSpec) -> float:
    """The scale at which a class's or a text's vector starts."""
    if config.network.type in ("thin", "sketch"):  # which are anchored, and need it at once
        return 0.7
    # Faint, as a generator that leans on its condition learns one picture for each. A class's
    # vector can grow from there; a text's cannot.
    return 0.4 if spec.text else 0.2
