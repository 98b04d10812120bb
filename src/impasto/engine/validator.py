"""Validation and previews, on the averaged model and without a trace in the training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batch_norm import batch_norms
from impasto.core.batches import Batches, Indices, Seeds, fixed_choice
from impasto.core.devices import eagerly
from impasto.core.errors import NotFinite, UserError, is_out_of_memory
from impasto.core.model import evaluating
from impasto.core.nested import to_device
from impasto.core.notices import warn
from impasto.core.recipe import Recipe, Sheet, Step
from impasto.core.seeds import Noise, reseed
from impasto.core.values import shown
from impasto.engine.learner import Learner
from impasto.engine.meter import Meter
from impasto.storage.pictures import save_png
from impasto.storage.sheets import contact_sheet

_PREVIEW_ITEMS = 16
_REFIT_BATCHES = 16


class Validator:
    """Puts the averaged model in place, scores it on held-out data, and draws its previews."""

    def __init__(
        self, learner: Learner, data: Batches, held_out: Batches | None, max_items: int
    ) -> None:
        self.learner, self.data, self.held_out, self.max_items = learner, data, held_out, max_items
        recipe = type(learner.recipe)
        self.validates = held_out is not None and recipe.validate is not Recipe.validate
        self.previews = recipe.preview is not Recipe.preview
        self.histograms: dict[str, NDArray[np.float64]] = {}
        """The means of the latest validation that are vectors."""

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

    def _refit(self) -> None:
        """The running statistics belong to the live weights; measure those of the average."""
        learner = self.learner
        if type(learner.recipe).refit is Recipe.refit:
            return
        norms = [norm for norm in batch_norms(learner.recipe.model) if norm.training]
        momenta = [norm.momentum for norm in norms]
        size = learner.batch_size
        try:
            for norm in norms:
                norm.reset_running_stats()
                norm.momentum = None  # a plain mean over the batches
            for start in range(0, _REFIT_BATCHES * size if norms else 0, size):
                for slot in learner.slots.values():
                    rows = range(start + slot.start, start + slot.stop)
                    batch = self.data.batch(*self.data.order(learner.seed, rows))
                    step = self._step("refit", rows, _REFIT_BATCHES * size)
                    learner.recipe.refit(to_device(batch, learner.device), step)
        finally:
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum

    def _step(self, purpose: str, rows: range, total: int) -> Step:
        """A `Step` whose noise is the same at every validation, so that scores can be compared."""
        learner = self.learner
        reseed(learner.device, learner.seed, purpose, rows.start)
        noise = Noise(learner.seed, purpose, rows=rows, total=total, device=learner.device)
        return Step(learner.step, noise, learner.values)

    def validate(self) -> dict[str, float]:
        """The scores on held-out data. Processes share the batches, and merge their means."""
        assert self.held_out is not None
        learner, means = self.learner, Meter()
        chosen = fixed_choice(self.held_out, self.max_items)
        size, world = learner.micro_batch_size, learner.world

        def own_share(data: Batches) -> None:
            for start in range(0, len(chosen), size)[world.rank :: world.size]:
                rows = range(start, min(start + size, len(chosen)))
                batch = to_device(data.batch(chosen[start : rows.stop]), learner.device)
                scores = learner.recipe.validate(batch, self._step("validate", rows, len(chosen)))
                means.add_arrays(scores, len(rows))

        world.each(partial(own_share, self.held_out))
        overall = means.take_means(world)
        self.histograms = {f"validation/{k}": v for k, v in overall.items() if v.ndim == 1}
        summary = learner.recipe.summarize(overall)
        if (score := learner.recipe.score) not in (None, *summary):
            raise UserError(f"The recipe's score is {score!r}. Return it from `validate`.")
        return dict(summary)

    def preview(self, folder: Path, prefix: str = "") -> dict[str, Path]:
        step = self.learner.step
        try:
            sheets = self.sheets()
        except NotFinite:
            warn(f"no preview at step {step}: the model's output is not finite.")
            return {}
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            warn(f"no preview at step {step}: it does not fit into the device's memory.")
            return {}
        paths = {prefix + name: folder / f"{prefix}{name}-{step:08d}.png" for name in sheets}
        values = getattr(getattr(self.learner.recipe.model, "spec", None), "values", None)
        for sheet, path in zip(sheets.values(), paths.values(), strict=True):
            save_png(contact_sheet(replace(sheet, images=shown(sheet.images, values))), path)
        return paths

    def sheets(self) -> Mapping[str, Sheet]:
        learner, source = self.learner, self.held_out or self.data
        sheets = dict(self._sheets_of(source, fixed_choice(source, _PREVIEW_ITEMS)))
        if learner.recipe.previews_batch:
            latest = range(learner.samples_seen)[-learner.batch_size :][:_PREVIEW_ITEMS]
            more = self._sheets_of(self.data, *self.data.order(learner.seed, latest))
            sheets |= {f"batch-{name}": sheet for name, sheet in more.items()}
        return sheets

    def _sheets_of(
        self, source: Batches, chosen: Indices, seeds: Seeds | None = None
    ) -> Mapping[str, Sheet]:
        batch = to_device(source.batch(chosen, seeds), self.learner.device)
        step = self._step("preview", range(len(chosen)), len(chosen))
        return self.learner.recipe.preview(batch, step)
