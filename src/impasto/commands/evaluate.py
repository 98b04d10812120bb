"""`eval`: the scores of a model, or the distance between two sets of images."""

import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from impasto.commands.image_sets import batches_in, roots_of
from impasto.commands.load import load
from impasto.core.devices import choose_device
from impasto.core.errors import ImpastoError, UserError
from impasto.core.model import Model
from impasto.core.notices import warn
from impasto.core.options import flag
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

_LARGEST_SIDE, _LARGEST_FOR_INCEPTION = 224, 1024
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
    metrics: str | Sequence[str] = (),
    n: int | None = None,
    seed: int = 0,
    backbone: str | nn.Module | None = None,
    side: int | None = None,
    reverse: bool = False,
    unseen: bool = False,
    out: PathLike | None = None,
    device: str = "auto",
    trust_code: bool = False,
    text_encoder: PathLike | None = None,
    base: PathLike | None = None,
    overwrite: bool = False,
    inception: PathLike | None = None,
    save_reference: PathLike | None = None,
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
        unseen: Vouch that the model has not trained on the data. It is needed if the data has no
            test/ or val/, and no run folder records the model's training files.
        out: A folder for the sheet of nearest neighbours. By default it is in the run.
        overwrite: Let that sheet replace one in `out`.
        inception: A file with the weights for fid, kid and inception_score.
        save_reference: An .npz file for the real images' statistics, which then serves as `data`.
        options: Those of sampling, such as steps or guidance. They are kept with the scores.

    Returns:
        `metrics`; for each of them, its `methods`; `warnings`; and the paths of any `pictures`;
        and for a model, the `split` of the data that was used, and the `options`.
    """
    if n is not None and not 2 <= n <= MOST_SCORED:
        raise UserError(f"Cannot score {n:,} samples. Give -n 2 or more, up to {MOST_SCORED:,}.")
    named = validate(EvaluationSettings, {"metrics": metrics, "side": side}).metrics
    real, wanted = _real_side(data, named)
    if (inception or save_reference) and not set(wanted) & set(STANDARD):
        raise UserError("--inception and --save-reference are for --metrics fid. Add that.")
    if isinstance(real, Reference) and (backbone is not None or side or save_reference):
        raise UserError("With a reference, leave --backbone, --side and --save-reference out.")
    where = choose_device(device)
    instruments = _Instruments(
        Backbone(DEFAULT_BACKBONE if backbone is None else backbone, side, where),
        Inception(None if inception is None else Path(inception), where),
        n,
        None if save_reference is None else output_file(save_reference, overwrite, "real.npz"),
    )
    options |= {"reverse": True} if reverse else {}
    if out is not None:
        output_file(Path(out) / "neighbours.png", overwrite, "neighbours.png")
    if isinstance(model, Tensor) or not _is_model(Path(model).expanduser()):
        if options or seed or unseen or text_encoder or base or out:
            raise UserError(
                "--reverse, --seed, --unseen, --text-encoder, --base, --out and the options of "
                "sampling are for a model. Leave them out."
            )
        return _summary(_between_sets(model, real, wanted, instruments), {})
    if isinstance(data, Tensor):
        raise UserError("A model is scored on files. Name a folder, or compare its samples.")

    found = find_model(Path(model))
    run = found.parent if folder.is_run(found.parent) else None
    loaded = load(found, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base)
    _check_options(loaded, options)
    if isinstance(real, Reference):
        scores = _against_reference(loaded, real, wanted, instruments, options | {"seed": seed})
        split = "reference statistics"
    else:
        held_out = _held_out(loaded.spec, roots_of(data), run, unseen)
        names_backbone = backbone is not None or bool(side)
        scores = _on_data(loaded, held_out, wanted, instruments, seed, options, names_backbone)
        split = held_out.split
    recorded = _recorded(options, seed)
    for method in scores.methods.values() if recorded else ():
        method["options"] = recorded
    place = Path(out).expanduser() if out is not None else run and run / "evaluation" / found.name
    summary = _summary(scores, _saved(scores, place)) | {"split": split, "options": recorded}
    if run is not None:
        facts = {"model": found.name, "step": (read_provenance(found) or {}).get("step")}
        try:
            store_scores(run, {**facts, "data": roots_of(data), "reverse": reverse, **summary})
            report.write_report(run)
        except ImpastoError as error:  # it may be someone else's run
            warn(f"the scores are not kept in the run. {error}")
    return summary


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
    seed: int,
    options: Mapping[str, Any],
    names_backbone: bool,
) -> Scores:
    kind = evaluator_class(model)
    for_evaluator = {field.name for field in fields(kind)} & options.keys()
    evaluator = kind(
        *(model, data, instruments.backbone, instruments.n, seed),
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
    kind, stored = kind_of(spec), folder.read_stored_data(run) if run else None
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


def _check_options(model: Model, options: Mapping[str, Any]) -> None:
    flags, method = model.family.flags("eval"), getattr(model, model.family.guide.use, None)
    takes: Mapping[str, inspect.Parameter] = inspect.signature(method).parameters if method else {}
    is_open = any(p.kind is p.VAR_KEYWORD for p in takes.values())
    for key in sorted(options):
        # A family that declares nothing is a user's own, whose method has the say.
        is_declared = key in flags or not (model.family.options or key == "on_batch")
        if not is_declared or not (key in takes or is_open):
            name = type(model).__name__
            raise UserError(f"A {name} model does not take {flag(key)}. Leave it out.")


def _recorded(options: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The options that a score is kept with. A file of prompts goes by its hash."""
    kept = plain({key: value for key, value in options.items() if key != "reverse"})
    for key, value in kept.items():
        if len(text := json.dumps(value)) > _LONGEST_OPTION and isinstance(value, list):
            kept[key] = f"{len(value):,} values, {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return kept | ({"seed": seed} if seed else {})


def _between_sets(
    drawn: Any, real: Any, wanted: Sequence[str], instruments: _Instruments
) -> Scores:
    if unknown := [name for name in wanted if name not in (*DISTANCES, *STANDARD, "all")]:
        known = ", ".join((*DISTANCES, *STANDARD))
        raise UserError(f"Two sets of images have no {unknown[0]!r}. Choose from {known}.")
    usual = DISTANCES if not wanted or "all" in wanted else ()
    scores, n = Scores(), instruments.n
    names = [name for name in (*DISTANCES, *STANDARD) if name in (*usual, *wanted)]
    if set(names) & set(DISTANCES):
        second = torch.cat(list(batches_in(real, None, n, _LARGEST_SIDE)))
        size = second.shape[2], second.shape[3]
        first = torch.cat(list(batches_in(drawn, size, n, _LARGEST_SIDE)))
        features = map(instruments.backbone.cached, (first, second))
        add_distances(scores, next(features), next(features), instruments.backbone.method(second))
    if set(names) & set(STANDARD):
        # Inception does the only resizing, and a reference is of all the real images.
        theirs = batches_in(real, None, None, _LARGEST_FOR_INCEPTION)
        reference = real if isinstance(real, Reference) else instruments.inception.reference(theirs)
        instruments.keep(reference)
        ours = batches_in(drawn, None, n, _LARGEST_FOR_INCEPTION)
        instruments.inception.score(scores, ours, reference, names)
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
