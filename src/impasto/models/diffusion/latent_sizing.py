"""Default settings of diffusion on a continuous autoencoder, and when a run trains one first.

Each size is a power of the budget and of the data, tuned from five minutes to an hour on one core.
"""

import math

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.recipe import FirstStage
from impasto.core.settings import Tree, lookup
from impasto.core.specs import BRIEF, Budget, DataSpec, halvings, latent_shape
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import Scale, rounded

_FIRST = "autoencoder"
_ON_PIXELS = ("model.network", "model.process", "data.margin")
_OF_BOTH = ("model.network.width", "model.network.blocks", "model.network.dropout")
# A published autoencoder's encoder costs more than a step of ours, so its latents are cached.
_LIGHT = "autoencoder"


def _trains_one_first(budget: Budget, given: Tree, spec: DataSpec | None = None) -> bool:
    """Whoever shapes the network or the process has pixels in mind, unless they say otherwise."""
    if "tokenizer" in given or lookup(given, "train.init"):
        return False
    if given.get(_FIRST) is not None:
        return True
    is_open = budget.flops >= BRIEF and _FIRST in catalog.names("recipe")
    is_ruled_out = not is_open or policy.names_any(given, _ON_PIXELS, but=_OF_BOTH)
    return policy.is_wanted({}, is_ruled_out=is_ruled_out, spec=spec)


def first_stage(spec: DataSpec, budget: Budget, given: Tree) -> FirstStage | None:
    """An autoencoder is local, and is done sooner than the denoiser: its share falls slowly."""
    if given.get(_FIRST) and ("tokenizer" in given or lookup(given, "train.init")):
        raise UserError(
            "The settings under autoencoder are for one that this run trains first, which it does "
            "not if tokenizer or train.init is given. Leave out one of the two."
        )
    if not _trains_one_first(budget, given, spec):
        return None
    if lookup(given, "data.margin"):
        raise UserError("data.margin is not possible with an autoencoder. Leave it out.")
    return FirstStage(_FIRST, round(min(0.6, Scale.of(budget)(0.6, -0.06)), 2))


def largest_side(budget: Budget, given: Tree) -> int | None:
    is_latent = given.get("tokenizer") or _trains_one_first(budget, given)
    return Scale.of(budget).side(at_unit=52) if is_latent else None


def advice(spec: DataSpec, budget: Budget, given: Tree) -> list[str]:
    if (
        "tokenizer" in given
        or spec.tokenizer
        or budget.flops < BRIEF
        or lookup(given, "train.init")
    ):
        return []
    if _trains_one_first(budget, {}, spec) and not _trains_one_first(budget, given, spec):
        return [
            "These settings shape a model of pixels, so this run trains no autoencoder first. On "
            "photographs one does far better: leave them out for it, or add "
            "tokenizer=null to go without this note."
        ]
    return policy.advice({}, spec, is_taken=policy.is_installed())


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
