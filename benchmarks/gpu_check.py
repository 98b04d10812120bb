"""Tests and speed on a GPU, in under nine minutes, with one report to attach to a bug.

    python benchmarks/gpu_check.py [PART ...] [--device cuda] [--out gpu-report.md]

It needs no network. With `--device cpu` it uses two recipes and tiny sizes, to try the script.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CARD_TESTS = "tests/devices/test_on_a_card.py"
MOST_LINES = 400


class Part(NamedTuple):
    title: str
    seconds: float
    """Its time limit. What one part leaves over goes to the next."""
    command: list[str]


class Result(NamedTuple):
    verdict: str
    seconds: float
    output: str


def parts_for(device: str) -> dict[str, Part]:
    is_trial = device == "cpu"
    # Tiny networks leave a card idle, so several processes share it.
    together = [] if is_trial else ["-n", str(max(1, min(4, (os.cpu_count() or 1) // 2)))]

    def tests(selection: str, *arguments: str) -> list[str]:
        return ["-m", "pytest", "-v", "--tb=short", "--no-header", "-k", selection, *arguments]

    few = " and (dvae or pix2pix)" if is_trial else ""
    recipes = "tests/models/test_every_recipe.py", CARD_TESTS
    marked = [
        str(path.relative_to(ROOT))
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if "mark.gpu" in path.read_text("utf-8")
    ]
    compiled = "dvae" if is_trial else "(diffusion or gan) and not + and not GcGan"
    one_graph = "(not graphs_agree or [gan])"  # compiling takes most of a minute for each recipe
    return {
        "doctor": Part("The installation", 25, ["-m", "impasto", "doctor"]),
        "speed": Part("Speed and memory, beside plain loops", 100, ["benchmarks/gpu_speed.py"]),
        "recipes": Part(
            "Every recipe: agreement with the CPU, exact resume, bf16 and fp16",
            140,
            tests(f"on_a_gpu and not (compiled or memory or replayed){few}", *recipes, *together),
        ),
        "replay": Part(
            "Steps that are replayed from CUDA graphs, and the way back from a spoiled capture",
            70,
            tests("replayed", CARD_TESTS, *together),
        ),
        "memory": Part("A real lack of memory", 30, tests("memory", CARD_TESTS)),
        "graphs": Part(
            "CUDA graphs, and the other tests that need a GPU",
            80,
            tests(f"not on_a_gpu and {one_graph}", "-m", "gpu", *marked, *together),
        ),
        "compile": Part(
            "Compilation", 90, tests(f"compiled and {compiled}", CARD_TESTS, *together)
        ),
        "compile-all": Part(
            "Compilation and CUDA graphs of every recipe",
            1800,
            tests("compiled or graphs_agree", "-m", "gpu", *marked, *together),
        ),
    }


def run(part: Part, device: str, seconds: float) -> Result:
    environment = {"BENCHMARK_DEVICE": device, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    # cuBLAS reads it once, and the tests of exact resumes share their process with others.
    environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    began = time.monotonic()
    # Not a pipe: a worker that outlives the time limit would hold that open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            status = subprocess.run(
                [sys.executable, *part.command],
                cwd=ROOT,
                env=os.environ | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                timeout=seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        log.seek(0)
        output = log.read().strip()
    return Result(verdict_of(status, output), time.monotonic() - began, output)


def verdict_of(status: int | None, output: str) -> str:
    if status != 0:
        return "OUT OF TIME" if status is None else "FAILED"
    summary = output.rpartition("\n")[2]
    return "skipped" if re.search(r"\d skipped", summary) and "passed" not in summary else "passed"


def report(device: str, parts: dict[str, Part], results: dict[str, Result]) -> str:
    lines = [f"# impasto on {device}, {time.strftime('%Y-%m-%d')}", ""]
    lines += ["| Part | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {name} | {own.verdict} | {own.seconds:.0f} |" for name, own in results.items()]
    for name, result in results.items():
        output = result.output.replace(str(Path.home()), "~").splitlines()[-MOST_LINES:]
        lines += ["", f"## {parts[name].title}", "", "```text", *output, "```"]
    return "\n".join(lines) + "\n"


def main() -> None:
    known = list(parts_for("cuda"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=known[:-1], help=", ".join(known))
    parser.add_argument("--device", default="cuda", choices=["cuda", "mps", "cpu"])
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in known]:
        parser.error(f"There is no part {unknown[0]!r}. Choose from {', '.join(known)}.")
    parts, results, deadline = parts_for(options.device), {}, time.monotonic()
    for name in options.parts:
        print(f"{parts[name].title} ... ", end="", flush=True)
        deadline += options.patience * parts[name].seconds
        results[name] = run(parts[name], options.device, deadline - time.monotonic())
        print(results[name].verdict)
        options.out.write_text(report(options.device, parts, results), "utf-8")
    print(f"The report is {options.out}.")
    verdicts = {result.verdict for result in results.values()}
    if "OUT OF TIME" in verdicts:
        print("To give a part more time, name it and add --patience 3.")
    sys.exit("passed" not in verdicts or not verdicts <= {"passed", "skipped"})


if __name__ == "__main__":
    main()
