"""Default settings of diffusion on a continuous autoencoder, and when a run trains one first.

Each size is a power of the budget and of the data, tuned from five minutes to an hour on one core.
"""

import math

from impasto.core import catalog
from impasto.core.choices import Choices, Switch, setting
from impasto.core.errors import UserError
from impasto.core.recipe import FirstStage
from impasto.core.settings import Tree
from impasto.core.specs import BRIEF, Budget, DataSpec, halvings, latent_shape
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import Scale, rounded

_FIRST = "autoencoder"
# A published autoencoder's encoder costs more than a step of ours, so its latents are cached.
_LIGHT = "autoencoder"


class StageChoices(Choices):
    tokenizer: Switch = "auto"
    autoencoder: Switch = "auto"
    init: str | None = setting("train.init")
    margin: int = setting("data.margin", 0)

    @property
    def is_settled(self) -> bool:
        """Whether the user has said what the model works on, so that no first stage is needed."""
        return self.tokenizer != "auto" or self.init is not None


def _affords_a_first_stage(budget: Budget) -> bool:
    return budget.flops >= BRIEF and _FIRST in catalog.names("recipe")


def first_stage(spec: DataSpec, budget: Budget, choices: StageChoices) -> FirstStage | None:
    """An autoencoder is local, and is done sooner than the denoiser: its share falls slowly."""
    is_asked_for = choices.autoencoder == "on"
    if is_asked_for and choices.is_settled:
        raise UserError(
            "The settings under autoencoder are for one that this run trains first, which it does "
            "not if tokenizer or train.init is given. Leave out one of the two."
        )
    pays = _affords_a_first_stage(budget) and policy.sees_shapes_in(spec)
    if choices.is_settled or not (is_asked_for or pays):
        return None
    if choices.margin:
        raise UserError(
            "data.margin is not possible with the autoencoder that this run trains first. Leave "
            "it out, or train on pixels with tokenizer=null."
        )
    return FirstStage(_FIRST, round(min(0.6, Scale.of(budget)(0.6, -0.06)), 2))


def largest_side(budget: Budget, choices: StageChoices) -> int | None:
    if choices.is_settled:
        is_latent = choices.tokenizer == "on"
    else:
        is_latent = choices.autoencoder == "on" or _affords_a_first_stage(budget)
    return Scale.of(budget).side(at_unit=52) if is_latent else None


def defaults(spec: DataSpec, budget: Budget) -> Tree:
    assert spec.tokenizer is not None
    scale, (_, rows, columns) = Scale.of(budget), latent_shape(spec)
    side = math.sqrt(rows * columns)
    patch = 2 ** halvings(side, max(14, scale(14, 0.08)))
    levels = max(2, 1 + halvings(side / patch, 7))
    width = min(384, rounded(max(32, scale(64, 0.12, data=0.05)), unit=16))
    blocks = max(1, round(scale(1, 0.06)))
    is_small = width < 128
    # Roughly, at the cost of a picture that these sizes come to.
    passes = scale(50, 0.55, data=-1)
    share = round(0.8 * passes / (passes + 50), 2) if spec.tokenizer.type == _LIGHT else 0.0
    guidance = {"width": 2 * width, "guidance": 2.0} if spec.text else {"guidance": 1.2}
    return {
        "train": {"batch_size": rounded(max(48, scale(48, 0.1)), unit=8), "micro_batch_size": 64},
        "model": {
            "network": {
                "type": "unet",
                "width": width,
                "multipliers": [1, 2, 2, 3, 4][:levels],
                "blocks": blocks,
                "patch": patch,
                "skips": "level" if is_small else "block",
                "attention_levels": [] if is_small else [levels - 1],
                "heads": 2 if is_small else 4,
                "groups": 4 if is_small else 16,
                "dropout": round(0.1 * passes / (passes + 500), 2) if passes > 500 else 0.0,
            },
            "process": {"type": "flow", "prediction": "v", "shift": round((side / 8) ** 0.5, 2)},
            "conditioner": None if spec.condition == "none" else guidance,
            "augmentation": share,
        },
        "optimizers": {
            "main": muon(float(f"{min(6e-3, scale(5e-3, -0.2)):.2g}"), is_small=is_small)
        },
        "ema": {"decay": 0.999 if is_small else 0.9999},
    }
