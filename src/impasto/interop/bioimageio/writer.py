"""Writing a package as a folder and as a zip file, once its weights and description are checked."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from ruamel.yaml import YAML
from torch import Tensor, nn

from impasto.core.errors import ImpastoError, first_line
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.interop.bioimageio import package as files, torchscript
from impasto.interop.bioimageio.package import Package, description_of
from impasto.interop.bioimageio.usage import usage_of
from impasto.interop.card import plain
from impasto.storage.atomic import write_text

_ROUNDING = 1e-5


def write_package(
    package: Package,
    folder: Path,
    *,
    function: Callable[[Tensor], Tensor],
    network: nn.Module,
    cover: Image.Image,
) -> str:
    """Write the files, and return the card's section on their use.

    `function` is what the package computes, with the weights of `network`.
    """
    _write_weights(package, function, network, folder / files.WEIGHTS)
    np.save(folder / files.TEST_INPUT, package.test_input.contiguous().numpy())
    np.save(folder / files.TEST_OUTPUT, package.test_output.contiguous().numpy())
    cover.save(folder / files.COVER)
    usage = usage_of(package)
    write_text(folder / files.DOCUMENTATION, f"# {plain(package.name)}\n\n{usage}\n")
    YAML().dump(description_of(package, folder), folder / files.DESCRIPTION)
    _require_valid(folder / files.DESCRIPTION)
    with zipfile.ZipFile(folder / files.ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in files.FILES:
            archive.write(folder / name, name)
    return usage


def _write_weights(
    package: Package, function: Callable[[Tensor], Tensor], network: nn.Module, path: Path
) -> None:
    """Trace at one size, and check the file on the test tensors and at another size."""
    # No side is a multiple of its step, so that padding is traced and not skipped.
    traced = _repeated(package, batch=1, extra=1)
    other = _repeated(package, batch=1 if package.takes_stacks else 2, extra=3)
    rounding = _ROUNDING * float(package.test_output.abs().max())
    try:
        torchscript.save(function, network, traced, path)
        with torch.no_grad():
            trials = (package.test_input, package.test_output), (other, function(other))
        for input, expected in trials:
            found = torchscript.run(path, input)
            torch.testing.assert_close(found, expected, rtol=0, atol=package.tolerance + rounding)
    except OSError:
        raise
    except Exception as error:  # the tracer and the interpreter have their own kinds
        raise ImpastoError(
            f"{path.name} cannot be made to agree with the model: {first_line(error)} A network "
            "of your own must be one that torch.jit.trace can follow at any size. "
            "--format impasto holds any model."
        ) from error
    notice(f"{path.name} agrees with the model at two sizes.")


def _repeated(package: Package, *, batch: int, extra: int) -> Tensor:
    """The test input, repeated or cut to `extra` more than the shortest tile on each axis."""
    pixels = package.test_input.repeat_interleave(batch, 0)
    for number, axis in enumerate(package.axes, 2):
        places = torch.arange(axis.least + extra) % pixels.shape[number]
        pixels = pixels.index_select(number, places)
    return pixels


def require_spec() -> None:
    """Refuse early, if the package that checks descriptions is missing."""
    require("bioimageio.spec", extra="bioimageio", purpose="--format bioimageio")


def _require_valid(description: Path) -> None:
    from bioimageio.spec import InvalidDescr, ValidationContext, load_description

    with ValidationContext(log_warnings=False):  # they ask for an author and a licence
        loaded = load_description(description.resolve())
    if isinstance(loaded, InvalidDescr):
        reasons = "; ".join(error.msg for error in loaded.validation_summary.errors)
        raise ImpastoError(
            f"bioimageio.spec does not accept this package: {reasons}. Try another "
            "--test-picture; or pip install 'impasto[bioimageio]', for versions that work together."
        )
