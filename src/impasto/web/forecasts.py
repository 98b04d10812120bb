"""What a run would get for its time: a dry run, in a process of its own."""

import asyncio
import json
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from impasto.core.errors import UserError
from impasto.data.pixels.findings import is_about_shrinking
from impasto.web.jobs import PYTHON, error_in
from impasto.web.orders import Order


class Forecast(NamedTuple):
    figures: dict[str, str]
    notes: list[str]
    """What planning has said, which is mostly about the data."""


async def forecast(order: Order, is_given_up: Callable[[], Awaitable[bool]]) -> Forecast | None:
    """Plan a run as `train` would. None if the browser has asked for another meanwhile."""
    command = [*PYTHON, "-m", "impasto", *order.arguments(), "--dry-run", "--json"]
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err) as process,
    ):
        try:
            while process.poll() is None:
                if await is_given_up():
                    return None
                await asyncio.sleep(0.2)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        said = err.read().decode(errors="replace")
        if process.returncode:
            raise UserError(error_in(said))
        plan = json.loads(out.read())

    estimates = plan["estimates"]
    figures = {name.capitalize(): text for name, text in list(plan["data"].items())[:1]}
    if estimates["steps"]:
        figures["Steps"] = _about(estimates["steps"])
        figures["Passes"] = _about(estimates["passes"])
    figures["Device"] = plan["device"]["name"]
    lines = [line for line in said.splitlines() if line.strip() and not line.startswith("Data: ")]
    return Forecast(figures, [line for line in lines if not is_about_shrinking(line)])


def _about(number: float) -> str:
    return f"about {float(f'{number:.2g}'):,.12g}"
