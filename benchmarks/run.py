"""Run the benchmarks, and write their figures into docs/benchmarks.md.

    python benchmarks/run.py DATA --out FOLDER [--jobs 2] [--only NAME ...] [--plan] [--rehearse]

DATA holds the datasets of docs/benchmarks.md, each in a folder of its name. After any interruption,
the same command goes on, and repeats only the training runs that were cut. FOLDER/results.md shows
what is done. Once every default part is, the page and benchmarks/results.json are written.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import stamps
from filelock import FileLock, Timeout
from page import figures, write_page
from parts import PARTS
from trials import SCORES, TRIAL, remove_cut_trials, write_whole

VERSION = 1
SCRIPTS = Path(__file__).resolve().parent
PAGE, DATA_OF_THE_PAGE = stamps.ROOT / "docs" / "benchmarks.md", SCRIPTS / "results.json"
REHEARSAL_SCALE, REHEARSAL_FILES = 0.01, 12
LEAST_SHARE_OF_A_CORE = 0.8


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="NAME", help="see --plan")
    parser.add_argument("--jobs", type=int, default=1, help="parts at a time, each on its own core")
    parser.add_argument("--device", default="cpu", help="cpu, mps or cuda")
    parser.add_argument("--commit", default="HEAD", help="whose src/ is measured")
    parser.add_argument("--plan", action="store_true", help="only list the parts and their minutes")
    parser.add_argument("--rehearse", action="store_true", help="seconds-long runs on a few files")
    return parser.parse_args()


def default_parts() -> list[str]:
    return [name for name, part in PARTS.items() if not part.is_optional]


def finished(out: Path) -> dict[str, Any]:
    paths = {name: out / f"{name}.json" for name in PARTS}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def print_plan(names: list[str], options: argparse.Namespace) -> None:
    done = finished(options.out)
    for name, part in PARTS.items():
        state = "done" if name in done else "to do" if name in names else "left out"
        print(f"{name:<13}{part.minutes:>4} min  {state:<9} {part.title}")
    loads = [0] * options.jobs
    for name in names:
        if name not in done:
            loads[loads.index(min(loads))] += PARTS[name].minutes
    print(
        f"At full length on cores of 90 GFLOP/s, what is to do takes about {sum(loads)} "
        f"core-minutes, or {max(loads)} minutes with --jobs {options.jobs}.",
        flush=True,
    )


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def link_a_few(source: Path, target: Path) -> None:
    """Mirror a dataset with the first few entries of each folder, and all its tables."""
    target.mkdir(parents=True, exist_ok=True)
    entries = sorted(source.iterdir())
    for entry in {*entries[:REHEARSAL_FILES], *source.glob("*.jsonl")}:
        if entry.is_dir():
            link_a_few(entry, target / entry.name)
        elif not (target / entry.name).is_symlink():
            (target / entry.name).symlink_to(entry)


def environment(stamp: dict[str, Any], options: argparse.Namespace) -> dict[str, str]:
    is_strict = options.device == "cpu" and not options.rehearse
    return os.environ | {
        "PYTHONPATH": str(stamps.checked_out(stamp["commit"], options.out / "src")),
        "IMPASTO_CACHE": str(options.out / "cache"),
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "BENCHMARK_DEVICE": options.device,
        "BENCHMARK_SCALE": str(stamp["scale"]),
        "BENCHMARK_LEAST_SHARE": str(LEAST_SHARE_OF_A_CORE if is_strict else 0),
    }


def stamp_of_the_run(options: argparse.Namespace) -> dict[str, Any]:
    """The stamp of the results in the folder, which this call must share; or a new one."""
    path = options.out / "stamp.json"
    scale = REHEARSAL_SCALE if options.rehearse else 1
    stamp = {"version": VERSION} | stamps.stamp(options.device, options.commit, scale)
    if options.commit == "HEAD" and stamps.git("status", "--porcelain", "src"):
        print("The uncommitted changes in src/ are not measured.", flush=True)
    if path.exists():
        earlier = json.loads(path.read_text())
        stamps.require_same(earlier, stamp, options.out)
        return earlier
    if any(not file.name.startswith(".") for file in options.out.iterdir()):
        raise SystemExit(f"{options.out} holds other files. Choose a new --out.")
    write_whole(path, json.dumps(stamp))
    return stamp


def with_peak(stamp: dict[str, Any], variables: dict[str, str], out: Path) -> dict[str, Any]:
    if "peak" not in stamp:
        command = [sys.executable, "-c", "import running; print(running.matmul_peak())"]
        stamp = stamp | {
            "peak": float(subprocess.check_output(command, cwd=SCRIPTS, env=variables))
        }
        write_whole(out / "stamp.json", json.dumps(stamp))
    return stamp


class Runner:
    """Carries out parts, each on a core that it has to itself."""

    def __init__(self, data: Path, options: argparse.Namespace, stamp: dict[str, Any]) -> None:
        self.data, self.out = data, options.out
        self.variables = environment(stamp, options)
        self.stamp = with_peak(stamp, self.variables, self.out)
        self.free_cores = SimpleQueue()
        for core in usable_cores()[: options.jobs]:
            self.free_cores.put(core)

    def __call__(self, name: str) -> bool:
        """Run a part, and keep its result as NAME.json. Gives whether it succeeded."""
        folder, log = self.out / name, self.out / f"{name}.log"
        remove_cut_trials(folder)
        core = self.free_cores.get()
        began = time.monotonic()
        print(f"{time.strftime('%H:%M')} {name} starts on core {core}.", flush=True)
        try:
            status = self._call(name, core, log)
        finally:
            self.free_cores.put(core)
        if status:
            last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
            print(f"{name} FAILED. The end of {log}:\n{last_lines}", flush=True)
            return False
        result = {
            "stamp": self.stamp,
            "tables": (self.out / f"{name}.md").read_text("utf-8"),
            "trials": _records(folder, f"*{TRIAL}"),
            "scores": _records(folder, SCORES),
        }
        text = json.dumps(result).replace(f"{self.out}/", "").replace(f"{stamps.ROOT}/", "")
        write_whole(self.out / f"{name}.json", text)
        minutes = (time.monotonic() - began) / 60
        print(f"{time.strftime('%H:%M')} {name} is done, after {minutes:.1f} minutes.", flush=True)
        return True

    def _call(self, name: str, core: int, log: Path) -> int:
        template = PARTS[name].command.split()
        script, *words = (word.format(data=self.data, out=self.out / name) for word in template)
        command = [sys.executable, SCRIPTS / "pinned.py", str(core), SCRIPTS / script, *words]
        with (self.out / f"{name}.md").open("w") as tables, log.open("a") as messages:
            streams = {"stdin": subprocess.PIPE, "stdout": tables, "stderr": messages}
            with subprocess.Popen(command, env=self.variables, process_group=0, **streams) as guard:
                status = guard.wait()
        with suppress(OSError):  # a script that was killed may have left a training run behind
            os.killpg(guard.pid, signal.SIGKILL)
        return status


def _records(folder: Path, pattern: str) -> dict[str, Any]:
    """The records of a part's whole runs, by their paths within its folder."""
    paths = sorted({*folder.glob(pattern), *folder.glob(f"*/{pattern}")})
    records = {str(path.relative_to(folder)): json.loads(path.read_text()) for path in paths}
    if pattern == SCORES:
        return records
    return {name: record for name, record in records.items() if "result" in record}


def carry_out(names: list[str], options: argparse.Namespace) -> None:
    out, data = options.out, options.data
    stamp = stamp_of_the_run(options)
    waiting = [name for name in names if name not in finished(out)]
    if options.rehearse:
        data = out / "data"
        for dataset in {dataset for name in waiting for dataset in PARTS[name].datasets}:
            link_a_few(options.data / dataset, data / dataset)
    runner = Runner(data, options, stamp)
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = dict(zip(waiting, pool.map(runner, waiting), strict=True))

    results = finished(out)
    for result in results.values():
        stamps.require_same(result.pop("stamp"), stamp, out)
    write_whole(out / "results.md", f"# Results\n\n{figures(runner.stamp, results, '{name}')}\n")
    print(f"Wrote {out / 'results.md'}.")
    if failed := [name for name, succeeded in outcomes.items() if not succeeded]:
        raise SystemExit(f"Failed: {', '.join(failed)}. The same command tries them again.")
    if not options.rehearse and results.keys() >= set(default_parts()):
        write_page(PAGE, runner.stamp, results, out)
        write_whole(
            DATA_OF_THE_PAGE, json.dumps(runner.stamp | {"parts": results}, indent=1) + "\n"
        )
        print(f"Wrote {PAGE} and {DATA_OF_THE_PAGE}.")


def main() -> None:
    options = arguments()
    names = list(dict.fromkeys(options.only or default_parts()))
    if not 1 <= options.jobs <= len(usable_cores()):
        raise SystemExit(f"Each job needs a core. Give --jobs from 1 to {len(usable_cores())}.")
    print_plan(names, options)
    datasets = {dataset for name in names for dataset in PARTS[name].datasets}
    if missing := sorted(name for name in datasets if not (options.data / name).is_dir()):
        raise SystemExit(f"{options.data} lacks {', '.join(missing)}. See docs/benchmarks.md.")
    if options.plan:
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # end at once: the parts end with the runner
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(options.out / ".lock", timeout=0):
            carry_out(names, options)
    except Timeout:
        raise SystemExit(f"Another call is running in {options.out}. Wait, or stop it.") from None


if __name__ == "__main__":
    main()
