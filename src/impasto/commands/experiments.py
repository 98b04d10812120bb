"""`sweep` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from impasto.commands.train import Data, job_for
from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.recipe import Recipe
from impasto.core.settings import flatten, lookup
from impasto.planning.config import as_tree
from impasto.planning.yaml_settings import plain
from impasto.reports.comparison import Comparison, compared
from impasto.storage.outputs import PathLike
from impasto.training import sweeps
from impasto.training.execution import require_devices
from impasto.training.run import Run


def sweep(
    recipe: str | Path | type[Recipe],
    data: Data,
    *,
    out: PathLike,
    vary: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any] | None = None,
    devices: int | None = None,
    trust_code: bool = False,
) -> list[Run]:
    """Train a run for each combination of values, in the folder `out`. The same call resumes.

    Args:
        vary: For each dotted key, the values to take. `train.seed` is one such key.
        settings: Those that all runs share.
        devices: How many runs train at a time: by default one on each GPU, or else one. Over 1,
            call from `if __name__ == "__main__":`. The rest is as for `train`.
    """
    root = Path(out).expanduser()
    shared = dict(flatten(as_tree(settings)))
    if both := vary.keys() & shared.keys():
        raise UserError(f"{min(both)} is both varied and set. Keep one.")
    grid = sweeps.combinations({key: _plain_values(values) for key, values in vary.items()})
    jobs = []
    for values in grid:
        run = root / sweeps.name_of(values)
        jobs.append(job_for(recipe, data, run, shared | values, trust_code))
    if devices is None:
        devices = 1
        if all(lookup(job.overrides, "train.device", "auto") in ("auto", "cuda") for job in jobs):
            devices = max(1, torch.cuda.device_count())
    require_devices(devices)
    sweeps.run_sweep(root, jobs, list(vary), devices)
    return [Run(job.out) for job in jobs]


def _plain_values(values: Any) -> Any:
    """Convert a setting's values to JSON's types, and a class to its import path."""
    if isinstance(values, np.ndarray | torch.Tensor):
        return values.tolist()
    if not isinstance(values, list | tuple):
        return values
    return [catalog.import_path(v) if isinstance(v, type) else plain(v) for v in values]


def compare(folder: PathLike) -> Comparison:
    """The runs under a folder, in a row for each group that differs only in its seeds.

    It returns a dictionary. Each of its `rows` has `settings`, those that differ between rows;
    `runs` and `seeds`; and `scores`, each with a `mean`, a `std` and a count `n`. Only whole,
    finished runs are in a mean: `left_out` has the state of each other one, and `warnings` why.
    """
    return compared(Path(folder).expanduser(), follows_links=True)
