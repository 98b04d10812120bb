"""Samplers: functions that walk from noise to data with the help of a denoiser.

They see only alpha and sigma, so each works with every noise process.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.nn.processes import Level

Denoiser = Callable[[Tensor, Level], Tensor]
"""The expected x_0, given x_t and its level."""
Fresh = Callable[[], Tensor]
"""New standard normal noise, shaped like x."""
Solver = Callable[[Denoiser, Tensor, Sequence[Level], Fresh], Tensor]


def ddim_step(
    x: Tensor, clean: Tensor, here: Level, there: Level, eta: float, fresh: Fresh
) -> Tensor:
    """Song et al. 2021, equation 12. At eta = 1 it samples the posterior q(x_s | x_t, x_0)."""
    if there.sigma == 0:
        return clean
    noise = (x - here.alpha * clean) / here.sigma
    ratio = (here.alpha * there.sigma) / (here.sigma * there.alpha)
    renewed = eta**2 * (1 - ratio**2)
    if renewed > 0:
        noise = math.sqrt(1 - renewed) * noise + math.sqrt(renewed) * fresh()
    return there.alpha * clean + there.sigma * noise


def ddim(
    denoise: Denoiser, x: Tensor, levels: Sequence[Level], fresh: Fresh, eta: float = 0.0
) -> Tensor:
    """Deterministic and of first order. On a flow it is Euler's method."""
    for here, there in pairwise(levels):
        x = ddim_step(x, denoise(x, here), here, there, eta, fresh)
    return x


def ddpm(denoise: Denoiser, x: Tensor, levels: Sequence[Level], fresh: Fresh) -> Tensor:
    """Ancestral sampling (Ho et al. 2020), over any subset of the levels."""
    return ddim(denoise, x, levels, fresh, eta=1.0)


def ddpm_large(denoise: Denoiser, x: Tensor, levels: Sequence[Level], fresh: Fresh) -> Tensor:
    """`ddpm` with the larger of its paper's two variances, beta. It needs nearly all the levels."""
    for here, there in pairwise(levels):
        x = ddim_step(x, denoise(x, here), here, there, 1.0, lambda: torch.zeros(()))
        if there.sigma > 0:
            kept = here.alpha / there.alpha
            x = x + math.sqrt(here.sigma**2 - (kept * there.sigma) ** 2) * fresh()
    return x


def multistep(denoise: Denoiser, x: Tensor, levels: Sequence[Level], fresh: Fresh) -> Tensor:
    """Deterministic and of second order, at one network pass per step: Adams-Bashforth.

    Dividing by alpha + sigma turns any process into the straight path y = (1 - u) x_0 + u noise.
    Unlike the log signal-to-noise ratio, u is finite at both ends, so no step is a special case.
    """
    previous: tuple[Tensor, float] | None = None
    for here, there in pairwise(levels):
        scale, next_scale = here.alpha + here.sigma, there.alpha + there.sigma
        y, u = x / scale, here.sigma / scale
        stride = there.sigma / next_scale - u
        slope = velocity = (y - denoise(x, here)) / u
        if previous is not None:
            last_velocity, last_stride = previous
            slope = velocity + (velocity - last_velocity) * (stride / (2 * last_stride))
        previous = velocity, stride
        x = (y + stride * slope) * next_scale
    return x


def dpm_solver(denoise: Denoiser, x: Tensor, levels: Sequence[Level], fresh: Fresh) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022): DDIM, on an x_0 extrapolated in the log of the noise.

    On a published DDPM, it has about half the error of `multistep`.
    """

    def log_ratio(level: Level) -> float:
        return math.log(level.alpha / level.sigma) if level.alpha else -math.inf

    previous: tuple[Tensor, float] | None = None
    for here, there in pairwise(levels):
        aim = clean = denoise(x, here)
        if there.sigma > 0:
            stride = log_ratio(there) - log_ratio(here)
            if previous is not None:
                last_clean, last_stride = previous
                aim = clean + (clean - last_clean) * (stride / (2 * last_stride))
            previous = clean, stride
        x = ddim_step(x, aim, here, there, 0.0, fresh)
    return x


def guided(towards: Tensor, away: Tensor, scale: float, rescale: float = 0.0) -> Tensor:
    """Classifier-free guidance (Ho and Salimans 2022), on a network's two outputs.

    The share `rescale` of it is brought back to the spread of `towards` (Lin et al. 2024).
    """
    output = torch.lerp(away, towards, scale)
    if not rescale:
        return output
    axes = list(range(1, output.ndim))
    spread = output.std(axes, keepdim=True).clamp(min=1e-12)
    return torch.lerp(output, output * towards.std(axes, keepdim=True) / spread, rescale)


SAMPLERS: dict[str, Solver] = {
    "multistep": multistep,
    "dpm_solver": dpm_solver,
    "ddim": ddim,
    "ddpm": ddpm,
    "ddpm_large": ddpm_large,
}


def repaint(
    denoise: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    fresh: Fresh,
    *,
    known: Tensor,
    redo: Tensor,
    repeats: int,
) -> Tensor:
    """Sample where `redo` is true, given `known` elsewhere (RePaint; Lugmayr et al. 2022).

    Each step is undone and taken again, `repeats` times in all, which lets the new part adapt to
    the rest. Putting `known` into the estimate of x_0 keeps it at the level reached, so it comes
    back exactly. A fraction in `redo` is a strength: that place is set free for so much of the
    way (Levin and Fried 2023).
    """
    for done, (here, there) in enumerate(pairwise(levels)):
        is_free = redo >= 1 - (done + 0.5) / (len(levels) - 1)
        for repeat in range(repeats if there.sigma > 0 else 1):
            if repeat:
                kept = here.alpha / there.alpha
                x = kept * x + math.sqrt(here.sigma**2 - (kept * there.sigma) ** 2) * fresh()
            clean = torch.where(is_free, denoise(x, here), known)
            x = ddim_step(x, clean, here, there, 1.0, fresh)
    return x


def inverted(
    denoise: Denoiser, clean: Tensor, levels: Sequence[Level], noise: Tensor
) -> tuple[Tensor, Tensor]:
    """DDIM inversion: the noise from which `ddim` comes to `clean`, and corrections (steps, ...).

    Going up, each step has only the estimate from the level below, so the way down would stray.
    With a step's correction added to its estimate, it is exact (Ju et al. 2024). The first step
    up has no direction of its own, and takes that of `noise`.
    """
    corrections = []
    for level in reversed(levels[:-1]):
        x = level.alpha * clean + level.sigma * noise
        estimate = denoise(x, level)
        corrections.append(clean - estimate)
        clean = estimate
        noise = (x - level.alpha * estimate) / level.sigma
    return x, torch.stack(corrections[::-1])


def coefficients(sampler: Solver, levels: Sequence[Level]) -> Tensor:
    """A sampler as a table (steps, 5), for a runtime that has only a loop and arithmetic.

    The next x is that row's sum of x, its estimate, fresh noise, and the x and the estimate of the
    step before. Every sampler here is of that form, so its numbers are read off it: it is run on
    the coordinates of x in a basis of the first noise, the estimates and the fresh noises.
    """
    steps = len(levels) - 1
    basis = torch.eye(1 + 2 * steps, dtype=torch.float64)
    path: list[Tensor] = []

    def denoise(x: Tensor, _: Level) -> Tensor:
        path.append(x)
        return basis[len(path)]

    path.append(sampler(denoise, basis[0], levels, lambda: basis[steps + len(path)]))
    table = torch.zeros(steps, 5, dtype=torch.float64)
    for n, row in enumerate(table):
        terms = [path[n], basis[1 + n], basis[1 + steps + n]]
        if n:
            terms += [path[n - 1], basis[n]]
        # Where the terms overlap, any solution serves. That of the pseudo-inverse is small.
        row[: len(terms)] = torch.linalg.pinv(torch.stack(terms, 1), rtol=1e-9) @ path[n + 1]
    return table.float()


def sampler_named(name: str) -> Solver:
    if name not in SAMPLERS:
        raise UserError(
            f"There is no sampler {name!r}.{suggestion(name, SAMPLERS)} "
            f"Choose from {', '.join(SAMPLERS)}."
        )
    return SAMPLERS[name]
