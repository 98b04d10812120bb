"""The commands that describe recipes, data and models."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli.parameters import Device, Encoder, Json, ModelPath, Trust, say, table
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


def evaluate(
    model: Annotated[Path, Argument(help="A run or a model folder; or a folder of images.")],
    data: Annotated[list[Path], Argument(help="What to compare with: folders or zip files.")],
    metrics: Annotated[str, Option(help="Only these, such as frechet_distance,copies.")] = "",
    n: Annotated[int | None, Option("-n", help="The most samples to draw and compare.")] = None,
    seed: Annotated[int, Option(help="Of the samples.")] = 0,
    backbone: Annotated[
        str | None, Option(help="For features: a hub name, a folder, or file.py:Class.")
    ] = None,
    side: Annotated[int | None, Option(help="Resize images to this for the backbone.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="Score translation from B to A.")] = False,
    out: Annotated[Path | None, Option(help="A folder for the nearest neighbours.")] = None,
    text_encoder: Encoder = None,
    device: Device = "auto",
    trust_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Score a model on held-out data, or compare two folders of images."""
    from impasto.runs.scores import in_words

    result = impasto.evaluate(
        model,
        data,
        metrics=metrics,
        n=n,
        seed=seed,
        backbone=backbone,
        side=side,
        reverse=reverse,
        out=out,
        device=device,
        trust_code=trust_code,
        text_encoder=text_encoder,
    )
    if as_json:
        print(json.dumps(result))
        return
    methods = result["methods"]
    table({k: f"{v:>9.4g}  {in_words(methods[k])}" for k, v in result["metrics"].items()})
    if "split" in result:
        say(f"Part of the data: {result['split']}.")
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    for path in result["pictures"].values():
        say(f"Look at {path}")


def ui(
    folder: Annotated[Path, Argument(help="The runs under it are shown.")] = Path(),
    port: Annotated[int, Option(help="The port to listen on.")] = 7860,
    host: Annotated[str, Option(help="Any other address lets other machines in.")] = "127.0.0.1",
    device: Device = "auto",
    trust_code: Trust = False,
) -> None:
    """Serve a local web page: the runs under a folder, and a playground for their models."""
    impasto.ui(folder, port=port, host=host, device=device, trust_code=trust_code)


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
            "best": "{by} {score:.4g} at step {step}".format(**{"by": "validation"} | best)
            if best
            else "none",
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
