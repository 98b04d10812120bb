"""What a recipe is told about the data and the budget, so that the user need not repeat it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from impasto.core.settings import Settings, default

T = TypeVar("T")

ConditionKind = Literal["auto", "none", "class", "text"]


class Grid(Settings):
    """One level of a tokenizer."""

    stride: PositiveInt
    """Pixels from one token to the next."""
    codes: NonNegativeInt
    """0 if its vectors are continuous."""
    width: PositiveInt
    """Of a code's vector."""


class TokenizerSpec(Settings):
    """The frozen tokenizer that a model is built on: all that rebuilds it, except its weights."""

    type: str
    config: dict[str, Any]
    data: "DataSpec"
    levels: tuple[Grid, ...]
    """Finest first."""
    identity: str
    """A hash of its weights."""


class TextSpec(Settings):
    """The vectors that a model knows text by, and where more of them come from."""

    width: PositiveInt
    """Of a sentence's vector."""
    word_width: NonNegativeInt = 0
    """Of a word's vector; 0 if the model reads none."""
    max_words: NonNegativeInt = 0
    encoder: str | None = None
    """A hub name or a folder. None if the vectors came with the data."""
    revision: str | None = None
    probe: tuple[float, ...] = ()
    """Part of the vector of a fixed sentence, which tells this encoder from any other."""
    captions: tuple[str, ...] = ()
    """Some of the data's. Without an encoder, the model holds their vectors."""


MOST_CHANNELS = 64


def white_of(dtype: str) -> int:
    """The value that 1 stands for in Python. Other types stand for themselves."""
    return {"uint8": 255, "uint16": 65_535}.get(dtype, 1)


class Channel(Settings):
    """What a file says about one of its channels."""

    name: str = ""
    lut: Annotated[str, Field(pattern="^([0-9a-f]{1536})?$")] = ""
    """Its colours on a screen, in hexadecimal: 256 reds, then the greens, then the blues."""
    display_range: tuple[float, float] | None = None
    """The values that get the first and the last of those colours."""


class ValueCalibration(Settings):
    """ImageJ's function from stored counts to a quantity, such as optical density."""

    function: int
    coefficients: tuple[float, ...]
    unit: str = ""


class FileForm(Settings):
    """How a file stores its values, so that a result can be stored alike."""

    format: Literal["png", "tiff", "imagej", "ome", "npy"] = "png"
    dtype: Literal["uint8", "uint16", "uint32", "int8", "int16", "int32", "float32"] = "uint8"
    layout: Literal["interleaved", "planar", "pages"] = "interleaved"
    """Where its channels lie: within each pixel, as planes of a page, or on pages of their own."""
    rgb: bool = False
    """They are red, green and blue, and any fourth is alpha."""
    axis_order: str = ""
    """All of its axes, such as CZYX."""
    pixel_size: tuple[PositiveFloat, PositiveFloat] | None = None
    """Down and across."""
    spacing: PositiveFloat | None = None
    """From one slice to the next."""
    unit: str = ""
    """Of X, as `core.units.symbol_of` names it; and of Y and Z, unless they have their own."""
    y_unit: str = ""
    z_unit: str = ""
    origin: tuple[float, float, float] = (0, 0, 0)
    """The pixel (Z, Y, X) at which the coordinates are zero."""
    time_step: PositiveFloat | None = None
    time_unit: str = "s"
    channels: tuple[Channel, ...] = ()
    """One for each, or none."""
    inverted: bool = False
    """A screen shows zero as white."""
    display_mode: str = ""
    """How ImageJ shows the channels: composite, color or grayscale."""
    value_calibration: ValueCalibration | None = None
    plane_labels: tuple[str, ...] = ()
    image_names: tuple[str, ...] = ()
    """Of the images of an OME file, such as the positions of a stage."""


class Values(Settings):
    """The range of each channel of measured pictures, in the units of their files."""

    low: tuple[FiniteFloat, ...]
    high: tuple[FiniteFloat, ...]
    """A thousandth of the training values lie below the one, and as many above the other."""
    least: tuple[FiniteFloat, ...]
    most: tuple[FiniteFloat, ...]
    bounded: bool
    """The values beyond `low` and `high` are compressed, so that `least` and `most` are -1 and 1.
    Otherwise `low` and `high` are, and the scale is linear."""
    file: FileForm
    axes: str | None = None
    """The setting data.axes."""

    @property
    def white(self) -> int:
        return white_of(self.file.dtype)


class Domains(Settings):
    """Two kinds of picture, A and B. In a batch they have one size."""

    channels_b: PositiveInt
    paired: bool
    """Row by row, held-out batches show the same thing twice."""
    in_pairs: bool = False
    """So do those of training."""
    bits: tuple[int, int] = (8, 8)
    """Of A's files, and of B's."""
    swapped: bool = False
    """The data's B is this model's A."""
    margin: NonNegativeInt = 0
    fit: Literal["crop", "stretch"] = "crop"
    """These two are the settings that decided at what scale training saw a picture."""
    joined: bool = False
    """Each file held both pictures, side by side. Older models do not say."""
    aspect: float | None = None
    """The width over the height of A's pictures before any cropping, where that is known."""
    version: int = 1
    """Stored models have this key. Nothing reads it."""
    patches: bool = False
    """Training saw patches of the pictures at their own resolution."""
    shrunk: bool = False
    """Training saw whole pictures at a smaller size, at which `translate` then works."""
    factor: Annotated[int, Field(ge=1, le=16)] = 1
    """How many times B's pictures are larger than A's. Batches have A enlarged to match."""
    input: str | None = None
    """The setting data.input, if A was made from B."""
    values_b: Values | None = None
    alike: bool = False
    """A and B show the same but for noise, fine detail and a gain, so B is a restoration of A."""


MOST_PARTS = 8
Role = Literal["melody", "harmony", "bass", "drums"]
_MidiByte = Annotated[int, Field(ge=0, le=127)]


class Part(Settings):
    """One voice of an arrangement, which has a track of its own."""

    name: str
    role: Role = "harmony"
    program: _MidiByte = 0
    """Its commonest instrument, from 0."""
    pitch: _MidiByte = 60
    """The median of its notes."""
    share: Annotated[float, Field(ge=0, le=1)] = 1.0
    """Of all bars, those in which it plays."""
    is_line: bool = False
    """It all but never strikes two notes at once."""


class RollSpec(Settings):
    """Piano rolls, whose height is time in sixteenths, and whose width is pitch."""

    metre: str
    lowest: NonNegativeInt
    given: tuple[Literal["chords", "rhythm", "texture", "melody"], ...] = ()
    """What the model is conditioned on. With a melody, it draws only the rest."""
    pedal: bool = False
    melody: str = "auto"
    """These two say how MIDI files are read."""
    parts: Annotated[tuple[Part, ...], Field(max_length=MOST_PARTS)] = ()
    """Their rolls lie side by side, any drums last. With none, all notes share one roll."""
    other_metres: Annotated[tuple[str, ...], Field(max_length=47)] = ()


class DataSpec(Settings):
    """The form of the batches: `image` (B, C, H, W) in [-1, 1] and, with classes, `label` (B,)."""

    channels: PositiveInt
    height: PositiveInt
    width: PositiveInt
    classes: tuple[str, ...] = ()
    text: TextSpec | None = None
    """With it, batches have `text`, a `core.text.Text`, and `caption`, a list of strings."""
    tokenizer: TokenizerSpec | None = None
    """With one, batches have `tokens` in place of `image`: a (B, h, w) for each level."""
    domains: Domains | None = None
    """With them, batches have `a` and `b` in place of `image`, and `channels` are those of A."""
    roll: RollSpec | None = None
    """With it, batches have `roll` (B, 2, T, P), `chords` (B, T, 36) and perhaps `melody`. With K
    parts, `roll` is (B, 2, T, K * P)."""
    fit: Literal["crop", "stretch"] = "crop"
    background: Literal["white", "black"] = "white"
    """How files became images, so that inference can read its own alike."""
    values: Values | None = None
    """How measured values became those of the batches. None for ordinary 8-bit pictures."""

    details: dict[str, JsonValue] = default({})
    """What a kind of data from outside this package tells its models, such as a sample rate."""

    @property
    def kind(self) -> str:
        """The name of the kind of data that it describes."""
        if self.domains is not None:
            return "pairs" if self.domains.in_pairs else "domains"
        return "midi" if self.roll else str(self.details.get("kind", "images"))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def shape_of(self, domain: str) -> tuple[int, int, int]:
        """The shape of the pictures in domain "a" or "b"."""
        assert self.domains is not None
        return {"a": self.channels, "b": self.domains.channels_b}[domain], self.height, self.width

    def values_of(self, domain: str) -> Values | None:
        assert self.domains is not None
        return {"a": self.values, "b": self.domains.values_b}[domain]

    @property
    def condition(self) -> ConditionKind:
        return "text" if self.text else "class" if self.classes else "none"

    @property
    def side(self) -> float:
        """The side of a square with as many pixels."""
        return math.sqrt(self.height * self.width)


BRIEF = 5e12
"""The operations of a run of a minute or two on a laptop lie below this. It is sized on its own."""


@dataclass(frozen=True)
class Budget:
    """Roughly how much computing a run will get: measured with `train.minutes`, else nominal."""

    flops: float
    """Floating-point operations over the whole run."""
    device: str
    """cpu, cuda or mps."""
    items: int
    """Training examples."""
    memory: int | None = None
    """Bytes for each process. None if they have no say, as in a run of so many steps."""

    @property
    def usable_flops(self) -> float:
        """The operations to size for: all, unless the memory is too small for what they would buy.

        Networks grow as about the square root of the budget, and those for 1e17 suit 4 GB.
        """
        return min(self.flops, 1e17 * (self.memory / 4e9) ** 2) if self.memory else self.flops

    def pick(self, ladder: Sequence[tuple[float, T]]) -> T:
        """The last rung of (operations needed, choice) that is affordable, or else the first."""
        affordable = [choice for needed, choice in ladder if needed <= self.usable_flops]
        return affordable[-1] if affordable else ladder[0][1]


def halvings(side: float, limit: float) -> int:
    """How often `side` must be halved to be no more than `limit`."""
    return max(0, math.ceil(math.log2(side / limit)))


def grid_sizes(levels: Sequence[Grid], height: int, width: int) -> list[tuple[int, int]]:
    """Rows and columns of tokens on each level. An image is padded to whole coarsest tokens."""
    coarsest = levels[-1].stride
    rows, columns = (-(-side // coarsest) * coarsest for side in (height, width))
    return [(rows // level.stride, columns // level.stride) for level in levels]


def latent_shape(spec: DataSpec) -> tuple[int, int, int]:
    """The shape that a generator works on: the images', or that of a tokenizer's code vectors."""
    if spec.tokenizer is None:
        return spec.shape
    levels = spec.tokenizer.levels
    return sum(level.width for level in levels), *grid_sizes(levels, spec.height, spec.width)[0]
