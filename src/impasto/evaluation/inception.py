"""FID, KID and the Inception score as papers report them, through torch-fidelity.

Obukhov et al. 2020; after Heusel et al. 2017, Bińkowski et al. 2018 and Salimans et al. 2016.
"""

import hashlib
import io
import pickle
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.core.seeds import forked
from impasto.storage.atomic import check_version, digest, written_aside

if TYPE_CHECKING:
    from impasto.evaluation.evaluator import Scores

STANDARD = ("fid", "kid", "inception_score")
VERSION = 1
_WIDTH, _AT_ONCE, _ENOUGH = 2048, 32, 10_000
_MOST_BYTES = 2**31


def _library(module: str) -> Any:
    return require(f"torch_fidelity.{module}", extra="fid", purpose="Standard FID")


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
        found = _library("metric_fid").fid_features_to_statistics(features)
        return cls(found["mu"], found["sigma"], features, weights)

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
            shapes = mu.shape, sigma.shape, (_WIDTH,) if features is None else features.shape[1:]
            if (
                shapes != ((_WIDTH,), (_WIDTH, _WIDTH), (_WIDTH,))
                or not np.isfinite(sigma + mu).all()
            ):
                raise ValueError(f"they must be finite, and of {_WIDTH} features")
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} holds no reference statistics, mu and sigma: {error}. Write some with "
                "--save-reference."
            ) from error
        return cls(mu, sigma, None if features is None else torch.from_numpy(features), weights)


class Inception:
    """Inception v3 with the weights of 2015: from a `file`, or else downloaded once."""

    def __init__(self, file: str | Path | None, device: torch.device) -> None:
        self._file, self._device = file and Path(file).expanduser(), device

    @cached_property
    def _state(self) -> tuple[dict[str, Tensor], bool]:
        """The weights, and whether they are the standard ones. No code in their file is run."""
        url = _library("feature_extractor_inceptionv3").URL_INCEPTION_V3
        try:
            if not self._file:
                notice(f"Standard FID takes its weights from {url}, once.")
                options: Any = {"progress": False, "check_hash": True, "weights_only": True}
                return torch.hub.load_state_dict_from_url(url, map_location="cpu", **options), True
            with self._file.open("rb") as file:  # the address ends with the start of their hash
                is_standard = url.endswith(
                    hashlib.file_digest(file, "sha256").hexdigest()[:8] + ".pth"
                )
            return dict(torch.load(self._file, "cpu", weights_only=True)), is_standard
        except (
            OSError,
            RuntimeError,
            ValueError,
            TypeError,
            EOFError,
            pickle.PickleError,
        ) as error:
            reason = "it is no file of weights" if self._file and self._file.is_file() else error
            raise UserError(
                f"Cannot get Inception's weights from {self._file or url}: {reason}. Download "
                f"{url}, and name it: --inception FILE, or in training evaluation.inception=FILE."
            ) from error

    @cached_property
    def network(self) -> Any:
        # The library would unpickle a file without care, so it gets one that holds only tensors.
        torch.save(self._state[0], safe := io.BytesIO())
        safe.seek(0)
        make = _library("feature_extractor_inceptionv3").FeatureExtractorInceptionV3
        try:
            with forked():
                network = make("inception-v3-compat", [str(_WIDTH), "logits_unbiased"], safe)
        except RuntimeError as error:
            raise UserError(
                f"{self._file} has the weights of another network. Name those of torch-fidelity."
            ) from error
        return network.to(self._device)

    @cached_property
    def identity(self) -> str:
        return digest(dict(self.network.state_dict()), {})[:16]

    def __call__(self, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The features and the logits of batches of uint8 RGB, at any size."""
        parts = (part for batch in batches for part in batch.split(_AT_ONCE))
        with torch.no_grad():
            found = [[x.cpu() for x in self.network(part.to(self._device))] for part in parts]
        features, logits = map(torch.cat, zip(*found, strict=True))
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
        self, scores: "Scores", batches: Iterable[Tensor], real: Reference, wanted: Sequence[str]
    ) -> None:
        """Add those of `STANDARD` that are wanted."""
        self.require_fit(real, wanted)
        (features, logits), is_standard = self(batches), self._state[1]
        weights = "weights of 2015-12-05" if is_standard else f"other weights, {self.identity}"
        count, method = len(features), dict[str, Any](backbone=f"Inception v3, {weights}")
        method["resizing"] = "to 299x299, bilinear as in TensorFlow 1"
        if "inception_score" in wanted:
            splits = min(10, count // 2)
            found = _library("metric_isc").isc_features_to_metric(logits, splits)
            mean, std = found["inception_score_mean"], found["inception_score_std"]
            scores.add("inception_score", mean, count, **method, std=std, splits=splits)
        method |= {} if real.features is None else {"real_samples": len(real.features)}
        if "fid" in wanted:
            sides = Reference.of(features, self.identity), real
            pair = ({"mu": own.mu.astype(float), "sigma": own.sigma.astype(float)} for own in sides)
            (value,) = _library("metric_fid").fid_statistics_to_metric(*pair, False).values()
            scores.add("fid", value, count, **method)
            if (fewest := min(count, method.get("real_samples", count))) < _ENOUGH:
                scores.warnings.append(
                    f"The sample is small: FID from {fewest:,} images comes out too high. Papers "
                    "use 50,000 (-n), against all training images. kid has no such bias."
                )
        if "kid" in wanted and real.features is not None:
            size = min(1000, count, len(real.features))
            measure = _library("metric_kid").kid_features_to_metric
            mean, std = measure(
                features, real.features, kid_subset_size=size, verbose=False
            ).values()
            scores.add("kid", mean, count, **method, std=std, subset_size=size)
        if not is_standard:
            scores.warnings.append(
                f"{self._file} is not the standard file of weights, so fid, kid and "
                "inception_score cannot be compared with published ones."
            )
