"""Turns the results of one run into the figures of docs/benchmarks.md."""

import shutil
import textwrap
from pathlib import Path
from typing import Any

from parts import PARTS
from trials import write_whole

BEGIN, END = "<!-- benchmarks/run.py writes from here -->", "<!-- to here -->"


def figures(stamp: dict[str, Any], results: dict[str, Any], pictures: str) -> str:
    """A section for each part. `pictures` is the folder of a part's pictures, with {name} in it."""
    shares = [t["share_of_a_core"] for r in results.values() for t in r["trials"].values()]
    origin = (
        f"All figures below are from one run, of commit {stamp['commit']}, on {stamp['machine']}. "
        f"It multiplies matrices at {stamp['peak'] / 1e9:,.0f} GFLOP/s on one thread."
    )
    if shares:
        origin += f" Every timed run had at least {min(shares):.0%} of a core."
    if stamp["scale"] != 1:
        origin = f"**This is a rehearsal, and its figures mean nothing.** {origin}"
    blocks = ["## The machine", _wrapped(origin)]
    for name, part in PARTS.items():
        blocks += [f"## {part.title}", _wrapped(f"`--only {name}`. {part.method}")]
        if name not in results:
            blocks.append("This run did not include it.")
            continue
        blocks.append(results[name]["tables"].strip())
        for file, description in part.pictures.items():
            blocks.append(f"![{description}]({pictures.format(name=name)}/{file})")
    return "\n\n".join(blocks)


def write_page(page: Path, stamp: dict[str, Any], results: dict[str, Any], out: Path) -> None:
    """Replace all the figures of the page, and its pictures, with those of a whole run."""
    if stamp["scale"] != 1:
        raise SystemExit("A rehearsal is never written to the docs.")
    before, begin, rest = page.read_text("utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise SystemExit(f"{page} must have the lines {BEGIN} and {END} around its figures.")
    for name in results:
        for file in PARTS[name].pictures:
            shutil.copy(out / name / file, page.parent / "pictures" / file)
    write_whole(page, f"{before}{BEGIN}\n\n{figures(stamp, results, 'pictures')}\n\n{END}{after}")


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)
