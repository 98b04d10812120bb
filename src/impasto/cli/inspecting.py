"""The commands that describe recipes, data and models."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli.common import Json, ModelPath, say, table
from impasto.core.errors import listed


def recipes(name: Annotated[str | None, Argument(help="A recipe or a preset.")] = None) -> None:
    """List recipes and presets, or print all the settings of one."""
    if name is None:
        table(impasto.recipes())
    else:
        print(impasto.recipe_settings(name), end="")


def check(
    data: Annotated[list[Path], Argument(help="Folders or zip files of images, or of MIDI.")],
    column: Annotated[str | None, Option(help="The metadata's column of captions.")] = None,
    metre: Annotated[str | None, Option(help="MIDI: the time signature to use; 4/4.")] = None,
    bars: Annotated[int | None, Option(help="MIDI: the bars of an example; 4.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a dataset holds, how it will be read, and what will be skipped."""
    report = impasto.check(*data, column=column, metre=metre, bars=bars)
    if as_json:
        print(json.dumps(report))
        return
    if "bars" in report:
        _check_songs(report)
        return
    sizes = dict.fromkeys("{}x{}".format(*size) for size in report["sizes"].values())
    table(
        {
            "usable": f"{report['usable']:,} images: {_counts(report['splits'])}",
            "classes": _counts(report["classes"]) or "none",
            "captions": _captions(report["captions"]) if report["captions"] else "none",
            **({"domains": _domains(report["domains"])} if report["domains"] else {}),
            "sizes": " to ".join(sizes) + " (height x width)",
            "modes": _counts(report["modes"]),
            "read as": "{height}x{width}, channels: {channels}, bits: {bits}".format(
                **report["read_as"]
            ),
            "others": f"{report['other_files']:,} files that are not images",
            "skipped": f"{len(report['skipped']):,} files",
        }
    )
    for line in [*(f"  {s['path']}: {s['reason']}" for s in report["skipped"]), *report["notes"]]:
        say(line)


def _check_songs(report: dict[str, Any]) -> None:
    table(
        {
            "usable": f"{report['usable']:,} songs: {_counts(report['splits']) or 'none'}",
            "bars": "{bars:,} in {metre}, which give {examples:,} examples".format(**report),
            "melody": f"{report['with_melody']:,} songs have a track that is named so",
            "chords": f"written for {report['with_written_chords']:,} songs; else recognised",
            "others": f"{report['other_files']:,} files that are not MIDI",
            "skipped": f"{len(report['skipped']):,} files, {len(report['passages']):,} passages",
        }
    )
    for entry in [*report["skipped"], *report["passages"]]:
        say(f"  {entry['path']}: {entry['reason']}")
    for note in report["notes"]:
        say(note)


def info(model: ModelPath, as_json: Json = False) -> None:
    """Show a model's recipe, progress, sizes, classes, best score and warnings."""
    summary = impasto.info(model)
    if as_json:
        print(json.dumps(summary))
        return
    progress, best = f"step {summary['step']}", summary["best"]
    if summary["finished"] is not None:
        state = "finished" if summary["finished"] else "not finished"
        progress += f" of {summary['steps'] or 'a run without an end'}, {state}"
        progress += f", {summary['seconds'] / 60:.1f} minutes of training"
    table(
        {
            "recipe": summary["recipe"],
            "progress": progress,
            **_form(summary),
            "parameters": f"{summary['parameters']:,}",
            "classes": listed(summary["classes"], 100) or "none",
            **({"tokenizer": _tokenizer(summary["tokenizer"])} if summary["tokenizer"] else {}),
            **({"text": _encoder(summary["text"])} if summary["text"] else {}),
            "best": f"validation {best['score']:.4g} at step {best['step']}" if best else "none",
        }
    )
    for warning in summary["warnings"]:
        say(f"Warning: {warning}")


def _form(summary: dict[str, Any]) -> dict[str, str]:
    if roll := summary.get("roll"):
        pitches = f"pitches {roll['lowest']} to {roll['lowest'] + summary['width'] - 1}"
        return {
            "music": f"windows of {summary['height']} sixteenths in {roll['metre']}, {pitches}",
            "follows": ", ".join(roll["given"]) or "nothing",
        }
    second = " in A, {channels_b} in B".format(**d) if (d := summary.get("domains")) else ""
    return {"images": "{height}x{width}, channels: {channels}".format(**summary) + second}


def _counts(counts: dict[str, int]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.items() if count], 30)


def _captions(summary: dict[str, Any]) -> str:
    name, texts = next(iter(summary["examples"].items()))
    found = f"{summary['count']:,} in {listed(summary['found_in'], 3)}"
    return f"{found}; that of {name} is {texts[0][:80]!r}"


def _domains(summary: dict[str, Any]) -> str:
    if summary["layout"] == "side_by_side":
        return "to translate: A on the left of each picture, and B on the right"
    pairs = f"{summary['pairs']:,} pairs by name" if summary["pairs"] else "unpaired"
    return f"to translate: {pairs}; A has {_counts(summary['a'])}; B has {_counts(summary['b'])}"


def _encoder(summary: dict[str, Any]) -> str:
    if summary["encoder"] is None:
        return f"precomputed vectors of width {summary['width']}"
    return summary["encoder"] + (f", revision {summary['revision']}" if summary["revision"] else "")


def _tokenizer(summary: dict[str, Any]) -> str:
    levels = ("{codes:,} codes every {stride} px".format(**level) for level in summary["levels"])
    return f"{summary['type']} {summary['identity'][:12]}: {'; '.join(levels)}"
