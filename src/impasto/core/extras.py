"""Packages that only some features need."""

import importlib
from typing import Any

from impasto.core.errors import UserError


def require(package: str, *, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs the package {error.name}. Install it: pip install 'impasto[{extra}]'"
        ) from error
