"""What default settings make of photographs on one thread, beside two peers with the same time.

    python benchmarks/photographs.py DATA --out FOLDER [--long]

For each of our runs it also draws the first 16 seeds above their nearest training pictures.
"""

from pathlib import Path

from photo_scoring import photo_scorer, photographs
from running import folders, sample, steps_of, table, train, train_peer
from trials import SAMPLES, scored

# Each with its script and its rate.
PEERS = {"diffusers' U-Net": ("diffusers_peer.py", 1e-3), "DCGAN": ("dcgan_peer.py", 2e-4)}
SHARES = "precision", "recall", "copies", "detail"


def row(data: Path, name: str, minutes: object, steps: int, scores: dict[str, float]) -> list[str]:
    shares = (f"{scores[key]:.2f}" for key in SHARES)
    return [data.name, name, str(minutes), f"{steps:,}", f"{scores['kid']:.0f}", *shares]


def ours(recipe: str, data: Path, out: Path, *minutes: int) -> list[str]:
    """Given several lengths, it trains a run for each, from the model of the one before."""
    run = out / f"{data.name}-{recipe}"
    settings = ["data.flip=true"]
    for length in minutes:
        run = run.with_name(f"{run.name}-{length}")
        train(recipe, data, run, 60 * length, 0, *settings)
        settings = ["data.flip=true", f"train.init={run}"]

    def measure() -> dict[str, float]:
        samples = sample(run, n=SAMPLES)
        photo_scorer(data).beside_nearest(photographs(samples)[:16]).save(out / f"{run.name}.png")
        return photo_scorer(data)(samples)

    lengths = " + ".join(map(str, minutes))
    return row(data, f"`{recipe}`", lengths, steps_of(run), scored(run, measure))


def peer(name: str, data: Path, out: Path, minutes: int) -> list[str]:
    script, rate = PEERS[name]
    run = out / f"{data.name}-{Path(script).stem}-{minutes}"
    steps = train_peer(script, data, run, 60 * minutes, rate, 0)
    return row(data, name, minutes, steps, scored(run, lambda: photo_scorer(data)(run / "results")))


def main() -> None:
    parser = folders(__doc__)
    parser.add_argument("--long", action="store_true", help="an hour each, not five minutes")
    options = parser.parse_args()
    leaves, out = options.data / "leaves256", options.out
    if options.long:
        rows = [ours("gan", leaves, out, 5, 60), ours("diffusion", leaves, out, 60)]
        rows += [peer(name, leaves, out, 65) for name in PEERS]
        rows.append(ours("gan", options.data / "flowers256", out, 60))
    else:
        rows = [ours(recipe, leaves, out, 5) for recipe in ("gan", "diffusion")]
        rows += [peer(name, leaves, out, 5) for name in PEERS]
    table(["Data", "Run", "Minutes", "Steps", "KID", *map(str.capitalize, SHARES)], rows)


if __name__ == "__main__":
    main()
