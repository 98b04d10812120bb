"""A distilled diffusion model, which draws in a few passes and has its guidance built in."""

from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from impasto.core.errors import UserError
from impasto.core.settings import default
from impasto.inference.denoising_model import Sampling
from impasto.models.diffusion.model import Diffusion
from impasto.nn.conditioners import ConditionerSettings
from impasto.nn.limits import Dropout
from impasto.nn.processes import CLEAN, Ddpm, Level, Process
from impasto.nn.samplers import Solver

RUNGS = (1.0, 0.5, 0.3, 0.15)
"""The share of the way that is left at each step. Any step can be the last."""
# A network that predicts the noise says little of the picture above this sigma / (alpha + sigma).
_NOISIEST_FOR_EPS = 0.8


class FewSteps(Sampling):
    sampler: Literal["ddim"] = "ddim"
    steps: Annotated[int, Field(ge=1, le=4)] = 2
    """The default for --steps. The student learns all four, but those beyond it less."""


class Student(Diffusion):
    class Config(Diffusion.Config):
        conditioner: ConditionerSettings | None = None  # type: ignore[assignment]
        """Only with classes or captions."""
        unasked: Dropout = 0.0
        """Share of its training with the class or text withheld, so that it can do without."""
        guide: None = None
        """A student has its teacher's guide built in."""
        sampling: FewSteps = default({})

    config: Config

    def levels(self, steps: int | None = None, share: float = 1.0) -> list[Level]:
        """The first `steps` of its ladder. A picture to vary joins at the rung of its `share`."""
        steps = self.config.sampling.steps if steps is None else steps
        if not 1 <= steps <= len(RUNGS):
            raise UserError(f"A student draws in 1 to {len(RUNGS)} steps, not in {steps}.")
        ladder = _ladder(self.process)
        if share == 0:
            return [CLEAN]
        if share == 1:
            return [*ladder[:steps], CLEAN]
        if share not in RUNGS:
            raise UserError(
                f"A student has not learned a strength of {share}. Give 0.15, 0.3 or 0.5."
            )
        first = RUNGS.index(share)
        return [*ladder[first : max(first + 1, steps)], CLEAN]

    def solver(self, name: str | None = None) -> Solver:
        if name not in (None, "ddim"):
            raise UserError("A student has learned its own way of sampling. Leave the sampler out.")
        return super().solver(name)

    def guidance_scale(self, guidance: float | None) -> float:
        if guidance not in (None, 1):
            raise UserError(
                "A student has its guidance built in. Leave it out; or distill another, with "
                f"guidance={guidance}."
            )
        return 1.0

    @property
    def draws_unconditionally(self) -> bool:
        return self.config.unasked > 0


@lru_cache(maxsize=8)
def _ladder(process: Process) -> list[Level]:
    """The level of each rung. A DDPM's own steps are far from even in their share of noise."""
    if not isinstance(process, Ddpm):
        return [process.levels_from(share, 1)[0] for share in RUNGS]
    every = process.levels_at(range(process.timesteps))[:-1]
    shares = {level: level.sigma / (level.alpha + level.sigma) for level in every}
    top = min(max(shares.values()), _NOISIEST_FOR_EPS if process.prediction == "eps" else 1)
    return [min(every, key=lambda level: abs(shares[level] - top * share)) for share in RUNGS]
