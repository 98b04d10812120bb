"""`doctor`: what is installed, which device will be used, and whether training works on it."""

import io
import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import redirect_stderr, suppress
from importlib import metadata
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from impasto import __version__
from impasto.core.devices import choose_device
from impasto.core.phases import Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.seeds import CPU, forked, reseed
from impasto.engine.trainer import Trainer
from impasto.engine.tuning import choose_precision

_FOR_DEVELOPERS = {"all", "bench", "dev"}
_TRIAL = {
    "train": {"steps": 40, "batch_size": 8, "compile": False, "workers": 0},
    "optimizers.main.lr": 0.01,
    "checkpoint.every": None,
}


def doctor() -> dict[str, Any]:
    """Check this installation by training a tiny network, in a temporary folder.

    Returns:
        `versions` of impasto, Python, the system and the required packages; `extras`, each with
        its packages' versions, or None for those that are missing; the `device` that `auto` means,
        its `device_name`, the `reason` for it and its `precision`; the NVIDIA `cards` that the
        driver lists; whether the network `trains`, in how many `seconds`; and any `problems`.
    """
    device = choose_device()
    cards = _nvidia_cards()
    extras = _packages_by_extra()
    began = time.monotonic()
    failure = _try_training(device)
    problems = [f"Training on {device} has failed: {failure}"] if failure else []
    if cards and device.type != "cuda" and not _are_gpus_hidden():
        problems.append(
            f"PyTorch {torch.__version__} cannot use the NVIDIA card, so training is many times "
            "slower. Install a build for your driver: https://pytorch.org/get-started/locally/"
        )
    versions = {"impasto": __version__, "python": platform.python_version()}
    versions |= {"system": platform.platform(), "torch": str(torch.__version__)}
    return {
        "versions": extras.pop("", {}) | versions | {"cuda": torch.version.cuda},
        "extras": extras,
        "device": str(device),
        "device_name": _name_of(device),
        "reason": _reason_for(device),
        "precision": choose_precision("auto", device),
        "cards": cards,
        "trains": failure is None,
        "seconds": round(time.monotonic() - began, 1),
        "problems": problems,
    }


def _packages_by_extra() -> dict[str, dict[str, str | None]]:
    """The installed versions of what impasto declares. Required packages are under ""."""
    by_extra: dict[str, dict[str, str | None]] = {}
    declared = metadata.requires("impasto") if _version_of("impasto") else None
    for line in declared or ():
        package = re.split(r"[^\w.-]", line)[0]
        if package == "impasto":  # an extra that includes another, which has a row of its own
            continue
        extra = re.search(r"extra == .([\w-]+)", line)
        by_extra.setdefault(extra[1] if extra else "", {})[package] = _version_of(package)
    return {extra: packages for extra, packages in by_extra.items() if extra not in _FOR_DEVELOPERS}


def _version_of(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _nvidia_cards() -> list[str]:
    """Each card with its memory and driver. The driver knows them even if PyTorch does not."""
    if program := shutil.which("nvidia-smi"):
        command = [program, "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(command, capture_output=True, check=True, timeout=5).stdout
            return listing.decode(errors="replace").strip().splitlines()
    return []


def _are_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()}, {vectors}, threads: {torch.get_num_threads()}"


def _reason_for(device: torch.device) -> str:
    if device.type == "cuda":
        return f"GPUs that PyTorch sees: {torch.cuda.device_count()}."
    if device.type == "mps":
        return "PyTorch sees Apple's GPU."
    if _are_gpus_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    if torch.version.cuda or torch.backends.mps.is_built():
        return "PyTorch finds no GPU that it can use."
    return "This build of PyTorch is for the CPU only."


class _Trial(Recipe):
    """Learns to copy images, through convolutions, a norm and attention: each has its library."""

    def __init__(self) -> None:
        super().__init__()
        layers = nn.Conv2d(3, 16, 3, padding=1), nn.GroupNorm(2, 16), nn.Linear(16, 3)
        self.model = nn.ModuleList(layers)

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"main": [self.model]}

    def phases(self) -> list[Phase]:
        return [Phase("main", self.loss, updates="main")]

    def loss(self, batch: Tensor, step: Step) -> Loss:
        return Loss({"error": self.error(batch)})

    def error(self, images: Tensor) -> Tensor:
        convolution, norm, out = self.model.children()
        x = norm(convolution(images)).flatten(2).mT[:, None].contiguous()
        x = x + F.scaled_dot_product_attention(x, x, x)
        return F.mse_loss(out(x[:, 0]).float(), images.flatten(2).mT)


def _try_training(device: torch.device) -> str | None:
    """What has gone wrong, if anything."""
    with forked():
        reseed(CPU, "doctor")
        recipe = _Trial()
        images = torch.randn(32, 3, 8, 8)
    before = recipe.error(images).item()
    try:
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
            Trainer(recipe, images, _TRIAL, out=folder).fit()
        after = recipe.error(images.to(device)).item()
    except Exception as error:  # a broken driver or library may raise anything
        return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    return None if after < before / 2 else f"The loss went from {before:.3g} to {after:.3g}."
