"""FID, KID and the Inception score as papers report them.

Heusel et al. 2017, Bińkowski et al. 2018 and Salimans et al. 2016. The weights, the subsets and
the splits are those of torch-fidelity (Obukhov et al. 2020), so the scores compare with its own.
"""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from impasto.core.batch_limits import batch_limit
from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.seeds import forked
from impasto.evaluation.inception_network import WIDTH, InceptionNetwork
from impasto.evaluation.scores import Scores
from impasto.storage.atomic import check_version, digest, written_aside

STANDARD = ("fid", "kid", "inception_score")
VERSION = 1
_AT_ONCE = 32
_ENOUGH = 10_000
_MOST_BYTES = 2**31
_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
_SEED = 2020
_SUBSETS = 100


@dataclass(frozen=True)
class Reference:
    """The statistics of real images. Its file is an .npz with mu and sigma, as others write it."""

    mu: Any
    sigma: Any
    features: Tensor | None = None
    """KID needs each image's own."""
    weights: str | None = None
    """The identity of the network that gave them."""

    @classmethod
    def of(cls, features: Tensor, weights: str) -> Self:
        rows = features.numpy()
        return cls(rows.mean(0), np.cov(rows, rowvar=False), features, weights)

    def save(self, path: Path) -> None:
        assert self.features is not None
        arrays = {"mu": self.mu, "sigma": self.sigma, "features": self.features.numpy()}
        with written_aside(path) as aside, aside.open("wb") as file:
            np.savez(file, **arrays, weights=str(self.weights), format_version=VERSION)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as file:
                if sum(member.file_size for member in file.zip.infolist()) > _MOST_BYTES:
                    raise ValueError("it unpacks to over 2 GiB")
                check_version(path, int(file.get("format_version", VERSION)), VERSION)
                mu, sigma, features = file["mu"], file["sigma"], file.get("features")
                weights = str(file["weights"]) if "weights" in file else None
            shapes = mu.shape, sigma.shape, (WIDTH,) if features is None else features.shape[1:]
            if shapes != ((WIDTH,), (WIDTH, WIDTH), (WIDTH,)) or not np.isfinite(sigma + mu).all():
                raise ValueError(f"they must be finite, and of {WIDTH} features")
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} holds no reference statistics, mu and sigma: {error}. Write some with "
                "--save-reference."
            ) from error
        return cls(mu, sigma, None if features is None else torch.from_numpy(features), weights)


class Inception:
    """Inception v3 with the weights of 2015: from a `file`, or else downloaded once."""

    def __init__(self, file: str | Path | None, device: torch.device) -> None:
        self._file = Path(file).expanduser() if file else None
        self._device = device

    @cached_property
    def _state(self) -> tuple[dict[str, Tensor], bool]:
        """The weights, and whether they are the standard ones. No code in their file is run."""
        try:
            if not self._file:
                notice(f"Standard FID takes its weights from {_URL}, once.")
                options: Any = {"progress": False, "check_hash": True, "weights_only": True}
                return torch.hub.load_state_dict_from_url(_URL, map_location="cpu", **options), True
            with self._file.open("rb") as file:
                hashed = hashlib.file_digest(file, "sha256").hexdigest()
            is_standard = _URL.endswith(f"{hashed[:8]}.pth")
            return dict(torch.load(self._file, "cpu", weights_only=True)), is_standard
        except Exception as error:  # downloads and damaged pickles raise errors of every kind
            reason = "it is no file of weights" if self._file and self._file.is_file() else error
            raise UserError(
                f"Cannot get Inception's weights from {self._file or _URL}: {reason}. Download "
                f"{_URL}, and name it: --inception FILE, or in training evaluation.inception=FILE."
            ) from error

    @cached_property
    def network(self) -> InceptionNetwork:
        with forked():
            network = InceptionNetwork()
        try:
            network.load_state_dict(self._state[0])
        except RuntimeError as error:
            raise UserError(
                f"{self._file} has the weights of another network. Name those of torch-fidelity."
            ) from error
        return network.eval().requires_grad_(False).to(self._device)

    @cached_property
    def identity(self) -> str:
        return digest(dict(self.network.state_dict()), {})[:16]

    def __call__(self, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The features and the logits of batches of uint8 RGB, at any size."""
        parts = (part for batch in batches for part in batch.split(batch_limit(_AT_ONCE)))
        with torch.no_grad():
            outputs = (self.network.features_and_logits(part.to(self._device)) for part in parts)
            on_cpu = [(features.cpu(), logits.cpu()) for features, logits in outputs]
        features, logits = map(torch.cat, zip(*on_cpu, strict=True))
        if len(features) < 2:
            raise UserError("A distance needs two or more images on each side. Give more.")
        return features, logits

    def reference(self, batches: Iterable[Tensor]) -> Reference:
        return Reference.of(self(batches)[0], self.identity)

    def require_fit(self, real: Reference, wanted: Sequence[str]) -> None:
        if real.weights not in (None, self.identity):
            raise UserError(
                "The reference was made with other weights. Use those, or make it anew."
            )
        if "kid" in wanted and real.features is None:
            raise UserError("This reference serves fid, but has no features for kid. Make it anew.")

    def score(
        self, scores: Scores, batches: Iterable[Tensor], real: Reference, wanted: Sequence[str]
    ) -> None:
        """Add those of `STANDARD` that are wanted."""
        self.require_fit(real, wanted)
        features, logits = self(batches)
        _, is_standard = self._state
        weights = "weights of 2015-12-05" if is_standard else f"other weights, {self.identity}"
        count = len(features)
        method: dict[str, Any] = {
            "backbone": f"Inception v3, {weights}",
            "resizing": "to 299x299, bilinear as in TensorFlow 1",
        }
        if "inception_score" in wanted:
            splits = min(10, count // 2)
            mean, std = _inception_score(logits, splits)
            scores.add("inception_score", mean, count, **method, std=std, splits=splits)
        if real.features is not None:
            method["real_samples"] = len(real.features)
        if "fid" in wanted:
            value = _frechet_distance(Reference.of(features, self.identity), real)
            scores.add("fid", value, count, **method)
            fewest = min(count, method.get("real_samples", count))
            if fewest < _ENOUGH:
                scores.warn_of_small_sample(
                    f"FID from {fewest:,} images comes out too high. Papers "
                    "use 50,000 (-n), against all training images. kid has no such bias."
                )
        if "kid" in wanted and real.features is not None:
            size = min(1000, count, len(real.features))
            mean, std = _kernel_distance(features, real.features, size)
            scores.add("kid", mean, count, **method, std=std, subset_size=size)
        if not is_standard:
            scores.warnings.append(
                f"{self._file} is not the standard file of weights, so fid, kid and "
                "inception_score cannot be compared with published ones."
            )


def _frechet_distance(first: Reference, second: Reference) -> float:
    """The distance of two Gaussians: |m1 - m2|^2 + tr(S1 + S2 - 2 (S1 S2)^(1/2))."""
    shift = first.mu.astype(float) - second.mu.astype(float)
    one, other = first.sigma.astype(float), second.sigma.astype(float)
    roots = np.emath.sqrt(np.linalg.eigvals(one @ other))
    return float(shift @ shift + one.trace() + other.trace() - 2 * roots.real.sum())


def _kernel_distance(first: Tensor, second: Tensor, size: int) -> tuple[float, float]:
    """The unbiased squared MMD under a cubic kernel: its mean and spread over random subsets."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        return ((x @ y.T).double() / x.shape[1] + 1) ** 3

    def mean_within(x: Tensor) -> Tensor:
        return kernel(x, x).fill_diagonal_(0).sum() / (size * (size - 1))

    random = np.random.RandomState(_SEED)
    estimates = []
    for _ in range(_SUBSETS):
        x, y = (rows[random.choice(len(rows), size, replace=False)] for rows in (first, second))
        estimates.append(float(mean_within(x) + mean_within(y) - 2 * kernel(x, y).mean()))
    return float(np.mean(estimates)), float(np.std(estimates))


def _inception_score(logits: Tensor, splits: int) -> tuple[float, float]:
    """exp(E KL(p(class | image), p(class))): its mean and spread over random splits."""
    order = np.random.RandomState(_SEED).permutation(len(logits))
    ends = [number * len(logits) // splits for number in range(1, splits)]
    scores = []
    for part in logits[order].double().softmax(1).tensor_split(ends):
        entropy = torch.special.entr(part).sum(1).mean()
        scores.append(float((torch.special.entr(part.mean(0)).sum() - entropy).exp()))
    return float(np.mean(scores)), float(np.std(scores))
