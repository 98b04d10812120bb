"""Why a prior has no ONNX export."""

from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.model import Model


def write(model: Model, folder: Path) -> str:
    raise UserError(
        "A prior cannot go to ONNX, as it draws token by token, with caches that one graph does "
        "not hold. Use --format impasto; its tokenizer's run can go to ONNX."
    )
