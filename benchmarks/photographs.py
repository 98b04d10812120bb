"""What default settings make of photographs on one thread, beside other ways with the same time.

    python benchmarks/photographs.py DATA... --out FOLDER [--minutes 5 60] [--only gan dcgan]

Each DATA has train/CLASS and test/CLASS. `--release` names the src folder of an earlier version.
`--only gan-grown` trains for five minutes, and then from that model for the minutes given.
A second call goes on where the first stopped. For each of our runs it also draws the first 16 seeds
above their nearest training pictures.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from photo_scoring import PhotoScorer, photographs
from running import DEVICE, IMPASTO, call, median_and_range, plot, table

import impasto

SAMPLES = 200
OURS = ("gan", "diffusion")
GROWN, FIRST_LOOK = "gan-grown", 5
PEERS = {"dcgan": ("dcgan_peer.py", 2e-4), "diffusers": ("diffusers_peer.py", 1e-3)}
RELEASED = tuple(f"release-{recipe}" for recipe in OURS)


class Trial(NamedTuple):
    data: Path
    minutes: float
    name: str
    seed: int

    def folder(self, out: Path) -> Path:
        return out / f"{self.data.name}-{self.name}-{self.minutes:g}-{self.seed}"


def carry_out(trial: Trial, options: argparse.Namespace) -> None:
    """Train and sample, unless that has been done. A stopped run starts again: it is timed."""
    run = trial.folder(options.out)
    if (record := run / "trial.json").exists():
        return
    shutil.rmtree(run, ignore_errors=True)
    if trial.name in PEERS:
        script, rate = PEERS[trial.name]
        words = trial.data, run / "samples", 60 * trial.minutes, rate, trial.seed
        done = call(sys.executable, Path(__file__).with_name(script), *words)
        steps = int(done.output)
    else:
        recipe = trial.name.removeprefix("release-").removesuffix("-grown")
        program = IMPASTO
        if trial.name in RELEASED:
            program = ["/usr/bin/env", f"PYTHONPATH={options.release}", *IMPASTO]
        settings = [f"train.minutes={trial.minutes}", f"train.seed={trial.seed}", "data.flip=true"]
        if trial.name == GROWN:
            carry_out(first := trial._replace(name=recipe, minutes=FIRST_LOOK), options)
            settings.append(f"train.init={first.folder(options.out)}")
        done = call(
            *program, "train", recipe, trial.data, "--out", run, *settings, f"train.device={DEVICE}"
        )
        call(*program, "sample", run, "--out", run / "samples", "-n", SAMPLES, "--device", DEVICE)
        steps = impasto.Run(run).step
    record.write_text(json.dumps({"steps": steps, "seconds": done.seconds}))


def scored(trial: Trial, scorer: PhotoScorer, out: Path) -> dict[str, float]:
    run = trial.folder(out)
    found = json.loads((record := run / "trial.json").read_text())
    if "kid" not in found:
        record.write_text(json.dumps(found := found | scorer(run / "samples")))
    if trial.name in OURS and not (sheet := out / f"{run.name}.png").exists():
        scorer.beside_nearest(photographs(run / "samples")[:16]).save(sheet)
    return found


def summary(results: list[dict[str, float]], key: str, digits: int) -> str:
    return median_and_range([result[key] for result in results], digits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, nargs="+", default=[5, 60])
    parser.add_argument("--only", nargs="+", choices=[*OURS, GROWN, *RELEASED, *PEERS])
    parser.add_argument("--release", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", help="by default 3 of ours at 5 minutes")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    names = options.only or [*OURS, *(RELEASED if options.release else ()), *PEERS]
    if set(names) & set(RELEASED) and not options.release:
        parser.error("the release's rows need --release")
    rows = [
        [
            Trial(data, minutes, name, seed)
            for seed in options.seeds or range(3 if minutes == 5 and name in OURS else 1)
        ]
        for data, minutes, name in product(options.data, options.minutes, names)
    ]
    with ThreadPoolExecutor(options.jobs) as pool:  # nothing is scored while anything trains
        list(pool.map(lambda trial: carry_out(trial, options), (t for row in rows for t in row)))
    scorers = {data: PhotoScorer(data) for data in options.data}

    def cells(row: list[Trial]) -> list[object]:
        data, minutes, name, _ = row[0]
        results = [scored(trial, scorers[data], options.out) for trial in row]
        steps, seconds = (
            statistics.median(r[key] for r in results) for key in ("steps", "seconds")
        )
        shares = (summary(results, key, 2) for key in ("precision", "recall", "copies", "detail"))
        costs = f"{steps:,.0f}", f"{seconds:,.0f}"
        return [data.name, f"{minutes:g}", name, *costs, summary(results, "kid", 0), *shares]

    header = ["Data", "Minutes", "Run", "Steps", "Seconds", "KID", "Precision", "Recall", "Copies"]
    table([*header, "Detail"], map(cells, rows))
    if len(options.minutes) > 2:
        curves = defaultdict(list)
        for row in rows:
            data, minutes, name, _ = row[0]
            kids = (scored(trial, scorers[data], options.out)["kid"] for trial in row)
            curves[f"{name}, {data.name}"].append((minutes, statistics.median(kids)))
        plot(curves, "Minutes on one thread", "KID", options.out / "curve.png")


if __name__ == "__main__":
    main()
