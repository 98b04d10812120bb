from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec


def defaults(spec: DataSpec, budget: Budget) -> Tree:
    return {
        "model": {
            "network": {"type": "unet", "width": 24, "multipliers": [1, 2], "patch": 2},
            "process": {"type": "flow"},
            "classes": {} if spec.classes else None,
        },
        "optimizers": {"main": {"type": "muon", "lr": 8e-3, "schedule": {"type": "linear"}}},
    }
