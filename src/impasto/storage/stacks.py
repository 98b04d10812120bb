"""Writing arrays as TIFF or .npy files, in a given form."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.specs import METRES, FileForm
from impasto.storage.atomic import written_aside

_OF_IMAGEJ = ("uint8", "uint16", "int16", "float32")


def save_stack(values: NDArray[Any], outer: str, path: Path, form: FileForm, software: str) -> None:
    """Save (..., H, W, C), whose leading axes `outer` names, such as Z for slices."""
    channel = "S" if form.layout != "pages" else "C"
    if values.shape[-1] == 1:
        values, axes = values[..., 0], f"{outer}YX"
    elif form.layout == "interleaved":
        axes = f"{outer}YX{channel}"
    else:
        values, axes = np.moveaxis(values, -1, -3), f"{outer}{channel}YX"
    with written_aside(path) as aside, aside.open("wb") as file:
        if form.format == "npy":
            np.save(file, values, allow_pickle=False)
        else:
            import tifffile

            tifffile.imwrite(file, values, software=software, **_options(axes, values, form))


def _options(axes: str, values: NDArray[Any], form: FileForm) -> dict[str, Any]:
    options: dict[str, Any] = {"photometric": "rgb" if form.rgb and "S" in axes else "minisblack"}
    if "S" in axes:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    # ImageJ and OME know only slices and time, so pages without a name count as slices.
    known = axes if "Z" in axes else axes.replace("Q", "Z").replace("I", "Z")
    outer = known.rstrip("CYXS")
    y, x = form.pixel_size or (1, 1)
    suits_imagej = values.dtype.name in _OF_IMAGEJ and ("S" not in axes or form.rgb)
    if form.format == "imagej" and suits_imagej and outer in ("", "Z", "T", "TZ"):
        about = {"axes": known, "unit": form.unit, "spacing": form.spacing}
        about |= {"mode": "composite"} if "C" in axes else {}
        return options | {"imagej": True, "resolution": (1 / x, 1 / y), "metadata": _given(about)}
    if form.format == "ome" and outer in ("", "Z", "T", "TZ", "ZT"):
        about = {"axes": known}
        sizes = dict(zip("YX", form.pixel_size or (), strict=False)) | {"Z": form.spacing}
        for axis, size in _given(sizes).items() if form.unit else ():
            about[f"PhysicalSize{axis}"] = size * METRES[form.unit] / METRES["um"]
        return options | {"ome": True, "metadata": about}
    unit = form.unit if form.unit in ("", "inch") else "cm"  # all that plain TIFF has
    each = METRES[unit] / METRES[form.unit] if unit else 1
    named = {"": "none", "inch": "inch", "cm": "centimeter"}[unit]
    if form.pixel_size:
        options |= {"resolution": (each / x, each / y), "resolutionunit": named}
    return options | {"metadata": {"axes": axes}}


def _given(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}
