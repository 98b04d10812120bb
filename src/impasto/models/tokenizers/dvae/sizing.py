"""Default settings of the dVAE, for the images and the budget."""

from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget, DataSpec
from impasto.models.tokenizers.autoencoder_sizes import plan


def defaults(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    rate = 8 if spec.side >= 48 else 4 if spec.side >= 16 else 2
    sized = plan(spec, budget, lookup(given, "model.rate"), rate, positions=800)
    start = lookup(given, "temperature.start")
    floor = start / 1.5 if isinstance(start, int | float) and 0 < start < 1.5 else 1.0
    return sized.settings | {
        "model": {
            "network": sized.network,
            "rate": rate,
            "codes": sized.codes,
            "code_width": 16,
        },
        "temperature": {"start": 1.5, "floor": floor},
        "straight_through": True,
        "balance": 0.005,
        "optimizers": {"main": sized.optimizer},
    }
