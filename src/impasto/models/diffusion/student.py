"""A distilled diffusion model, which draws in a few passes and has its guidance built in."""

from typing import Annotated, Literal

from pydantic import Field

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.settings import default
from impasto.models.diffusion.model import Diffusion
from impasto.nn.conditioners.registry import ConditionerSettings
from impasto.nn.denoising_model import Sampling
from impasto.nn.limits import Dropout
from impasto.nn.processes import Ddpm, Level, Process
from impasto.nn.samplers import Solver

# A network that predicts the noise says little of the picture above this sigma / (alpha + sigma).
_NOISIEST_FOR_EPS = 0.8


class FewSteps(Sampling):
    sampler: Literal["ddim"] = "ddim"
    steps: Annotated[int, Field(ge=1, le=4)] = 2
    """Passes of the network for each picture. The student learns this number and no other."""


class Student(Diffusion):
    class Config(Diffusion.Config):
        conditioner: ConditionerSettings | None = None  # type: ignore[assignment]
        """Only with classes or captions."""
        unasked: Dropout = 0.0
        """Share of its training with the class or text withheld, so that it can do without."""
        sampling: FewSteps = default({})

    config: Config

    def levels(self, steps: int | None = None, share: float = 1.0) -> list[Level]:
        """Those that it has learned. A picture to vary joins at the one nearest to its `share`."""
        own = self.config.sampling.steps
        if steps not in (None, own):
            raise UserError(
                f"This student has learned to draw in {own} steps, not in {steps}. Leave the steps "
                "out; or distill another, with model.sampling.steps from 1 to 4."
            )
        left = own if share == 1 else share and min(own - 1, max(1, round(share * own)))
        if share and not left:
            raise UserError("A student of one step cannot vary a picture. Use its teacher.")
        if abs(left / own - share) > 0.01:
            notice(f"The strength is {left / own:.2g}, the nearest that {own} steps allow.")
        return _ladder(self.process, own)[own - int(left) :]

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
    def draws_unasked(self) -> bool:
        return self.config.unasked > 0


def _ladder(process: Process, steps: int) -> list[Level]:
    """Levels that are evenly spaced in their share of noise, which a DDPM's own steps are not."""
    if not isinstance(process, Ddpm):
        return process.levels(steps)
    every = process.levels_at(range(process.timesteps))[:-1]
    shares = {int(level.time): level.sigma / (level.alpha + level.sigma) for level in every}
    top = min(max(shares.values()), _NOISIEST_FOR_EPS if process.prediction == "eps" else 1)

    def nearest(share: float) -> int:
        return min(shares, key=lambda time: abs(shares[time] - share))

    return process.levels_at(nearest(top * (1 - step / steps)) for step in range(steps))
