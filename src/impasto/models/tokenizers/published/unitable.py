"""Importer for the discrete VAE of UniTable (poloclub/unitable): its weights, and its snapshots."""

from impasto.core.specs import DataSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.formats import Format
from impasto.interop.importing.state_dicts import KeyMap

_FILES = ("model/best.pt", "best.pt", "snapshot/epoch*_snapshot.pt", "epoch*_*.pt")


def _recognises(checkpoint: Checkpoint) -> bool:
    return "codebook.weight" in checkpoint.weights and checkpoint.weights.has(r"encoder\.\d+\.net")


def _convert(checkpoint: Checkpoint) -> Converted:
    weights = checkpoint.weights
    stages = weights.count("encoder.#.net.")
    names = {
        "codebook": "embedding",
        f"encoder.{2 * stages}": "head",
        f"decoder.{2 * stages}": f"decoder.{3 * stages}",
    }
    for half in ("encoder", "decoder"):
        for stage in range(stages):
            names[f"{half}.{2 * stage}.0"] = f"{half}.{3 * stage}"
            names[f"{half}.{2 * stage + 1}.net"] = f"{half}.{3 * stage + 2}.branch"
    config = {
        "network": {"type": "unitable", "width": weights.size("encoder.0.0.weight")},
        "rate": 2**stages,
        "codes": weights.size("codebook.weight"),
        "code_width": weights.size("codebook.weight", 1),
        "logits": "linear",
        "pixels": "unit",
    }
    height, width = checkpoint.size(None, usual=224)
    spec = DataSpec(channels=weights.size("encoder.0.0.weight", 1), height=height, width=width)
    counters = checkpoint.counter("STEP"), checkpoint.counter("EPOCH")
    return Converted("dvae/unitable-1m", "dvae", config, spec, [KeyMap(weights, names)], *counters)


FORMAT = Format("UniTable's dVAE", _FILES, _recognises, _convert)
