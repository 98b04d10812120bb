"""A kind of data of one's own: one-dimensional signals in .npy files, and a small model of them.

impasto check signals/ --recipe examples/signals.py:SignalRecipe
impasto train examples/signals.py:SignalRecipe signals/ --out runs/signals train.minutes=1
impasto sample runs/signals --out samples/signals --trust-code
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import impasto
from impasto import DataSpec, Loss, Phase, Settings, Sheet, Step, TrainingData, UserError


@dataclass
class Signals(impasto.DataKind):
    """Each file is one recording, which is cut into windows."""

    class Settings(impasto.Settings):
        window: PositiveInt = 64
        """Samples in one example."""

    windows: np.ndarray

    @classmethod
    def prepare(cls, request: Any) -> Self:
        size, parts, skipped = request.settings.window, [], []
        for path in (path for root in request.roots for path in sorted(Path(root).rglob("*.npy"))):
            try:
                signal = np.load(path, allow_pickle=False).astype(np.float32)
                if signal.ndim != 1 or len(signal) < size or not np.isfinite(signal).all():
                    raise ValueError(f"it is not one row of {size} or more finite numbers")
                parts.append(signal[: len(signal) // size * size].reshape(-1, size))
            except (OSError, EOFError, ValueError) as error:
                skipped.append((str(path), str(error)))
        if not parts:
            raise UserError("There is no usable .npy file. Add some, or lower data.window.")
        windows = np.concatenate(parts)
        details = {"peak": float(np.abs(windows).max()) or 1.0}
        spec = DataSpec(channels=1, height=1, width=size, details=details)
        return cls(spec, len(windows), windows, skipped=skipped)

    def record(self) -> dict[str, Any]:
        return {"sha256": hashlib.sha256(self.windows.tobytes()).hexdigest()}

    def open(self, request: Any) -> TrainingData:
        rows = torch.from_numpy(self.windows) / self.spec.details["peak"]
        held = len(rows) // 10
        return TrainingData(self.spec, rows[held:].unbind(), rows[:held].unbind() or None)


def write_signals(model: "SignalFlow", folder: Path, *, n: int = 4, seed: int = 0) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:04d}.npy" for index in range(n)]
    for path, signal in zip(paths, model.sample(n, seed=seed), strict=True):
        np.save(path, signal.numpy())
    return paths


class SignalFamily(impasto.Family):
    commands: ClassVar = {"sample": write_signals}

    def card_samples(self, model: Any, **options: Any) -> Sheet:
        return plot(model.sample(8) / model.spec.details["peak"])


class SignalFlow(impasto.Model):
    """Flow matching (Lipman et al. 2023) with a perceptron."""

    class Config(Settings):
        width: PositiveInt = 256
        """Width of the hidden layers."""

    family = SignalFamily()

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        width = config.width
        hidden = nn.Linear(spec.width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        self.network = nn.Sequential(*hidden, nn.Linear(width, spec.width))

    def forward(self, noisy: Tensor, time: Tensor) -> Tensor:
        """Estimate the clean signals: (B, T), (B, 1) -> (B, T). Time runs from noise to data."""
        return self.network(torch.cat([noisy, time], 1))

    @torch.no_grad()
    def sample(self, n: int = 4, *, seed: int = 0, steps: int = 20) -> Tensor:
        """`n` signals, in the data's own units."""
        generator = torch.Generator().manual_seed(seed)
        x = torch.randn(n, self.spec.width, generator=generator).to(self.device)
        for done in range(steps):
            x = x + (self(x, x.new_full((n, 1), done / steps)) - x) / (steps - done)
        return x.cpu() * self.spec.details["peak"]


def plot(signals: Tensor) -> Sheet:
    """Draw signals (N, T) in [-1, 1] as bars from their zero line."""
    heights, values = torch.linspace(1, -1, 64)[:, None], signals.cpu()[:, None, None]
    is_inked = (heights * values >= 0) & (heights.abs() <= values.abs())
    return Sheet(1 - 0.8 * is_inked.float(), 4)


class SignalRecipe(impasto.Recipe):
    """New signals, by flow matching."""

    class Config(Settings):
        model: SignalFlow.Config = SignalFlow.Config()

    reads = Signals
    score = "error"

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.model = SignalFlow(config.model, spec)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self.loss, updates="main")]

    def loss(self, clean: Tensor, step: Step) -> Loss:
        time, noise = step.noise.uniform(1), step.noise.normal(clean.shape[1])
        estimate = self.model(time * clean + (1 - time) * noise, time)
        return Loss({"error": (estimate - clean).square().mean()})

    def validate(self, clean: Tensor, step: Step) -> Mapping[str, Tensor]:
        return self.loss(clean, step).terms

    def preview(self, clean: Tensor, step: Step) -> Mapping[str, Sheet]:
        return {"samples": self.model.family.card_samples(self.model)}
