"""`eval`: the scores of a model, or the distance between two sets of images."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from impasto.commands.image_sets import batches_in, roots_of
from impasto.commands.load import load
from impasto.core.devices import choose_device
from impasto.core.errors import ImpastoError, UserError
from impasto.core.model import Model
from impasto.core.model_options import checked_options, with_files_read
from impasto.core.notices import warn
from impasto.core.options import EvalOptions, common_options, without_none
from impasto.core.settings import merge, validate
from impasto.core.specs import DataSpec
from impasto.data.held_out import ALL
from impasto.data.kind import DataRequest, TrainingData, kind_of
from impasto.data.names import split_in
from impasto.evaluation.evaluator import DISTANCES, add_distances, evaluator_class
from impasto.evaluation.features import Backbone
from impasto.evaluation.generators import GeneratorEvaluator, drawn_as_bytes
from impasto.evaluation.inception import STANDARD, Inception, Reference
from impasto.evaluation.scores import Scores
from impasto.evaluation.settings import DEFAULT_BACKBONE, MOST_SCORED, EvaluationSettings
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet
from impasto.planning.yaml_settings import plain
from impasto.reports import report
from impasto.runs import folder
from impasto.runs.scores import store_scores
from impasto.storage.model_folder import CONFIG, find_model, read_provenance
from impasto.storage.outputs import PathLike, output_file

_LARGEST_SIDE = 224
_LARGEST_FOR_INCEPTION = 1024
_LONGEST_OPTION = 500


class _Instruments(NamedTuple):
    """What scores are measured with."""

    backbone: Backbone
    inception: Inception
    n: int | None
    reference_file: Path | None

    def keep(self, reference: Reference) -> None:
        if self.reference_file:
            reference.save(self.reference_file)


def evaluate(
    model: PathLike | Tensor,
    data: PathLike | Sequence[PathLike] | Tensor,
    *,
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
        overwrite: Let the sheet of nearest neighbours, or a reference, replace an earlier one.
        options: The flags of `impasto eval`: `metrics`, `n`, `seed`, `backbone`, `out` and so on;
            and those of the model, such as `steps`, which are kept with the scores. `metrics` may
            also be a list, and `backbone` a module.

    Returns:
        `metrics`; for each of them, its `methods`; `warnings`; and the paths of any `pictures`;
        and for a model, the `split` of the data that was used, and the `options`.
    """
    scoring, drawing = _split(options)
    named = {"metrics": scoring.get("metrics", ()), "side": scoring.get("side")}
    real, wanted = _real_side(data, validate(EvaluationSettings, named).metrics)
    _require_consistent(scoring, real, wanted)
    instruments = _instruments(scoring, choose_device(device), overwrite)
    if "out" in scoring:
        output_file(Path(scoring["out"]) / "neighbours.png", overwrite, "neighbours.png")
    if isinstance(model, Tensor) or not _is_model(Path(model).expanduser()):
        if drawing or text_encoder or base or any(map(scoring.get, ("seed", "unseen", "out"))):
            raise UserError(
                "--reverse, --seed, --unseen, --text-encoder, --base, --out and the options of "
                "sampling are for a model. Leave them out."
            )
        return _summary(_between_sets(model, real, wanted, instruments), {})
    if isinstance(data, Tensor):
        raise UserError("A model is scored on files. Name a folder, or compare its samples.")

    path = find_model(model)
    run = path.parent if folder.is_run(path.parent) else None
    loaded = load(path, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base)
    drawing = with_files_read(checked_options("eval", loaded, drawing), loaded.family, "eval")
    seed = scoring.get("seed", 0)
    if isinstance(real, Reference):
        scores = _against_reference(loaded, real, wanted, instruments, drawing | {"seed": seed})
        split = "reference statistics"
    else:
        held_out = _held_out(loaded.spec, roots_of(data), run, scoring.get("unseen", False))
        scores = _on_data(loaded, held_out, wanted, instruments, scoring, drawing)
        split = held_out.split
    recorded = _recorded(drawing, seed)
    if recorded:
        for method in scores.methods.values():
            method["options"] = recorded
    place = None if run is None else run / "evaluation" / path.name
    if "out" in scoring:
        place = Path(scoring["out"]).expanduser()
    summary = _summary(scores, _saved(scores, place)) | {"split": split, "options": recorded}
    if run is not None:
        _store(path, {"data": roots_of(data), "reverse": "reverse" in drawing, **summary})
    return summary


def _split(options: Mapping[str, Any]) -> tuple[EvalOptions, dict[str, Any]]:
    """Separate the options of scoring from those that go to the model."""
    drawing = without_none(options)
    if not drawing.get("reverse"):
        drawing.pop("reverse", None)
    scoring = {name: drawing.pop(name) for name in common_options("eval") if name in drawing}
    return cast(EvalOptions, scoring), drawing


def _require_consistent(scoring: EvalOptions, real: Any, wanted: Sequence[str]) -> None:
    n = scoring.get("n")
    if n is not None and not 2 <= n <= MOST_SCORED:
        raise UserError(f"Cannot score {n:,} samples. Give -n 2 or more, up to {MOST_SCORED:,}.")
    if scoring.keys() & {"inception", "save_reference"} and not set(wanted) & set(STANDARD):
        raise UserError("--inception and --save-reference are for --metrics fid. Add that.")
    if isinstance(real, Reference) and scoring.keys() & {"backbone", "side", "save_reference"}:
        raise UserError("With a reference, leave --backbone, --side and --save-reference out.")


def _instruments(scoring: EvalOptions, device: torch.device, overwrite: bool) -> _Instruments:
    weights = Path(scoring["inception"]) if "inception" in scoring else None
    reference_file = None
    if "save_reference" in scoring:
        reference_file = output_file(scoring["save_reference"], overwrite, "real.npz")
    backbone = Backbone(scoring.get("backbone", DEFAULT_BACKBONE), scoring.get("side"), device)
    return _Instruments(backbone, Inception(weights, device), scoring.get("n"), reference_file)


def _store(model: Path, result: Mapping[str, Any]) -> None:
    """Keep the scores of a model folder in its run, and show them in the run's report."""
    step = (read_provenance(model) or {}).get("step")
    try:
        store_scores(model.parent, {"model": model.name, "step": step, **result})
        report.write_report(model.parent)
    except ImpastoError as error:  # it may be someone else's run
        warn(f"the scores are not kept in the run. {error}")


def _real_side(data: Any, wanted: Sequence[str]) -> tuple[Any, Sequence[str]]:
    """The data, or the reference that it names; and the scores to measure."""
    roots = [] if isinstance(data, Tensor) else roots_of(data)
    if len(roots) != 1 or not roots[0].endswith(".npz"):
        return data, wanted
    if others := [name for name in wanted if name not in STANDARD]:
        raise UserError(f"{others[0]} needs images. A reference serves {', '.join(STANDARD)}.")
    return Reference.load(Path(roots[0])), wanted or ["fid"]


def _on_data(
    model: Model,
    data: TrainingData,
    wanted: Sequence[str],
    instruments: _Instruments,
    scoring: EvalOptions,
    options: Mapping[str, Any],
) -> Scores:
    seed = scoring.get("seed", 0)
    names_backbone = bool(scoring.keys() & {"backbone", "side"})
    kind = evaluator_class(model)
    for_evaluator = {field.name for field in fields(kind)} & options.keys()
    evaluator = kind(
        model,
        data,
        instruments.backbone,
        instruments.n,
        seed,
        options={key: value for key, value in options.items() if key not in for_evaluator},
        inception=instruments.inception,
        **{key: options[key] for key in for_evaluator},
    )
    if names_backbone and not evaluator.uses_backbone(evaluator.chosen(wanted)):
        raise UserError("None of these scores uses a backbone. Leave --backbone and --side out.")
    if seed and not evaluator.draws_at_random:
        warn("this model draws nothing at random, so --seed changes no score.")
    scores = evaluator.measure(wanted)
    if instruments.reference_file:
        instruments.keep(evaluator.reference())
    return scores


def _held_out(spec: DataSpec, roots: Sequence[str], run: Path | None, unseen: bool) -> TrainingData:
    """Read the data with the run's settings, or with what a model folder knows of them."""
    kind = kind_of(spec)
    stored = folder.read_stored_data(run) if run else None
    reading = {"data": {"fit": spec.fit, "background": spec.background}}
    tree = stored.settings if stored else merge(kind.settings_of(spec), reading)
    settings = {k: v for k, v in tree.get("data", {}).items() if k in kind.Settings.model_fields}
    data = kind.held_out(DataRequest(tuple(roots), validate(kind.Settings, settings)), spec, stored)
    is_checked = stored is not None and bool(stored.roots)
    is_named = all(split_in(Path(root).name) in ("val", "test") for root in roots)
    if data.split == ALL and not (unseen or is_checked or is_named):
        raise UserError(
            "This data has no test/ or val/, and the model has no record of the files that it "
            "trained on, whose scores would flatter it. Name its run folder, or a test/ folder; or "
            "add --unseen, if it has trained on none of this data."
        )
    return data


def _is_model(path: Path) -> bool:
    """Tell a model from a folder of images. A missing path counts as a model, for its message."""
    is_described = any((place / CONFIG).is_file() for place in (path, path / "model"))
    return is_described or not path.exists() or folder.is_run(path)


def _recorded(options: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The options that a score is kept with. A file of prompts goes by its hash."""
    kept = plain({key: value for key, value in options.items() if key != "reverse"})
    for key, value in kept.items():
        text = json.dumps(value)
        if isinstance(value, list) and len(text) > _LONGEST_OPTION:
            kept[key] = f"{len(value):,} values, {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    if seed:
        kept["seed"] = seed
    return kept


def _between_sets(
    drawn: Any, real: Any, wanted: Sequence[str], instruments: _Instruments
) -> Scores:
    if unknown := [name for name in wanted if name not in (*DISTANCES, *STANDARD, "all")]:
        known = ", ".join((*DISTANCES, *STANDARD))
        raise UserError(f"Two sets of images have no {unknown[0]!r}. Choose from {known}.")
    if not wanted or "all" in wanted:
        wanted = [*wanted, *DISTANCES]
    names = [name for name in (*DISTANCES, *STANDARD) if name in wanted]
    backbone, inception, n, _ = instruments
    scores = Scores()
    if set(names) & set(DISTANCES):
        real_images = torch.cat(list(batches_in(real, None, n, _LARGEST_SIDE)))
        size = real_images.shape[2], real_images.shape[3]
        drawn_images = torch.cat(list(batches_in(drawn, size, n, _LARGEST_SIDE)))
        features = backbone.cached(drawn_images), backbone.cached(real_images)
        add_distances(scores, *features, backbone.method(real_images))
    if set(names) & set(STANDARD):
        # Inception does the only resizing, and a reference is of all the real images.
        if not isinstance(real, Reference):
            real = inception.reference(batches_in(real, None, None, _LARGEST_FOR_INCEPTION))
        instruments.keep(real)
        inception.score(scores, batches_in(drawn, None, n, _LARGEST_FOR_INCEPTION), real, names)
    return scores.only(names)


def _against_reference(
    model: Model,
    real: Reference,
    wanted: Sequence[str],
    instruments: _Instruments,
    options: dict[str, Any],
) -> Scores:
    if not issubclass(evaluator_class(model), GeneratorEvaluator):
        raise UserError("Reference statistics are for a model that draws images. Name its data.")
    if model.asks_for() == "prompt" and "prompt" not in options:
        raise UserError("A reference has no captions to draw. Give them, with --prompt-file.")
    instruments.inception.require_fit(real, wanted)
    images = drawn_as_bytes(model.stretched(), instruments.n, model.spec.values, options)
    scores = Scores()
    instruments.inception.score(scores, [images], real, wanted)
    return scores


def _saved(scores: Scores, place: Path | None) -> dict[str, str]:
    """Write the sheets that came with the scores, and give their paths by name."""
    if place is None:
        if scores.sheets:
            scores.warnings.append("To see the nearest training images, give --out a folder.")
        return {}
    paths = {}
    for name, sheet in scores.sheets.items():
        path = place / f"{name}.png"
        try:
            save_png(contact_sheet(sheet), path)
            paths[name] = str(path)
        except ImpastoError as error:
            warn(f"{error} Or give --out another folder.")
    return paths


def _summary(scores: Scores, pictures: dict[str, str]) -> dict[str, Any]:
    return {
        "metrics": scores.metrics,
        "methods": scores.methods,
        "warnings": scores.warnings,
        "pictures": pictures,
    }
