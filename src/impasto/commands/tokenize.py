"""`encode`, `decode` and `reconstruct`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from impasto.commands.load import load
from impasto.commands.token_files import Encoded, read_tokens, write_tokens
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.data.pixels.inputs import Inputs, png_names
from impasto.nn.tokenizer import Tokenizer, perplexity, usage
from impasto.runs.tokenizers import tokenizer_in
from impasto.storage.outputs import PathLike, output_file, output_folder
from impasto.storage.pictures import save_png, to_picture


def encode(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    resize: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the tokens of an image, or of a folder of them, to a .npz file.

    Images keep their size; with `resize` they are first scaled and cropped to that of training.
    Gives the number of `images`, and each level's `usage` and `perplexity` over all of them.
    """
    path = output_file(out, overwrite, "tokens.npz")
    tokenizer = _tokenizer(model)
    items = list(_encoded(tokenizer, Inputs(input), resize))
    write_tokens(path, items, tokenizer)
    counts = [
        np.bincount(torch.cat([item.tokens[n].flatten() for item in items]), minlength=level.codes)
        for n, level in enumerate(tokenizer.levels)
    ]
    levels = [{"usage": usage(c), "perplexity": perplexity(c), "codes": len(c)} for c in counts]
    return {"images": len(items), "levels": levels}


def decode(
    model: PathLike | Model, tokens: PathLike, *, out: PathLike, overwrite: bool = False
) -> list[Path]:
    """Write the images of a token file, each as STEM.png at the size that it was encoded at."""
    folder, tokenizer = output_folder(out, overwrite), _tokenizer(model)
    items = read_tokens(Path(tokens).expanduser(), tokenizer)
    targets = png_names([item.name for item in items])
    return [_write(tokenizer, item, folder / n) for item, n in zip(items, targets, strict=True)]


def reconstruct(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    resize: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """`encode` and `decode` at once: STEM.png for each input, through hard tokens."""
    folder, tokenizer, inputs = output_folder(out, overwrite), _tokenizer(model), Inputs(input)
    targets = inputs.targets(folder)
    items = _encoded(tokenizer, inputs, resize)
    return [_write(tokenizer, item, targets[item.name][0]) for item in items]


def _tokenizer(model: PathLike | Model) -> Tokenizer:
    if isinstance(model, Model):
        return tokenizer_in(model, "This")
    return tokenizer_in(load(model), model)


def _encoded(tokenizer: Tokenizer, inputs: Inputs, resize: bool) -> Iterator[Encoded]:
    """One image at a time, so that its tokens do not depend on its company."""
    channels, height, width = tokenizer.spec.shape
    lose_colour, reading = 0, {"fit": tokenizer.spec.fit, "background": tokenizer.spec.background}
    for name, picture in inputs.each():
        lose_colour += channels == 1 and picture.header.colour
        image = picture.tensor(
            channels=channels, size=(height, width) if resize else None, **reading
        )
        yield Encoded(name, (image.shape[2], image.shape[3]), tokenizer.encode(image))
    if lose_colour:
        notice(f"Converted to grey, as this tokenizer is: {lose_colour:,} colour images.")


def _write(tokenizer: Tokenizer, item: Encoded, path: Path) -> Path:
    save_png(to_picture(tokenizer.decode(item.tokens, size=item.size)[0]), path)
    return path
