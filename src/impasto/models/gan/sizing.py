from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec


def defaults(spec: DataSpec, budget: Budget) -> Tree:
    return {"model": {"classes": {} if spec.classes else None}}
