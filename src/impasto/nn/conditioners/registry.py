"""Building the conditioner that suits the data, and classifier-free guidance's settings."""

import math
from typing import Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec
from impasto.nn.conditioners.base import Conditioner
from impasto.nn.conditioners.classes import ClassConditioner
from impasto.nn.conditioners.text import RawSentence, TextConditioner
from impasto.nn.limits import Dropout, Width


class ConditionerSettings(Settings):
    width: Width | Literal["raw"] = 64
    """Width of a class's or a text's vector. raw passes a sentence's vector on as it is."""


class Guided(ConditionerSettings):
    dropout: Dropout = 0.1
    """Share of training examples whose class or text is withheld. Guidance needs some."""
    guidance: NonNegativeFloat = 1.5
    """Default classifier-free guidance. 1 is none; more is truer to what is asked, less varied."""


def build_conditioner(
    spec: DataSpec, settings: ConditionerSettings | None, *, spread: float = 1.0
) -> Conditioner:
    """The conditioner for the data's classes or captions. `spread` is its initial scale."""
    if spec.condition == "none":
        if settings is not None:
            raise UserError(
                "model.conditioner does not apply, as this run has no classes or captions. "
                "Leave it out."
            )
        return Conditioner()
    if settings is None:
        raise UserError(
            "model.conditioner=null is not possible with classes or captions. "
            "To do without, set condition=none."
        )
    if settings.width == "raw":
        if spec.text is None or spec.text.word_width:
            raise UserError("model.conditioner.width=raw is for sentence vectors. Give a number.")
        return RawSentence(spec.text)
    if spec.text is not None:
        return TextConditioner(spec.text, settings.width, spread=spread)
    return ClassConditioner(len(spec.classes), settings.width, spread=spread)


def withheld_in_training(settings: Guided | None, noise: Noise) -> Tensor | None:
    return noise.uniform() < settings.dropout if settings else None


def guidance_scale(settings: Guided | None, guidance: float | None) -> float:
    """`guidance`, or the model's own; it must be possible for a model with these settings."""
    if guidance is None:
        guidance = settings.guidance if settings else 1.0
    if not 0 <= guidance < math.inf:
        raise UserError(f"A guidance of {guidance} is not possible. Give 0 or more; 1 is none.")
    if guidance != 1 and not settings:
        raise UserError(
            "This model has no classes or captions to be guided towards. Leave guidance out."
        )
    if guidance != 1 and settings and not settings.dropout:
        raise UserError(
            "With model.conditioner.dropout=0 a model never learns to draw unasked, which "
            "guidance needs. Set the guidance (model.conditioner.guidance) to 1."
        )
    return guidance
