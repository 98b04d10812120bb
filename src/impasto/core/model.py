"""What a trained model is: a module that can be rebuilt from its settings and its data's form."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from impasto.core.errors import NotFinite, UserError, listed, suggestion
from impasto.core.recipe import Sheet
from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec

Label = str | int | Sequence[str | int] | None
"""A class name, several to take in turn, or None for every class in turn."""


class Model(nn.Module):
    """The part of a recipe that is exported. It is built as `Model(config, spec)`."""

    Config: ClassVar[type[Settings]] = Settings

    def __init__(self, config: Any, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.spec = spec

    def __getattr__(self, name: str) -> Any:
        # What a loaded model offers depends on its family, which no type checker can know.
        return super().__getattr__(name)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def at_once(self, pixels: int) -> int:
        """How many images of so many pixels to work on at a time."""
        return max(1, (2**16 if self.device.type == "cpu" else 2**20) // pixels)

    def label_indices(self, label: Label, n: int) -> Tensor | None:
        """The class of each of `n` samples, (n,); None for a model without classes."""
        classes = self.spec.classes
        if not classes:
            if label is not None:
                raise UserError(
                    f"This model was trained without classes, so it cannot draw {label!r}. "
                    "Leave the label out, or train on one folder per class."
                )
            return None
        if label is None:
            return torch.arange(n) % len(classes)
        names = [str(name) for name in ([label] if isinstance(label, str | int) else label)]
        for name in names or [""]:
            if name not in classes:
                raise UserError(
                    f"This model has no class {name!r}.{suggestion(name, classes)} "
                    f"Its classes are {listed(classes, 30)}."
                )
        return torch.tensor([classes.index(names[row % len(names)]) for row in range(n)])

    def generate(
        self, n: int, label: Label, seed: int, draw: Callable[[Noise, Tensor | None], Tensor]
    ) -> Tensor:
        """`n` images in [0, 1] on the CPU, from `draw(noise, labels)`, which gives [-1, 1].

        It works in batches of bounded size, in eval mode, and refuses output that is not finite.
        """
        if n < 1:
            raise UserError(f"Cannot make {n} samples. Ask for 1 or more.")
        labels = self.label_indices(label, n)
        size = self.at_once(self.spec.height * self.spec.width)
        batches = []
        with torch.no_grad(), evaluating(self):
            for start in range(0, n, size):
                rows = range(start, min(start + size, n))
                noise = Noise(seed, "sample", rows=rows, total=n, device=self.device, portable=True)
                chosen = None if labels is None else labels[start : rows.stop].to(self.device)
                batches.append(draw(noise, chosen).float().cpu())
        images = torch.cat(batches)
        if not images.isfinite().all():
            raise NotFinite(
                "The model gave values that are not finite (NaN), so its weights are unusable. "
                "Use an earlier model, such as RUN/best, or train with a lower learning rate."
            )
        return ((images + 1) / 2).clamp(0, 1).contiguous()

    def sheet(self, **options: Any) -> Sheet:
        """Samples for a preview, from fixed noise: a row for each of the first classes."""
        rows = self.spec.classes[:10]
        columns = max(3, 16 // len(rows)) if rows else 4
        labels = [name for name in rows for _ in range(columns)]
        images = self.sample(len(labels) or 16, label=labels or None, seed=0, **options)
        return Sheet(images, columns, rows)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode for a while; afterwards each submodule is in the mode that it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
