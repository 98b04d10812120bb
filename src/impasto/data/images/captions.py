"""Captions for `condition=text`: finding them, and embedding them as the vectors to train on."""

import hashlib
import math
from collections.abc import Sequence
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
from impasto.core.specs import DataSpec, TextSpec
from impasto.core.text import DEFAULT_ENCODER, EXAMPLES, TextSettings
from impasto.data.images.scans import scan
from impasto.data.kind import DataRequest
from impasto.data.listing import Listing
from impasto.data.pixels.datasets import captions_of
from impasto.data.text.captions import Captions, Texts
from impasto.data.text.embeddings import Captioned, Embedded, Embeddings
from impasto.nn.conditioners import TextConditioner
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


def scan_request(request: DataRequest) -> tuple[Listing | None, Captions | None]:
    """Find a run's files and captions. A PyTorch dataset has no listing."""
    condition = request.condition
    text = request.text
    if text is None:
        if condition == "text":
            raise UserError("This recipe cannot read captions. Set condition to class or none.")
        if not request.roots:
            return None, None
        return scan(request.roots, "none", None, request.settings)
    listing = captions = None
    if request.roots:
        listing, captions = scan(request.roots, condition, text.column, request.settings)
    elif condition in ("auto", "text"):
        captions = captions_of(request.dataset, text.column, required=condition == "text")
    keys = list(text.model_dump(exclude_defaults=True))
    if captions is None and keys:
        raise UserError(
            f"text.{keys[0]} does not apply, as this run has no captions. Leave it out."
        )
    return listing, captions


def inherited(settings: TextSettings, text: TextSpec | None) -> TextSettings:
    """Fill in the text settings of the model that is fine-tuned, where no others are given."""
    if text is None or text.encoder is None:
        return settings
    keys = ["encoder", "revision"] if settings.encoder == "auto" else []
    if text.max_words and "max_words" not in settings.model_fields_set:
        keys.append("max_words")
    return settings.model_copy(update=text.model_dump(include=set(keys)))


def open_encoder(captions: Captions, settings: TextSettings) -> TextEncoder | None:
    """Load the text encoder. None if the data's own vectors serve."""
    if settings.encoder == "auto" and captions.vectors.keys() >= captions.texts.keys():
        keys = list(settings.model_dump(include={"revision", "max_words"}, exclude_defaults=True))
        if keys:
            raise UserError(f"text.{keys[0]} does nothing, as the data has vectors. Leave it out.")
        return None
    if uncaptioned := sorted(captions.vectors.keys() - captions.texts.keys()):
        raise UserError(
            f"There are vectors but no captions to encode for {listed(uncaptioned, 3)}. Give every "
            "image captions; or give every one vectors, and leave text.encoder out."
        )
    encoder = _encoder(settings)
    if settings.encoder == "auto":
        _require_readable(encoder, [texts[0] for texts in captions.texts.values()])
    return encoder


def _require_readable(encoder: TextEncoder, captions: Sequence[str]) -> None:
    """Refuse the default encoder if it does not know the script of most captions."""
    some = captions[:: math.ceil(len(captions) / _AT_ONCE)]
    unreadable = [caption for caption in some if encoder.unreadable_warning([caption])]
    if len(unreadable) > len(some) / 2:
        raise UserError(
            f"Most captions cannot be read: {encoder.unreadable_warning(unreadable)} To use it "
            f"all the same, set text.encoder={DEFAULT_ENCODER}."
        )


def embed_new(
    captions: Captions, images: Sequence[str], encoder: TextEncoder | None, settings: TextSettings
) -> tuple[TextSpec, RunTexts]:
    """Embed a new run's captions. `images` are the ids of those that could be read."""
    known = captions.texts if encoder else captions.names_of_vectors()
    texts = {image: known[image] for image in images}
    if settings.interpolation and max(map(len, texts.values())) == 1:
        warn("text.interpolation does nothing, as each image has one caption.")
    # First captions first, from all over the data.
    order = np.random.RandomState(0).permutation(len(images))
    ranked = [(n, text) for row in order for n, text in enumerate(texts[images[row]])]
    examples = tuple(dict.fromkeys(text for _, text in sorted(ranked, key=lambda pair: pair[0])))
    if encoder is None:
        width = captions.vectors[images[0]].shape[1]
        spec = TextSpec(width=width, captions=examples[:_MOST_VECTORS_IN_A_MODEL])
        run = RunTexts(texts, _digest(captions, images))
        Embeddings(spec, texts, run.origin).fill(lambda _: _precomputed(captions, run))
        how = f"the data's own vectors, of width {width}"
    else:
        max_words = settings.model_dump().get("max_words", 0)  # only some recipes attend to words
        spec = TextSpec(
            width=encoder.width,
            word_width=encoder.word_width if max_words else 0,
            max_words=max_words,
            encoder=encoder.name,
            revision=encoder.revision,
            probe=encoder.probe,
            captions=examples[:EXAMPLES],
        )
        origin = repr((spec.revision, spec.probe))
        run = RunTexts(texts, hashlib.sha256(origin.encode()).hexdigest())
        Embeddings(spec, texts, run.origin).fill(partial(_encoded, spec, encoder))
        how = f"{encoder.name}, with {' and '.join(encoder.pooling)} pooling"
        if problem := encoder.unreadable_warning(examples):
            warn(problem)
    if len(examples) == 1:
        warn("all the captions are the same, so a prompt will change nothing.")
    notice(f"Captions: {len(ranked):,} from {listed(captions.found_in, 3)}, as read by {how}.")
    return spec, run


def with_encoder_found(spec: DataSpec, settings: TextSettings, before: TextSettings) -> DataSpec:
    """On a resume: `spec` with the encoder's new place, after checking that it is the same one.

    It has moved if the settings name another than `before`, or if its folder is gone and they
    name one that is there.
    """
    if spec.text is None:
        if settings != before:
            raise UserError("This run has no captions, so text does not apply. Leave it out.")
        return spec
    recorded = Path(spec.text.encoder or "")
    is_gone = recorded.is_absolute() and not recorded.is_dir()
    is_renamed = (settings.encoder, settings.revision) != (before.encoder, before.revision)
    if not (is_renamed or (is_gone and Path(settings.encoder).expanduser().is_dir())):
        return spec
    if spec.text.encoder is None:
        raise UserError("This run trains on its data's own vectors. Leave text.encoder out.")
    encoder = _encoder(settings)
    encoder.require_same(spec.text)
    text = spec.text.model_copy(update={"encoder": encoder.name, "revision": encoder.revision})
    return spec.model_copy(update={"text": text})


def embeddings_of(spec: TextSpec, run: RunTexts, request: DataRequest) -> Embeddings:
    """A run's vectors. They are made again only if their cache is gone."""
    embeddings = Embeddings(spec, run.texts, run.origin)
    if spec.encoder is None:
        again = replace(request, condition="text")
        embeddings.fill(lambda _: _precomputed(scan_request(again)[1], run))
    else:
        embeddings.fill(partial(_encoded, spec, None))
    return embeddings


def start_conditioners(recipe: Recipe, train: Captioned) -> None:
    """Let the text conditioners measure some captions, and the model keep the vectors it needs."""
    embeddings = train.embeddings
    if embeddings.spec.encoder is None:
        row_of = {text: row for row, text in reversed(list(enumerate(embeddings.texts)))}
        known = embeddings.sentences([row_of[text] for text in embeddings.spec.captions])
        recipe.model.get_buffer("prompts.known").copy_(known)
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


def _precomputed(captions: Captions | None, run: RunTexts) -> Embedded:
    is_whole = captions is not None and run.texts.keys() <= captions.vectors.keys()
    if captions is None or not is_whole or _digest(captions, list(run.texts)) != run.origin:
        raise UserError(
            "The sentence vectors have changed since this run began, and its cache is gone. "
            "Restore them; or choose a new --out, with train.init=RUN to go on from its model."
        )
    return ((torch.tensor(row), None) for image in run.texts for row in captions.vectors[image])


def _digest(captions: Captions, images: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for image in images:
        digest.update(captions.vectors[image].tobytes())
    return digest.hexdigest()


def _encoder(settings: TextSettings) -> TextEncoder:
    name = DEFAULT_ENCODER if settings.encoder == "auto" else settings.encoder
    folder = Path(name).expanduser()
    return TextEncoder(str(folder.resolve()) if folder.is_dir() else name, settings.revision)
