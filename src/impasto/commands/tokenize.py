"""`encode`, `decode` and `reconstruct`, for any model that is or holds a tokenizer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from impasto.commands.load import load
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.progress import with_progress
from impasto.data.pixels.headers import Header
from impasto.data.pixels.inputs import Inputs, png_names
from impasto.data.pixels.saving import Saver
from impasto.data.pixels.token_files import Encoded, read_tokens, write_tokens
from impasto.nn.coder import Coder
from impasto.nn.tokenizer import Tokenizer, perplexity, usage
from impasto.runs.tokenizers import tokenizer_in
from impasto.storage.displays import Written
from impasto.storage.outputs import PathLike, output_file, output_folder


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
    inputs = Inputs(input, tokenizer.spec.values)
    counts, images = [np.zeros(level.codes, np.int64) for level in tokenizer.levels], 0

    def counted(item: Encoded) -> Encoded:
        nonlocal images
        images += 1
        for own, grid in zip(counts, item.tokens, strict=True):
            own += np.bincount(grid.flatten(), minlength=len(own))
        return item

    write_tokens(path, map(counted, _encoded(tokenizer, inputs, resize)), tokenizer)
    levels = [{"usage": usage(c), "perplexity": perplexity(c), "codes": len(c)} for c in counts]
    return {"images": images, "levels": levels}


def decode(
    model: PathLike | Model, tokens: PathLike, *, out: PathLike, overwrite: bool = False
) -> list[Path]:
    """Write the images of a token file, each as STEM.png at the size that it was encoded at."""
    folder = output_folder(out, overwrite)
    items = read_tokens(Path(tokens).expanduser(), tokenizer := _tokenizer(model))
    pairs = zip(items, with_progress(png_names(items.names), "Decoding"), strict=True)
    return [_write(tokenizer, item, folder / name) for item, name in pairs]


def reconstruct(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    resize: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """`encode` and `decode` at once: STEM.png for each input, through hard tokens or latents."""
    folder = output_folder(out, overwrite)
    tokenizer = _coder(model)
    inputs, headers = Inputs(input, tokenizer.spec.values), dict[str, Header]()
    targets, items = inputs.targets(folder), _encoded(tokenizer, inputs, resize, headers)
    return Written(
        [_write(tokenizer, item, targets[item.name][0], headers.pop(item.name)) for item in items]
    )


def _coder(model: PathLike | Model) -> Coder:
    if isinstance(model, Model):
        return tokenizer_in(model, "This")
    return tokenizer_in(load(model), model)


def _tokenizer(model: PathLike | Model) -> Tokenizer:
    if not isinstance(coder := _coder(model), Tokenizer):
        raise UserError(
            "This autoencoder's latents are real numbers, which a token file cannot hold. Use "
            "`reconstruct` to see them decoded, or model.encode(images) in Python."
        )
    return coder


def _encoded(
    tokenizer: Coder, inputs: Inputs, resize: bool, headers: dict[str, Header] | None = None
) -> Iterator[Encoded]:
    """Encode one image at a time, so that its tokens do not depend on the others.

    A stack is possible only where its header can be kept, in `headers`.
    """
    channels, height, width = tokenizer.spec.shape
    refitted = 0
    lose_colour, reading = 0, {"fit": tokenizer.spec.fit, "background": tokenizer.spec.background}
    for name, picture in inputs.each(partial(with_progress, doing="Encoding")):
        lose_colour += channels == 1 and picture.header.colour
        refitted += resize and tuple(picture.size) != (height, width)
        if headers is not None:
            headers[name] = picture.header._replace(file=None) if resize else picture.header
        elif picture.header.frames > 1:
            raise UserError(f"{name} is a stack, which a token file cannot hold. Save its slices.")
        image = picture.tensor(
            channels=channels, size=(height, width) if resize else None, **reading
        )
        del picture  # a large one must not be held three times over
        item = Encoded(name, (image.shape[2], image.shape[3]), tokenizer.encode(image))
        del image
        yield item
    if refitted:
        how = "Scaled and cropped" if tokenizer.spec.fit == "crop" else "Stretched"
        notice(f"{how} to {height}x{width}, the size of training: {refitted:,} images.")
    if lose_colour:
        notice(f"Converted to grey, as this tokenizer is: {lose_colour:,} colour images.")


def _write(tokenizer: Coder, item: Encoded, path: Path, source: Header | None = None) -> Path:
    values, images = tokenizer.spec.values, tokenizer.decode(item.tokens, size=item.size)
    return Saver(values).save(images, path, source=source if values else None)
