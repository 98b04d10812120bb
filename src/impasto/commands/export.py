"""`export`: write a model, with its card and hashes, as a folder to give to someone else."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from impasto.commands.model_card import card_for, samples_of
from impasto.core import catalog
from impasto.core.devices import choose_device
from impasto.core.errors import NotFinite, UserError, suggestion
from impasto.core.model import Model
from impasto.interop import native
from impasto.interop.card import SAMPLES
from impasto.interop.importing.record import read_record
from impasto.runs import folder
from impasto.storage import model_folder
from impasto.storage.atomic import read_header, write_text
from impasto.storage.outputs import PathLike, output_folder
from impasto.storage.pictures import save_png


def export(
    model: PathLike,
    *,
    out: PathLike,
    format: str = "impasto",
    samples: bool = True,
    device: str = "auto",
    overwrite: bool = False,
    trust_code: bool = False,
    base: PathLike | None = None,
) -> Path:
    """Write a model with its card, README.md, and the hash of each file. Gives the folder.

    Args:
        model: A run folder, a model folder, or a name on the hub.
        format: impasto, which loads wherever a model does; onnx; diffusers; or, for an
            adapter, comfyui. A converted network is compared with the model before it is written.
        samples: Show on the card what the model makes.
        device: Where those samples are drawn.
        base: Where an adapter's base now is.
    """
    if format not in (known := formats()):
        raise UserError(
            f"There is no format {format!r}.{suggestion(format, known)} "
            f"Choose from {', '.join(known)}."
        )
    target, place = output_folder(out, overwrite), choose_device(device)
    source = model_folder.find_model(model)
    run = source.absolute().parent if folder.is_run(source.absolute().parent) else None
    if target.resolve() == source.resolve() or folder.is_run(target):
        raise UserError(f"An export would replace the files of {target}. Choose another --out.")
    named = None if base is None else os.fspath(base)
    loaded = model_folder.load_model(source, trust_code=trust_code, base=named)
    if not all(tensor.isfinite().all() for tensor in loaded.parameters()):
        raise NotFinite()
    header, recipe = read_header(source / model_folder.WEIGHTS), _recipe(source, run)

    with _staged(target) as draft:
        if format == "impasto":
            usage = native.write(loaded, draft, source=source, recipe=recipe, header=header)
        else:
            usage = _exporter(loaded, format)(loaded, draft)
        picture = samples_of(loaded.to(place), run, header["step"]) if samples else None
        if picture is not None:
            save_png(picture, draft / SAMPLES)
        facts = {"title": target.resolve().name, "recipe": recipe, "format": format, "usage": usage}
        card = card_for(loaded, source, run, header, has_samples=picture is not None, **facts)
        write_text(draft / "README.md", card.markdown())
        write_text(draft / "SHA256SUMS", "".join(_hashes(draft)))
    return target


def formats() -> list[str]:
    """Our own, and those that any family declares."""
    return ["impasto", *sorted({name for f in catalog.families() for name in f.exporters})]


def _exporter(model: Model, format: str) -> Callable[[Model, Path], str]:
    """The family's writer for a format. A refusal passes on the `ADVICE` of other families'."""
    if path := model.family.exporters.get(format):
        return model.family.resolve(path)
    owners = [family for family in catalog.families() if format in family.exporters]
    modules = (family.resolve(family.exporters[format].partition(":")[0]) for family in owners)
    advice = "".join(f" {module.ADVICE}" for module in modules if hasattr(module, "ADVICE"))
    reason = f"that is only for {', '.join(family.title for family in owners)}"
    if not model.family.title:
        reason = "it is your own class"
        advice += " Or call torch.onnx.export on its network." * (format == "onnx")
    raise UserError(
        f"A {type(model).__name__} model cannot be exported with --format {format}, as {reason}. "
        f"Use --format impasto, which holds any model.{advice}"
    )


def _recipe(source: Path, run: Path | None) -> str:
    """The name of the model's recipe. For a class in a file, the folders are left out."""
    if record := read_record(source):
        return record.recipe
    description = model_folder.read_description(source)
    name = folder.read_config(run)[0] if run else description.get("recipe", description["type"])
    return re.sub(r".*[/\\]", "", str(name))


def _files(root: Path) -> list[Path]:
    return sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file())


def _hashes(root: Path) -> Iterator[str]:
    """Lines in the form of sha256sum."""
    for name in _files(root):
        with (root / name).open("rb") as file:
            yield f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {name.as_posix()}\n"


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """A temporary folder on the same disk, whose files move into `target` if all went well."""
    nearest = next(path for path in (target, *target.absolute().parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as name:
        yield (draft := Path(name))
        mode = (draft / "README.md").stat().st_mode  # the user's umask, which safetensors overrides
        for file in _files(draft):
            (draft / file).chmod(mode)
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            os.replace(draft / file, target / file)
