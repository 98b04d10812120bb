"""What a TIFF's tags, ImageJ and microscopes say of its pixels, as fields of a `FileForm`."""

import math
import re
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.measurements import Channel, ValueCalibration
from impasto.io.units import symbol_of

_UNIT_OF_TAG = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_GREY = np.tile(np.arange(256, dtype=np.uint8), (3, 1))


def positive(number: Any) -> float | None:
    """The size that a file states, or None if it is no size."""
    size = abs(_finite(number) or 0)
    return size or None


def _finite(number: Any) -> float | None:
    try:
        return float(number) if math.isfinite(float(number)) else None
    except (TypeError, ValueError):
        return None


def ramp_to(colour: Sequence[int]) -> str:
    """The LUT from black to an RGB colour."""
    return np.outer(list(colour), np.arange(256) / 255).round().astype(np.uint8).tobytes().hex()


def colour_table(page: Any) -> NDArray[np.uint8] | None:
    """A page's palette, (3, 256). None if it has none, or the plain grey one."""
    table = page.colormap
    if table is None or table.ndim != 2 or table.shape[1] < 256:
        return None
    table = table[:, :: table.shape[1] // 256][:, :256]
    table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return None if np.array_equal(table, _GREY) else table


def is_gradual(table: NDArray[np.uint8] | None) -> bool:
    """Whether a palette colours intensities, where that of a drawing lists unrelated colours."""
    if table is None:
        return False
    steps = np.abs(np.diff(table[:, 1:-1].astype(int)))  # the ends may mark clipped values
    return bool(steps.max() <= 16 and np.ptp(table, axis=1).max() > 127)


def from_tags(file: Any, page: Any, channels: int) -> dict[str, Any]:
    """The calibration of any TIFF but an OME one."""
    metadata: dict[str, Any] = file.imagej_metadata or next(iter(file.shaped_metadata or ()), {})
    unit = _unit(metadata.get("unit", ""))
    if "unit" not in metadata:
        unit = _UNIT_OF_TAG.get(page.tags.valueof("ResolutionUnit"), "")
    y, x = (_pixel_side(page.tags.valueof(f"{axis}Resolution")) for axis in "YX")
    is_calibrated = x and (unit or (y, x) != (1, 1))
    fields: dict[str, Any] = {
        "pixel_size": (y or x, x) if is_calibrated else None,
        "spacing": positive(metadata.get("spacing")),
        "unit": unit,
        "y_unit": _unit(metadata.get("yunit", "")),
        "z_unit": _unit(metadata.get("zunit", "")),
        "origin": tuple(_finite(metadata.get(f"{axis}origin")) or 0 for axis in "zyx"),
        "time_step": positive(metadata.get("finterval")),
        "time_unit": _unit(metadata.get("tunit", "s")),
    }
    metadata = file.imagej_metadata or {}
    labels = metadata.get("Labels", ())
    labels = (labels,) if isinstance(labels, str) else tuple(labels)
    fields |= {
        "channels": _channels(metadata, labels, colour_table(page), channels),
        "display_mode": str(metadata.get("mode", "")),
        "value_calibration": _value_calibration(metadata),
        "plane_labels": labels,
    }
    if file.is_lsm:
        fields |= _from_lsm(file.lsm_metadata)
    elif file.is_stk:
        fields |= _from_stk(file.stk_metadata)
    return fields


def _pixel_side(resolution: Any) -> float | None:
    if isinstance(resolution, tuple) and len(resolution) == 2 and resolution[0]:
        return positive(resolution[1] / resolution[0])
    return None


def _text(escaped: Any) -> str:
    """ImageJ writes what is not ASCII as Java's escapes."""
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(escaped))


def _unit(escaped: Any) -> str:
    return symbol_of(_text(escaped))


def _channels(
    metadata: dict[str, Any],
    labels: Sequence[str],
    palette: NDArray[np.uint8] | None,
    channels: int,
) -> tuple[Channel, ...]:
    luts = metadata.get("LUTs", [] if palette is None else [palette])
    tables = np.asarray(luts, np.uint8).reshape(-1, 3 * 256)
    ends = np.ravel(metadata.get("Ranges", [metadata.get("min"), metadata.get("max")])).tolist()
    ends += [None] * (2 * channels)
    # The labels of planes name the channels if every slice repeats them.
    has_names = tuple(labels[:channels]) * (len(labels) // channels) == tuple(labels)
    described = []
    for number in range(channels):
        low, high = map(_finite, ends[2 * number : 2 * number + 2])
        described.append(
            Channel(
                name=labels[number] if labels and has_names else "",
                lut=tables[number].tobytes().hex() if number < len(tables) else "",
                display_range=None if low is None or high is None else (low, high),
            )
        )
    return tuple(described)


def _value_calibration(metadata: dict[str, Any]) -> ValueCalibration | None:
    if not isinstance(metadata.get("cf"), int):
        return None
    keys = takewhile(metadata.__contains__, (f"c{number}" for number in count()))
    coefficients = tuple(_finite(metadata[key]) or 0 for key in keys)
    unit = _text(metadata.get("vunit", ""))
    return ValueCalibration(function=metadata["cf"], coefficients=coefficients, unit=unit)


def _from_lsm(metadata: dict[str, Any]) -> dict[str, Any]:
    """The calibration of Zeiss's LSM files, whose sizes are in metres."""
    y, x, z = (positive(1e6 * metadata.get(f"VoxelSize{axis}", 0)) for axis in "YXZ")
    looks = metadata.get("ChannelColors", {})
    names_and_colours = zip(looks.get("ColorNames", ()), looks.get("Colors", ()), strict=False)
    return {
        "pixel_size": (y or x, x) if x else None,
        "spacing": z if metadata.get("DimensionZ", 1) > 1 else None,
        "unit": "um",
        "time_step": positive(metadata.get("TimeIntervall")),
        "channels": tuple(Channel(name=n, lut=ramp_to(rgb[:3])) for n, rgb in names_and_colours),
    }


def _from_stk(metadata: dict[str, Any]) -> dict[str, Any]:
    """MetaMorph's calibration."""
    y, x = (positive(metadata.get(f"{axis}Calibration")) for axis in "YX")
    if not (x and metadata.get("SpatialCalibration")):
        return {}
    return {
        "pixel_size": (y or x, x),
        "spacing": positive(np.median(metadata.get("ZDistance", 0))),
        "unit": symbol_of(metadata.get("CalibrationUnits", "")),
    }
