"""Reading OME-XML: which page of a TIFF file is which plane, and what is known of the planes.

tifffile's own OME series span a whole set: it opens the other files that the XML names, or fills
their planes with zeros. Here each file stands for the planes that it holds itself.
"""

import math
from collections import defaultdict
from statistics import median
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, fromstring

import numpy as np

from impasto.core.measurements import Channel
from impasto.io.reading.calibration import positive, ramp_to
from impasto.io.reading.headers import Unreadable
from impasto.io.units import symbol_of

Planes = dict[tuple[int, ...], int]
"""From a plane's place on the three axes before Y and X, to its page."""


class OmeImage(NamedTuple):
    """The planes that a file holds of one image."""

    axes: str
    shape: tuple[int, ...]
    """The lengths of the axes before Y and X that are longer than 1."""
    pages: tuple[int, ...]
    calibration: dict[str, Any]
    """Fields of a `FileForm`."""
    name: str


def images_in(xml: str, page_count: int) -> list[OmeImage]:
    """The images that have planes in this file. Empty if another file holds the description.

    The files of a set each describe all of it. The other files are never opened.
    """
    root = fromstring(xml)
    pixels = root.findall("{*}Image/{*}Pixels")
    if len(pixels) == 1 and pixels[0].find("{*}TiffData") is None:  # the pages lie in order
        SubElement(pixels[0], "TiffData")
    by_file: dict[str | None, list[tuple[Element, Planes]]] = defaultdict(list)
    for image in root.iterfind("{*}Image"):
        for uuid, planes in _planes_by_file(image, page_count).items():
            by_file[uuid or root.get("UUID")].append((image, planes))
    if root.get("UUID") in by_file:
        return [_described(image, planes) for image, planes in by_file[root.get("UUID")]]

    # Micro-Manager's files do not say which of the set they are. It does not matter if all agree.
    files = [[_described(image, planes) for image, planes in images] for images in by_file.values()]
    if len(files) <= 1:
        return files[0] if files else []
    fitting = [file for file in files if sum(len(image.pages) for image in file) == page_count]
    if len({tuple(image[:3] for image in file) for file in fitting}) != 1:
        raise Unreadable("it does not say which file of its OME set it is; export it on its own")
    first = fitting[0][0].calibration
    shared = {
        k: v for k, v in first.items() if all(file[0].calibration[k] == v for file in fitting)
    }
    return [image._replace(calibration=shared, name="") for image in fitting[0]]


def _axes_of(pixels: Element) -> tuple[str, list[int]]:
    """The three axes before Y and X, the slowest first, and how many pages lie along each."""
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
    channel = pixels.find("{*}Channel")
    if channel is not None:
        sizes["C"] = max(1, sizes["C"] // int(channel.get("SamplesPerPixel", 1)))
    return axes, list(sizes.values())


def _planes_by_file(image: Element, page_count: int) -> dict[str | None, Planes]:
    by_file: dict[str | None, Planes] = defaultdict(dict)
    for pixels in image.iterfind("{*}Pixels"):
        axes, shape = _axes_of(pixels)
        for block in pixels.iterfind("{*}TiffData"):
            page = int(block.get("IFD", 0))
            count = int(block.get("PlaneCount", block.get("NumPlanes", "IFD" in block.attrib)))
            start = np.ravel_multi_index([int(block.get(f"First{a}", 0)) for a in axes], shape)
            count = min(count or page_count, page_count, math.prod(shape) - int(start))
            for step in range(count):
                place = tuple(map(int, np.unravel_index(start + step, shape)))
                by_file[block.findtext("{*}UUID")][place] = page + step
    return by_file


def _described(image: Element, planes: Planes) -> OmeImage:
    (pixels,) = image.iterfind("{*}Pixels")
    axes, _ = _axes_of(pixels)
    along = {axis: sorted({place[n] for place in planes}) for n, axis in enumerate(axes)}
    if math.prod(map(len, along.values())) != len(planes):
        raise Unreadable(
            "some of its planes are missing, or lie in other files; open it with Bio-Formats, and "
            "export it as one OME-TIFF"
        )
    elements = pixels.findall("{*}Channel")
    y, x, z = (positive(pixels.get(f"PhysicalSize{axis}")) for axis in "YXZ")
    y_unit, x_unit, z_unit = (symbol_of(pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "YXZ")
    time_step, time_unit = _time_step(pixels)
    unit = x_unit if x else z_unit
    calibration = {
        "pixel_size": (y or x, x) if x else None,
        "spacing": z,
        "unit": unit if x or z else "",
        "y_unit": y_unit if y and y_unit != unit else "",
        "z_unit": z_unit if z and z_unit != unit else "",
        "time_step": time_step,
        "time_unit": symbol_of(time_unit),
        "channels": tuple(_channel(elements[n]) for n in along["C"] if n < len(elements)),
    }
    long = {axis: len(places) for axis, places in along.items() if len(places) > 1}
    pages = tuple(page for _, page in sorted(planes.items()))
    return OmeImage("".join(long), tuple(long.values()), pages, calibration, image.get("Name", ""))


def _time_step(pixels: Element) -> tuple[float | None, str]:
    """The stated step; or else the usual one between the planes' own times. With its unit."""
    if step := positive(pixels.get("TimeIncrement")):
        return step, pixels.get("TimeIncrementUnit", "s")
    timed = [
        plane
        for plane in pixels.iterfind("{*}Plane[@DeltaT]")
        if plane.get("TheZ") == plane.get("TheC") == "0"
    ]
    if len(timed) < 2:
        return None, "s"
    times = sorted(float(plane.attrib["DeltaT"]) for plane in timed)
    return positive(median(np.diff(times))), timed[0].get("DeltaTUnit", "s")


def _channel(element: Element) -> Channel:
    lut = ""
    if colour := element.get("Color"):  # RGBA, as a signed number
        lut = ramp_to((int(colour) % 2**32).to_bytes(4)[:3])
    return Channel(name=element.get("Name", ""), lut=lut)
