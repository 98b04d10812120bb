"""Scores for generated images, from a small classifier that shares no code with impasto."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn


def read(paths: list[Path], mode: str) -> Tensor:
    """(N, C, H, W) in [0, 1]."""
    pixels = np.stack([np.atleast_3d(Image.open(path).convert(mode)) for path in paths])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float() / 255


def write_pictures(images: Tensor, folder: Path) -> None:
    """(N, C, H, W) in [-1, 1], as numbered PNG files in a new folder."""
    folder.mkdir(parents=True)
    for index, image in enumerate((127.5 * (images + 1)).round().clamp(0, 255).byte().cpu()):
        Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()).save(folder / f"{index:04d}.png")


def read_split(folder: Path, mode: str = "L") -> tuple[Tensor, Tensor]:
    """The images of FOLDER/CLASS/, and their classes, numbered in the order of the names."""
    paths = sorted([*folder.glob("*/*.png"), *folder.glob("*/*.jpg")])
    _, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    return read(paths, mode), torch.from_numpy(labels)


def frechet_distance(one: Tensor, other: Tensor) -> float:
    """Between Gaussians fitted to two sets of features, (N, D) and (M, D)."""
    first, second = (features.double().T.cov() for features in (one, other))
    values, vectors = torch.linalg.eigh(first)
    root = vectors * values.clamp(min=0).sqrt() @ vectors.T
    shared = torch.linalg.eigvalsh(root @ second @ root).clamp(min=0).sqrt().sum()
    shift = one.double().mean(0) - other.double().mean(0)
    return float(shift @ shift + (first + second).trace() - 2 * shared)


class Scorer:
    """Trains its classifier on DATA/train, from a fixed seed, and compares with DATA/test."""

    STEPS, BATCH, RATE = 500, 64, 3e-3

    def __init__(self, data: Path, mode: str = "L") -> None:
        self.real, self.labels = read_split(data / "train", mode)
        test, _ = read_split(data / "test", mode)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.classifier = self._fit(_classifier(len(mode), int(self.labels.max()) + 1))
        self.test_features = self.classifier[:-1](test)
        self.too_close = self._to_nearest_real(test).quantile(0.01)

    def _fit(self, classifier: nn.Sequential) -> nn.Sequential:
        optimizer = torch.optim.AdamW(classifier.parameters(), self.RATE)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.RATE, total_steps=self.STEPS)
        for _ in range(self.STEPS):
            rows = torch.randint(len(self.real), (self.BATCH,))
            nn.functional.cross_entropy(classifier(self.real[rows]), self.labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            cycle.step()
        return classifier.requires_grad_(False).eval()

    def _to_nearest_real(self, images: Tensor) -> Tensor:
        return torch.cdist(images.flatten(1), self.real.flatten(1)).amin(1)

    def __call__(self, images: Tensor, labels: Tensor) -> dict[str, float]:
        features = self.classifier[:-1](images)
        return {
            "distance": frechet_distance(features, self.test_features),
            "accuracy": (self.classifier[-1](features).argmax(1) == labels).float().mean().item(),
            "copies": (self._to_nearest_real(images) < self.too_close).float().mean().item(),
        }


def _classifier(channels: int, classes: int) -> nn.Sequential:
    classifier = nn.Sequential()
    for inputs, width in ((channels, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, width, 3, padding=1)
        classifier.extend([convolution, nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)])
    features = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 48), nn.ReLU()]
    return classifier.extend([*features, nn.Linear(48, classes)])
