"""Reading an inpainting mask: white on black, or a picture with a hole erased in it."""

from pathlib import Path

from PIL import Image

from impasto.core.errors import UserError
from impasto.core.notices import notice, warn
from impasto.data.pixels.decoding import Unreadable
from impasto.data.pixels.inputs import Picture
from impasto.data.sources import Folder

_BLACK, _WHITE = 32, 223
_WAY_OUT = "Paint white on black where the image is to be redone, or erase that part of a copy."


def read_mask(path: Path) -> Image.Image:
    """Return a 1-bit picture that is set where to redo."""
    try:
        picture = Picture.read(Folder(path.parent), path.name)
    except Unreadable as error:
        raise UserError(f"Cannot read the mask {path}: {error}. Name an image.") from error
    pixels = picture.pixels(channels=4)
    colours, is_opaque = pixels[:, :, :3], pixels[:, :, 3] > 127
    # Paint is black, white or a pure colour, where a photograph has levels in between.
    is_shaded = ((colours > _BLACK) & (colours < _WHITE)).any(2) & is_opaque
    is_coloured = is_shaded & (colours.max(2) - colours.min(2) > _BLACK)
    lit = int((is_opaque & (colours.max(2) > _BLACK)).sum())
    is_picture = is_shaded.sum() > is_opaque.sum() / 2 or is_coloured.sum() > lit / 4

    if not is_opaque.all() and (is_picture or is_shaded.sum() > lit / 2):
        notice(f"The mask {path} is a picture with a hole, so its transparent part is redone.")
        return Image.fromarray(~is_opaque)
    if is_picture:
        raise UserError(f"The mask {path} is a picture with no hole in it. {_WAY_OUT}")
    white = picture.pixels(channels=1, background="black")[:, :, 0] > 127
    if not white.any():
        raise UserError(f"The mask {path} has no white. {_WAY_OUT}")
    if is_shaded.mean() > 0.05:
        warn(f"{is_shaded.mean():.0%} of the mask {path} is grey. Only its lighter half is redone.")
    elif not is_opaque.all() and white.mean() > 0.5:
        warn(f"the white of the mask {path} is redone, and its transparent part is kept.")
    return Image.fromarray(white)
