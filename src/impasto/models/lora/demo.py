"""Why `lora` has no demo."""

from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.recipe import Recipe


def data(recipe: type[Recipe]) -> Path:
    raise UserError(
        "lora has no demo, as it needs a base model of your choice. With a base of 140 MB, try: "
        "impasto train lora FOLDER --out RUN base=google/ddpm-cifar10-32"
    )
