"""`import`: make a model folder from another project's checkpoint."""

import os
from pathlib import Path
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.options import common_options, flag
from impasto.core.seeds import forked
from impasto.core.settings import Tree, validate
from impasto.interop.importing import formats
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import Unreadable
from impasto.interop.importing.record import Record, write_record
from impasto.interop.importing.state_dicts import Mismatch, remap
from impasto.planning.config import read_recipe
from impasto.runs.protection import require_outside_runs
from impasto.storage import model_folder, model_swap
from impasto.storage.outputs import PathLike, require_free

_SCHEDULE = {"type": "linear", "warmup_steps": 20, "hold": 0.5}


def import_checkpoint(checkpoint: PathLike, *, out: PathLike, **options: Any) -> Path:
    """Write a model folder from a file, a run's folder, or a pipeline on the hub.

    The format is detected. `options` are the flags of `impasto import`: a `revision` on the hub,
    and what the files may not say, such as the `size` of the training images.
    """
    folder = Path(out).expanduser()
    name = os.fspath(checkpoint)
    options = {key: value for key, value in options.items() if value not in (None, "auto")}
    _require_declared(options)
    require_outside_runs(folder)
    model_swap.recover(folder)
    require_free(folder, "Choose a new --out.")
    revision = options.pop("revision", None)
    source = _open(name, revision, options)
    format = formats.detect(source)
    with formats.explaining(source.path, format):
        converted = format.convert(source)
        model = _build(converted)
    if source.unused:
        unused = flag(min(source.unused))
        raise UserError(f"{unused} does not apply: the files already say. Leave it out.")

    recipe, preset = read_recipe(converted.preset)
    record = Record(
        project=format.project,
        file=name if formats.on_the_hub(name) else source.path.name,
        recipe=recipe,
        step=converted.step,
        epoch=converted.epoch,
        carried=tuple(converted.helpers),
        notes=tuple(source.notes),
        settings=converted.settings | {"optimizers": _optimizers(preset, converted)},
    )
    with model_swap.swapped_in(folder) as draft:
        write_record(draft, record, converted.helpers)
        model_folder.save_model(model, draft, step=converted.step or 0)
    _report(record)
    return folder


def _require_declared(options: dict[str, Any]) -> None:
    declared = list(common_options("import"))
    for family in catalog.families():
        declared += family.declared("import")
    if unknown := options.keys() - declared:
        flags = ", ".join(map(flag, declared))
        raise UserError(f"An import does not take {flag(min(unknown))}. It takes {flags}.")


def _open(name: str, revision: str | None, options: dict[str, Any]) -> Checkpoint:
    if remote := formats.on_the_hub(name):
        repository, named_revision = remote
        if revision and named_revision:
            raise UserError(f"{name} names its revision already. Leave --revision out.")
        path = formats.fetch(repository, revision or named_revision)
    elif revision is not None:
        raise UserError(f"{name} is not on the hub, so it has no revisions. Leave it out.")
    else:
        path = formats.locate(Path(name).expanduser())
    try:
        return Checkpoint(path, options)
    except Unreadable as error:
        raise UserError(f"{path} {error}. {formats.supported()}") from error


def _build(converted: Converted) -> Model:
    cls = catalog.find("model", converted.type)
    try:
        config = validate(cls.Config, converted.config)
        # On the meta device first, as a wrong size in a file could call for any amount of it.
        with torch.device("meta"):
            outline = cls(config, converted.spec)
    except UserError as error:
        reason = str(error).rstrip(".")
        raise Mismatch(f"its sizes give no network of ours: {reason}") from error
    weights = remap(outline, *converted.key_maps)
    with forked():
        model: Model = cls(config, converted.spec)
    model.load_state_dict(model.state_dict() | weights)
    return model


def _optimizers(preset: Tree, converted: Converted) -> Tree:
    """The project's optimizers. Ours are for learning fast from nothing, and would undo much."""
    groups = {name: group | {"schedule": _SCHEDULE} for name, group in preset["optimizers"].items()}
    groups |= converted.optimizers
    return {name: group for name, group in groups.items() if group is not None}


def _report(record: Record) -> None:
    counters = {"step": record.step, "epoch": record.epoch}
    when = "".join(f", {name} {n:,}" for name, n in counters.items() if n is not None)
    notice(f"Read {record.file}: {record.project}{when}.")
    if record.carried:
        notice(f"Carried for fine-tuning: {', '.join(record.carried)}.")
    elif "discriminator" in record.settings["optimizers"]:
        notice("No discriminator came with it, so fine-tuning starts a new one.")
    for note in record.notes:
        notice(note)
