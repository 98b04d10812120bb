"""An 8-bit picture of a file of measured values, for a screen."""

from pathlib import Path

import torch

from impasto.core.measurements import FileForm
from impasto.core.values import shown, stretched
from impasto.data.pixels.measuring import measure
from impasto.data.pixels.settings import DataSettings
from impasto.io.reading import decoding, stacks
from impasto.io.writing.pictures import save_png, to_picture


def save_view(path: Path, view: Path) -> bool:
    """Draw its middle slice, stretched to its own range. False if it needs no such view."""
    if path.suffix.lower() not in (".png", ".tif", ".tiff", ".npy"):
        return False
    header = stacks.read_header(content := path.read_bytes(), None, channels=1)
    if stack := stacks.open_stack(content, None, channels=1):
        pixels = stack.read()[header.frames // 2]
    elif header.deep or header.file:
        image, channels = decoding.load(content), 4 if header.alpha else 3 if header.colour else 1
        pixels = decoding.to_pixels(image, channels=channels, deep=True)
    else:
        return False
    pixels = pixels.astype("f4")
    values = measure([pixels], 1, FileForm(dtype="float32"), DataSettings())
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    save_png(to_picture(shown(stretched(planes, values), values)[0]), view)
    return True
