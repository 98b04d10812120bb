"""Scores for generated photographs, in the features of DINOv2 (Oquab et al. 2024).

No recipe trains against that network. One that is trained on ImageNet's labels, as the critic's is,
would flatter them (Kynkäänniemi et al. 2023).
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from running import DEVICE
from torch import Tensor
from trials import SAMPLES

import impasto
from impasto.evaluation.distributions import coverage, kernel_distance

COMPARED_AT, NETWORK_SIDE = 128, 112


def photographs(folder: Path) -> list[Path]:
    found = (path for pattern in ("*.png", "*.jpg") for path in folder.rglob(pattern))
    return sorted(path for path in found if path.stem != "grid")


def evaluated(run: Path, data: Path, *metrics: str) -> dict[str, float]:
    """What `impasto eval` says of a run, with the network at the side that it has here."""
    options = {"metrics": metrics, "side": NETWORK_SIDE, "n": SAMPLES}
    return impasto.evaluate(run, data, device=DEVICE, overwrite=True, **options)["metrics"]


def resized(paths: list[Path], *sides: int) -> Tensor:
    """(N, 3, S, S) in [0, 1], after resizing to each of `sides` in turn."""
    pictures = [Image.open(path).convert("RGB") for path in paths]
    for side in sides:
        pictures = [picture.resize((side, side), Image.Resampling.BICUBIC) for picture in pictures]
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def detail(paths: list[Path], side: int) -> float:
    """What pictures of this side lose at half the size: its root mean square, in levels of 255."""
    lost = (resized([path], side) - resized([path], side, side // 2, side) for path in paths)
    return 255 * float(torch.stack([each.square().mean() for each in lost]).mean().sqrt())


class PhotoScorer:
    """Compares samples with DATA/train. DATA/test sets how near a picture must be to be a copy."""

    def __init__(self, data: Path, network: str = "facebook/dinov2-small") -> None:
        from transformers import AutoModel

        self.network = AutoModel.from_pretrained(network).eval()
        self.paths = photographs(data / "train")
        self.train = self.features(self.paths)
        self.known = torch.cat([self.train, self.features(self.paths, mirrored=True)])
        held_out = self.features(photographs(data / "test"))
        self.too_near = torch.cdist(held_out, self.known).amin(1).quantile(0.01)
        self.side = Image.open(self.paths[0]).width
        self.detail = detail(self.paths, self.side)

    @torch.no_grad()
    def features(self, paths: list[Path], *, mirrored: bool = False) -> Tensor:
        mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        found = []
        for start in range(0, len(paths), 25):
            images = resized(paths[start : start + 25], COMPARED_AT, NETWORK_SIDE)
            images = images.flip(3) if mirrored else images
            found.append(self.network((images - mean) / spread).pooler_output.clone())
        return torch.cat(found)

    def __call__(self, samples: Path) -> dict[str, float]:
        drawn = self.features(photographs(samples))
        return {
            "kid": kernel_distance(drawn, self.train),
            "precision": coverage(drawn, self.train),
            "recall": coverage(self.train, drawn),
            "detail": detail(photographs(samples), self.side) / self.detail,
            "copies": float(
                (torch.cdist(drawn, self.known).amin(1) < self.too_near).float().mean()
            ),
        }

    def beside_nearest(self, samples: list[Path], side: int = 128) -> Image.Image:
        """Rows of eight samples, each above the training picture that is nearest to it."""
        nearest = torch.cdist(self.features(samples), self.known).argmin(1).tolist()
        sheet = Image.new("RGB", (8 * side, 2 * side * -(-len(samples) // 8)), "white")
        for number, (sample, row) in enumerate(zip(samples, nearest, strict=True)):
            is_mirrored, row = divmod(row, len(self.paths))
            pair = [Image.open(path).convert("RGB") for path in (sample, self.paths[row])]
            if is_mirrored:
                pair[1] = pair[1].transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            for below, picture in enumerate(pair):
                corner = number % 8 * side, (number // 8 * 2 + below) * side
                sheet.paste(picture.resize((side, side), Image.Resampling.LANCZOS), corner)
        return sheet


@cache
def photo_scorer(data: Path) -> PhotoScorer:
    return PhotoScorer(data)
