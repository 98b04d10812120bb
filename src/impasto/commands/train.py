"""`train`, `dry_run` and `resume`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from impasto.core.errors import UserError
from impasto.core.recipe import Recipe
from impasto.core.settings import lookup
from impasto.planning.batches import with_micro_batch
from impasto.planning.config import as_tree, layered, read_recipe
from impasto.planning.job import Job
from impasto.runs import folder
from impasto.storage.outputs import PathLike
from impasto.training.execution import run_job
from impasto.training.forecast import forecast
from impasto.training.run import Run

Data = PathLike | Sequence[PathLike] | Dataset[Any]


def train(
    recipe: str | Path | type[Recipe],
    data: Data,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    devices: int = 1,
    trust_code: bool = False,
) -> Run:
    """Train a model into the folder `out`. The same call again resumes.

    Args:
        recipe: A recipe's name, a preset, a YAML file, or a `Recipe` class or its import path.
        data: A folder or zip file of images, several of them, or a PyTorch dataset.
        out: A new or empty folder, or that of this run.
        settings: Overrides, with dotted keys or as nested tables.
        devices: How many processes to train in. Over 1, call from `if __name__ == "__main__":`.
        trust_code: Import the classes that a settings file, a model, or a run from elsewhere names.

    Raises:
        UserError: Bad input. Nothing has been overwritten.
        Interrupted: Ctrl-C or SIGTERM, after a checkpoint.
        Diverged: Lasting NaN. The newest checkpoint is a good one.
    """
    return run_job(job_for(recipe, data, out, settings, trust_code), devices)


def dry_run(
    recipe: str | Path | type[Recipe],
    data: Data,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    devices: int = 1,
    trust_code: bool = False,
) -> dict[str, Any]:
    """What `train` would choose with the same arguments. Nothing is trained or written to `out`.

    The data is read into the cache as for training. If `out` holds a run, the result describes its
    resume. The figures under `estimates` are None where they cannot be had.
    """
    return forecast(job_for(recipe, data, out, settings, trust_code), devices)


def job_for(
    recipe: str | Path | type[Recipe],
    data: Data,
    out: PathLike,
    settings: Mapping[str, Any] | None,
    trust_code: bool,
) -> Job:
    """Turn the arguments of `train` into a job, with the caller's settings over the preset's."""
    name, preset = read_recipe(recipe, trust_code=trust_code)
    roots, dataset = _split(data)
    if not roots and dataset is None:
        raise UserError("No data is given. Name a folder of images, or a zip file of them.")
    overrides = as_tree(settings)
    merged = layered(preset, overrides)
    if lookup(preset, "train.micro_batch_size") and lookup(overrides, "train.batch_size"):
        merged = with_micro_batch(merged, overrides)
    return Job(Path(out).expanduser(), name, merged, roots, dataset, trust_code)


def resume(
    run: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    data: Data | None = None,
    devices: int = 1,
    trust_code: bool = False,
) -> Run:
    """Resume or extend a run from its own folder.

    `data` is needed only if the files have moved, or if the run reads a PyTorch dataset.
    The rest is as for `train`.
    """
    out = Path(run).expanduser()
    if not folder.is_claimed(out):
        problem = "is no run folder" if out.exists() else "does not exist"
        raise UserError(f"{out} {problem}. Name the folder that `impasto train` had as its --out.")
    return run_job(Job(out, None, as_tree(settings), *_split(data), trust_code), devices)


def _split(data: Data | None) -> tuple[tuple[str, ...], Any]:
    """Give absolute paths and None for data in files, and else no paths and the dataset."""
    paths: Any = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return (), data
    roots = tuple(str(Path(root).expanduser().resolve()) for root in paths)
    for index, root in enumerate(roots):
        for other in roots[:index]:
            if Path(root).is_relative_to(other) or Path(other).is_relative_to(root):
                raise UserError(f"{other} and {root} hold the same images. Name only one of them.")
    return roots, None
