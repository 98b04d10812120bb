"""A trained GAN generator: sampling, truncation and latent walks."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Given, Label, Model, OnBatch
from impasto.core.nested import take_rows, to_device
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.core.text import Prompt
from impasto.models.gan import GanFamily, noise_priors
from impasto.models.gan.noise_priors import blend_normals, from_normal, path_weights, truncate
from impasto.nn.conditioners.registry import ConditionerSettings, build_conditioner
from impasto.nn.limits import MOST_FRAMES, Width, require_at_most


class Gan(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("generator")] = default("residual")
        """residual, thin, biggan_deep, or your own class."""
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
        # Faint, as a generator that leans on its condition learns one picture for each. A class's
        # vector can grow from there; a text's cannot.
        # An anchored generator has no such temptation, and needs its condition at once.
        spread = 0.7 if config.network.type == "thin" else 0.4 if spec.text else 0.2
        self.conditioner = build_conditioner(spec, config.conditioner, spread=spread)
        self.network = config.network.build(
            noise_width=config.noise_width, shape=spec.shape, condition=self.conditioner.spec
        )

    def draw(self, noise: Noise, given: Given, truncation: float | None = None) -> Tensor:
        """Images (B, C, H, W) in [-1, 1]."""
        return self.draw_from(noise.normal(self.config.noise_width), given, truncation)

    def draw_from(self, normal: Tensor, given: Given, truncation: float | None = None) -> Tensor:
        """The same, from standard normal numbers (B, D)."""
        return self.network(self._latents(normal, truncation), self.conditioner(given))

    def sample(
        self,
        n: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int = 0,
        truncation: float | None = None,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1].

        `truncation` keeps the noise within that many standard deviations (Brock et al. 2019):
        smaller gives more typical and less varied images.
        """
        draw = partial(self.draw, truncation=truncation)
        return self.generate(n, self.request(label, prompt), seed, draw, on_batch)

    def walk(
        self,
        frames: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int | Sequence[int] | None = None,
        truncation: float | None = None,
    ) -> Tensor:
        """Images (frames, C, H, W) on an even path through the labels or prompts, and the seeds.

        At a stop, the picture is the first that `sample` gives. With no seed, the noise is that of
        seed 0; and if nothing else would change, it goes on to that of seed 1.
        """
        if frames < 2:
            raise UserError(f"A walk cannot have {frames} frames. Ask for 2 or more.")
        require_at_most("frames", frames, MOST_FRAMES)
        given = self.request(label, prompt)
        if label is None and prompt is None:
            given = take_rows(given, [0])
        with torch.no_grad():
            vectors = self.conditioner(to_device(given, self.device)).vector
        stays = vectors is None or len(vectors) == 1
        seeds = [seed] if isinstance(seed, int) else list(seed or ((0, 1) if stays else (0,)))
        if stays and len(seeds) == 1:
            raise UserError("A walk needs somewhere to go. Give two prompts, labels or seeds.")
        sources = (Noise(key, "sample", rows=range(1), total=1) for key in seeds)
        normals = torch.cat([source.normal(self.config.noise_width) for source in sources])
        noise = self._latents(blend_normals(path_weights(len(seeds), frames), normals), truncation)
        if vectors is not None:
            vectors = path_weights(len(vectors), frames) @ vectors.cpu()
        path = noise, Condition(vectors)
        return self.generate(frames, path, 0, lambda _, inputs: self.network(*inputs))

    def _latents(self, normal: Tensor, truncation: float | None) -> Tensor:
        if truncation is not None:
            if not truncation >= 0:
                raise UserError(f"A truncation of {truncation} is not possible. Try 0.5 to 2.")
            if self.config.noise == "bernoulli":
                raise UserError("This model's noise is 0 or 1, which cannot be truncated.")
            normal = truncate(normal, truncation)
        return from_normal(normal, self.config.noise, unit=self.config.unit_noise)
