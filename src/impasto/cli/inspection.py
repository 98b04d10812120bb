"""The commands that describe recipes, data, models and the installation."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import impasto
from impasto.cli.declared import with_declared_flags
from impasto.cli.parameters import (
    Base,
    Device,
    Encoder,
    Json,
    ModelPath,
    Overwrite,
    Trust,
    say,
    table,
)
from impasto.core.errors import listed


def recipes(name: Annotated[str | None, Argument(help="A recipe or a preset.")] = None) -> None:
    """List recipes and presets, or print all the settings of one."""
    if name is None:
        table(impasto.recipes())
    else:
        print(impasto.recipe_settings(name), end="")


@with_declared_flags("check")
def check(
    data: Annotated[list[Path], Argument(help="Folders, zip files or shards.")],
    recipe: Annotated[str | None, Option(help="Read the files as this recipe does.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Say what a dataset holds, how it will be read, and what will be skipped."""
    findings = impasto.check(*data, recipe=recipe, **options)
    if as_json:
        print(json.dumps(findings))
        return
    table(findings.table)
    for line in findings.lines:
        say(line)


@with_declared_flags("eval")
def evaluate(
    model: Annotated[str, Argument(help="A run or a model folder; or a folder of images.")],
    data: Annotated[list[Path], Argument(help="Folders or zip files; or a reference, .npz.")],
    text_encoder: Encoder = None,
    base: Base = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a model on held-out data, or compare two folders of images."""
    from impasto.runs.scores import in_words

    result = impasto.evaluate(
        model,
        data,
        device=device,
        trust_code=trust_code,
        text_encoder=text_encoder,
        base=base,
        overwrite=overwrite,
        **options,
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
    folder: Annotated[
        Path, Argument(help="The page shows the runs and the data under it, and adds runs there.")
    ] = Path(),
    data: Annotated[
        list[Path] | None, Option(help="A further folder with data to train on. Repeat it.")
    ] = None,
    port: Annotated[int, Option(help="The port to listen on.")] = 7860,
    host: Annotated[str, Option(help="Any other address lets other machines in.")] = "127.0.0.1",
    device: Device = "auto",
    trust_code: Trust = False,
    browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the page, if there is a screen.")
    ] = True,
) -> None:
    """Open a local web page to train, caption, compare and use models."""
    impasto.ui(
        folder,
        data=data or (),
        port=port,
        host=host,
        device=device,
        trust_code=trust_code,
        browser=browser,
    )


def info(model: ModelPath, as_json: Json = False) -> None:
    """Show a model's recipe, progress, sizes, classes, best score and warnings."""
    from impasto.data.kind import kind_of
    from impasto.storage.model_folder import find_model, read_description
    from impasto.storage.specs import read_spec

    summary = impasto.info(model)
    if as_json:
        print(json.dumps(summary))
        return
    spec = read_spec(read_description(find_model(model))["data"])
    progress = f"step {summary['step']}"
    if summary["finished"] is not None:
        state = "finished" if summary["finished"] else "not finished"
        progress += f" of {summary['steps'] or 'a run without an end'}, {state}"
        progress += f", {summary['seconds'] / 60:.1f} minutes of training"
    rows = {
        "recipe": summary["recipe"],
        "progress": progress,
        **kind_of(spec).describe(spec),
        "parameters": f"{summary['parameters']:,}",
        "classes": listed(summary["classes"], 100) or "none",
    }
    if summary["tokenizer"]:
        rows["tokenizer"] = _tokenizer(summary["tokenizer"])
    if summary["text"]:
        rows["text"] = _encoder(summary["text"])
    rows["best"] = "none"
    if best := summary["best"]:
        rows["best"] = f"{best.get('by', 'validation')} {best['score']:.4g} at step {best['step']}"
    if summary["kept"]:
        rows["earlier ends"] = listed(summary["kept"])
    table(rows)
    if summary["failure"]:
        say(f"It has failed: {summary['failure']}")
    for warning in summary["warnings"]:
        say(f"Warning: {warning}")


def _encoder(summary: dict[str, Any]) -> str:
    if summary["encoder"] is None:
        return f"precomputed vectors of width {summary['width']}"
    if summary["revision"]:
        return f"{summary['encoder']}, revision {summary['revision']}"
    return str(summary["encoder"])


def _tokenizer(summary: dict[str, Any]) -> str:
    levels = []
    for level in summary["levels"]:
        content = f"{level['codes']:,} codes" if level["codes"] else f"{level['width']} numbers"
        levels.append(f"{content} every {level['stride']} px")
    if window := summary.get("window"):
        levels.append(f"a token depends on {window}x{window} px")
    return f"{summary['type']} {summary['identity'][:12]}: {'; '.join(levels)}"


def doctor(as_json: Json = False) -> None:
    """Say what is installed, which device will be used, and whether training works on it."""
    report = impasto.doctor()
    if as_json:
        print(json.dumps(report))
    else:
        table(_doctors_rows(report))
        for problem in report["problems"]:
            say(f"Problem: {problem}")
    raise Exit(0 if report["trains"] else 1)


def _doctors_rows(report: dict[str, Any]) -> dict[str, str]:
    versions = dict(report["versions"])
    rows = {name: versions.pop(name) for name in ("impasto", "python", "system", "torch")}
    rows["cuda"] = versions.pop("cuda") or "none"
    rows["packages"] = _with_versions(versions) or "unknown"
    for extra, packages in report["extras"].items():
        hint = "" if all(packages.values()) else f": pip install 'impasto[{extra}]'"
        rows[f"[{extra}]"] = _with_versions(packages) + hint
    return rows | {
        "NVIDIA cards": "; ".join(report["cards"]) or "none",
        "device": "{device} ({device_name}). {reason}".format(**report),
        "training": f"{'works' if report['trains'] else 'FAILS'} in {report['precision']}",
    }


def _with_versions(versions: dict[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'is missing'}" for name, version in versions.items())
