"""What a trained model is: a module that can be rebuilt from its settings and its data's form."""

import copy
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from impasto.core.batch_limits import batch_limit
from impasto.core.errors import NotFinite, UserError, listed, suggestion
from impasto.core.model_options import options_of
from impasto.core.nested import take_rows, to_device
from impasto.core.notebooks import displayed
from impasto.core.phases import Batch
from impasto.core.plugin import Family
from impasto.core.recipe_monitoring import Sheet
from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec
from impasto.core.text import EXAMPLES, Prompt, Prompts, Text
from impasto.core.values import restored, shown, stretched, unstretched, with_crisp_alpha

Label = str | int | Sequence[str | int] | None
"""A class name, several to take in turn, or None for every class in turn."""
Conditioning = Tensor | Text | None
"""What a conditioner reads: labels (B,), a text, or nothing."""
_Picture = Tensor | np.ndarray[Any, Any] | Image.Image | str | os.PathLike[str]
Pictures = _Picture | Sequence[_Picture]
"""A tensor (N, C, H, W) in [0, 1]; or Pillow images, NumPy arrays (H, W, C), files or a folder."""

OnBatch = Callable[[Tensor], None] | None
"""Takes each batch of samples as it is made. The method then keeps none, and returns none."""
MOST_SAMPLES = 1_000_000
_LAST_FIRST = 100 * MOST_SAMPLES

T = TypeVar("T")


class Model(nn.Module):
    """The part of a recipe that is exported. It is built as `Model(config, spec)`."""

    Config: ClassVar[type[Settings]] = Settings
    family: ClassVar[Family] = Family()
    """What the commands can do with it."""
    holds_all_weights: ClassVar[bool] = True
    """False if its `Config` names a pretrained `base`, which is loaded from elsewhere."""

    def __init__(self, config: Any, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.spec = spec
        self.prompts = Prompts(spec.text) if spec.text else None

    def __getattr__(self, name: str) -> Any:
        # What a loaded model offers depends on its family, which no type checker can know.
        return super().__getattr__(name)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def asks_for(self) -> Literal["label", "prompt"] | None:
        """Say whether `sample` takes a label or a prompt. A model may ignore its data's classes."""
        options = options_of("sample", self)
        if self.prompts:
            return "prompt" if "prompt" in options else None
        return "label" if self.spec.classes and "label" in options else None

    def at_once(self, pixels: int) -> int:
        """Choose the batch size for inference on images of so many pixels."""
        return batch_limit((2**16 if self.device.type == "cpu" else 2**20) // pixels)

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which it varies a picture of this size."""
        return self.spec.height, self.spec.width

    def pictures(
        self, images: Pictures, channels: int | None = None, *, fitted: bool = False
    ) -> Tensor:
        """A caller's pictures as (N, C, H, W) in [0, 1]; if `fitted`, at the size of training.

        Measured values are stretched to that range, which is how the networks know them.
        """
        read = self.family.resolve("impasto.data.pixels.arguments:as_batch")  # above the contracts
        spec, values = self.spec, self.spec.values
        return stretched(
            read(images, spec, channels or spec.channels, values, fitted=fitted), values
        )

    def stretched(self) -> Self:
        """A view of this model whose pictures, in and out, fill [0, 1] in any case."""
        if self.spec.values is None:
            return self
        view = copy.copy(self)
        view.spec = self.spec.model_copy(update={"values": None})
        return view

    def shareable(self, *, with_data: bool) -> Self:
        """A view of this model to export. Only `with_data` has it captions, or vectors of them."""
        view = copy.copy(self)
        view._modules = dict(self._modules)
        if self.spec.text is not None and not with_data:
            text = self.spec.text.model_copy(update={"captions": ()})
            view.spec = self.spec.model_copy(update={"text": text})
            view.prompts = Prompts(text)
        return view

    def blank_request(self) -> Conditioning:
        """The conditioner's input for a guidance of 0, at which it is not read.

        Unlike `request()`, it serves a model that was exported without its captions.
        """
        text = self.spec.text
        if text is None or text.captions:
            return self.request()
        blank: Text = {"sentence": torch.zeros(1, text.width)}
        if text.word_width:
            blank["words"] = torch.zeros(1, 1, text.word_width)
            blank["mask"] = torch.ones(1, 1, dtype=torch.bool)
        return blank

    def request(self, label: Label = None, prompt: Prompt = None) -> Conditioning:
        """Turn labels or prompts into the conditioner's input, with one row for each."""
        classes = self.spec.classes
        if prompt is not None and self.prompts is None:
            way_out = "Use a label" if classes else "Leave it out"
            raise UserError(
                f"This model was trained without captions, so it takes no prompt. {way_out}."
            )
        if label is not None and not classes:
            way_out = "Use a prompt" if self.prompts else "Leave the label out"
            raise UserError(
                f"This model was trained without classes, so it cannot draw {label!r}. "
                f"{way_out}, or train on one folder per class."
            )
        if not classes:
            return None if self.prompts is None else self.prompts(prompt)
        if label is None:
            return torch.arange(len(classes))
        names = [str(name) for name in ([label] if isinstance(label, str | int) else label)]
        # macOS stores a folder's accents apart from their letters, and keyboards do not.
        spelled = {unicodedata.normalize("NFC", name): name for name in classes}
        names = [
            name if name in classes else spelled.get(unicodedata.normalize("NFC", name), name)
            for name in names
        ]
        for name in names or [""]:
            if name not in classes:
                raise UserError(
                    f"This model has no class {name!r}.{suggestion(name, classes)} "
                    f"Its classes are {listed(classes, 30)}."
                )
        return torch.tensor([classes.index(name) for name in names])

    def generate(
        self,
        n: int,
        conditioning: T,
        seed: int,
        draw: Callable[[Noise, T], Tensor],
        on_batch: OnBatch = None,
        *,
        first: int = 0,
    ) -> Tensor:
        """`n` images in [0, 1] on the CPU, from those in [-1, 1] of `draw(noise, conditioning)`.

        The rows of each tensor in `conditioning` are taken in turn. It works in batches of bounded
        size, in eval mode, and refuses output that is not finite. The images are those from number
        `first` on of the seed's endless series.
        """
        require_count(n, first)
        size, stop = self.at_once(self.spec.height * self.spec.width), first + n
        batches = [torch.empty(0)]
        take = on_batch or batches.append
        with torch.no_grad(), evaluating(self):
            for start in range(first, stop, size):
                rows, place = range(start, min(start + size, stop)), self.device
                noise = Noise(seed, "sample", rows=rows, total=stop, device=place, portable=True)
                chosen = to_device(take_rows(conditioning, rows), self.device)
                images = draw(noise, chosen).float().cpu()
                if not images.isfinite().all():
                    raise NotFinite()
                images = with_crisp_alpha(restored(images, None), self.spec.soft_alpha)
                take(unstretched(images, self.spec.values).contiguous())
        return displayed(torch.cat(batches), self._as_png)

    def showcase(self, **options: Any) -> Sheet:
        """Draw a sheet of new samples, as a screen shows them. `options` go to `sample`."""
        count, columns = (24, 8) if self.spec.side <= 128 else (4, 4)
        return Sheet(shown(self.stretched().sample(count, **options), self.spec.values), columns)

    def _as_png(self, samples: Tensor) -> bytes:
        sheet_png = self.family.resolve("impasto.io.writing.displays:sheet_png")
        return sheet_png(samples, self.spec.values)

    def sheet(self, batch: Batch, draw: Callable[[Noise, Conditioning], Tensor]) -> Sheet:
        """A preview from fixed noise: a row for each of the first classes, or of the captions."""
        conditioning: Conditioning = None
        if self.spec.text:
            names = list(dict.fromkeys(batch["caption"]))[:EXAMPLES]
            conditioning = take_rows(
                batch["text"], [batch["caption"].index(name) for name in names]
            )
        elif names := list(self.spec.classes[:10]):
            conditioning = self.request(names)
        columns = max(3, 16 // len(names)) if names else 4
        conditioning = take_rows(
            conditioning, [row for row in range(len(names)) for _ in range(columns)]
        )
        return Sheet(
            self.stretched().generate(len(names) * columns or 16, conditioning, 0, draw),
            columns,
            names,
        )


def require_count(n: int, first: int = 0) -> None:
    if not 0 <= first <= _LAST_FIRST:
        raise UserError(f"There is no sample {first:,}. Give a first from 0 to {_LAST_FIRST:,}.")
    if not 1 <= n <= MOST_SAMPLES:
        raise UserError(
            f"Cannot make {n:,} samples. Ask for 1 or more, and at most {MOST_SAMPLES:,} at a time."
        )


def require_images(images: Tensor, channels: int, *, any_range: bool = False) -> None:
    """Refuse anything but a batch of floats in [0, 1]."""
    is_batch = isinstance(images, Tensor) and images.ndim == 4 and images.numel()
    if not is_batch or images.shape[1] != channels:
        found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
        raise UserError(f"Give images as a tensor (N, {channels}, H, W), not {found}.")
    if any_range:
        if not images.isfinite().all():
            raise UserError("The images hold NaN or infinity. Replace those with numbers.")
    elif not (images.is_floating_point() and images.min() >= 0 and images.max() <= 1):
        raise UserError("Give images as floats in [0, 1]. These have other values.")


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch to eval mode, and afterwards give each submodule back the mode that it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
