"""Captions for `condition=text`: finding them, and embedding them as the vectors to train on."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from impasto.core.batches import data_order
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.core.progress import with_progress
from impasto.core.recipe import Recipe
from impasto.core.specs import TextSpec
from impasto.core.text import DEFAULT_ENCODER, EXAMPLES, TextSettings
from impasto.data.kind import DataRequest
from impasto.data.layout import Listing, Skipped
from impasto.data.pixels.datasets import captions_of
from impasto.data.pixels.scans import scan
from impasto.data.text.caption_files import find_captions
from impasto.data.text.captions import Captions, Texts
from impasto.data.text.embeddings import Captioned, Embedded, Embeddings
from impasto.nn.conditioners.text import TextConditioner
from impasto.nn.text_encoder import TextEncoder

_MOST_VECTORS_IN_A_MODEL = 4096
_CAPTIONS_TO_START_FROM = 2048
_AT_ONCE = 256


@dataclass(frozen=True)
class RunTexts:
    """The captions that a run began with. It stores them, so that editing them spoils nothing."""

    texts: Texts
    origin: str
    """A hash of what makes their vectors."""


class FewCaptions(UserError):
    """Too few images have one to tell whether captions are meant."""


def captions_in(listing: Listing, condition: str, column: str | None) -> Captions | None:
    """The captions, if they are to be used. Images without one then join `listing.skipped`."""
    found = find_captions(listing, column) if condition in ("auto", "text") else None
    if found is None:
        if condition == "text":
            raise UserError(
                "condition=text, but the data has no captions. Add a metadata.jsonl or "
                "metadata.csv with the columns file_name and text, or a .txt beside each image."
            )
        return None
    training = [file for file in listing.files if file.split == "train"]
    bare = [file.name for file in training if file.id not in found]
    if len(bare) == len(training) or (condition == "auto" and len(bare) > len(training) / 2):
        lost = f" ({': '.join(found.skipped[0])})" if found.skipped else ""
        on_the_rest = (
            "condition=text to train on the rest, or " if len(bare) < len(training) else ""
        )
        raise FewCaptions(
            f"There are captions in {listed(found.found_in, 3)}, but {len(bare):,} of "
            f"{len(training):,} training images have none: {listed(bare, 3)}{lost}. Add theirs; or "
            f"set {on_the_rest}condition=class or none to do without."
        )
    without = (file for file in listing.files if file.id not in found)
    listing.skipped += [Skipped(listing.path(file), "has no caption") for file in without]
    listing.skipped += dict.fromkeys(found.skipped)
    listing.files = [file for file in listing.files if file.id in found]
    return found


def scan_files(
    roots: Sequence[str], condition: str, column: str | None
) -> tuple[Listing, Captions | None]:
    """List the images, with their captions if `condition` asks for them."""

    def find(listing: Listing) -> Captions | None:
        is_futile = condition == "auto" and column is None and not listing.others
        return None if is_futile else captions_in(listing, condition, column)

    return scan(roots, find, (condition, column) if condition in ("auto", "text") else None)


def scan_request(request: DataRequest) -> tuple[Listing | None, Captions | None]:
    """The same for a run, which may read a PyTorch dataset, or take no captions."""
    condition, text = request.condition, request.text
    if text is None:
        if condition == "text":
            raise UserError("This recipe cannot read captions. Set condition to class or none.")
        return (scan_files(request.roots, "none", None)[0] if request.roots else None), None
    listing, found = None, None
    if request.roots:
        listing, found = scan_files(request.roots, condition, text.column)
    elif condition in ("auto", "text"):
        found = captions_of(request.dataset, text.column, required=condition == "text")
    if found is None and (keys := list(text.model_dump(exclude_defaults=True))):
        raise UserError(
            f"text.{keys[0]} does not apply, as this run has no captions. Leave it out."
        )
    return listing, found


def inherited(settings: TextSettings, text: TextSpec | None) -> TextSettings:
    """Where nothing else is asked for, read captions as the model that is fine-tuned did."""
    if text is None or text.encoder is None:
        return settings
    keys = ["encoder", "revision"] if settings.encoder == "auto" else []
    if text.max_words and "max_words" not in settings.model_fields_set:
        keys.append("max_words")
    return settings.model_copy(update={key: getattr(text, key) for key in keys})


def open_encoder(found: Captions, settings: TextSettings) -> TextEncoder | None:
    """None if the data's own vectors serve."""
    if settings.encoder == "auto" and found.vectors.keys() >= found.texts.keys():
        for key in settings.model_dump(include={"revision", "max_words"}, exclude_defaults=True):
            raise UserError(f"text.{key} does nothing, as the data has vectors. Leave it out.")
        return None
    if bare := sorted(found.vectors.keys() - found.texts.keys()):
        raise UserError(
            f"There are vectors but no captions to encode for {listed(bare, 3)}. Give every image "
            "captions; or give every one vectors, and leave text.encoder out."
        )
    name = DEFAULT_ENCODER if settings.encoder == "auto" else settings.encoder
    return TextEncoder(_anchored(name), settings.revision)


def embed_new(
    found: Captions, images: Sequence[str], encoder: TextEncoder | None, settings: TextSettings
) -> tuple[TextSpec, RunTexts]:
    """`images` are the ids of those that could be read."""
    known = found.texts if encoder else found.names_of_vectors()
    texts = {image: known[image] for image in images}
    if settings.interpolation and all(len(captions) == 1 for captions in texts.values()):
        warn("text.interpolation does nothing, as each image has one caption.")
    # First captions first, from all over the data.
    order = np.random.RandomState(0).permutation(len(images))
    ranked = [(n, text) for row in order for n, text in enumerate(texts[images[row]])]
    examples = tuple(dict.fromkeys(text for _, text in sorted(ranked, key=lambda pair: pair[0])))
    if encoder is None:
        width = found.vectors[images[0]].shape[1]
        spec = TextSpec(width=width, captions=examples[:_MOST_VECTORS_IN_A_MODEL])
        run = RunTexts(texts, _digest(found, images))
        Embeddings(spec, texts, run.origin).fill(partial(_precomputed, lambda: found, run))
        how = f"the data's own vectors, of width {width}"
    else:
        max_words = getattr(settings, "max_words", 0)
        spec = TextSpec(
            width=encoder.width,
            word_width=encoder.word_width if max_words else 0,
            max_words=max_words,
            encoder=encoder.name,
            revision=encoder.revision,
            probe=encoder.probe,
            captions=examples[:EXAMPLES],
        )
        run = RunTexts(
            texts, hashlib.sha256(repr((spec.revision, spec.probe)).encode()).hexdigest()
        )
        Embeddings(spec, texts, run.origin).fill(partial(_encoded, spec, encoder))
        how = f"{encoder.name}, with {' and '.join(encoder.pooling)} pooling"
    if encoder and (problem := encoder.unreadable_warning(examples)):
        warn(problem)
    if len(examples) == 1:
        warn("all the captions are the same, so a prompt will change nothing.")
    notice(f"Captions: {len(ranked):,} from {listed(found.found_in, 3)}, as read by {how}.")
    return spec, run


def moved_encoder(spec: TextSpec, settings: TextSettings) -> TextSpec:
    """On a resume, the encoder may be named anew, if it is the same one."""
    if spec.encoder is None:
        raise UserError("This run trains on its data's own vectors. Leave text.encoder out.")
    name = DEFAULT_ENCODER if settings.encoder == "auto" else settings.encoder
    encoder = TextEncoder(_anchored(name), settings.revision)
    encoder.require_same(spec)
    return spec.model_copy(update={"encoder": encoder.name, "revision": encoder.revision})


def embeddings_of(spec: TextSpec, run: RunTexts, request: DataRequest) -> Embeddings:
    """A run's vectors. They are made again only if their cache is gone."""

    def find_again() -> Captions | None:
        return scan_request(replace(request, condition="text"))[1]

    embeddings = Embeddings(spec, run.texts, run.origin)
    is_precomputed = spec.encoder is None
    embeddings.fill(
        partial(_precomputed, find_again, run) if is_precomputed else partial(_encoded, spec, None)
    )
    return embeddings


def start_conditioners(recipe: Recipe, train: Captioned) -> None:
    """Let the text conditioners measure some captions, and the model keep the vectors it needs."""
    embeddings, prompts = train.embeddings, recipe.model.get_submodule("prompts")
    if embeddings.spec.encoder is None:
        row_of = {text: row for row, text in reversed(list(enumerate(embeddings.texts)))}
        known = embeddings.sentences([row_of[text] for text in embeddings.spec.captions])
        prompts.get_buffer("known").copy_(known)
    indices, seeds = data_order(0, len(train), range(_CAPTIONS_TO_START_FROM))
    rows = (train.rows[index] for index in indices)
    sentences = embeddings.sentences([r[int(s) % len(r)] for r, s in zip(rows, seeds, strict=True)])
    for module in recipe.modules():
        if isinstance(module, TextConditioner):
            module.start(sentences)


def _encoded(spec: TextSpec, encoder: TextEncoder | None, texts: Sequence[str]) -> Embedded:
    if encoder is None:
        encoder = TextEncoder(str(spec.encoder), spec.revision)
        encoder.require_same(spec)
    notice(f"Embedding {len(texts):,} captions. Their vectors are kept for later runs.")
    if torch.cuda.is_initialized():
        encoder.network.cuda()
    cut = 0
    for start in with_progress(range(0, len(texts), _AT_ONCE), "Embedding"):
        for sentence, words in encoder(texts[start : start + _AT_ONCE]):
            cut += len(words) > spec.max_words
            yield sentence, words
    if cut and spec.word_width:
        warn(f"{cut:,} captions have over text.max_words={spec.max_words} tokens to attend to.")


def _precomputed(
    find: Callable[[], Captions | None], run: RunTexts, _texts: Sequence[str]
) -> Iterator[tuple[torch.Tensor, None]]:
    found = find()
    is_whole = found is not None and run.texts.keys() <= found.vectors.keys()
    if found is None or not is_whole or _digest(found, list(run.texts)) != run.origin:
        raise UserError(
            "The sentence vectors have changed since this run began, and its cache is gone. "
            "Restore them; or choose a new --out, with train.init=RUN to go on from its model."
        )
    return ((torch.tensor(row), None) for image in run.texts for row in found.vectors[image])


def _digest(found: Captions, images: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for image in images:
        digest.update(found.vectors[image].tobytes())
    return digest.hexdigest()


def _anchored(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name
