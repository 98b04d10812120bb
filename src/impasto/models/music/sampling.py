"""The settings by which a model of music draws."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from impasto.core.settings import Settings
from impasto.nn.limits import Repeats, Steps

Share = Annotated[float, Field(ge=0, le=1)]


class Sampling(Settings):
    sampler: Literal["multistep", "ddim", "ddpm"] = "multistep"
    """With `repeats`, or without parts, a window that keeps notes takes ddpm's steps instead."""
    steps: Steps = 20
    """Number of sampling steps."""
    times: tuple[NonNegativeInt, ...] = ()
    """With process=ddpm: the noise levels to visit, noisiest first, in place of even steps."""
    guidance: NonNegativeFloat = 1.0
    """Classifier-free guidance. 1 is none; more is truer to what is asked, and less varied."""
    rescale: Share = 0.0
    """The share of the guided output that is brought back to its unguided spread."""
    repeats: Repeats = 1
    """Passes per step where notes are kept. More fits the new ones to them better."""
