"""How soon impasto and diffusers' U-Net reach a usable quality, on one thread.

    python benchmarks/race.py DATA --out FOLDER

The peer gets what an expert would give it: v-prediction on a cosine schedule, a tuned rate,
averaged weights, bf16 where the device has it, and the better of sampling with and without
guidance. Only its training counts, not the search for its rate or its sampling. Ours is the whole
command, with default settings.
"""

import copy
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import diffusers_peer
import torch
from diffusers import DDPMScheduler
from diffusers.training_utils import EMAModel
from diffusers_peer import PROCESS
from running import DEVICE, fastest_precision, folders, steps_of, table, train
from scoring import Scorer, read_split
from small_data import by_class, scorer
from trials import IS_REHEARSAL, SAMPLES, SCALE, timed

USABLE = math.inf if IS_REHEARSAL else 10.0
GUIDANCE, LABEL_DROPOUT = 2.0, 0.1
RATES, SECONDS_FOR_A_RATE = (1e-3, 2e-3), 120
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


def theirs(data: Path, out: Path) -> tuple[float, list[Point]]:
    """The rate that gives the least distance after a trial, and the curve of going on with it."""

    def work() -> tuple[float, list[Point]]:
        trials = {}
        for peer in (Peer(data, rate) for rate in RATES):
            peer.train_until(SCALE * SECONDS_FOR_A_RATE)
            trials[peer] = peer.scored(scorer(data), guidances=[GUIDANCE])
        peer, point = min(trials.items(), key=lambda pair: pair[1].distance)
        points = [point]
        while point.distance > USABLE and peer.seconds < LONGEST:
            growth = GROWTH if point.distance < 3 * USABLE else GROWTH**2  # scoring takes minutes
            peer.train_until(min(LONGEST, peer.seconds * growth))
            points.append(point := peer.scored(scorer(data)))
        run.mkdir()
        return peer.rate, points

    run = out / "diffusers"
    rate, points = timed(run, ["diffusers", *RATES, SCALE * SECONDS_FOR_A_RATE], work)
    return rate, [Point(*point) for point in points]


def ours(data: Path, out: Path) -> list[Point]:
    """Each length is a run of its own, sized for it. The first also fills the data's cache."""
    seconds, points = 10.0, []
    while not points or (points[-1].distance > USABLE and seconds < LONGEST):
        run = out / f"impasto-{seconds:.0f}"
        taken = train("diffusion", data, run, seconds, 0).seconds
        scores = by_class(run, data)
        points.append(Point(taken, steps_of(run), scores["distance"], scores["accuracy"]))
        seconds *= GROWTH
    return points


def crossing(points: list[Point]) -> float:
    """When the curve meets USABLE, between its last two points on log scales; else its end."""
    if len(points) == 1 or points[-1].distance > USABLE:
        return points[-1].seconds
    before, after = points[-2:]
    share = math.log(before.distance / USABLE) / math.log(before.distance / after.distance)
    return before.seconds * (after.seconds / before.seconds) ** share


def main() -> None:
    options = folders(__doc__).parse_args()
    data, out = options.data / "fashion28", options.out
    torch.set_num_threads(1)
    rate, of_the_peer = theirs(data, out)
    curves = {"impasto": ours(data, out), "diffusers": of_the_peer}
    fast, slow = map(crossing, curves.values())
    least = "more than " if of_the_peer[-1].distance > USABLE else ""
    print(
        f"impasto takes **{fast:.0f} s, and diffusers {least}{slow:.0f} s: {slow / fast:.1f} times "
        f"as long**, at a rate of {rate:g}.\n"
    )
    rows = (
        [name, f"{p.seconds:.0f}", f"{p.steps:,}", f"{p.distance:.1f}", f"{p.accuracy:.2f}"]
        for name, points in curves.items()
        for p in points
    )
    table(["Run", "Seconds", "Steps", "Distance", "Accuracy"], rows)


if __name__ == "__main__":
    main()
