"""What a result takes back from its input, where a model cannot carry it: detail and alpha."""

from torch import Tensor, cat
from torch.nn.functional import avg_pool2d, interpolate

from impasto.core.specs import DataSpec
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.io.reading import decoding

# Where a variation is this far from its picture, in shares of white, a third of the detail stays.
_CHANGE = 0.2


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """Images (N, C, H, W), stretched to (height, width)."""
    if images.shape[2:] == size:
        return images
    return interpolate(images, size, mode="bicubic", antialias=True)


def with_detail(drawn: Tensor, small: Tensor, whole: Tensor, share: Tensor) -> Tensor:
    """Enlarge what was `drawn` from `small`, and add a `share` of the detail that `whole` has more.

    `share` is (N or 1, 1, H, W), at any size.
    """
    size = whole.shape[2:]
    detail = whole - resized(small, size)
    return detail.mul_(resized(share, size).clamp(0, 1)).add_(resized(drawn, size))


def likeness(drawn: Tensor, small: Tensor) -> Tensor:
    """(N, 1, H, W): 1 where two images in [0, 1] agree, and towards 0 where they show other things.

    There, the detail of one would be a ghost in the other.
    """
    change = (drawn - small).square().mean(1, keepdim=True)
    nearby = avg_pool2d(change, 3, stride=1, padding=1, count_include_pad=False)
    return (-nearby / _CHANGE**2).exp()


def with_its_alpha(
    picture: Picture | Scan, inputs: Inputs, name: str, spec: DataSpec
) -> Picture | Scan:
    """A 16-bit PNG as a picture again, if it lost its alpha when it was read as values."""
    header, values = picture.header, spec.values
    is_for_pngs = values is not None and values.file.format == "png" and spec.channels in (1, 3)
    if is_for_pngs and header.alpha and header.deep and not header.channels:
        return Picture.read(inputs.source, name)
    return picture


def alpha_beyond(picture: Picture | Scan, spec: DataSpec, *, fitted: bool = False) -> Tensor | None:
    """A picture's alpha (1, 1, H, W), if it has one and a model of this `spec` has none."""
    if (
        isinstance(picture, Scan)
        or spec.channels == 4
        or not decoding.is_transparent(picture.image)
    ):
        return None
    size = (spec.height, spec.width) if fitted else None
    return picture.tensor(channels=4, size=size, fit=spec.fit)[:, 3:].clone()


def with_alpha(images: Tensor, alpha: Tensor | None, background: str) -> Tensor:
    """Lift images off the `background` on which a model saw their input, by that input's alpha."""
    if alpha is None:
        return images
    alpha = resized(alpha, images.shape[2:]).clamp(0, 1)
    behind = 1.0 if background == "white" else 0.0
    colours = behind + (images - behind) / alpha.clamp(min=1 / 255)
    return cat([colours.clamp_(0, 1).expand(-1, 3, -1, -1), alpha], 1)
