"""Scores of models that draw new images."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, one_hot

from impasto.core.batches import Batches
from impasto.core.copies import MOST_COPIES, copying
from impasto.core.measurements import Values
from impasto.core.model_options import options_of
from impasto.core.nested import take_rows
from impasto.core.phases import Batch
from impasto.core.recipe_monitoring import Sheet
from impasto.core.values import shown
from impasto.evaluation.distributions import ridge_predictions
from impasto.evaluation.evaluator import (
    DISTANCES,
    Evaluator,
    Measure,
    add_distances,
    batches_of,
    unit,
)
from impasto.evaluation.features import to_bytes
from impasto.evaluation.inception import STANDARD, Reference
from impasto.evaluation.scores import Scores

_USUAL_SAMPLES = 500
_NEIGHBOURS = 5
_SHOWN = 10
_LEAST_RECALL = 0.05


class Examples(NamedTuple):
    images: Tensor
    """uint8 RGB."""
    conditions: dict[str, Any]
    """Their labels or prompts, as options of the model's `sample`."""


class GeneratorEvaluator(Evaluator):
    higher_is_better = (
        *Evaluator.higher_is_better,
        "class_accuracy",
        "caption_match",
        "inception_score",
    )
    need_features = (*DISTANCES, "class_accuracy", "caption_match")

    def measure(self, wanted: Sequence[str] = ()) -> Scores:
        scores = super().measure(wanted)
        if not (self.train or wanted):
            scores.warnings.append("No training images are at hand, so copies are not looked for.")
        return scores

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        offers: dict[tuple[str, ...], Measure] = {DISTANCES: self._distances}
        if self.inception is not None:
            offers[STANDARD] = self._standard
        if self._is_conditional and not {"label", "prompt"} & self.options.keys():
            offers[(self._match_name,)] = self._match
        if self.train:
            offers[("copies",)] = self._copies
        return offers

    @property
    def _is_conditional(self) -> bool:
        return bool(self.model.asks_for()) and self.model.spec.condition != "none"

    @property
    def _match_name(self) -> str:
        return "class_accuracy" if self.model.spec.classes else "caption_match"

    def begin(self) -> None:
        for name in ("_drawn", "_drawn_features"):
            vars(self).pop(name, None)

    def conditions_of(self, *batches: Batch) -> dict[str, Any]:
        """The labels or the prompts of these batches, as options of the model's `sample`."""
        spec = self.model.spec
        if not self._is_conditional:
            return {}
        if spec.classes:
            labels = torch.cat([batch["label"] for batch in batches])
            return {"label": [spec.classes[label] for label in labels.tolist()]}
        if spec.text and "text" in batches[0] and not spec.text.word_width:
            return {"prompt": torch.cat([batch["text"]["sentence"] for batch in batches])}
        return {"prompt": [caption for batch in batches for caption in batch["caption"]]}

    def _examples(self, data: Batches) -> Examples:
        images, without_images = [], []
        for batch in batches_of(data, self.samples or _USUAL_SAMPLES):
            images.append(self.as_bytes(unit(batch["image"])))
            without_images.append({key: batch[key] for key in batch if key != "image"})
        return Examples(torch.cat(images), self.conditions_of(*without_images))

    @cached_property
    def _real(self) -> Examples:
        return self._examples(self.held_out)

    @cached_property
    def _real_features(self) -> Tensor:
        return self.backbone.cached(self._real.images)

    @cached_property
    def _drawn(self) -> Tensor:
        """Samples, for the classes or captions of the real images in turn."""
        options = {"seed": self.seed, **self._real.conditions, **self.options}
        return drawn_as_bytes(self.model, self.samples, self.values, options)

    @cached_property
    def _drawn_features(self) -> Tensor:
        return self.backbone(self._drawn)

    def _distances(self, scores: Scores) -> None:
        method = self.backbone.method(self._drawn)
        add_distances(scores, self._drawn_features, self._real_features, method)
        spreads = (x.var(0).sum().sqrt() for x in (self._drawn_features, self._real_features))
        scores.warnings += _lack_of_variety(scores.metrics["recall"], *map(float, spreads))

    def reference(self) -> Reference:
        return self._reference

    @cached_property
    def _reference(self) -> Reference:
        assert self.inception is not None
        return self.inception.reference([self._real.images])

    def _standard(self, scores: Scores) -> None:
        assert self.inception is not None
        self.inception.score(scores, [self._drawn], self._reference, self.wanted)

    @cached_property
    def _probe(self) -> tuple[Tensor, Tensor, Tensor]:
        """Features and targets to fit on, and the targets of the real images."""
        known = self._examples(self.train) if self.train else self._real
        requests = (self.model.request(**examples.conditions) for examples in (known, self._real))
        classes = len(self.model.spec.classes)
        fitted, real = (one_hot(r, classes) if classes else r["sentence"] for r in requests)
        return self.backbone.cached(known.images), fitted.double(), real.double()

    def _match(self, scores: Scores) -> None:
        """A linear map, fitted on real images, tells class or sentence from the features."""
        features, fitted, real_targets = self._probe

        def share(queries: Tensor) -> float:
            targets = take_rows(real_targets, range(len(queries)))
            predicted = ridge_predictions(features, fitted, queries)
            if self.model.spec.classes:
                classes = (predicted + fitted.mean(0)).argmax(1)
                return float((classes == targets.argmax(1)).double().mean())
            likeness = predicted @ normalize(targets - fitted.mean(0)).T
            differs = torch.cdist(targets, targets) > 1e-4
            nearer = (likeness.diagonal()[:, None] > likeness) & differs
            return float(nearer.sum() / differs.sum()) if differs.any() else 0.5

        name = self._match_name
        compared = {"of_real_images": share(self._real_features)} if self.train else {}
        method = self.backbone.method(self._drawn)
        scores.add(name, share(self._drawn_features), len(self._drawn), **method, **compared)

    def _copies(self, scores: Scores) -> None:
        """A copy is three times nearer to one training image, or its mirror, than to the fifth.

        That ratio (Yoon et al. 2023) does not mistake a blurred sample, which is near to many.
        """
        assert self.train is not None
        small = _thumbnails(self._drawn)
        distances = torch.empty(len(small), 0)
        rows = torch.empty(len(small), 0, dtype=torch.long)
        for start in range(0, len(self.train), 256):
            indices = np.arange(start, min(start + 256, len(self.train)))
            known = self._training_images(indices)
            apart = (torch.cdist(small, _thumbnails(x)) for x in (known, known.flip(3)))
            distances = torch.cat([distances, torch.minimum(*apart)], 1)
            rows = torch.cat([rows, torch.from_numpy(indices).expand(len(small), -1)], 1)
            distances, order = distances.topk(min(_NEIGHBOURS, distances.shape[1]), largest=False)
            rows = rows.gather(1, order)
        ratios = distances[:, 0] / distances[:, -1].clamp(min=1e-6)
        share = float((ratios < 1 / 3).float().mean())
        resizing = "averaged down to at most 32x32"
        scores.add("copies", share, len(small), real_samples=len(self.train), resizing=resizing)
        if share > MOST_COPIES:
            scores.warnings.append(copying(share).capitalize())

        likeliest = ratios.argsort()[:_SHOWN]
        nearest = self._training_images(rows[likeliest, :3].T.flatten().numpy())
        labels = ["sample", "nearest in training", "second", "third"][: 1 + rows.shape[1]]
        pictures = torch.cat([self._drawn[likeliest], nearest]) / 255
        scores.sheets["neighbours"] = Sheet(pictures, len(likeliest), labels)

    def _training_images(self, rows: Any) -> Tensor:
        assert self.train is not None
        return self.as_bytes(unit(self.train.batch(rows)["image"]))


def drawn_as_bytes(
    model: Any, count: int | None, values: Values | None, options: Mapping[str, Any]
) -> Tensor:
    """Samples of a `stretched` model as uint8 RGB, which takes a quarter of the memory."""
    count = count or _USUAL_SAMPLES
    batches = []

    def keep(images: Tensor) -> None:
        batches.append(to_bytes(shown(images, values)))

    if "on_batch" in options_of("sample", model):
        model.sample(count, on_batch=keep, **options)
    else:
        keep(model.sample(count, **options))
    return torch.cat(batches)


def _lack_of_variety(recall: float, spread: float, real_spread: float) -> list[str]:
    """Recall is also near 0 for varied samples that share a flaw. The spread tells them apart."""
    if recall >= _LEAST_RECALL:
        return []
    if spread < 0.5 * real_spread:
        return [
            f"Mode collapse: the samples differ from each other {spread / real_spread:.0%} as much "
            f"as the real images do, and recall is {recall:.2f}. Train for longer, or use less "
            "guidance or truncation."
        ]
    return [
        f"Recall is {recall:.2f}: hardly any real image has a sample like it. The samples vary, "
        "but share a look that the data does not have. Train for longer."
    ]


def _thumbnails(images: Tensor) -> Tensor:
    size = min(32, images.shape[2]), min(32, images.shape[3])
    return adaptive_avg_pool2d(images.float(), size).flatten(1) / 255
