"""The training steps of the default runs, each beside a plain loop over the same networks.

    python benchmarks/step_speed.py DATA --out FOLDER [--only NAME ...] [--compile]

Each form has a process of its own, since the allocator's settings hold for all of one. They take
turns on the same batches, so that a change in the machine's speed falls on all. On a CPU the times
are those of the process, on one thread.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from default_runs import CASES, default_run
from running import DEVICE, folders, matmul_peak, seconds_of, table
from steppers import in_a_plain_loop, operations_of, through_the_engine
from trials import IS_REHEARSAL, scored

from impasto.engine.cpu import has_bf16

ROUNDS = 1 if IS_REHEARSAL else 5
BATCHES = 4
"""In each round. Steps differ in their work, as only some of their pictures are augmented."""
PRECISIONS = ["fp32", "bf16"] if DEVICE != "cpu" or has_bf16() else ["fp32"]


def time_of(work: Callable[[], object]) -> float:
    if DEVICE != "cpu":
        return seconds_of(work)
    start = time.process_time()
    work()
    return time.process_time() - start


def alone(data: str, name: str, form: str, compiles: str) -> None:
    """Prints a plain step's operations; then, for each line read, the mean seconds of a step."""
    device = torch.device(DEVICE)
    run = default_run(CASES[name], Path(data), device)
    if form == "plain":
        stepper = in_a_plain_loop(run, device)
    else:
        choice = True if compiles else run.settings.train.compile
        stepper = through_the_engine(run.with_train(precision=form, compile=choice), device)
    with stepper as step:

        def one_round() -> None:
            for number in range(BATCHES):
                step(number)

        if form == "plain":
            print(operations_of(one_round) / BATCHES, flush=True)
        else:
            one_round()
            print(0, flush=True)
        for _ in sys.stdin:
            print(time_of(one_round) / BATCHES, flush=True)


def answer(process: subprocess.Popen[str], *, is_asked: bool = False) -> float:
    if is_asked:
        print(file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise SystemExit(f"Failed: {' '.join(map(str, process.args))}")
    return float(line)


def measured(data: Path, name: str, *, compiles: bool) -> dict[str, object]:
    """A step's operations, the matmul peaks, and each form's seconds in every round."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        processes, counts = {}, {}
        for form in ["plain", *PRECISIONS]:
            words = "--alone", data, name, form, "compile" if compiles else ""
            process = subprocess.Popen([sys.executable, __file__, *words], **options)
            processes[form] = stack.enter_context(process)
            counts[form] = answer(process)  # one at a time, as the first fills the caches
        seconds = {form: [] for form in processes}
        for _ in range(ROUNDS):
            for form, process in processes.items():
                seconds[form].append(answer(process, is_asked=True))
    peaks = {precision: matmul_peak(precision, time_of) for precision in PRECISIONS}
    return {"operations": counts["plain"], "peaks": peaks, "seconds": seconds}


def row(title: str, found: dict) -> list[str]:
    cells = [title, f"{found['operations'] / 1e9:,.1f}"]
    for form, times in found["seconds"].items():
        seconds = statistics.median(times)
        peak = found["peaks"]["fp32" if form == "plain" else form]
        cell = f"{1000 * seconds:,.0f} ms, {found['operations'] / seconds / peak:.0%}"
        if form != "plain":
            pairs = zip(found["seconds"]["plain"], times, strict=True)
            cell += f", **{statistics.median(plain / ours for plain, ours in pairs):.2f}x**"
        cells.append(cell)
    return cells


def main() -> None:
    parser = folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--compile", action="store_true", help="ours with train.compile=true")
    options = parser.parse_args()
    torch.set_num_threads(1)

    def row_of(name: str) -> list[str]:
        record = options.out / (f"{name}-compiled" if options.compile else name)
        found = scored(record, lambda: measured(options.data, name, compiles=options.compile))
        return row(CASES[name].title, found)

    header = ["Run", "GFLOP", "Plain loop", *(f"Ours in {form}" for form in PRECISIONS)]
    table(header, map(row_of, options.only))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        alone(*sys.argv[2:])
    else:
        main()
