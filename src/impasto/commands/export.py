"""`export`: write a model, with its card and hashes, as a folder to give to someone else."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from impasto.commands.model_card import card_for, samples_of
from impasto.core import catalog
from impasto.core.devices import choose_device
from impasto.core.errors import NotFinite, UserError, suggestion
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.interop import checksums, native
from impasto.interop.card import CARD, SAMPLES
from impasto.interop.importing.record import read_record
from impasto.io.writing.pictures import save_png
from impasto.reports.overviews import recipe_title
from impasto.runs import folder
from impasto.runs.protection import require_outside_runs, run_around
from impasto.storage import model_folder, model_swap
from impasto.storage.atomic import read_header, write_text
from impasto.storage.outputs import PathLike, output_folder


def export(
    model: PathLike,
    *,
    out: PathLike,
    format: str = "impasto",
    samples: bool = True,
    with_data: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    trust_code: bool = False,
    base: PathLike | None = None,
    test_picture: PathLike | None = None,
) -> Path:
    """Write a model with its card, README.md, and the hash of each file. Gives the folder.

    Args:
        model: A run folder, a model folder, or a name on the hub.
        format: impasto, which loads wherever a model does; onnx; diffusers; for a translator,
            bioimageio; or, for an adapter, comfyui. A converted network is compared with the model
            before it is written.
        samples: Show new samples on the card, if the model can draw without an input.
        with_data: Let some of the training data go along: the captions that the model knows, and
            on the card of a tokenizer or a translator, held-out pictures.
        device: Where the samples are drawn.
        overwrite: Replace an earlier export in `out`. A folder with other files is refused.
        base: Where an adapter's base now is.
        test_picture: With bioimageio: a file whose middle goes into the package as its test
            input, in place of a made-up picture.
    """
    known = ["impasto", *sorted({name for f in catalog.families() for name in f.exporters})]
    if format not in known:
        raise UserError(
            f"There is no format {format!r}.{suggestion(format, known)} "
            f"Choose from {', '.join(known)}."
        )
    if test_picture is not None and format != "bioimageio":
        raise UserError("Only --format bioimageio has a test picture. Leave --test-picture out.")
    target = Path(out).expanduser()
    title = target.resolve().name
    place = choose_device(device)
    model_swap.recover(target)
    source = model_folder.find_model(model)
    _require_replaceable(target, source, overwrite)
    loaded = model_folder.load_model(source, trust_code=trust_code, base=base)
    if not all(tensor.isfinite().all() for tensor in loaded.parameters()):
        raise NotFinite()
    shared = loaded.shareable(with_data=with_data)
    run = run_around(source)
    header = read_header(source / model_folder.WEIGHTS)
    recipe = _recipe(source, run)
    if format == "impasto":
        write = partial(native.write, source=source, recipe=recipe, with_data=with_data)
    elif format == "bioimageio":
        offered = None if test_picture is None else Path(test_picture).expanduser()
        write = partial(_exporter(shared, format), name=title, test_picture=offered)
    else:
        write = partial(_exporter(shared, format))

    with model_swap.swapped_in(target, checksums.entries_of_export) as draft:
        usage = write(shared, draft)
        picture = None
        if samples:
            picture = samples_of(loaded.to(place), run if with_data else None, header["step"])
        if picture is not None:
            save_png(picture, draft / SAMPLES)
        facts = {"title": title, "recipe": recipe, "format": format, "usage": usage}
        card = card_for(shared, source, run, header, has_samples=picture is not None, **facts)
        write_text(draft / CARD, card.markdown())
        checksums.write_sums(draft)
    if loaded.spec.text != shared.spec.text:
        notice("None of your captions went along. --with-data adds some, as default prompts.")
    return target


def _require_replaceable(target: Path, source: Path, overwrite: bool) -> None:
    """Refuse an --out at which an export would destroy anything but an earlier export."""
    require_outside_runs(target)
    if source.resolve().is_relative_to(target.resolve()):
        raise UserError(f"An export would replace the files of {source}. Choose another --out.")
    output_folder(target, overwrite)
    checksums.entries_of_export(target)


def _exporter(model: Model, format: str) -> Callable[..., str]:
    """The family's writer for a format. A refusal has the advice of the families that have one."""
    if path := model.family.exporters.get(format):
        return model.family.resolve(path)
    owners = [family for family in catalog.families() if format in family.exporters]
    advice = ["Use --format impasto, which holds any model."]
    advice += filter(None, (family.guide.export_advice.get(format) for family in owners))
    reason = f"that is only for {', '.join(family.title for family in owners)}"
    if not model.family.title:
        reason = "it is your own class"
        if format == "onnx":
            advice.append("Or call torch.onnx.export on its network.")
    raise UserError(
        f"A {type(model).__name__} model cannot be exported with --format {format}, as {reason}. "
        + " ".join(advice)
    )


def _recipe(source: Path, run: Path | None) -> str:
    """The name of the model's recipe: from its import, its run, or its own description."""
    if record := read_record(source):
        return record.recipe
    if run is not None and folder.is_run(run):
        name = folder.read_config(run)[0]
    else:
        description = model_folder.read_description(source)
        name = description.get("recipe", description["type"])
    return recipe_title(name)
