"""How starting and stepping depend on the number of images.

python benchmarks/data_scale.py FOLDER [--counts 10000 100000] [--forms folder tar parquet]

It writes 8x8 PNGs in ten classes under FOLDER, unless they are there, and trains a tiny GAN on
them. Times are CPU seconds, without the import of PyTorch. Delete FOLDER afterwards.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import sys
import tarfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image
from running import call

PER_SHARD, STEPS = 10_000, 200
TINY = {
    "model.network": {"widths": [16, 16], "patch": 2},
    "discriminator": {"widths": [16, 16], "patch": 2},
    "train.batch_size": 64,
    "train.device": "cpu",
}


def pictures() -> list[bytes]:
    files = [io.BytesIO() for _ in range(1000)]
    noise = np.random.default_rng(0).integers(0, 256, (len(files), 8, 8, 3), np.uint8)
    for file, pixels in zip(files, noise, strict=True):
        Image.fromarray(pixels).save(file, "PNG")
    return [file.getvalue() for file in files]


def write(folder: Path, form: str, count: int) -> None:
    contents = pictures()
    folder.mkdir(parents=True)
    for start in range(0, count, PER_SHARD):
        numbers = range(start, min(count, start + PER_SHARD))
        rows = [(f"{n:07d}", contents[n % len(contents)], n % 10) for n in numbers]
        shard = folder / f"train-{start // PER_SHARD:05d}.{form}"
        if form == "folder":
            for key, content, label in rows:
                (folder / f"class{label}").mkdir(exist_ok=True)
                (folder / f"class{label}" / f"{key}.png").write_bytes(content)
        elif form == "tar":
            with tarfile.open(shard, "w") as archive:
                for key, content, label in rows:
                    for suffix, part in ((".png", content), (".cls", b"%d" % label)):
                        member = tarfile.TarInfo(key + suffix)
                        member.size = len(part)
                        archive.addfile(member, io.BytesIO(part))
        else:
            import pyarrow as pa
            import pyarrow.parquet as pq

            table = [{"image": {"bytes": c, "path": key}, "label": n} for key, c, n in rows]
            pq.write_table(pa.Table.from_pylist(table), shard, row_group_size=100)


def measure(data: str, run: str, steps: str, cache: str) -> None:
    """In a process of its own: the time up to the first step, and that of a step."""
    import torch._dynamo  # noqa: F401 (an optimizer would import it, within the time)

    import impasto
    from impasto.engine.learner import Learner

    train, advance, times = impasto.train, Learner.advance, [time.process_time()]

    def timed(*arguments: object) -> object:
        times.append(time.process_time())
        return advance(*arguments)

    Learner.advance = timed
    settings = TINY | {"train.steps": int(steps), "data.cache": cache == "True"}
    train("gan", data, out=run, settings=settings)
    step = statistics.median(after - before for before, after in pairwise(times[1:]))
    print(json.dumps([times[1] - times[0], step]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--forms", nargs="+", default=["folder", "tar", "parquet"])
    options = parser.parse_args()
    print(
        "| Form | Images | First start | Resume | New run | Step | Step, uncached "
        "| Memory: first start | Memory: resume | data.json |\n" + "|---" * 10 + "|"
    )
    for form in options.forms:
        for count in options.counts:
            data, work = (options.folder / f"{form}-{count}{end}" for end in ("", "-work"))
            if not data.exists():
                write(data, form, count)
            shutil.rmtree(work, ignore_errors=True)
            os.environ["IMPASTO_CACHE"] = str(work / "cache")
            starts = [("a", 2, True), ("a", STEPS, True), ("b", 2, True), ("c", STEPS, False)]
            script = sys.executable, __file__, "measure", data
            calls = [call(*script, work / run, *rest) for run, *rest in starts]
            first, resumed, new, uncached = (json.loads(done.output) for done in calls)
            cells = [
                *(f"{start[0]:.1f} s" for start in (first, resumed, new)),
                *(f"{1000 * start[1]:.0f} ms" for start in (resumed, uncached)),
                *(f"{done.peak_megabytes:,.0f} MB" for done in calls[:2]),
                f"{(work / 'a' / 'data.json').stat().st_size / 2**20:.1f} MB",
            ]
            print(f"| {form} | {count:,} | {' | '.join(cells)} |", flush=True)
            shutil.rmtree(work)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["measure"] else main()
