"""What every model that denoises pictures can do: sample, vary, inpaint and walk."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Conditioning, Label, Model, OnBatch, Pictures, evaluating
from impasto.core.nested import count_rows, take_rows, to_device
from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.core.text import Prompt
from impasto.core.values import stretched, unstretched
from impasto.inference import steering, walks
from impasto.inference.codec import Codec
from impasto.nn.limits import MOST_REPEATS, MOST_STEPS, Steps, require_at_most
from impasto.nn.processes import Level, Process
from impasto.nn.samplers import Denoiser, Solver, ddim, guided, inverted, repaint, sampler_named


class Sampling(Settings):
    sampler: Literal["multistep", "dpm_solver", "ddim", "ddpm", "ddpm_large"] = "multistep"
    """Default sampler."""
    steps: Steps = 20
    """Default number of sampling steps."""
    clip: bool = True
    """Keep each estimate of the clean image inside the range of the pixels, or latents."""


class Request(NamedTuple):
    """What to draw, what to steer away from, and how hard. At a guidance of 0 nothing is asked."""

    given: Conditioning
    negative: Conditioning
    guidance: float


class DenoisingModel(Model):
    """A family supplies the first five methods, and has a `Sampling` as `config.sampling`."""

    process: Process
    codec: Codec

    def predict(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """The network's output, which `process` knows how to read."""
        raise NotImplementedError

    def condition(self, given: Conditioning) -> Condition:
        raise NotImplementedError

    def no_condition(self, given: Conditioning) -> Condition:
        """What the network gets in place of `given` when nothing is asked of it."""
        raise NotImplementedError

    def guidance_scale(self, guidance: float | None) -> float:
        """`guidance`, if it is possible; or the model's own."""
        raise NotImplementedError

    @property
    def draws_unasked(self) -> bool:
        """Whether it has learned to draw with its label or prompt withheld."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one picture's noise and latents."""
        return self.codec.shape

    def sample(
        self,
        n: int = steering.USUAL_COUNT,
        *,
        label: Label = None,
        prompt: Prompt = None,
        negative_prompt: Prompt = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        sampler: str | None = None,
        image: Pictures | None = None,
        strength: float | None = None,
        noise: Any = None,
        first: int = 0,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1]. An option left at None is the model's own.

        Args:
            n: By default 16, or one for each row of `noise`.
            image: Pictures to vary, in turn. Each gets the `strength` of noise, from 0 for none to
                1 for all, and is denoised from there (SDEdit; Meng et al. 2022).
            noise: Standard normal numbers (n, *shape) to start from, in place of the seed's.
            first: The number of the first sample. Those before it are not drawn.
        """
        solve = self.solver(sampler)
        n, normals = steering.count_and_noise(n, noise, self.shape, first)
        pictures, share = steering.pictures_to_vary(self, image, strength)
        levels = self.levels(steps, share)
        request = self._request(label, prompt, negative_prompt, guidance, pictures is not None)

        def draw(source: Noise, rows: tuple[Request, Tensor | None, Tensor | None]) -> Tensor:
            (request, start, clean), fresh = rows, partial(source.normal, *self.shape)
            x = fresh() if start is None else start
            x = x if clean is None else levels[0].alpha * clean + levels[0].sigma * x
            return self.codec.decode(solve(self.denoiser_for(request), x, levels, fresh))

        rows = request, normals, None if pictures is None else self._latents(pictures)
        return self.generate(n, rows, seed, draw, on_batch, first=first)

    def draw(
        self,
        noise: Noise,
        given: Conditioning,
        *,
        sampler: str,
        levels: Sequence[Level],
        guidance: float,
    ) -> Tensor:
        """Images (B, C, H, W) in [-1, 1]."""
        fresh = partial(noise.normal, *self.shape)
        denoise = self.denoiser_for(Request(given, None, guidance))
        return self.codec.decode(sampler_named(sampler)(denoise, fresh(), levels, fresh))

    def inpaint(
        self,
        images: Pictures,
        mask: Pictures,
        *,
        label: Label = None,
        prompt: Prompt = None,
        negative_prompt: Prompt = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        repeats: int = 4,
    ) -> Tensor:
        """Redo `images` (N, C, H, W) in [0, 1] as strongly as `mask` (H, W) or (N, 1, H, W) says.

        Where it is 0, pixels come back exactly; at 1 nothing of them stays. With no label or
        prompt, the kept part alone decides. Each step is taken `repeats` times: more fits the new
        part better to the rest.
        """
        values = self.spec.values
        if values is not None:
            read = self.family.resolve("impasto.data.pixels.arguments:as_batch")
            is_fitted = not isinstance(images, Tensor)
            measured = read(images, self.spec, self.spec.channels, values, fitted=is_fitted)
            before = stretched(measured, values)
            drawn = self.stretched().inpaint(
                before,
                mask,
                label=label,
                prompt=prompt,
                negative_prompt=negative_prompt,
                seed=seed,
                steps=steps,
                guidance=guidance,
                repeats=repeats,
            )
            return torch.where(drawn == before, measured, unstretched(drawn, values))
        pictures, strengths = self._to_inpaint(images, mask)
        if repeats < 1:
            raise UserError(f"repeats={repeats} is not possible. Give 1 or more.")
        require_at_most("repeats", repeats, MOST_REPEATS)
        levels = self.levels(steps)
        request = self._request(label, prompt, negative_prompt, guidance, True)

        def draw(noise: Noise, rows: tuple[Request, Tensor, Tensor]) -> Tensor:
            request, originals, strength = rows
            fresh = partial(noise.normal, *self.shape)
            known = self.codec.encode({"image": 2 * originals - 1})
            redo = self.codec.encode_mask(strength)
            denoise = self.denoiser_for(request)
            x = repaint(denoise, fresh(), levels, fresh, known=known, redo=redo, repeats=repeats)
            return self.codec.decode(x)

        drawn = self.generate(len(pictures), (request, pictures, strengths), seed, draw)
        return torch.where(strengths > 0, drawn, pictures)

    def walk(
        self,
        frames: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int | Sequence[int] | None = None,
        image: Pictures | None = None,
        loop: bool = False,
        steps: int | None = None,
        guidance: float | None = None,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """Images (frames, C, H, W) on a path through the pictures and then the seeds.

        The labels or prompts are spread over the same path. At a seed, the picture is the first
        that `sample` gives. With `loop`, the last frame leads back to the first.
        """
        route, levels = walks.Route(frames, loop, exact=True), self.levels(steps)
        clean = [] if image is None else self._latents(self.pictures(image, fitted=True)).split(1)
        given, _, scale = self._request(label, prompt, None, guidance, bool(clean))
        given = to_device(take_rows(given, [0]) if label is prompt is None else given, self.device)
        seeds = walks.seeds_of(seed, pictures=len(clean), conditions=count_rows(given))
        places, asked = route.weights(len(clean) + len(seeds)), route.weights(count_rows(given))
        with torch.no_grad(), evaluating(self):
            ends = self.condition(given), self.no_condition(given)

            def denoiser(weights: Tensor) -> Denoiser:
                towards, away = (walks.blend_conditions(weights.to(self.device), c) for c in ends)
                return self.denoiser(towards, away, scale)

            at_stops = asked[route.frames_at(places.shape[1]), None]
            paths = [
                inverted(
                    denoiser(stop), x.to(self.device), levels, self._first_noise(f"picture {n}")
                )
                for n, (x, stop) in enumerate(zip(clean, at_stops, strict=False))
            ]

        def draw(_: Noise, rows: tuple[Tensor, Tensor]) -> Tensor:
            return self.codec.decode(
                self._between(paths, seeds, rows[0], denoiser(rows[1]), levels)
            )

        return self.generate(frames, (places, asked), 0, draw, on_batch)

    def _between(
        self,
        paths: Sequence[tuple[Tensor, Tensor]],
        seeds: Sequence[int],
        weights: Tensor,
        denoise: Denoiser,
        levels: Sequence[Level],
    ) -> Tensor:
        """The latents at blends (B, K) of the stops: first `inverted` pictures, and then seeds."""
        sources, step = walks.first_noises(seeds), count()

        def fresh(*before: Tensor) -> Tensor:
            normals = (source.normal(*self.shape).to(self.device) for source in sources)
            return walks.blend_normals(weights, torch.cat([*before, *normals]))

        def corrected(x: Tensor, level: Level) -> Tensor:
            number = next(step)
            corrections = torch.cat([steps[number] for _, steps in paths])
            return denoise(x, level) + walks.blend(weights[:, : len(paths)], corrections)

        solve = ddim if paths else self.solver()
        return solve(corrected if paths else denoise, fresh(*(x for x, _ in paths)), levels, fresh)

    def levels(self, steps: int | None = None, share: float = 1.0) -> list[Level]:
        """The noise levels of the last `share` of a way of `steps`; by default, its own way."""
        if steps is not None and steps < 1:
            raise UserError(f"Cannot sample in {steps} steps. Give 1 or more.")
        require_at_most("steps", steps or 0, MOST_STEPS)
        return self.process.levels_from(share, int(steps or self.config.sampling.steps))

    def solver(self, name: str | None = None) -> Solver:
        return sampler_named(self.config.sampling.sampler if name is None else name)

    def denoiser(self, towards: Condition, away: Condition, guidance: float) -> Denoiser:
        def denoise(x: Tensor, level: Level) -> Tensor:
            time = x.new_full((len(x),), 1) * level.time
            output = self.predict(x, time, towards if guidance else away)
            if guidance not in (0, 1):
                output = guided(output, self.predict(x, time, away), guidance)
            return self.clipped(self.process.clean(output, x, level))

        return denoise

    def clipped(self, clean: Tensor) -> Tensor:
        limit = self.codec.limit
        # Clamping would pass an infinity off as a pixel; 0 * it keeps it visible, as NaN.
        return clean.clamp(-limit, limit) + 0 * clean if self.config.sampling.clip else clean

    def denoiser_for(self, request: Request) -> Denoiser:
        given, negative, guidance = request
        away = self.no_condition(given) if negative is None else self.condition(negative)
        return self.denoiser(self.condition(given), away, guidance)

    def _request(
        self, label: Label, prompt: Prompt, negative: Prompt, guidance: float | None, is_shown: bool
    ) -> Request:
        """If the model `is_shown` a picture and is asked nothing, that picture alone decides."""
        scale = self.guidance_scale(guidance)
        if is_shown and label is prompt is None and self._needs_asking(guidance, negative):
            return Request(self.blank_request(), None, 0.0)
        if negative is not None and scale == 1 and self.prompts:
            raise UserError("A negative prompt does nothing at a guidance of 1. Give more, like 3.")
        given = self.request(label, prompt)
        return Request(given, None if negative is None else self.request(prompt=negative), scale)

    def _needs_asking(self, guidance: float | None, negative: Prompt) -> bool:
        """Whether it has classes or captions, which it would otherwise take in turn."""
        if self.spec.condition == "none":
            return False
        if guidance is not None or negative is not None or not self.draws_unasked:
            raise UserError(
                "Inpainting or varying a picture with guidance, or with this model, needs a "
                f"{self.asks_for()}."
            )
        return True

    def _first_noise(self, key: str) -> Tensor:
        return Noise(key, rows=range(1), total=1).normal(*self.shape).to(self.device)

    def _latents(self, pictures: Tensor) -> Tensor:
        parts = pictures.split(self.at_once(self.spec.height * self.spec.width))
        with torch.no_grad(), evaluating(self):
            images = ({"image": 2 * part.to(self.device) - 1} for part in parts)
            return torch.cat([self.codec.encode(batch).cpu() for batch in images])

    def _to_inpaint(self, images: Pictures, mask: Pictures) -> tuple[Tensor, Tensor]:
        shape = self.spec.shape
        images = images if isinstance(images, Tensor) else self.pictures(images, fitted=True)
        if images.shape[1:] != shape or not ((images >= 0) & (images <= 1)).all():
            raise UserError(
                f"Inpainting takes images of shape (N, {', '.join(map(str, shape))}) in [0, 1]. "
                f"These have the shape {tuple(images.shape)}, or values outside that range."
            )
        mask = mask if isinstance(mask, Tensor) else self.pictures(mask, 1, fitted=True)
        if mask.shape not in (shape[1:], (1, 1, *shape[1:]), (len(images), 1, *shape[1:])):
            raise UserError(f"The mask is {tuple(mask.shape)}. Give (H, W) or (N, 1, H, W).")
        strengths = mask.cpu().float().clamp(0, 1).expand(len(images), 1, *shape[1:])
        return images.cpu().float(), strengths
