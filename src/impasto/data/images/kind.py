"""Single images as a run's data, with their classes or captions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from impasto.core.batches import DatasetBatches
from impasto.core.errors import UserError, listed
from impasto.core.measurements import Values
from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.data.file_table import FileTable
from impasto.data.images import captions, cuts
from impasto.data.images.captions import RunTexts
from impasto.data.images.check import WITHOUT_CLASSES, check_images
from impasto.data.images.held_out import held_out_images
from impasto.data.images.scans import find_again
from impasto.data.kind import DataRequest, Findings, StoredData, TrainingData
from impasto.data.layout.settings import LAYOUT_KEYS
from impasto.data.listing import Listing
from impasto.data.pixels import files, findings, measuring
from impasto.data.pixels.batches import CachedImages, from_cache
from impasto.data.pixels.cache import Cache, announce_uncached
from impasto.data.pixels.datasets import from_dataset, notes_on
from impasto.data.pixels.kind import (
    Pictures,
    is_shrunk,
    largest_side,
    reading_like,
    stored_caches,
    with_reading,
)
from impasto.data.pixels.settings import ImageSettings
from impasto.data.text.embeddings import Captioned
from impasto.storage.atomic import Damaged


@dataclass
class Images(Pictures):
    Settings = ImageSettings
    automatic = (*Pictures.automatic, "patch")
    other_examples = (DataSpec(channels=3, height=256, width=256),)

    cache: Cache | None = None
    texts: RunTexts | None = None

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        listing, data_captions = captions.scan_request(request)
        if data_captions is None or request.text is None:
            return cls._read(listing, request, request.condition)
        if cuts.chosen_patch(request.settings):
            raise UserError(
                "A caption describes a whole picture, and not its patches. Set condition=none; or "
                "data.patch=none, here and for any tokenizer."
            )
        # The encoder comes before the images are decoded, since it may well be out of reach.
        text = captions.inherited(request.text, request.init.text if request.init else None)
        encoder = captions.open_encoder(data_captions, text)
        whole = request.settings.model_copy(update={"patch": "none"})
        data = cls._read(listing, replace(request, settings=whole), "none")
        text_spec, data.texts = captions.embed_new(data_captions, data._ids(), encoder, text)
        data.spec = data.spec.model_copy(update={"text": text_spec})
        data.chosen = {"text": text.model_dump()}
        return data

    @classmethod
    def _read(cls, listing: Listing | None, request: DataRequest, condition: str) -> Self:
        if listing is None:
            items = len(DatasetBatches(request.dataset))
        else:
            items = FileTable.of(listing.files).count_without_test
        side = largest_side(request.budget(items), request)
        settings = request.settings
        like = None
        if request.frozen:
            like = request.frozen.values
            settings = reading_like(settings, like)
        has_classes = condition != "none"

        if listing is None:
            keys = list(settings.model_dump(include=LAYOUT_KEYS, exclude_defaults=True))
            if keys:
                raise UserError(
                    f"data.{keys[0]} is for files, and this is a dataset. Leave it out."
                )
            data = _from_dataset(request, settings, side, None if has_classes else (), like)
            spec = measuring.with_soft_alpha(data.spec, data.train)
            _require_classes(spec.classes, condition)
            notes = notes_on(request.dataset, settings, spec, is_resized=not spec.patches)
            notes += measuring.notes_on(spec.values)
            return cls(with_reading(spec, settings), items, notes=notes)

        if listing.label_faults and has_classes:
            raise UserError(f"{listing.label_faults[0]} {WITHOUT_CLASSES}")
        _require_classes(FileTable.of(listing.files).classes, condition)
        patch = cuts.choose_patch(listing, settings, side)
        cache = files.decode(listing, settings, side, like=like, patch=patch)
        _require_classes(cache.files.classes, condition)  # a whole class may be unreadable
        notes = [*listing.notes, *cache.notes, *findings.conversions(cache.modes, cache.format)]
        if patch:
            notes.append(cuts.note_on(patch, settings))
        classes: tuple[str, ...] = ()
        if has_classes:
            classes = cache.files.classes
            notes += findings.class_notes(cache.files)
        trained_on = np.flatnonzero(cache.files.with_validation(settings.holdout) == "train")
        values = like or measuring.values_of(cache, trained_on, settings)
        notes += measuring.notes_on(values)
        spec = cache.format.spec(settings, classes=classes, values=values, patches=bool(patch))
        pictures = TrainingData(spec, CachedImages(cache, trained_on, None, settings))
        examples = cuts.as_examples(pictures, settings).train
        spec = measuring.with_soft_alpha(spec, examples)
        items = len(examples) if patch else items
        return cls(with_reading(spec, settings), items, cache, skipped=cache.skipped, notes=notes)

    def is_held_back(self) -> bool:
        return not self.spec.patches and is_shrunk(self.cache, self.spec)

    def _ids(self) -> list[str]:
        return self.cache.files.ids() if self.cache else list(map(str, range(self.items)))

    def record(self) -> Tree:
        return {
            "cache": self.cache.to_json() if self.cache else None,
            "captions": vars(self.texts) if self.texts else None,
        }

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        data = cls(stored.spec, stored.items)
        if request.text is not None:
            before = type(request.text)(**stored.settings.get("text", {}))
            data.spec = captions.with_encoder_found(data.spec, request.text, before)
        try:
            data.texts = RunTexts(**stored.record["captions"]) if data.spec.text else None
        except (KeyError, TypeError) as error:
            path = stored.run / "data.json"
            raise Damaged.file(path) from error
        caches = stored_caches(request, stored, "cache")
        if caches:
            moved = request.roots != stored.roots
            data.cache = files.reopen(
                caches[0], request.roots, moved=moved, wish=request.settings.cache, find=find_again
            )
        return data

    def open(self, request: DataRequest) -> TrainingData:
        spec = self.spec
        data = self._images(request)
        form = self.describe(spec)["images"].replace(",", "")
        if spec.classes:
            form += f", in {len(spec.classes)} classes ({listed(spec.classes, 5)})"
        notice(
            f"Data: {len(data.train):,} images to train on, {len(data.validation or ()):,} held "
            f"out, {form}."
        )
        if self.texts is None or spec.text is None or request.text is None:
            return data
        embeddings = captions.embeddings_of(spec.text, self.texts, request)
        ids = self._ids()
        blends = request.text.interpolation

        def captioned(images: Any) -> Captioned:
            image_ids = [ids[row] for row in images.rows]
            return Captioned(images, image_ids, embeddings, interpolation=blends)

        held_out = data.validation and captioned(data.validation)
        return TrainingData(spec, captioned(data.train), held_out)

    def _images(self, request: DataRequest) -> TrainingData:
        cache = self.cache
        spec = self.spec
        settings = request.settings
        if cache is None:
            reading = reading_like(settings, spec.values)
            data = _from_dataset(request, reading, spec.height, spec.classes, spec.values)
            if (data.spec.shape, data.spec.classes) != (spec.shape, spec.classes):
                raise UserError(
                    f"This run's classes are {listed(spec.classes)}, but the dataset's are "
                    f"{listed(data.spec.classes)}. Pass the run's own dataset, or choose a new "
                    "folder."
                )
            return data
        cache = files.on_this_machine(cache, request.roots, settings.cache, find_again)
        announce_uncached([cache], settings.cache)
        splits = cache.files.with_validation(settings.holdout)
        return cuts.as_examples(from_cache(cache, splits, spec, settings), settings)

    def start(self, recipe: Recipe, data: TrainingData) -> None:
        if self.texts is not None:
            captions.start_conditioners(recipe, data.train)

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: DataSpec, stored: StoredData | None
    ) -> TrainingData:
        return held_out_images(request, spec, stored)

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        column = options.pop("column", None)
        return check_images(roots, validate(ImageSettings, data | options), column)

    @classmethod
    def settings_of(cls, spec: DataSpec) -> Tree:
        data = super().settings_of(spec)["data"]
        data["patch"] = data.pop("size") if spec.patches else "none"
        return {"data": data}

    @classmethod
    def describe(cls, spec: DataSpec) -> dict[str, str]:
        form = super().describe(spec)["images"]
        return {"images": f"patches of {form}" if spec.patches else form}


def _from_dataset(
    request: DataRequest,
    settings: ImageSettings,
    side: int,
    classes: tuple[str, ...] | None,
    like: Values | None,
) -> TrainingData:
    """The examples of a PyTorch dataset. It gives patches only on request."""
    patch = cuts.chosen_patch(settings)
    if patch is None:
        return from_dataset(request.dataset, settings, side, classes=classes, like=like)
    settings = settings.model_copy(update={"size": patch})
    data = from_dataset(request.dataset, settings, side, classes=classes, like=like, native=True)
    if data.spec.classes:
        raise UserError(
            "Patches of a PyTorch dataset have no classes. Set condition=none, or data.patch=none."
        )
    data.spec = data.spec.model_copy(update={"patches": True})
    return cuts.as_examples(data, settings)


def _require_classes(classes: tuple[str, ...], condition: str) -> None:
    if condition == "class" and not classes:
        raise UserError(
            "condition=class, but the data has no classes. Put every image in a folder named "
            "after its class (two or more), or set condition=none."
        )
