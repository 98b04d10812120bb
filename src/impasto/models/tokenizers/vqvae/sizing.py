"""Default settings of the VQ-VAE-2 and the VQGAN, for the images and the budget."""

from impasto.core.choices import Choices, Switch, setting
from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec
from impasto.models.tokenizers.autoencoder_sizes import Plan, plan
from impasto.nn.critic import policy


class VqvaeChoices(Choices):
    rates: tuple[int, ...] = setting("model.rates", ())
    crop: int | None = None
    critic: Switch = "auto"


def _plan(spec: DataSpec, budget: Budget, choices: VqvaeChoices) -> tuple[list[int], Plan]:
    """Larger images get more levels, so that the top one, which sets the layout, stays small."""
    rates = [2, 2] if spec.side < 24 else [4, 2] if spec.side <= 256 else [8, 2, 2]
    finest = choices.rates[0] if choices.rates else None
    return rates, plan(spec, budget, finest, rates[0], positions=1024)


def defaults(spec: DataSpec, budget: Budget, choices: VqvaeChoices) -> Tree:
    rates, sized = _plan(spec, budget, choices)
    quantizer = {"type": "ema", "codes": sized.codes, "width": 4 if sized.codes < 512 else 8}
    return sized.settings | {
        "model": {"network": sized.network, "rates": rates, "quantizer": quantizer},
        "optimizers": {"main": sized.optimizer},
    }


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


def adversarial_defaults(spec: DataSpec, budget: Budget, choices: VqvaeChoices) -> Tree:
    tree, (_, sized) = defaults(spec, budget, choices), _plan(spec, budget, choices)
    if policy.has_critic(choices.critic, spec):
        return _with_critic(spec, tree)
    crop = choices.crop if "crop" in choices.model_fields_set else tree["crop"]
    side = min(spec.height, spec.width, crop or spec.height)
    width, layers = min(64, sized.network["width"] // 4), 1 if side < 24 else 2 if side <= 64 else 3
    patches = {"type": "patch", "width": width, "layers": layers, "norm": "none"}
    tree["optimizers"]["discriminator"] = {"type": "adam", "lr": 5e-4, "betas": [0.5, 0.9]}
    return tree | {
        # An image that is smaller than a patch is judged whole.
        "discriminator": patches if side >= 6 else {"type": "projection", "widths": [width]},
    }
