"""All that is decided before the first step, once, by the main process."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from impasto.core.batches import DatasetBatches
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, lookup, validate
from impasto.core.specs import Budget, DataSpec, TokenizerSpec
from impasto.core.text import TextSettings
from impasto.data.file_table import FileTable
from impasto.data.images import captions as captioning
from impasto.data.images.captions import RunTexts
from impasto.data.layout import Listing
from impasto.data.midi import kind as songs
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.settings import MidiSettings
from impasto.data.pairs import kind as domains
from impasto.data.pairs.batches import from_pair_dataset
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import files
from impasto.data.pixels.batches import TrainingData, from_cache
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.datasets import captions_of, from_dataset
from impasto.data.pixels.decoding import CHANNEL_NAMES
from impasto.data.pixels.scans import scan
from impasto.data.pixels.settings import DataSettings
from impasto.data.text.captions import Captions
from impasto.engine.checkpoints import Checkpoints
from impasto.runs import finetuning, folder, sizing, tokenizers
from impasto.runs.changes import changed_config
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class
from impasto.storage.atomic import Damaged


@dataclass(frozen=True)
class Job:
    """A `train` or `resume` call, in a form that other processes can be handed."""

    out: Path
    recipe: str | None
    """None for `resume`."""
    given: Tree
    roots: tuple[str, ...]
    dataset: Any
    trust_code: bool


@dataclass(frozen=True)
class Plan:
    """The same in every process."""

    recipe: str
    tree: Tree
    spec: DataSpec
    roots: tuple[str, ...]
    cache: Cache | None
    """None when the data is a PyTorch dataset."""
    texts: RunTexts | None
    items: int
    is_new: bool
    cache_b: Cache | None = None
    """With two domains, `cache` holds A."""
    corpus: Corpus | None = None
    """In place of a cache, for MIDI files."""

    def data_record(self) -> Tree:
        return {
            "spec": self.spec.model_dump(mode="json"),
            "items": self.items,
            "roots": self.roots,
            "cache": self.cache and self.cache.to_json(),
            "cache_b": self.cache_b and self.cache_b.to_json(),
            "captions": self.texts and vars(self.texts),
        }


def plan_new(job: Job, device: torch.device, processes: int) -> Plan:
    assert job.recipe is not None
    first, tokenizer = _before_the_data(job.recipe, job.given, job.trust_code)
    if isinstance(first.shared.data, MidiSettings):
        return _plan_songs(job, first, device, processes)
    if isinstance(first.shared.data, DomainSettings):
        return _plan_domains(job, first, device, processes)
    init, given = first.shared.train.init, job.given
    condition = getattr(first.own, "condition", recipe_class(job.recipe).condition)
    text = getattr(first.own, "text", None)
    listing, captions = _scan(job.roots, job.dataset, condition, text)
    encoder = None
    if captions and text:  # before the images are decoded, since it may well be out of reach
        text = finetuning.text_settings(init, text)
        encoder = captioning.open_encoder(captions, text)

    items = len(listing.files) if listing else len(DatasetBatches(job.dataset))
    budget = sizing.budget_of(first.shared.train, device, items=items, processes=processes)
    spec, cache = _images(
        listing, job.dataset, first.shared.data, budget, "none" if captions else condition
    )
    text_spec, texts = None, None
    if captions and text:
        text_spec, texts = captioning.embed_new(captions, _ids(cache, items), encoder, text)
    reading = first.shared.data.model_dump(include={"fit", "background"})
    spec = spec.model_copy(update={"tokenizer": tokenizer, "text": text_spec, **reading})
    if init is not None:
        read_as = {"text": text.model_dump()} if captions and text else {}
        given = layered(finetuning.settings_of(init, spec), job.given, read_as)
    config = sizing.complete(job.recipe, given, spec, budget, device)
    return Plan(job.recipe, config.tree(), spec, job.roots, cache, texts, items, is_new=True)


def _plan_domains(job: Job, first: RunConfig, device: torch.device, processes: int) -> Plan:
    settings, train = first.shared.data, first.shared.train
    in_pairs = recipe_class(first.recipe).reads == "pairs"
    sides = domains.list_sides(job.roots, settings.layout) if job.roots else None
    items = (
        max(len(sides.a.files), len(sides.b.files)) if sides else len(DatasetBatches(job.dataset))
    )
    budget = sizing.budget_of(train, device, items=items, processes=processes)
    side, a, b = sizing.largest_side(budget), None, None
    if sides:
        spec, (a, b) = domains.prepare(sides, settings, side, in_pairs=in_pairs)
    else:
        spec = from_pair_dataset(job.dataset, settings, side, in_pairs=in_pairs).spec
    spec = spec.model_copy(update=settings.model_dump(include={"fit", "background"}))
    below = finetuning.settings_of(train.init, spec) if train.init else {}
    tree = sizing.complete(first.recipe, layered(below, job.given), spec, budget, device).tree()
    return Plan(first.recipe, tree, spec, job.roots, a, None, items, is_new=True, cache_b=b)


def _plan_songs(job: Job, first: RunConfig, device: torch.device, processes: int) -> Plan:
    settings, train = first.shared.data, first.shared.train
    spec = songs.spec_of(settings, getattr(first.own, "condition", "none"))
    corpus = songs.prepare(job.roots, settings, spec)
    items = len(corpus.train)
    budget = sizing.budget_of(train, device, items=items, processes=processes)
    below = finetuning.settings_of(train.init, spec) if train.init else {}
    tree = sizing.complete(first.recipe, layered(below, job.given), spec, budget, device).tree()
    return Plan(first.recipe, tree, spec, job.roots, None, None, items, is_new=True, corpus=corpus)


def _before_the_data(
    recipe: str, given: Tree, trust_code: bool
) -> tuple[RunConfig, TokenizerSpec | None]:
    """The settings, checked, with all that a `train.init` model and a tokenizer decide."""
    if isinstance(init := lookup(given, "train.init"), str):
        finetuning.check(init, recipe, trust_code=trust_code)
        given = layered(finetuning.settings_of(init), given)
    config = sizing.preliminary(recipe, given)
    if (tokenizer := tokenizers.for_new_run(config, trust_code=trust_code)) is None:
        return config, None
    if config.shared.data.margin:
        raise UserError("data.margin is not possible with a tokenizer. Leave it out.")
    given = layered(given, tokenizers.data_settings(tokenizer, given))
    return sizing.preliminary(recipe, given), tokenizer


def _scan(
    roots: Sequence[str], dataset: Any, condition: str, text: Any
) -> tuple[Listing | None, Captions | None]:
    if not isinstance(text, TextSettings):
        if condition == "text":
            raise UserError("This recipe cannot read captions. Use diffusion, gan or prior.")
        return (captioned_files(roots, "none", None)[0] if roots else None), None
    listing, found = None, None
    if roots:
        listing, found = captioned_files(roots, condition, text.column)
    elif condition in ("auto", "text"):
        found = captions_of(dataset, text.column, required=condition == "text")
    if found is None and (keys := list(text.model_dump(exclude_defaults=True))):
        raise UserError(
            f"text.{keys[0]} does not apply, as this run has no captions. Leave it out."
        )
    return listing, found


def captioned_files(
    roots: Sequence[str], condition: str, column: str | None
) -> tuple[Listing, Captions | None]:
    def find(listing: Listing) -> Captions | None:
        is_futile = condition == "auto" and column is None and not listing.others
        return None if is_futile else captioning.captions_in(listing, condition, column)

    return scan(roots, find, (condition, column) if condition in ("auto", "text") else None)


def _images(
    listing: Listing | None, dataset: Any, settings: DataSettings, budget: Budget, condition: str
) -> tuple[DataSpec, Cache | None]:
    side, cache = sizing.largest_side(budget), None
    if listing:
        sizing.require_classes(FileTable.of(listing.files).classes, condition)
        cache = files.decode(listing, settings, side)
        spec = DataSpec(
            channels=cache.format.channels,
            height=cache.format.height - settings.margin,
            width=cache.format.width - settings.margin,
            classes=() if condition == "none" else cache.files.classes,
        )
        _report_files(cache, condition)
    else:
        known = () if condition == "none" else None
        spec = from_dataset(dataset, settings, side, classes=known).spec
    sizing.require_classes(spec.classes, condition)
    return spec, cache


def _ids(cache: Cache | None, items: int) -> list[str]:
    return cache.files.ids() if cache else list(map(str, range(items)))


def plan_resume(job: Job) -> Plan:
    recipe, tree = folder.read_config(job.out)
    if job.recipe not in (None, recipe):
        raise UserError(f"{job.out} holds a run of {recipe}, not {job.recipe}. Choose a new --out.")
    if not Checkpoints(job.out).steps() and folder.has_progress(job.out):
        raise UserError(
            f"{job.out} has no checkpoints left, so it cannot resume. To train its model further, "
            f"start a new run with train.init={job.out}."
        )
    stored = parse_config(recipe, tree)
    config, changes = changed_config(stored, job.given)
    record = folder.read_data_record(job.out)
    try:
        spec, items = validate(DataSpec, record["spec"]), int(record["items"])
        roots = tuple(map(str, record["roots"]))
        cache = Cache.from_json(record["cache"]) if roots and not spec.roll else None
        cache_b = Cache.from_json(record["cache_b"]) if roots and spec.domains else None
        texts = RunTexts(**record["captions"]) if spec.text else None
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"{job.out / 'data.json'} is damaged. Restore it from a copy.") from error

    names = tree.get("tokenizer"), getattr(config.own, "tokenizer", None)
    tokenizers.check_on_resume(spec.tokenizer, *names, job.trust_code)
    if (text := getattr(config.own, "text", None)) != (before := getattr(stored.own, "text", None)):
        if spec.text is None:
            raise UserError("This run has no captions, so text does not apply. Leave it out.")
        if text and before and (text.encoder, text.revision) != (before.encoder, before.revision):
            spec = spec.model_copy(update={"text": captioning.moved_encoder(spec.text, text)})

    moved, corpus = bool(job.roots) and job.roots != roots, None
    if spec.roll is not None and job.dataset is None:
        roots = job.roots or roots
        corpus = songs.reopen(job.out, roots, config.shared.data, spec, moved=moved)
    elif cache is not None and job.dataset is None:
        roots = job.roots or roots
        if cache_b is not None and isinstance(settings := config.shared.data, DomainSettings):
            cache, cache_b = domains.reopen((cache, cache_b), roots, settings, moved=moved)
        else:
            cache = files.reopen(cache, roots, moved=moved, wish=config.shared.data.cache)
    elif roots:
        raise UserError(f"This run reads {listed(roots)}, not a dataset. Choose a new folder.")
    elif job.dataset is None or len(DatasetBatches(job.dataset)) != items:
        raise UserError(
            f"This run was trained on a PyTorch dataset of {items} items. Pass the same one again: "
            "impasto.resume(run, data=dataset)."
        )
    if changes:
        notice("Changed settings: " + "; ".join(changes) + ".")
    return Plan(
        recipe,
        config.tree(),
        spec,
        roots,
        cache,
        texts,
        items,
        is_new=False,
        cache_b=cache_b,
        corpus=corpus,
    )


def open_data(plan: Plan, config: RunConfig, dataset: Any) -> TrainingData:
    settings, spec = config.shared.data, plan.spec
    if plan.corpus is not None:
        return songs.open_data(plan.corpus, settings, spec)
    if isinstance(settings, DomainSettings):
        caches = tuple(cache for cache in (plan.cache, plan.cache_b) if cache)
        if not all(cache.roots or cache.is_whole() for cache in caches):
            caches = domains.reopen(caches, plan.roots, settings, moved=True)
        in_pairs = recipe_class(plan.recipe).reads == "pairs"
        return domains.open_data(caches, dataset, spec, settings, in_pairs)
    if plan.cache is None:
        data = from_dataset(dataset, settings, spec.height, classes=spec.classes)
        if (data.spec.shape, data.spec.classes) != (spec.shape, spec.classes):
            raise UserError(
                f"This run's classes are {listed(spec.classes)}, but the dataset's are "
                f"{listed(data.spec.classes)}. Pass the run's own dataset, or choose a new folder."
            )
    else:
        cache = plan.cache
        if not (cache.roots or cache.is_whole()):  # another machine has a cache folder of its own
            cache = files.reopen(cache, plan.roots, moved=True, wish=settings.cache)
        notice(files.how_read([cache], settings.cache))
        data = from_cache(cache, cache.files.with_validation(settings.holdout), spec, settings)
    classes = (
        f", in {len(spec.classes)} classes ({listed(spec.classes, 5)})" if spec.classes else ""
    )
    notice(
        f"Data: {len(data.train):,} images to train on, {len(data.validation or ()):,} held out, "
        f"{spec.height}x{spec.width} {CHANNEL_NAMES[spec.channels]}{classes}."
    )
    return data


def with_texts(
    data: TrainingData, recipe: Recipe, plan: Plan, config: RunConfig, dataset: Any
) -> TrainingData:
    if plan.texts is None:
        return data
    text: TextSettings = vars(config.own)["text"]

    def find_again() -> Captions | None:
        return _scan(plan.roots, dataset, "text", text)[1]

    return captioning.attach(
        data, recipe, plan.texts, _ids(plan.cache, plan.items), text, find_again
    )


def _report_files(cache: Cache, condition: str) -> None:
    files.name_skipped(cache.skipped)
    for note in files.notes(cache.files, cache.modes, cache.format, classes=condition != "none"):
        notice(note)
