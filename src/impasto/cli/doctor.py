"""The command that checks an installation."""

import json
from typing import Any

import typer

import impasto
from impasto.cli.parameters import Json, say, table


def doctor(as_json: Json = False) -> None:
    """Say what is installed, which device will be used, and whether training works on it."""
    found = impasto.doctor()
    if as_json:
        print(json.dumps(found))
    else:
        table(_rows(found))
        for problem in found["problems"]:
            say(f"Problem: {problem}")
    raise typer.Exit(0 if found["trains"] else 1)


def _rows(found: dict[str, Any]) -> dict[str, str]:
    versions = dict(found["versions"])
    rows = {name: versions.pop(name) for name in ("impasto", "python", "system", "torch")}
    rows |= {"cuda": versions.pop("cuda") or "none", "packages": _listed(versions) or "unknown"}
    for extra, packages in found["extras"].items():
        hint = "" if all(packages.values()) else f": pip install 'impasto[{extra}]'"
        rows[f"[{extra}]"] = _listed(packages) + hint
    return rows | {
        "NVIDIA cards": "; ".join(found["cards"]) or "none",
        "device": "{device} ({device_name}). {reason}".format(**found),
        "training": f"{'works' if found['trains'] else 'FAILS'} in {found['precision']}",
    }


def _listed(versions: dict[str, str | None]) -> str:
    return ", ".join(f"{name} {version or 'is missing'}" for name, version in versions.items())
