"""A translator as a package of the BioImage Model Zoo, from A to B in the units of its files."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.measurements import white_of
from impasto.core.notices import notice
from impasto.core.values import normalized, restored, shown, stretched
from impasto.data.pairs.spec import PairSpec
from impasto.inference.shared_statistics import SharedStatistics
from impasto.inference.tiling import Tiler
from impasto.interop.bioimageio.package import Axis, Package, Pixels
from impasto.interop.bioimageio.writer import require_spec, write_package
from impasto.interop.onnx.stand_ins import round_up
from impasto.io.writing.pictures import to_picture
from impasto.models.translation import trial_pictures
from impasto.models.translation.model import Translating, Translator, stride_of
from impasto.models.translation.resizing import as_channels
from impasto.models.translation.traced_slices import with_neighbours_in_tile
from impasto.nn.resampling import enlarged, resized

_BICUBIC_REACH = 2
_MADE_UP_SIDE, _OFFERED_SIDE = 128, 512
_WAY_OUT = "Use --format onnx; or train pix2pix with model.network=restorer and data.patch=64."


def write(model: Translating, folder: Path, *, name: str, test_picture: Path | None) -> str:
    """Write the package, and return the card's section on its use."""
    require_spec()
    translator = _exportable(model)
    spec = model.spec
    with model.inferring():
        axes = _axes(translator)
    picture = _test_picture(spec, axes, test_picture)
    result = translator.translate(picture, native=True)
    package = Package(
        name=name,
        summary=_summary(spec),
        axes=axes,
        input=_pixels(spec, "a"),
        output=_pixels(spec, "b"),
        test_input=_as_packaged(picture, spec, "a"),
        test_output=_as_packaged(result, spec, "b"),
        notes=_notes(spec, is_offered=test_picture is not None),
    )
    with model.inferring():
        usage = write_package(
            package,
            folder,
            function=partial(_translate, translator),
            network=translator.a_to_b,
            cover=_cover(spec, picture, result),
        )
    if model.is_two_way:
        notice("The package translates from A to B. --format onnx has the way back too.")
    return usage


def _exportable(model: Translating) -> Translator:
    """Refuse a model whose `translate` is more than one pass of a network over the pixels."""
    if not isinstance(model, Translator):
        other = "impasto" if model.is_uncertain else "onnx"
        raise UserError(
            "This model draws one of many results by chance, and a bioimageio package must have "
            f"one for each picture. Use --format {other}; or train pix2pix."
        )
    if model.is_tied_to_size or model.domains.shrunk:
        raise UserError(
            "This model works on whole pictures at the size of its training, and the programs "
            f"that read a bioimageio package do not resize them. {_WAY_OUT}"
        )
    return model


def _axes(model: Translator) -> tuple[Axis, ...]:
    """How the input may be tiled. A network for which no halo is enough is refused."""
    network, neighbours, factor = model.a_to_b, model.domains.neighbours, model.domains.factor
    channels = model.spec.channels * (2 * neighbours + 1)
    stride = stride_of(network)
    side = round_up(64, stride)
    statistics = SharedStatistics()
    statistics.run(network, torch.zeros(1, channels, side, side))
    reach = None
    if not statistics.heights:
        reach = Tiler(network, channels=channels, stride=stride, device=model.device).reach
    if reach is None:
        raise UserError(
            "This network measures the whole picture, as instance norm and attention do. No halo "
            f"is wide enough for that, so a bioimageio package's tiles would show. {_WAY_OUT}"
        )
    if factor > 1:
        reach = math.ceil(reach / factor) + _BICUBIC_REACH
    step = stride // math.gcd(stride, factor)
    plane = tuple(Axis(name, round_up(reach, step), step, factor) for name in "yx")
    return (Axis("z", neighbours, 1), *plane) if neighbours else plane


def _translate(model: Translator, pixels: Tensor) -> Tensor:
    """What the package computes, on pictures (B, C, H, W) or on a stack (1, C, Z, H, W)."""
    spec, neighbours = model.spec, model.domains.neighbours
    if neighbours:
        pixels = pixels[0].transpose(0, 1)
    x = normalized(pixels / _white(spec, "a"), spec.values_of("a"))
    if neighbours:
        x = with_neighbours_in_tile(x, neighbours)
    if model.domains.factor > 1:
        x = enlarged(x, model.domains.factor)
    return _as_packaged(restored(model.a_to_b(x), spec.values_of("b")), spec, "b")


def _as_packaged(pictures: Tensor, spec: PairSpec, domain: str) -> Tensor:
    """Pictures (N, C, H, W) as Python has them -> with the units and the axes of the package."""
    pixels = pictures * _white(spec, domain)
    if spec.domains.neighbours:
        pixels = pixels.transpose(0, 1)[None]
    return pixels.contiguous()


def _file_type(spec: PairSpec, domain: str) -> str:
    if values := spec.values_of(domain):
        return values.file.dtype
    return "uint16" if spec.domains.bits[domain == "b"] > 8 else "uint8"


def _white(spec: PairSpec, domain: str) -> int:
    return white_of(_file_type(spec, domain))


def _pixels(spec: PairSpec, domain: str) -> Pixels:
    values, count = spec.values_of(domain), spec.shape_of(domain)[0]
    names = tuple(f"channel{number}" for number in range(count))
    if count in (3, 4) and (values is None or values.file.rgb):
        names = ("red", "green", "blue", "alpha")[:count]
    units = f"as in {_file_type(spec, domain)} files"
    if values is None:
        return Pixels(names, f"{units}, from 0 to {_white(spec, domain)}")
    return Pixels(names, f"{units}; in training, {min(values.low):g} to {max(values.high):g}")


def _test_picture(spec: PairSpec, axes: Sequence[Axis], path: Path | None) -> Tensor:
    """Slices (N, C, H, W) of a size that the package takes."""
    count, side = 2 * spec.domains.neighbours + 1, axes[-1]
    if path is None:
        return trial_pictures.made_up(spec, [count, *[side.fitted(_MADE_UP_SIDE)] * 2])
    slices = trial_pictures.offered(spec, path)
    size = (side.fitted(min(length, _OFFERED_SIDE)) for length in slices.shape[2:])
    return trial_pictures.middle_of(slices, [count, *size])


def _summary(spec: PairSpec) -> str:
    what = "stacks" if spec.domains.neighbours else "pictures"
    if spec.domains.factor > 1:
        return f"Enlarges {what} {spec.domains.factor} times."
    return f"Denoises {what}." if spec.kind == "noisy" else f"Translates {what} from A to B."


def _notes(spec: PairSpec, *, is_offered: bool) -> tuple[str, ...]:
    notes = ["The test picture is made up."]
    if is_offered:
        notes = ["The test picture was chosen by whoever exported the model."]
    if spec.domains.neighbours:
        notes.append(
            "Each slice is read with those next to it along z, so they should be as far apart "
            "as in training. Give the frames of a film along z too."
        )
    return tuple(notes)


def _cover(spec: PairSpec, picture: Tensor, result: Tensor) -> Image.Image:
    """The middle slice of the test picture, beside its result."""
    halves = []
    for domain, slices in {"a": picture, "b": result}.items():
        values = spec.values_of(domain)
        half = shown(stretched(slices[len(slices) // 2, None], values), values)
        halves.append(resized(as_channels(half, 3), result.shape[2:]))
    return to_picture(torch.cat(halves, 3)[0].clamp(0, 1))
