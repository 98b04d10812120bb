"""Loggers for TensorBoard and Weights & Biases. Their failures never reach the training."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from impasto.core.extras import require
from impasto.core.notices import warn
from impasto.core.recipe_monitoring import Row
from impasto.engine.settings import LogSettings
from impasto.storage.atomic import Damaged, read_json, write_text

_MOST_BINS = 512


class Record(NamedTuple):
    """All that one step has produced."""

    step: int
    row: Row
    """Empty if the step is not logged."""
    previews: Mapping[str, Path]
    histograms: Mapping[str, NDArray[np.float64]]
    """How often each code was used."""
    is_saved: bool


class Logger:
    """Receives each step's numbers and previews, in the main process."""

    name = "A logger"

    def open(self, step: int) -> None:
        """Get ready to go on after `step`, whatever has been written of later ones."""

    def write(self, record: Record) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Called at the end, however the run has ended."""


class Loggers(Logger):
    """Several loggers as one. One that fails is named and set aside."""

    def __init__(self, loggers: Sequence[Logger]) -> None:
        self._working = list(loggers)

    def open(self, step: int) -> None:
        self._each(lambda logger: logger.open(step))

    def write(self, record: Record) -> None:
        self._each(lambda logger: logger.write(record))

    def close(self) -> None:
        self._each(lambda logger: logger.close())

    def _each(self, call: Callable[[Logger], None]) -> None:
        for logger in list(self._working):
            try:
                call(logger)
            except Exception as error:  # disks, networks and other programs fail in every way
                self._working.remove(logger)
                warn(
                    f"{logger.name} has failed ({type(error).__name__}: {str(error)[:300]}). "
                    "Training goes on without it, and metrics.jsonl has all the numbers."
                )
                with suppress(Exception):
                    logger.close()


def loggers_for(settings: LogSettings, run: Path, config: Mapping[str, Any]) -> list[Logger]:
    """The loggers that the settings ask for. A missing package is found before any writing."""
    loggers: list[Logger] = []
    if settings.tensorboard:
        loggers.append(TensorBoard(run))
    if settings.wandb:
        project = "impasto" if settings.wandb is True else settings.wandb
        loggers.append(WeightsAndBiases(run, project, config))
    return loggers


class TensorBoard(Logger):
    name = "TensorBoard"

    def __init__(self, run: Path) -> None:
        require("tensorboard", extra="tensorboard", purpose="log.tensorboard")
        self._folder = run / "tensorboard"
        self._writer: Any = None

    def open(self, step: int) -> None:
        from torch.utils.tensorboard.writer import SummaryWriter

        self._writer = SummaryWriter(str(self._folder), purge_step=step + 1, flush_secs=10)

    def write(self, record: Record) -> None:
        for name, value in _numbers(record.row).items():
            self._writer.add_scalar(name, value, record.step)
        for name, path in record.previews.items():
            with Image.open(path) as picture:
                pixels = np.array(picture.convert("RGB"))
            self._writer.add_image(f"previews/{name}", pixels, record.step, dataformats="HWC")
        for name, counts in record.histograms.items():
            (bins, edges) = _binned(counts)
            codes = np.arange(len(counts))
            sums = counts.sum(), counts @ codes, counts @ codes**2
            self._writer.add_histogram_raw(
                name, 0, len(counts), *sums, edges[1:], bins, record.step
            )
        if record.is_saved:  # a resume will not write these again
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class WeightsAndBiases(Logger):
    """Logs to wandb, which cannot take steps back: those that a resume repeats are not sent."""

    name = "Weights & Biases"

    def __init__(self, run: Path, project: str, config: Mapping[str, Any]) -> None:
        self._wandb = require("wandb", extra="wandb", purpose="log.wandb")
        self._folder = run
        self._project = project
        self._config = config
        self._path = run / "wandb" / "impasto.json"
        self._run: Any = None

    def open(self, step: int) -> None:
        self._state: dict[str, Any] = {"format_version": 1, "id": secrets.token_hex(6), "sent": 0}
        if step:
            with suppress(Damaged):
                self._state |= read_json(self._path)
        self._run = self._wandb.init(
            project=self._project,
            name=self._folder.absolute().name,
            id=self._state["id"],
            resume="allow",
            dir=self._folder,
            reinit="create_new",
            settings=self._wandb.Settings(console="off", init_timeout=30, login_timeout=30),
        )
        self._run.config.update(dict(self._config), allow_val_change=True)
        write_text(self._path, json.dumps(self._state))

    def write(self, record: Record) -> None:
        content: dict[str, Any] = _numbers(record.row)
        for name, path in record.previews.items():
            content[f"previews/{name}"] = self._wandb.Image(str(path))
        for name, counts in record.histograms.items():
            content[name] = self._wandb.Histogram(np_histogram=_binned(counts))
        if content and record.step > self._state["sent"]:
            self._run.log(content, step=record.step, commit=True)
            self._state["sent"] = record.step
            write_text(self._path, json.dumps(self._state))

    def close(self) -> None:
        if self._run is not None:
            self._run.finish()


def _numbers(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if name != "step"}


def _binned(counts: NDArray[np.float64]) -> tuple[Any, Any]:
    bins = min(_MOST_BINS, len(counts))
    return np.histogram(np.arange(len(counts)), bins, (0, len(counts)), weights=counts)
