"""Writing arrays as TIFF or .npy files, in a given form."""

from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from impasto.core.measurements import Channel, FileForm
from impasto.io.units import METRES, ome_name
from impasto.storage.atomic import written_aside

_TYPES_OF_IMAGEJ = ("uint8", "uint16", "int16", "float32")
_GREY_LUT = bytes(range(256)).hex() * 3


def save_stack(values: NDArray[Any], outer: str, path: Path, form: FileForm, software: str) -> None:
    """Save (..., H, W, C), whose leading axes `outer` names, such as Z for slices.

    A TIFF is of the kind that `form` names, unless only another can hold all that it describes.
    """
    values, axes = _in_order(values, outer, form)
    with written_aside(path) as aside, aside.open("wb") as file:
        if form.format == "npy":
            np.save(file, values, allow_pickle=False)
            return
        values, axes = _as_pages(values, axes)
        options: dict[str, Any] = {"software": software, "photometric": "minisblack"}
        if form.rgb and "S" in axes:
            options["photometric"] = "rgb"
        elif form.inverted:
            options["photometric"] = "miniswhite"
        if "S" in axes:
            options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
        named_axes = _as_slices(axes)
        if not set(named_axes) <= set("RTZCYXS") or (form.format == "tiff" and _is_plain(form)):
            _write_plain(file, values, axes, form, options)
        elif form.format != "ome" and _suits_imagej(values, named_axes, form):
            _write_imagej(file, values, named_axes, form, options)
        else:
            _write_ome(file, values, named_axes, form, options)


def _in_order(values: NDArray[Any], outer: str, form: FileForm) -> tuple[NDArray[Any], str]:
    """The array with its axes in the order of the form's, and their names."""
    channel = "C" if form.layout == "pages" or form.format == "npy" else "S"
    axes = f"{outer}YX{channel}"
    if sorted(axes) == sorted(form.axis_order):
        return _transposed(values, axes, form.axis_order)
    if values.shape[-1] == 1:
        values, axes = values[..., 0], axes[:-1]
        is_same = sorted(axes) == sorted(form.axis_order)
        return _transposed(values, axes, form.axis_order if is_same else axes)
    if form.layout == "interleaved":
        return values, axes
    return _transposed(values, axes, f"{outer}{channel}YX")


def _transposed(values: NDArray[Any], axes: str, order: str) -> tuple[NDArray[Any], str]:
    return values.transpose([axes.index(axis) for axis in order]), order


def _as_pages(values: NDArray[Any], axes: str) -> tuple[NDArray[Any], str]:
    """A TIFF's pages are YX, YXS or SYX, whatever the order of the array that it came from."""
    if axes.endswith(("YX", "YXS")):
        return values, axes
    return _transposed(values, axes, "".join(axis for axis in axes if axis not in "YX") + "YX")


def _as_slices(axes: str) -> str:
    """ImageJ and OME know only slices and time, which stand for the axes that have no name."""
    for unnamed in "QI":
        free = [axis for axis in "ZT" if axis not in axes]
        axes = axes.replace(unnamed, free[0], 1) if free else axes
    return axes


def _is_plain(form: FileForm) -> bool:
    """Whether the tags of a plain TIFF can say all that the form does."""
    has_more = form.spacing or form.time_step or form.channels or form.value_calibration
    return not has_more and form.unit in ("", "cm", "inch")


def _suits_imagej(values: NDArray[Any], axes: str, form: FileForm) -> bool:
    is_rgb = form.rgb and values.dtype == np.uint8 and axes.endswith("S")
    return values.dtype.name in _TYPES_OF_IMAGEJ and "R" not in axes and ("S" not in axes or is_rgb)


def _write_plain(
    file: IO[bytes], values: NDArray[Any], axes: str, form: FileForm, options: dict[str, Any]
) -> None:
    tifffile.imwrite(file, values, metadata={"axes": axes}, **options, **_resolution(form))


def _resolution(form: FileForm) -> dict[str, Any]:
    """The pixel size in TIFF's own tags, which know only inches and centimetres."""
    if form.pixel_size is None:
        return {}
    y, x = form.pixel_size
    y_unit = form.y_unit or form.unit
    if form.unit not in METRES or y_unit not in METRES:
        return {"resolution": (1 / x, 1 / y), "resolutionunit": "none"}
    unit, name = ("inch", "inch") if form.unit == "inch" else ("cm", "centimeter")
    resolution = METRES[unit] / METRES[form.unit] / x, METRES[unit] / METRES[y_unit] / y
    return {"resolution": resolution, "resolutionunit": name} if max(resolution) < 2**32 else {}


def _write_imagej(
    file: IO[bytes], values: NDArray[Any], axes: str, form: FileForm, options: dict[str, Any]
) -> None:
    values, axes = _transposed(values, axes, "".join(axis for axis in "TZCYXS" if axis in axes))
    metadata: dict[str, Any] = {"axes": axes, "spacing": form.spacing, "finterval": form.time_step}
    units = {"unit": form.unit, "yunit": form.y_unit, "zunit": form.z_unit}
    if form.time_step and form.time_unit != "s":  # without one, ImageJ says "sec"
        units["tunit"] = form.time_unit
    metadata |= {key: _escaped(unit) for key, unit in units.items()}
    metadata |= dict(zip(("zorigin", "yorigin", "xorigin"), form.origin, strict=True))
    metadata = {key: value for key, value in metadata.items() if value}
    if function := form.value_calibration:
        metadata |= {"cf": function.function, "vunit": _escaped(function.unit)}
        metadata |= {f"c{number}": value for number, value in enumerate(function.coefficients)}

    planes = int(np.prod(values.shape[: axes.index("Y")]))
    names = [channel.name for channel in form.channels]
    if len(form.plane_labels) == planes:
        metadata["Labels"] = list(form.plane_labels)
    elif any(names) and "S" not in axes:
        metadata["Labels"] = names * (planes // len(names))
    ranges = [channel.display_range for channel in form.channels if channel.display_range]
    if ranges:
        metadata["min"], metadata["max"] = ranges[0]
    has_luts = any(channel.lut for channel in form.channels)
    if "C" in axes:
        metadata["mode"] = form.display_mode or "composite"
        if ranges and len(ranges) == len(form.channels):
            metadata["Ranges"] = [end for ends in ranges for end in ends]
        if has_luts:
            metadata["LUTs"] = [_table(channel) for channel in form.channels]
    elif has_luts and "S" not in axes:
        options["colormap"] = _table(form.channels[0]).astype(np.uint16) * 257
        options["photometric"] = "palette" if values.dtype == np.uint8 else "minisblack"
    y, x = form.pixel_size or (1, 1)
    tifffile.imwrite(
        file, values, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata, **options
    )


def _escaped(text: str) -> str:
    """ImageJ's description is ASCII, with Java's escapes."""
    return "".join(c if " " <= c <= "~" and c != "\\" else f"\\u{ord(c):04X}" for c in text)


def _table(channel: Channel) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(channel.lut or _GREY_LUT), np.uint8).reshape(3, 256)


def _write_ome(
    file: IO[bytes], values: NDArray[Any], axes: str, form: FileForm, options: dict[str, Any]
) -> None:
    if "R" not in axes:  # positions, each of which is an image of its own
        values, axes = values[None], f"R{axes}"
    values, axes = _transposed(values, axes, "R" + axes.replace("R", ""))
    metadata: dict[str, Any] = {"axes": axes[1:]}
    y, x = form.pixel_size or (None, None)
    sizes = {"X": (x, ""), "Y": (y, form.y_unit), "Z": (form.spacing, form.z_unit)}
    for axis, (size, unit) in sizes.items():
        if size:
            metadata[f"PhysicalSize{axis}"] = size
            metadata[f"PhysicalSize{axis}Unit"] = ome_name(unit or form.unit)
    if form.time_step:
        metadata["TimeIncrement"] = form.time_step
        metadata["TimeIncrementUnit"] = ome_name(form.time_unit or "s")
    if form.channels and "S" not in axes:
        metadata["Channel"] = [_ome_channel(channel) for channel in form.channels]
    with tifffile.TiffWriter(file, ome=True, bigtiff=values.nbytes > 2**32 - 2**25) as writer:
        for number, image in enumerate(values):
            names = form.image_names[number : number + 1]
            name = {"Name": names[0]} if any(names) else {}
            writer.write(image, metadata=metadata | name, **options, **_resolution(form))


def _ome_channel(channel: Channel) -> dict[str, Any]:
    metadata: dict[str, Any] = {"Name": channel.name} if channel.name else {}
    if channel.lut:
        metadata["Color"] = int.from_bytes(_table(channel)[:, -1].tobytes() + b"\xff", signed=True)
    return metadata
