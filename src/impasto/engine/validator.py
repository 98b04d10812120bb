"""Validation and previews, on the averaged model and without a trace in the training."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batch_limits import NoRoom, Shrinking, batch_limit
from impasto.core.batch_norm import batch_norms
from impasto.core.batches import Batches, Indices, Seeds, fixed_choice
from impasto.core.devices import eagerly
from impasto.core.errors import NotFinite, UserError
from impasto.core.model import evaluating
from impasto.core.nested import to_device
from impasto.core.phases import Batch, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Sheet
from impasto.core.seeds import Noise, reseed
from impasto.core.values import shown
from impasto.engine import footprint
from impasto.engine.learner import Learner
from impasto.engine.meter import Meter
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet

T = TypeVar("T")

_PREVIEW_ITEMS = 16
_REFIT_BATCHES = 16
_MOST_GROWTH = 256
"""How many times as large as its input a network's largest tensor is taken to be, at the most."""


class Validator:
    """Puts the averaged model in place, scores it on held-out data, and draws its previews."""

    def __init__(
        self, learner: Learner, data: Batches, held_out: Batches | None, max_items: int
    ) -> None:
        self.learner = learner
        self.data = data
        self.held_out = held_out
        self.max_items = max_items
        recipe = type(learner.recipe)
        self.validates = held_out is not None and recipe.validate is not Recipe.validate
        self.previews = recipe.preview is not Recipe.preview
        self.histograms: dict[str, NDArray[np.float64]] = {}
        """The means of the latest validation that are vectors."""
        self.omitted: dict[str, str] = {}
        """For each kind of work that could not be done when it was last due: why, and a remedy."""
        self._shrinking: dict[str, Shrinking] = defaultdict(Shrinking)
        self._bytes_per_example: dict[str, int] = {}
        self._most_bytes = min(learner.world.gather(footprint.most_bytes(learner.device)))

    @contextmanager
    def exported(self, *, on_device: bool = True) -> Iterator[None]:
        """The recipe as users will get it: averaged, refitted, in eval mode and in float32.

        Every process must enter. Afterwards training finds all as it left it.
        """
        learner = self.learner
        on_device = on_device or bool(batch_norms(learner.recipe.model))
        with torch.no_grad(), eagerly(), learner.averaged(on_device=on_device):
            if any(group.ema for group in learner.groups.values()):
                learner.recipe.after_averaging()
                self._refit()
            with evaluating(learner.recipe):
                yield

    def preview_live(self, folder: Path) -> dict[str, Path]:
        """Preview the weights in training, if the recipe asks and they are not the export."""
        learner = self.learner
        if learner.recipe.previews_live and any(group.ema for group in learner.groups.values()):
            with torch.no_grad(), eagerly(), learner.layout.gathered(), evaluating(learner.recipe):
                return learner.world.on_main(lambda: self.preview(folder, prefix="live-"))
        return {}

    def in_memory(self, purpose: str, work: Callable[[], T]) -> T:
        """Call `work`, in smaller batches if it does not fit. Raises `NoRoom` if none does."""
        try:
            return self._shrinking[purpose].run(work)
        except NoRoom as error:
            if not self.learner.gives_up_graphs(error):
                raise
        del self._shrinking[purpose]
        return self._shrinking[purpose].run(work)

    def _at_once(self, usual: int, data: Batches, hook: str = "validate", fewest: int = 1) -> int:
        """How many whole examples, up to `usual`, the recipe's method `hook` may take at once.

        Unless they are small, the first call measures that method on the `fewest` it can take.
        """
        learner = self.learner
        most = self._most_bytes
        if hook not in self._bytes_per_example:
            chosen = fixed_choice(data, fewest)
            batch = to_device(data.batch(chosen), learner.device)
            largest = footprint.largest_tensor(batch)
            may_be_too_large = usual * largest * _MOST_GROWTH > most * len(chosen)
            if may_be_too_large and usual > fewest:
                step = self._step(hook, range(len(chosen)), len(chosen))
                measured = partial(getattr(learner.recipe, hook), batch, step)
                self._bytes_per_example[hook] = footprint.largest_output(measured) // len(chosen)
        fitting = most // max(1, self._bytes_per_example.get(hook, 1))
        return min(usual, max(fewest, batch_limit(min(usual, fitting))))

    def _refit(self) -> None:
        """Measure batch norm's statistics anew, for the averaged weights."""
        learner = self.learner
        norms = [norm for norm in batch_norms(learner.recipe.model) if norm.training]
        if type(learner.recipe).refit is Recipe.refit or not norms:
            return
        momenta = [norm.momentum for norm in norms]
        total = _REFIT_BATCHES * learner.batch_size

        def measure() -> None:
            size = self._at_once(learner.micro_batch_size, self.data, "refit", fewest=2)
            for norm in norms:
                norm.reset_running_stats()
                norm.momentum = None  # a plain mean over the batches
            for start in range(0, total, learner.batch_size):
                for slot in learner.slots.values():
                    rows = range(start + slot.start, start + slot.stop)
                    if size < learner.micro_batch_size:
                        rows = rows[:size]
                    batch = self._batch(self.data, *self.data.order(learner.seed, rows))
                    learner.recipe.refit(batch, self._step("refit", rows, total))

        try:
            if learner.in_lockstep:  # the others would wait inside a pass that is not repeated
                measure()
            else:
                self.in_memory("refit", measure)
        finally:
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum

    def _batch(self, data: Batches, chosen: Indices, seeds: Seeds | None = None) -> Batch:
        return to_device(data.batch(chosen, seeds), self.learner.device)

    def _step(self, purpose: str, rows: range, total: int) -> Step:
        """A `Step` whose noise is the same at every validation, so that scores can be compared."""
        learner = self.learner
        reseed(learner.device, learner.seed, purpose, rows.start)
        noise = Noise(learner.seed, purpose, rows=rows, total=total, device=learner.device)
        return Step(learner.step, noise, learner.values)

    def validate(self) -> dict[str, float]:
        """The scores on held-out data. Processes share the batches, and merge their means."""
        learner = self.learner
        world = self.learner.world

        def measure() -> Meter | None:
            try:
                return self.in_memory("validation", self._validate_share)
            except NoRoom:
                return None

        means = world.each(measure)
        (any_failed,) = world.largest(means is None)
        if any_failed or means is None:
            self.omitted["validation"] = no_room("validation")
            return {}
        self.omitted.pop("validation", None)
        overall = means.take_means(world)
        self.histograms = {f"validation/{k}": v for k, v in overall.items() if v.ndim == 1}
        summary = learner.recipe.summarize(overall)
        score = learner.recipe.score
        if score is not None and score not in summary:
            raise UserError(f"The recipe's score is {score!r}. Return it from `validate`.")
        return dict(summary)

    def _validate_share(self) -> Meter:
        """The means over this process's share of the held-out examples."""
        assert self.held_out is not None
        learner = self.learner
        world = self.learner.world
        means = Meter()
        chosen = fixed_choice(self.held_out, self.max_items)
        share = learner.micro_batch_size
        size = self._at_once(learner.micro_batch_size, self.held_out)
        for first in range(0, len(chosen), share)[world.rank :: world.size]:
            stop = min(first + share, len(chosen))
            for start in range(first, stop, size):
                rows = range(start, min(start + size, stop))
                batch = self._batch(self.held_out, chosen[rows.start : rows.stop])
                scores = learner.recipe.validate(batch, self._step("validate", rows, len(chosen)))
                means.add_arrays(scores, len(rows))
        return means

    def preview(self, folder: Path, prefix: str = "") -> dict[str, Path]:
        step = self.learner.step
        purpose = f"{prefix}preview"
        try:
            sheets = self.in_memory("preview", self.sheets)
        except NotFinite:
            self.omitted[purpose] = (
                "there is no preview, as the model's output is not finite. Lower the learning "
                "rate, or set train.precision=fp32."
            )
            return {}
        except NoRoom:
            self.omitted[purpose] = no_room("preview")
            return {}
        self.omitted.pop(purpose, None)
        paths = {prefix + name: folder / f"{prefix}{name}-{step:08d}.png" for name in sheets}
        values = getattr(getattr(self.learner.recipe.model, "spec", None), "values", None)
        for sheet, path in zip(sheets.values(), paths.values(), strict=True):
            save_png(contact_sheet(replace(sheet, images=shown(sheet.images, values))), path)
        return paths

    def sheets(self) -> Mapping[str, Sheet]:
        learner = self.learner
        source = self.held_out or self.data
        if type(learner.recipe).validate is Recipe.validate:
            count = batch_limit(_PREVIEW_ITEMS)
        else:  # an example takes about as much memory in a preview, which is slower to try
            count = self._at_once(_PREVIEW_ITEMS, source)
        sheets = dict(self._sheets_of(source, fixed_choice(source, count)))
        if learner.recipe.previews_batch:
            latest = range(learner.samples_seen)[-learner.batch_size :][:count]
            more = self._sheets_of(self.data, *self.data.order(learner.seed, latest))
            sheets |= {f"batch-{name}": sheet for name, sheet in more.items()}
        return sheets

    def _sheets_of(
        self, source: Batches, chosen: Indices, seeds: Seeds | None = None
    ) -> Mapping[str, Sheet]:
        batch = self._batch(source, chosen, seeds)
        step = self._step("preview", range(len(chosen)), len(chosen))
        return self.learner.recipe.preview(batch, step)


def no_room(section: str) -> str:
    """The warning for work that does not fit, named by its section of the settings."""
    return (
        f"there is no {section}, as even one example does not fit into the device's memory. "
        f"Use a device with more, or set {section}.every=null."
    )
