"""Noise processes: x_t = alpha * x_0 + sigma * noise, and what a network predicts of it."""

import math
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.settings import Settings


class Level(NamedTuple):
    """One noise level on a sampler's way. `time` is what the network is told."""

    time: float
    alpha: float
    sigma: float


CLEAN = Level(0.0, 1.0, 0.0)
_Beta = Annotated[float, Field(gt=0, lt=1)]


def batched_level(time: Any, alpha: Any, sigma: Any) -> Any:
    """A noise level for each row. A level's arithmetic is the same for tensors as for numbers."""
    return Level(time, alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1))


class Process(Settings):
    """The contract of a noise process: its noise levels, its target and its loss weight."""

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Training levels from uniform numbers: (B,) -> time, alpha and sigma, each (B,)."""
        raise NotImplementedError

    def levels(self, steps: int) -> list[Level]:
        """`steps` levels from the noisiest down, and then `CLEAN`."""
        raise NotImplementedError

    @property
    def finest_steps(self) -> int:
        """The number of steps at which the way is as good as continuous."""
        return 1000

    def levels_from(self, share: float, steps: int) -> list[Level]:
        """The last `share` of the way, in strides no longer than those of `levels(steps)`."""
        if share == 1:
            return self.levels(steps)
        fine = self.levels(max(steps, self.finest_steps))[:-1]
        left = fine[round((1 - share) * len(fine)) :]
        count = min(math.ceil(round(share * steps, 6)), len(left))
        return [*(left[i * len(left) // count] for i in range(count)), CLEAN]

    def target(self, clean: Tensor, noise: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        """What the network should output."""
        raise NotImplementedError

    def weight(self, sigma: Tensor) -> Tensor | float:
        """What the squared error at this level counts for."""
        return 1.0

    def clean(self, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
        """The x_0 that the network's output stands for."""
        raise NotImplementedError


class Flow(Process):
    """Flow matching on straight paths (Lipman et al. 2023; Liu et al. 2023).

    The loss is the error of the velocity, noise - x_0. Training times are logit-normal
    (Esser et al. 2024), which spends most steps where there is most to learn.
    """

    prediction: Literal["x0", "v"] = "x0"
    """What the network outputs: the clean image, or the velocity. x0 spares a narrow network
    from carrying all of the noise through its layers (Li and He 2025)."""
    shift: PositiveFloat = 1.0
    """Multiplies the noise-to-signal ratio. Larger images need more noise to hide their layout."""

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        normal = math.sqrt(2) * torch.erfinv((2 * uniform - 1).clamp(-1 + 1e-6, 1 - 1e-6))
        sigma = torch.sigmoid(normal + math.log(self.shift))
        return 1000 * sigma, 1 - sigma, sigma

    def levels(self, steps: int) -> list[Level]:
        even = (1 - i / steps for i in range(steps))
        sigmas = (self.shift * t / (self.shift * t + (1 - t)) for t in even)
        return [*(Level(1000 * sigma, 1 - sigma, sigma) for sigma in sigmas), CLEAN]

    def target(self, clean: Tensor, noise: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        return noise - clean if self.prediction == "v" else clean

    def weight(self, sigma: Tensor) -> Tensor | float:
        # The velocity is (x_t - x_0) / sigma. The floor keeps nearly clean images from dominating.
        return 1.0 if self.prediction == "v" else sigma.clamp(min=0.05) ** -2

    def clean(self, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
        return noisy - level.sigma * output if self.prediction == "v" else output


class Ddpm(Process):
    """The discrete, variance-preserving process of Ho et al. 2020."""

    schedule: Literal["linear", "scaled_linear", "cosine"] = "cosine"
    """How beta grows: linearly, linearly in its square root, or as in Nichol and Dhariwal 2021."""
    prediction: Literal["eps", "v", "x0"] = "v"
    """What the network outputs: the noise, v (Salimans and Ho 2022) or the clean image."""
    timesteps: Annotated[int, Field(ge=2, le=100_000)] = 1000
    """Number of noise levels."""
    betas: tuple[_Beta, _Beta] = (1e-4, 0.02)
    """First and last beta of the two linear schedules."""
    spacing: Literal["trailing", "leading"] = "trailing"
    """Sampling steps count down from the noisiest level; or up from the cleanest, as in DDIM."""

    def model_post_init(self, context: object) -> None:
        if self.schedule == "cosine" and self.betas != type(self).model_fields["betas"].default:
            raise ValueError("The cosine schedule takes no betas. Choose schedule=linear with them")

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        time = (uniform * self.timesteps).long().clamp(max=self.timesteps - 1)
        alpha, sigma = _alphas_and_sigmas(self, uniform.device)[:, time]
        return time.float(), alpha, sigma

    def levels(self, steps: int) -> list[Level]:
        if steps > self.timesteps:
            raise UserError(
                f"This model has {self.timesteps} noise levels, so it cannot take {steps} steps. "
                f"Use {self.timesteps} or fewer."
            )
        if self.spacing == "leading":
            return self.levels_at(i * (self.timesteps // steps) for i in reversed(range(steps)))
        # Counted from the noisiest level, which is where sampling really starts (Lin et al. 2024).
        last = self.timesteps - 1
        return self.levels_at(last - i * self.timesteps // steps for i in range(steps))

    @property
    def finest_steps(self) -> int:
        return self.timesteps

    def levels_at(self, times: Iterable[int]) -> list[Level]:
        alphas, sigmas = _alphas_and_sigmas(self, torch.device("cpu")).tolist()
        return [*(Level(t, alphas[t], sigmas[t]) for t in times), CLEAN]

    def target(self, clean: Tensor, noise: Tensor, alpha: Tensor, sigma: Tensor) -> Tensor:
        if self.prediction == "v":
            return alpha * noise - sigma * clean
        return noise if self.prediction == "eps" else clean

    def clean(self, output: Tensor, noisy: Tensor, level: Level) -> Tensor:
        if self.prediction == "v":
            return level.alpha * noisy - level.sigma * output
        if self.prediction == "eps":
            return (noisy - level.sigma * output) / level.alpha
        return output


@lru_cache(maxsize=8)
def _alphas_and_sigmas(process: Ddpm, device: torch.device) -> Tensor:
    """Alpha and sigma at each time: (2, T). It is computed on the CPU, as MPS has no float64."""
    count = process.timesteps
    first, last = process.betas
    linspace = partial(torch.linspace, dtype=torch.float64, device="cpu")
    if process.schedule == "linear":
        beta = linspace(first, last, count)
    elif process.schedule == "scaled_linear":
        beta = linspace(first**0.5, last**0.5, count) ** 2
    else:
        t = linspace(0, 1, count + 1)
        curve = torch.cos((t + 0.008) / 1.008 * math.pi / 2) ** 2
        beta = (1 - curve[1:] / curve[:-1]).clamp(max=0.999)
    signal = torch.cumprod(1 - beta, 0)
    return torch.stack([signal, 1 - signal]).sqrt().float().to(device)
