"""Default settings of the VQ-VAE-2 and the VQGAN, for the images and the budget."""

from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget, DataSpec
from impasto.models.tokenizers.autoencoder_sizes import Plan, plan
from impasto.nn.critic import policy


def _plan(spec: DataSpec, budget: Budget, given: Tree) -> tuple[list[int], Plan]:
    """Larger images get more levels, so that the top one, which sets the layout, stays small."""
    rates = [2, 2] if spec.side < 24 else [4, 2] if spec.side <= 256 else [8, 2, 2]
    theirs = lookup(given, "model.rates")
    finest = theirs[0] if isinstance(theirs, list | tuple) and theirs else None
    return rates, plan(spec, budget, finest, rates[0], positions=1024)


def defaults(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    rates, sized = _plan(spec, budget, given)
    quantizer = {"type": "ema", "codes": sized.codes, "width": 4 if sized.codes < 512 else 8}
    return sized.settings | {
        "model": {"network": sized.network, "rates": rates, "quantizer": quantizer},
        "optimizers": {"main": sized.optimizer},
    }


_FROM_SCRATCH = (
    *("discriminator", "perceptual.backbone", "adversarial.loss", "adversarial.adaptive"),
    *("optimizers.discriminator", "model.network"),
)
_OF_BOTH = ("model.network.width", "model.network.blocks", "model.network.finest", *policy.RATES)


def _has_critic(spec: DataSpec, given: Tree) -> bool:
    """Whoever names a setting that only the VQGAN without a critic has gets that VQGAN."""
    is_ruled_out = policy.names_any(given, _FROM_SCRATCH, but=_OF_BOTH, network="smooth")
    return policy.is_wanted(given, is_ruled_out=is_ruled_out, spec=spec)


def adversarial_advice(spec: DataSpec, budget: Budget, given: Tree) -> list[str]:
    return policy.advice(given, spec, is_taken=_has_critic(spec, given))


def _with_critic(spec: DataSpec, tree: Tree) -> Tree:
    """The critic needs larger crops than a patch discriminator, and a decoder without a mesh."""
    own, crop = tree["model"]["network"], max(tree["crop"] or max(spec.shape[1:]), 64)
    smooth = {"type": "smooth", "width": own["width"], "finest": max(16, own["width"] // 8)}
    tree["model"]["network"] = smooth | {"blocks": max(2, own["blocks"])}
    tree["optimizers"]["discriminator"] = policy.optimizer(tree["optimizers"]["main"]["lr"] / 2)
    return tree | {
        "crop": crop if crop < max(spec.shape[1:]) else None,
        "critic": {"width": max(64, own["width"] // 2)},
        "discriminator": None,
        "adversarial": {"start": 0, "weight": 0.25, "adaptive": False},
    }


def adversarial_defaults(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    tree, (_, sized) = defaults(spec, budget, given), _plan(spec, budget, given)
    if _has_critic(spec, given):
        return _with_critic(spec, tree)
    crop = lookup(given, "crop", tree["crop"])
    side = min(spec.height, spec.width, crop if type(crop) is int else spec.height)
    width, layers = min(64, sized.network["width"] // 4), 1 if side < 24 else 2 if side <= 64 else 3
    patches = {"type": "patch", "width": width, "layers": layers, "norm": "none"}
    tree["optimizers"]["discriminator"] = {"type": "adam", "lr": 5e-4, "betas": [0.5, 0.9]}
    return tree | {
        # An image that is smaller than a patch is judged whole.
        "discriminator": patches if side >= 6 else {"type": "projection", "widths": [width]},
    }
