"""What all evaluators share: choosing among their scores, and saying how each was measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from impasto.core.batch_limits import batch_limit
from impasto.core.batches import Batches, fixed_choice
from impasto.core.errors import UserError, suggestion
from impasto.core.model import Model
from impasto.core.phases import Batch
from impasto.core.values import shown
from impasto.data.held_out import NOTHING_HELD_OUT
from impasto.data.kind import TrainingData
from impasto.evaluation import distributions, fidelity
from impasto.evaluation.features import Backbone, to_bytes
from impasto.evaluation.inception import STANDARD, Inception, Reference
from impasto.evaluation.scores import Scores

DISTANCES = ("frechet_distance", "kernel_distance", "precision", "recall")
_LIKELY_MEANT = {"fid": "frechet_distance", "kid": "kernel_distance"}
_AT_ONCE = 64


Measure = Callable[[Scores], None]


@dataclass
class Evaluator:
    """Scores a model. It keeps what stays the same between two calls, such as real features."""

    higher_is_better: ClassVar[tuple[str, ...]] = ("precision", "recall", "psnr", "ssim")
    """How the names of such scores begin. For all others, lower is better."""
    neither_is_better: ClassVar[tuple[str, ...]] = ()
    need_features: ClassVar[tuple[str, ...]] = DISTANCES

    model: Any
    data: TrainingData
    backbone: Backbone
    samples: int | None = None
    seed: int = 0
    in_training: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """The options of the model's `sample`, or of whatever other method is scored."""
    inception: Inception | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.data.validation is None and self.in_training:
            raise UserError(
                "No data is held out to evaluate on. Add a val/ folder; or train with a "
                "data.holdout above 0, on eight files or more."
            )
        if self.data.validation is None:
            raise UserError(NOTHING_HELD_OUT)
        self.values = self.model.spec.values
        self.model = self.in_scale(self.model)
        self.held_out: Batches = self.data.validation
        self.train: Batches | None = self.data.train or None

    def in_scale(self, model: Any) -> Any:
        """The model as it is scored: by default in the scale of the batches."""
        return model.stretched()

    def as_bytes(self, images: Tensor) -> Tensor:
        return to_bytes(shown(images, self.values))

    @property
    def draws_at_random(self) -> bool:
        return self.model.family.guide.use == "sample"

    def uses_backbone(self, names: Sequence[str]) -> bool:
        return bool(set(self.need_features) & set(names))

    def reference(self) -> Reference:
        """The statistics of the real images, for standard FID."""
        raise NotImplementedError

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        """The scores that each of its measurements gives."""
        raise NotImplementedError

    def usual(self) -> Sequence[str]:
        """The scores to measure if none is named."""
        return self.names()

    def begin(self) -> None:
        """Forget what depends on the weights, which may have changed since the last call."""

    def names(self) -> list[str]:
        return [name for names in self.offers() for name in names]

    def chosen(self, wanted: Sequence[str]) -> list[str]:
        """The scores that a user's list stands for. It may be empty, or hold "all"."""
        known = self.names()
        for name in wanted:
            if name not in (*known, "all"):
                likely = _LIKELY_MEANT.get(name.lower(), name)
                raise UserError(
                    f"There is no score {name!r} for this model and data."
                    f"{suggestion(likely, known)} Choose from {', '.join(known)}."
                )
        usual = () if wanted else self.usual()
        if "all" in wanted:
            usual = known
        usual = [name for name in usual if name not in STANDARD]  # they need a download
        return [name for name in known if name in (*wanted, *usual)]

    def measure(self, wanted: Sequence[str] = ()) -> Scores:
        self.wanted = self.chosen(wanted)
        scores = Scores()
        self.begin()
        with torch.no_grad():
            for offered, measure in self.offers().items():
                if set(offered) & set(self.wanted):
                    measure(scores)
        return scores.only(self.wanted)


def evaluator_class(model: Any) -> type[Evaluator]:
    if not (isinstance(model, Model) and hasattr(model, model.family.guide.use)):
        raise UserError(
            f"There are no scores for a {type(model).__name__}. Make it an impasto.Model with the "
            "method sample(n, *, seed)."
        )
    return model.family.resolve(model.family.evaluator)


def batches_of(data: Batches, most: int | None = None) -> Iterator[Batch]:
    """Batches of at most `most` examples in all: always the same, from all over the data."""
    chosen = fixed_choice(data, most or len(data))
    size = batch_limit(_AT_ONCE)
    for start in range(0, len(chosen), size):
        yield data.batch(chosen[start : start + size])


def unit(images: Tensor) -> Tensor:
    """From a batch's [-1, 1] to [0, 1]."""
    return ((images + 1) / 2).clamp(0, 1)


FIDELITY = {"l1": fidelity.l1, "psnr": fidelity.psnr, "ssim": fidelity.ssim}


def add_means(
    scores: Scores, values: Mapping[str, list[Tensor]], size: Sequence[int] | None
) -> None:
    """Add the mean of each measure, which has one value for each image, read at any `size`."""
    resizing = "read at {}x{}".format(*size) if size else "whole pictures, at their own size"
    for name, parts in values.items():
        each = torch.cat(parts)
        scores.add(name, each.mean(), len(each), resizing=resizing)
    if len(each) < 30:
        scores.warn_of_small_sample(f"{len(each)} in all, so the means are rough.")


def add_distances(scores: Scores, drawn: Tensor, real: Tensor, method: Mapping[str, Any]) -> None:
    """Add the distances between two sets of features."""
    fewest, width = min(len(drawn), len(real)), real.shape[1]
    if fewest < 2:
        raise UserError("A distance needs two or more images on each side. Give more.")
    values = (
        distributions.frechet_distance(drawn, real),
        distributions.kernel_distance(drawn, real),
        distributions.coverage(drawn, real),
        distributions.coverage(real, drawn),
    )
    for name, value in zip(DISTANCES, values, strict=True):
        scores.add(name, value, len(drawn), real_samples=len(real), **method)
    if fewest < max(100, width):
        scores.warn_of_small_sample(
            f"{len(drawn):,} against {len(real):,} images, for {width:,} "
            "features. The Fréchet distance then comes out too high, and precision and recall are "
            "rough. Compare only at the same counts, or go by kernel_distance, which is unbiased."
        )
