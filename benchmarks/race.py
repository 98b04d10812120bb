"""How soon impasto and diffusers' U-Net reach a usable quality, on one thread.

    python benchmarks/race.py DATA --out FOLDER

The peer gets what an expert would give it: v-prediction on a cosine schedule, a tuned rate,
averaged weights, bf16 where the device has it, and the better of sampling with and without
guidance. Only its training counts, not the search for its rate or its sampling. Ours is the whole
command, with default settings.
"""

import argparse
import copy
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import diffusers_peer
import torch
from diffusers import DDPMScheduler
from diffusers.training_utils import EMAModel
from diffusers_peer import PROCESS
from running import DEVICE, fastest_precision, plot, table, train
from scoring import Scorer, read_split
from small_data import by_class, scorer

import impasto

USABLE, SAMPLES, GUIDANCE, LABEL_DROPOUT = 10.0, 200, 2.0, 0.1
LONGEST, GROWTH = 7200, 2**0.5


class Point(NamedTuple):
    seconds: float
    steps: int
    distance: float
    accuracy: float


class Peer:
    """Trains at a constant rate, so that it can go on for as long as it needs."""

    def __init__(self, data: Path, rate: float) -> None:
        torch.manual_seed(0)
        self.images, self.labels = (x.to(DEVICE) for x in read_split(data / "train"))
        self.classes, self.rate = int(self.labels.max()) + 1, rate
        self.network = diffusers_peer.unet(self.images, self.classes + 1)  # the last is "no class"
        self.optimizer = torch.optim.AdamW(self.network.parameters(), fused=True)
        self.average = EMAModel(
            self.network.parameters(), use_ema_warmup=True, power=0.75, foreach=True
        )
        self.process, self.seconds, self.steps = DDPMScheduler(**PROCESS), 0.0, 0

    def train_until(self, seconds: float) -> None:
        start, batch = time.monotonic() - self.seconds, diffusers_peer.BATCH
        while self.seconds < seconds:
            self.steps += 1
            warmth = min(1, self.steps / diffusers_peer.WARMUP_STEPS)
            self.optimizer.param_groups[0]["lr"] = self.rate * warmth
            rows = torch.randint(len(self.images), (batch,))
            is_dropped = torch.rand(batch, device=DEVICE) < LABEL_DROPOUT
            labels = self.labels[rows].masked_fill(is_dropped, self.classes)
            diffusers_peer.loss(self.network, self.process, self.images[rows], labels).backward()
            diffusers_peer.update(self.network, self.optimizer)
            self.average.step(self.network.parameters())
            self.seconds = time.monotonic() - start

    def averaged(self) -> torch.nn.Module:
        network = copy.deepcopy(self.network).eval()
        self.average.copy_to(network.parameters())
        return network

    @torch.no_grad()
    def sample(self, labels: torch.Tensor, guidance: float) -> torch.Tensor:
        network, scheduler = self.averaged(), diffusers_peer.solver()
        x = torch.randn(len(labels), *self.images.shape[1:], device=DEVICE)

        def predicted(t: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            chunks = zip(x.split(25), labels.to(DEVICE).split(25), strict=True)
            with fastest_precision():
                return torch.cat([network(part, t, own).sample for part, own in chunks]).float()

        scheduler.set_timesteps(diffusers_peer.SAMPLING_STEPS)
        for t in scheduler.timesteps:
            noise = predicted(t, labels)
            if guidance != 1:
                noise = predicted(t, torch.full_like(labels, self.classes)).lerp(noise, guidance)
            x = scheduler.step(noise, t, x).prev_sample
        return ((x + 1) / 2).clamp(0, 1).cpu()

    def scored(self, judge: Scorer, guidances: Iterable[float] = (1, GUIDANCE)) -> Point:
        labels = torch.arange(SAMPLES) % self.classes
        both = (judge(self.sample(labels, guidance), labels) for guidance in guidances)
        best = min(both, key=lambda scores: scores["distance"])
        return Point(self.seconds, self.steps, best["distance"], best["accuracy"])


def tuned_peer(data: Path, rates: list[float], seconds: float) -> tuple[Peer, Point]:
    """The one whose rate gives the least distance after `seconds`, with that result."""
    points = {}
    for peer in (Peer(data, rate) for rate in rates):
        peer.train_until(seconds)
        points[peer] = peer.scored(scorer(data), guidances=[GUIDANCE])
    rows = ([peer.rate, point.steps, f"{point.distance:.1f}"] for peer, point in points.items())
    table(["Rate", "Steps", "Distance"], rows)
    return min(points.items(), key=lambda pair: pair[1].distance)


def theirs(peer: Peer, point: Point, judge: Scorer) -> Iterator[Point]:
    """From the `point` that it has reached."""
    yield point
    while peer.seconds < LONGEST:
        growth = GROWTH if point.distance < 3 * USABLE else GROWTH**2  # scoring it takes minutes
        peer.train_until(min(LONGEST, peer.seconds * growth))
        yield (point := peer.scored(judge))


def ours(options: argparse.Namespace) -> Iterator[Point]:
    """Each length is a run of its own, sized for it. The first also fills the data's cache."""
    seconds = 10.0
    while seconds < LONGEST:
        run = options.out / f"impasto-{seconds:.0f}"
        taken = train("diffusion", options.data, run, seconds, 0).seconds
        scores = by_class(run, options.data)
        yield Point(taken, impasto.Run(run).step, scores["distance"], scores["accuracy"])
        seconds *= GROWTH


def until_usable(name: str, points: Iterator[Point]) -> list[Point]:
    seen: list[Point] = []

    def rows() -> Iterator[list[object]]:
        for point in points:
            seen.append(point)
            seconds, steps, distance, accuracy = point
            yield [f"{seconds:.0f}", steps, f"{distance:.1f}", f"{accuracy:.2f}"]
            if distance <= USABLE:
                return

    table([f"Seconds of {name}", "Steps", "Distance", "Accuracy"], rows())
    return seen


def crossing(points: list[Point]) -> float:
    """When the curve meets USABLE, between its last two points on log scales; else its end."""
    if len(points) == 1 or points[-1].distance > USABLE:
        return points[-1].seconds
    before, after = points[-2:]
    share = math.log(before.distance / USABLE) / math.log(before.distance / after.distance)
    return before.seconds * (after.seconds / before.seconds) ** share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="grey pictures in train/CLASS and test/CLASS")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--rates", type=float, nargs="+", default=[5e-4, 1e-3, 2e-3])
    parser.add_argument("--trial-seconds", type=float, default=120, help="for each of the rates")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    peer, point = tuned_peer(options.data, options.rates, options.trial_seconds)
    racers = {"diffusers": theirs(peer, point, scorer(options.data)), "impasto": ours(options)}
    curves = {name: until_usable(name, points) for name, points in racers.items()}
    slow, fast = map(crossing, curves.values())
    least = "more than " if curves["diffusers"][-1].distance > USABLE else ""
    print(f"To {USABLE:g}: {fast:.0f} s against {least}{slow:.0f} s, {slow / fast:.1f} times.\n")
    lines = {name: [(p.seconds, p.distance) for p in points] for name, points in curves.items()}
    plot(lines, "Seconds on one thread", "Distance", options.out / "race.png")


if __name__ == "__main__":
    main()
