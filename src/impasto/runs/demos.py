"""`demo`: a whole run on the data inside the package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, suggestion
from impasto.runs.config import as_tree, layered
from impasto.runs.folder import Run, is_run
from impasto.runs.inference import sample
from impasto.runs.training import train

_FASHION = Path(__file__).parent.parent / "demo_data" / "fashion-mnist.zip"
_DATA = {"diffusion": _FASHION, "gan": _FASHION}
_LENGTH = {"train": {"minutes": 1.3}}


def demo(
    recipe: str = "diffusion",
    *,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train for about 90 seconds, then sample into RUN/samples. `out` is runs/demo-RECIPE."""
    if recipe not in _DATA:
        raise UserError(
            f"There is no demo of {recipe!r}.{suggestion(recipe, _DATA)} "
            f"Choose from {', '.join(_DATA)}."
        )
    folder = Path("runs", f"demo-{recipe}") if out is None else Path(out).expanduser()
    given = layered({} if is_run(folder) and Run(folder).step else _LENGTH, as_tree(settings))
    run = train(recipe, _DATA[recipe], out=folder, settings=given)
    sample(run, out=run.path / "samples", n=50, overwrite=True)
    return run
