"""What default settings reach on small pictures on one thread, beside peers with the same time.

python benchmarks/small_data.py DATA --out FOLDER
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch
from running import DEVICE, folders, sample, steps_of, table, train
from scoring import Scorer, read
from trials import SAMPLES, scored

import impasto

GENERATOR_SECONDS, TOKENIZER_SECONDS = 180, 120
PEER_QUANTIZER = f"model.quantizer.type={Path(__file__).with_name('peer_quantizers.py')}:Peer"


@cache
def scorer(data: Path) -> Scorer:
    return Scorer(data)


def judged(samples: Path, data: Path) -> dict[str, float]:
    """Score grey pictures whose classes come in turn."""
    judge = scorer(data)
    images = read(sorted(samples.glob("[0-9]*.png")), "L")
    return judge(images, torch.arange(len(images)) % (int(judge.labels.max()) + 1))


def by_class(run: Path, data: Path) -> dict[str, float]:
    return scored(run, lambda: judged(sample(run, n=SAMPLES), data))


def generators(data: Path, out: Path) -> Iterator[list[str]]:
    for recipe in ("diffusion", "gan"):
        run = out / recipe
        train(recipe, data, run, GENERATOR_SECONDS, 0)
        scores = by_class(run, data)
        cells = f"{scores['distance']:.2f}", f"{scores['accuracy']:.2f}"
        yield [f"`{recipe}`", f"{steps_of(run):,}", *cells]


def tokenizer(name: str, recipe: str, data: Path, run: Path, *settings: str) -> list[str]:
    train(recipe, data, run, TOKENIZER_SECONDS, 0, "data.flip=true", *settings)
    options = {"metrics": ["psnr", "usage_0"], "device": DEVICE, "trust_code": True}
    scores = scored(run, lambda: impasto.evaluate(run, data, **options)["metrics"])
    return [name, f"{steps_of(run):,}", f"{scores['psnr']:.2f}", f"{scores['usage_0']:.0%}"]


def main() -> None:
    options = folders(__doc__).parse_args()
    fashion, flowers, out = options.data / "fashion28", options.data / "flowers64", options.out
    table(["On fashion28", "Steps", "Distance", "Accuracy"], generators(fashion, out))
    rows = [tokenizer(f"`{r}`", r, flowers, out / r) for r in ("dvae", "vqgan", "vqvae")]
    name = "`vqvae` with vector-quantize-pytorch"
    rows.append(tokenizer(name, "vqvae", flowers, out / "peer-quantizer", PEER_QUANTIZER))
    table(["On flowers64", "Steps", "PSNR", "Codes in use"], rows)


if __name__ == "__main__":
    main()
