"""The default prior beside PixelSNAIL, which VQ-VAE-2 has, on one tokenizer and with the same time.

python benchmarks/token_quality.py DATA --out FOLDER
"""

from pathlib import Path

from photo_scoring import photo_scorer
from running import folders, sample, steps_of, table, train
from trials import SAMPLES, scored

SECONDS, FLIP = 180, "data.flip=true"


def prior(network: str, data: Path, tokenizer: Path) -> list[str]:
    run = tokenizer.with_name(network)
    settings = f"tokenizer={tokenizer}", f"model.network.type={network}", FLIP
    train("prior", data, run, SECONDS, 0, *settings)
    scores = scored(run, lambda: photo_scorer(data)(sample(run, n=SAMPLES)))
    cells = f"{scores['kid']:.0f}", f"{scores['recall']:.2f}", f"{scores['copies']:.2f}"
    return [f"`{network}`", f"{steps_of(run):,}", *cells]


def main() -> None:
    options = folders(__doc__).parse_args()
    leaves, tokenizer = options.data / "leaves256", options.out / "vqgan"
    train("vqgan", leaves, tokenizer, SECONDS, 0, FLIP)
    rows = (prior(network, leaves, tokenizer) for network in ("masked", "pixelsnail"))
    table(["`model.network`", "Steps", "KID", "Recall", "Copies"], rows)


if __name__ == "__main__":
    main()
