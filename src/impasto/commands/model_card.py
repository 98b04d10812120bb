"""The content of a model card, from the model's folder and its run. It names no user's file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

import impasto
from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.model_options import has_command
from impasto.core.notices import notice, warn
from impasto.core.specs import DataSpec
from impasto.data.kind import kind_of
from impasto.interop.card import EXPORTED_BY, Card
from impasto.interop.importing.record import read_record
from impasto.io.writing.sheets import contact_sheet
from impasto.runs.folder import read_data_record
from impasto.runs.scores import in_words, read_scores
from impasto.storage.model_paths import is_path
from impasto.training.run import Run

_FOLDERS = re.compile(r"(?<![^\s(])(?:[A-Za-z]:\\|[~.]*/)[^;,]*[/\\]")


def card_for(
    model: Model,
    source: Path,
    run: Path | None,
    header: Mapping[str, Any],
    *,
    title: str,
    recipe: str,
    format: str,
    has_samples: bool,
    usage: str,
) -> Card:
    """Gather the card's facts. `source` is the model's folder, and `header` that of its weights."""
    stored = {tensor.data_ptr() for tensor in model.state_dict().values()}
    count = sum(weight.numel() for weight in model.parameters() if weight.data_ptr() in stored)
    base = "" if model.holds_all_weights else model.config.base.partition("@")[0]
    record = read_record(source)
    facts = {
        "recipe": recipe,
        "base": base,
        "parameters": f"{count:,}",
        "trained for": f"{header['step']:,} steps" if header["step"] else "",
        "imported from": record.project if record else "",
        EXPORTED_BY: f"impasto {impasto.__version__}",
    }
    metadata = {
        "library_name": format,
        "pipeline_tag": model.family.guide.hub_task(model.spec),
        "base_model": base if "/" in base else "",
        "tags": ["impasto", recipe],
    }
    return Card(
        title=title,
        metadata={key: value for key, value in metadata.items() if value},
        model={name: text for name, text in facts.items() if text},
        data={name: text for name, text in _data(model.spec, run) if text},
        scores=list(_scores(source, run, header)),
        has_samples=has_samples,
        usage=usage,
    )


def samples_of(model: Model, run: Path | None, step: int) -> Image.Image | None:
    """The card's picture: new samples; or if the model needs an input, the preview of any `run`.

    A preview shows held-out pictures of the user's.
    """
    if not has_command("sample", model):
        name = model.family.guide.preview
        return _preview(run, name, step) if run and name else None
    if model.spec.text is not None and not model.spec.text.captions:
        return None
    notice("Drawing samples for the card. --no-samples does without.")
    try:
        return contact_sheet(model.family.card_samples(model))
    except UserError as error:
        warn(f"the card has no new samples. {error}")
        return None


def _preview(run: Path, name: str, step: int) -> Image.Image | None:
    """The run's latest readable preview of that name, from `step` or before."""
    for path in sorted(run.glob(f"previews/{name}-{'[0-9]' * 8}.png"), reverse=True):
        if int(path.stem[-8:]) <= step and not path.is_symlink():
            with suppress(OSError), Image.open(path) as picture:
                return picture.copy()
    return None


def _data(spec: DataSpec, run: Path | None) -> Iterator[tuple[str, str]]:
    if run is not None:
        with suppress(UserError, KeyError):
            if counts := read_data_record(run).get("counts"):
                yield "examples", "{train:,} to train on, {held_out:,} held out".format(**counts)
    yield from kind_of(spec).describe(spec).items()
    yield "classes", listed(spec.classes, 100)
    if text := spec.text:
        encoder = text.encoder or f"none; sentence vectors of width {text.width}"
        yield "text encoder", Path(encoder).name if is_path(encoder) else encoder
        yield "some captions", "; ".join(text.captions[:5])


def _scores(source: Path, run: Path | None, header: Mapping[str, Any]) -> Iterator[list[str]]:
    """List the scores that were measured on these very weights."""
    logged = {header.get("by", "validation"): header.get("score")}
    rows = Run(run).metrics() if run else []
    for row in rows:
        if row["step"] == header["step"]:
            logged |= {key: value for key, value in row.items() if key.startswith("validation/")}
    for name, value in logged.items():
        if value is not None:
            yield [name, f"{value:.4g}", "in training, on held-out data"]
    if run is None:
        return
    for result in read_scores(run):
        if (result["model"], result["step"]) == (source.name, header["step"]):
            data = "data named to eval" if result["data"] else "held-out data"
            way = ", from B to A" if result["reverse"] else ""
            for name, value in result["metrics"].items():
                yield [name, f"{value:.4g}", f"on {data}{way}; {_method(result['methods'][name])}"]


def _method(method: Mapping[str, Any]) -> str:
    """How a score was measured, in words. An option that may be a prompt or a file is hidden."""
    options = {
        name: value if isinstance(value, int | float) or name == "sampler" else "(not shown)"
        for name, value in method.get("options", {}).items()
    }
    return _FOLDERS.sub("", in_words({**method, "options": options}))
