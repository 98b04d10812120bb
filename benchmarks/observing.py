"""The share of a default run's time that goes on validation, previews and the report.

    python benchmarks/observing.py IMAGES PAIRS UNPAIRED MIDI

Each recipe is started for its default ten minutes, and stopped after one round of each has been
timed. Such a run validates five times, previews four times, and exports at ten checkpoints.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

import impasto
from impasto.core import catalog
from impasto.engine.callbacks import Callbacks, Due
from impasto.planning.config import recipe_class
from impasto.reports.report import write_report

SECONDS, REPORTS = 600, 60


class Timed(Exception):
    pass


def time_one_round(recorder: Callbacks, _due: Due, _row: object, progress: object) -> None:
    nothing, seconds = Due(*[False] * len(Due._fields)), []
    for kind, count in {"validation": 5, "preview": 4, "checkpoint": 10}.items():
        start = time.perf_counter()
        record(
            recorder,
            nothing._replace(**{kind: True}),
            {"step": 1, "skipped": 0, "images_per_second": 0},
            progress,
        )
        seconds.append(count * (time.perf_counter() - start))
    start = time.perf_counter()
    write_report(recorder._folder)
    raise Timed(*seconds, REPORTS * (time.perf_counter() - start))


record = Callbacks.record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("images", "pairs", "domains", "midi"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Recipe | Validation | Previews | Checkpoints | Report |\n|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Callbacks, "record", time_one_round),
    ):
        for name in catalog.names("recipe"):
            if name in ("lora", "distill"):  # they start from a trained model
                continue
            settings = {"tokenizer": Path(folder, "vqvae")} if name == "prior" else {}
            try:
                data = getattr(options, recipe_class(name).reads)
                impasto.train(name, data, out=Path(folder, name), settings=settings)
            except Timed as timed:
                shares = " | ".join(f"{seconds / SECONDS:.1%}" for seconds in timed.args)
                print(f"| `{name}` | {shares} |", flush=True)


if __name__ == "__main__":
    main()
