"""What lies around the networks: reading batches, the loop itself, starting up, and memory.

    python benchmarks/overheads.py PHOTOS [batches] [engine] [start] [memory]

PHOTOS is a folder of JPEGs, of which 1,024 are enlarged to 256 px, as photographs to read.
"""

import argparse
import itertools
import logging
import os
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from running import DEVICE, IMPASTO, call, side_by_side, table
from torch import Tensor, nn
from torch.utils.data import DataLoader

import impasto
from impasto.core.batches import Batches
from impasto.data.layout.images import list_images
from impasto.data.pixels import files
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.settings import DataSettings
from impasto.data.shards.source import open_roots
from impasto.engine.trainer import Trainer

PHOTOS, BATCH = 1024, 64


class Photos:
    """Bicubic to 72 px, a crop of 64, a flip, and [-1, 1]."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        with Image.open(self.paths[index]) as file:
            image = file.convert("RGB").resize((72, 72), Image.Resampling.BICUBIC)
        left, top = random.randrange(9), random.randrange(9)
        image = image.crop((left, top, left + 64, top + 64))
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1


def batches(photos: Path, work: Path) -> None:
    (folder := work / "photos").mkdir()
    for number, path in enumerate(sorted(photos.rglob("*.jpg"))[:PHOTOS]):
        Image.open(path).resize((256, 256)).save(folder / f"{number}.jpg", quality=95)
    settings = DataSettings(size=64, margin=8, flip=True)
    cache = files.decode(list_images(open_roots([folder])), settings, 64)
    data = CachedImages(cache, range(len(cache.files)), None, settings)
    loader = DataLoader(Photos(folder), BATCH, shuffle=True)

    def ours() -> None:
        for start in range(0, len(data), BATCH):
            data.batch(*data.order(0, range(start, start + BATCH)))

    (least, _), (other, ratio) = side_by_side(ours, lambda: sum(map(len, loader)), rounds=5)
    rates = (f"{len(data) / seconds:,.0f}" for seconds in (least, other))
    table(
        ["From the cache, images/s", "Pillow in a DataLoader", "Speed-up"],
        [[*rates, f"{ratio:.0f}x"]],
    )


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).to(DEVICE)


def error(network: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
    return nn.functional.mse_loss(network(batch[0]), batch[1])


class Tiny(impasto.Recipe):
    def __init__(self) -> None:
        super().__init__()
        self.model = mlp()

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"main": [self.model]}

    def phases(self) -> list[impasto.Phase]:
        def loss(batch: tuple[Tensor, Tensor], _: impasto.Step) -> impasto.Loss:
            return impasto.Loss({"error": error(self.model, batch)})

        return [impasto.Phase("main", loss, updates="main")]


class Ready(Batches):
    """One batch, so that no loop pays for reading it."""

    pair = torch.randn(32, 16, device=DEVICE), torch.randn(32, 1, device=DEVICE)

    def __len__(self) -> int:
        return 10_000

    def batch(self, *_: object) -> tuple[Tensor, Tensor]:
        return self.pair


def bare(steps: int, _: Path) -> None:
    network = mlp()
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for _ in range(steps):
        error(network, Ready.pair).backward()
        optimizer.step()
        optimizer.zero_grad()


def ours(steps: int, out: Path) -> None:
    """Everything is on but the average, which the others do not keep, and timed checkpoints."""
    settings = {"train.steps": steps, "train.batch_size": 32, "train.device": DEVICE}
    settings |= {"train.precision": "fp32", "train.workers": 0, "train.compile": False}
    settings |= {"ema.decay": 0, "log.every": 50, "checkpoint.every": None}
    Trainer(Tiny(), Ready(), settings, out=out).fit()


def lightning(steps: int, out: Path, *, barebones: bool) -> None:
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = mlp()

        def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            loss = error(self.network, batch)
            if not barebones:
                self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters(), fused=True)

    logging.disable(logging.INFO)
    logged = {"logger": pl.pytorch.loggers.CSVLogger(out), "enable_progress_bar": False}
    logged["enable_model_summary"] = False
    options = {"barebones": True} if barebones else logged
    accelerator = torch.device(DEVICE).type
    trainer = pl.Trainer(
        accelerator=accelerator, devices=1, max_steps=steps, default_root_dir=out, **options
    )
    with warnings.catch_warnings(action="ignore"):
        trainer.fit(Module(), itertools.repeat(Ready.pair))


def engine(_: Path, work: Path) -> None:
    """The difference between a long run and a short one leaves out the setting up."""
    loops: dict[str, Callable[[int, Path], None]] = {
        "A bare loop": bare,
        "impasto": ours,
        "Lightning, barebones": lambda *run: lightning(*run, barebones=True),
        "Lightning, with a log": lambda *run: lightning(*run, barebones=False),
    }
    runs = [
        lambda loop=loop, steps=steps: loop(steps, Path(tempfile.mkdtemp(dir=work)))
        for loop in loops.values()
        for steps in (100, 1100)
    ]
    least = [seconds for seconds, _ in side_by_side(*runs, rounds=5)]
    each = [long - short for short, long in zip(least[::2], least[1::2], strict=True)]
    rows = (
        [name, f"{ms:.2f}", f"{ms - each[0]:.2f}"] for name, ms in zip(loops, each, strict=True)
    )
    table(["Loop", "ms per step", "Over the bare one"], rows)


def start(photos: Path, work: Path) -> None:
    commands = {
        "`impasto --help`": [*IMPASTO, "--help"],
        "`import torch`": [sys.executable, "-c", "import torch, os; os._exit(0)"],
    }
    for recipe in ("gan", "diffusion"):
        impasto.train(recipe, photos, out=work / recipe, settings={"train.steps": 1})
        sample = "sample", work / recipe, "--out", work / "out", "-n", 1, "--overwrite"
        commands[f"`impasto sample -n 1`, `{recipe}`"] = [*IMPASTO, *sample, "--device", DEVICE]

    def seconds(command: list[object]) -> float:
        """To the end, or to the first file."""
        began, whole = time.time(), call(*command).seconds
        return (work / "out" / "0000.png").stat().st_mtime - began if "sample" in command else whole

    rounds = [[seconds(command) for command in commands.values()] for _ in range(5)]
    least = (f"{min(column):.2f}" for column in zip(*rounds, strict=True))
    table(["Command", "Seconds"], zip(commands, least, strict=True))


def memory(photos: Path, work: Path) -> None:
    """A tiny GAN that logs, validates, previews and saves far more often than by default."""
    from impasto.engine.learner import Learner

    small, run, rows, advance = {"widths": [8], "patch": 2}, work / "long", [], Learner.advance
    settings = {"model.network": small, "discriminator": small, "data.size": 8}
    settings |= {f"{section}.every": 100 for section in ("validation", "preview", "checkpoint")}
    settings |= {"train.steps": 20_001, "train.batch_size": 4, "train.device": DEVICE}

    def watched(learner: Learner, *arguments: object) -> object:
        if learner.step in (2000, 10_000, 15_000, 20_000):
            held = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
            stored = sum(path.stat().st_size for path in run.rglob("*"))
            rows.append([f"{learner.step:,}", f"{held / 2**20:.0f}", f"{stored / 2**20:.1f}"])
        return advance(learner, *arguments)

    Learner.advance = watched
    impasto.train("gan", photos, out=run, settings=settings | {"train.compile": False})
    Learner.advance = advance
    table(["Step", "Memory, MB", "Run folder, MB"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (memory, start, batches, engine)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work:
        os.environ["IMPASTO_CACHE"] = work
        for name in options.parts:
            parts[name](options.photos, Path(work))


if __name__ == "__main__":
    main()
