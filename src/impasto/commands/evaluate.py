"""`eval`: the scores of a model, or the distance between two sets of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from impasto.commands.load import load
from impasto.core.batches import data_order
from impasto.core.devices import choose_device
from impasto.core.errors import ImpastoError, UserError
from impasto.core.notices import warn
from impasto.core.options import flag
from impasto.core.settings import merge, validate
from impasto.core.specs import DataSpec
from impasto.data.kind import DataRequest, TrainingData, kind_of
from impasto.data.layout import Listing
from impasto.data.pixels import files
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.settings import DataSettings
from impasto.evaluation.evaluator import (
    DISTANCES,
    Scores,
    add_distances,
    batches_of,
    evaluator_class,
    unit,
)
from impasto.evaluation.features import Backbone, to_bytes
from impasto.runs import folder, report
from impasto.runs.evaluation import DEFAULT_BACKBONE, MOST_SCORED, EvaluationSettings
from impasto.runs.scores import store_scores
from impasto.storage.model_folder import CONFIG, find_model, read_provenance
from impasto.storage.outputs import PathLike, output_file
from impasto.storage.pictures import save_png
from impasto.storage.sheets import contact_sheet

_LARGEST_SIDE = 224


def evaluate(
    model: PathLike | Tensor,
    data: PathLike | Sequence[PathLike] | Tensor,
    *,
    metrics: str | Sequence[str] = (),
    n: int | None = None,
    seed: int = 0,
    backbone: str | nn.Module | None = None,
    side: int | None = None,
    reverse: bool = False,
    out: PathLike | None = None,
    device: str = "auto",
    trust_code: bool = False,
    text_encoder: PathLike | None = None,
    base: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """The scores that suit a model, on held-out data; or the distance between two sets of images.

    Args:
        model: A run or a model folder. Or images: a folder, or a tensor (N, C, H, W) of uint8 or
            of floats in [0, 1].
        data: What to compare with: one or more folders or zip files; with images, also a tensor.
        metrics: Only these.
        n: The most images to draw, and to compare with.
        backbone: What gives the features: a hub name, a folder, a module or its import path.
        side: Images are resized to it for the backbone.
        reverse: Score a translator from B to A.
        out: A folder for the sheet of nearest neighbours. By default it is in the run.
        overwrite: Let that sheet replace one in `out`.
        options: Any that the model's family declares for `eval`.

    Returns:
        `metrics`; for each of them, its `methods`; `warnings`; and the paths of any `pictures`;
        and for a model, the `split` of the data that was used.
    """
    if n is not None and not 2 <= n <= MOST_SCORED:
        raise UserError(f"Cannot score {n:,} samples. Give -n 2 or more, up to {MOST_SCORED:,}.")
    wanted = validate(EvaluationSettings, {"metrics": metrics, "side": side}).metrics
    features = Backbone(
        DEFAULT_BACKBONE if backbone is None else backbone, side, choose_device(device)
    )
    options |= {"reverse": True} if reverse else {}
    if out is not None:
        output_file(Path(out) / "neighbours.png", overwrite, "neighbours.png")
    if isinstance(model, Tensor) or not _is_model(Path(model).expanduser()):
        if options or seed or text_encoder or base or out:
            raise UserError(
                "--reverse, --seed, --text-encoder, --base and --out are for a model. "
                "Leave them out."
            )
        return _summary(_compare(model, data, wanted, features, n), {})
    if isinstance(data, Tensor):
        raise UserError("A model is scored on files. Name a folder, or compare its samples.")

    found = find_model(Path(model))
    run = found.parent if folder.is_run(found.parent) else None
    loaded = load(found, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base)
    for key in sorted(options.keys() - loaded.family.flags("eval")):
        raise UserError(f"A {type(loaded).__name__} model does not take {flag(key)}. Leave it out.")
    evaluator_type, held_out = evaluator_class(loaded), _held_out(loaded.spec, _roots(data), run)
    evaluator = evaluator_type(loaded, held_out, features, n, seed, **options)
    if (backbone is not None or side) and not evaluator.uses_backbone(evaluator.chosen(wanted)):
        raise UserError("None of these scores uses a backbone. Leave --backbone and --side out.")
    if seed and not evaluator.draws_at_random:
        warn("this model draws nothing at random, so --seed changes no score.")
    scores, split = evaluator.measure(wanted), held_out.split
    if split == "all":
        scores.warnings.append(
            "The data has no test/ or val/ folder, so all of it is taken as held out. If the model "
            "has trained on any of it, the scores flatter it."
        )
    place = Path(out).expanduser() if out is not None else run and run / "evaluation" / found.name
    summary = _summary(scores, _saved(scores, place)) | {"split": split}
    if run is not None:
        facts = {"model": found.name, "step": (read_provenance(found) or {}).get("step")}
        try:
            store_scores(run, {**facts, "data": _roots(data), "reverse": reverse, **summary})
            report.write_report(run)
        except ImpastoError as error:  # it may be someone else's run
            warn(f"the scores are not kept in the run. {error}")
    return summary


def _held_out(spec: DataSpec, roots: Sequence[str], run: Path | None) -> TrainingData:
    """Read the data with the run's settings, or with what a model folder knows of them."""
    kind, stored = kind_of(spec), folder.read_stored_data(run) if run else None
    reading = {"data": {"fit": spec.fit, "background": spec.background}}
    tree = stored.settings if stored else merge(kind.settings_of(spec), reading)
    settings = {k: v for k, v in tree.get("data", {}).items() if k in kind.Settings.model_fields}
    return kind.held_out(DataRequest(tuple(roots), validate(kind.Settings, settings)), spec, stored)


def _is_model(path: Path) -> bool:
    """Tell a model from a folder of images. A missing path counts as a model, for its message."""
    is_described = any((place / CONFIG).is_file() for place in (path, path / "model"))
    return is_described or not path.exists() or folder.is_run(path)


def _roots(data: PathLike | Sequence[PathLike]) -> list[str]:
    many = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(many, list | tuple) or not many:
        raise UserError("Name the data as one or more folders or zip files.")
    return [str(Path(root).expanduser().resolve()) for root in many]


def _compare(
    drawn: Any, real: Any, wanted: Sequence[str], backbone: Backbone, n: int | None
) -> Scores:
    if unknown := [name for name in wanted if name not in (*DISTANCES, "all")]:
        raise UserError(
            f"Two sets of images have no {unknown[0]!r}. Choose from {', '.join(DISTANCES)}."
        )
    second = _images(real, None, n)
    first, scores = _images(drawn, (second.shape[2], second.shape[3]), n), Scores()
    add_distances(scores, backbone.cached(first), backbone.cached(second), backbone.method(second))
    return scores.only(DISTANCES if not wanted or "all" in wanted else wanted)


def _images(source: Any, size: tuple[int, int] | None, most: int | None) -> Tensor:
    """Read a set of images as uint8 RGB, at `size` or else at their own usual one."""
    if isinstance(source, Tensor):
        is_batch = source.ndim == 4 and source.shape[1] in (1, 3, 4) and source.numel()
        is_unit = is_batch and source.is_floating_point() and 0 <= source.min() <= source.max() <= 1
        if not (is_unit or (is_batch and source.dtype == torch.uint8)):
            raise UserError(
                "Give images (N, C, H, W) as uint8, or as floats in [0, 1]. These are not."
            )
        if size not in (None, source.shape[2:]):
            raise UserError(f"The two sets differ in size. Resize the first to {size}.")
        chosen = source[data_order(0, len(source), range(min(most or len(source), len(source))))[0]]
        return to_bytes(chosen if is_unit else chosen / 255)
    listing: Listing = files.list_roots(_roots(source), splits=False)
    listing.files = [file for file in listing.files if file.name != "grid.png"]
    settings = validate(DataSettings, {"size": size or "auto", "channels": 3, "normalize": "none"})
    cache = files.decode(listing, settings, _LARGEST_SIDE)
    files.announce(cache.skipped, [*listing.notes, *cache.notes])
    images = CachedImages(cache, range(len(cache.files)), None, settings)
    return torch.cat([to_bytes(unit(batch["image"])) for batch in batches_of(images, most)])


def _saved(scores: Scores, place: Path | None) -> dict[str, str]:
    paths = {}
    for name, sheet in scores.sheets.items() if place else ():
        assert place is not None
        try:
            save_png(contact_sheet(sheet), path := place / f"{name}.png")
            paths[name] = str(path)
        except ImpastoError as error:
            warn(f"{error} Or give --out another folder.")
    if scores.sheets and place is None:
        scores.warnings.append("To see the nearest training images, give --out a folder.")
    return paths


def _summary(scores: Scores, pictures: dict[str, str]) -> dict[str, Any]:
    return {
        "metrics": scores.metrics,
        "methods": scores.methods,
        "warnings": scores.warnings,
        "pictures": pictures,
    }
