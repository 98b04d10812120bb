"""`demo`: a whole run on the data inside the package."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from impasto.core.catalog import BUILT_IN
from impasto.core.errors import UserError, suggestion
from impasto.core.pictures import contact_sheet, save_png
from impasto.core.recipe import Sheet
from impasto.core.settings import Tree, lookup
from impasto.core.tokenizer import Tokenizer
from impasto.data.images import to_pixels
from impasto.runs.config import as_tree, layered
from impasto.runs.folder import Run, is_run
from impasto.runs.inference import load
from impasto.runs.pictures import Inputs
from impasto.runs.sampling import sample
from impasto.runs.sizing import preliminary
from impasto.runs.training import train

_FASHION = Path(__file__).parent.parent / "demo_data" / "fashion-mnist.zip"
_MINUTES = 1.3


def demo(
    recipe: str = "diffusion",
    *,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train for about 90 seconds, then draw RUN/samples/grid.png. `out` is runs/demo-RECIPE.

    A tokenizer shows reconstructions. A prior first trains its tokenizer, in RUN-tokenizer.
    """
    if recipe not in (known := BUILT_IN["recipe"]):
        raise UserError(
            f"There is no demo of {recipe!r}.{suggestion(recipe, known)} "
            f"Choose from {', '.join(known)}."
        )
    folder = Path("runs", f"demo-{recipe}") if out is None else Path(out).expanduser()
    given, minutes = as_tree(settings), _MINUTES
    if recipe == "prior" and "tokenizer" not in given:
        preliminary(recipe, given)  # a mistyped setting is found before the tokenizer trains
        steps = lookup(given, "train.steps")
        length = {"train": {"steps": min(steps, 500)}} if steps and not is_run(folder) else {}
        tokenizer = _train("vqvae", folder.with_name(f"{folder.name}-tokenizer"), 0.3, length)
        given, minutes = given | {"tokenizer": str(tokenizer)}, _MINUTES - 0.35
    run = _train(recipe, folder, minutes, given)
    if isinstance(model := load(run), Tokenizer):
        save_png(contact_sheet(_reconstructions(model)), run.path / "samples" / "grid.png")
    else:
        sample(model, out=run.path / "samples", n=50, overwrite=True)
    return run


def _train(recipe: str, folder: Path, minutes: float, given: Tree) -> Run:
    length = {} if is_run(folder) and Run(folder).step else {"train": {"minutes": minutes}}
    return train(recipe, _FASHION, out=folder, settings=layered(length, given))


def _reconstructions(tokenizer: Tokenizer) -> Sheet:
    inputs = Inputs(_FASHION)
    inputs.names = inputs.names[:: len(inputs.names) // 20][:20]
    pixels = (to_pixels(picture, channels=tokenizer.spec.channels) for _, picture in inputs)
    images = torch.stack(list(map(torch.from_numpy, pixels))).permute(0, 3, 1, 2) / 255
    rows = [row for ten in images.split(10) for row in (ten, tokenizer.reconstruct(ten))]
    return Sheet(torch.cat(rows), 10, ["original", "from tokens"] * 2)
