"""`demo`: a whole run on the data inside the package."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from impasto.commands.demo_data import FASHION, outline, outlines, pieces, tints
from impasto.commands.load import load
from impasto.commands.sample import sample
from impasto.commands.train import train
from impasto.core import catalog
from impasto.core.errors import UserError, suggestion
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.recipe import Sheet
from impasto.core.settings import Tree, lookup
from impasto.data.pixels.decoding import to_pixels
from impasto.data.pixels.inputs import Inputs
from impasto.models.music.model import Music
from impasto.models.translation.model import Translating
from impasto.models.translation.resizing import as_channels
from impasto.nn.tokenizer import Tokenizer
from impasto.runs.config import as_tree, layered, recipe_class
from impasto.runs.folder import Run, is_run
from impasto.runs.sizing import preliminary
from impasto.storage.pictures import save_png
from impasto.storage.sheets import contact_sheet

_MINUTES = 1.3
_DATA = {"images": lambda: FASHION, "pairs": outlines, "domains": tints, "midi": pieces}


def demo(
    recipe: str = "diffusion",
    *,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train for about 90 seconds, then draw RUN/samples/grid.png. `out` is runs/demo-RECIPE.

    A tokenizer shows reconstructions. A prior first trains its tokenizer, in RUN-tokenizer.
    pix2pix learns to fill in outlines, and the other translators to dye. Music learns from
    synthetic pieces.
    """
    if recipe not in (known := catalog.names("recipe")):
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
        rows = {"original": (images := _examples(model)), "from tokens": model.reconstruct(images)}
    elif isinstance(model, Translating):
        assert model.spec.domains is not None
        fills_outlines = model.spec.domains.in_pairs and not model.spec.domains.swapped
        images = _examples(model, outline if fills_outlines else Image.Image.copy)
        rows = {"input": images, "result": model.translate(images)}
        channels = max(row.shape[1] for row in rows.values())
        rows = {label: as_channels(row, channels) for label, row in rows.items()}
    elif isinstance(model, Music):
        chords = "C G Am F C Am [Dm G] C" if "chords" in model.conditioner.given else None
        sample(model, out=run.path / "samples", chords=chords, bars=8, wav=True, overwrite=True)
        notice(f"It has learned from synthetic pieces, composed by rule. Listen in {run}/samples.")
        return run
    else:
        sample(model, out=run.path / "samples", n=50, overwrite=True)
        return run
    tens = torch.stack([row.unflatten(0, (2, 10)) for row in rows.values()], 1).flatten(0, 2)
    save_png(contact_sheet(Sheet(tens, 10, [*rows] * 2)), run.path / "samples" / "grid.png")
    return run


def _train(recipe: str, folder: Path, minutes: float, given: Tree) -> Run:
    length = {} if is_run(folder) and Run(folder).step else {"train": {"minutes": minutes}}
    data = _DATA[recipe_class(recipe).reads]()
    return train(recipe, data, out=folder, settings=layered(length, given))


def _examples(
    model: Model, change: Callable[[Image.Image], Image.Image] = Image.Image.copy
) -> Tensor:
    inputs = Inputs(FASHION)
    inputs.names = inputs.names[:: len(inputs.names) // 20][:20]
    pixels = (to_pixels(change(picture), channels=model.spec.channels) for _, picture in inputs)
    return torch.stack(list(map(torch.from_numpy, pixels))).permute(0, 3, 1, 2) / 255
