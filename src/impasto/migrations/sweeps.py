"""sweep.json of version 1, which names the varied keys but not the runs."""

import math
import re
from itertools import product
from pathlib import Path
from typing import Any

_MOST_RUNS = 1000


def upgraded_sweep(content: dict[str, Any], root: Path) -> dict[str, Any]:
    """The record of the sweep in `root`, in today's form.

    The runs of an old sweep are taken to be the grid of the values in its folders' names.
    """
    if content["format_version"] > 1:
        return content
    keys = sorted(map(str, content["varied"]))
    pattern = ",".join(f"{re.escape(key)}=([^=]*)" for key in keys)
    grid = []
    for path in sorted(root.iterdir()):
        match = re.fullmatch(pattern, path.name)
        is_hashed = re.search(r"-[0-9a-f]{8}$", path.name)  # then it does not spell its values
        if match and not is_hashed:
            grid.append(match.groups())
    choices = [dict.fromkeys(column) for column in zip(*grid, strict=True)]
    runs = []
    if grid and math.prod(map(len, choices)) <= _MOST_RUNS:
        for values in product(*choices):
            runs.append(",".join(f"{k}={v}" for k, v in zip(keys, values, strict=True)))
    return content | {"shared": [], "runs": runs}
