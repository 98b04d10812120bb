"""Which machine and which commit a run of the benchmarks measures."""

import compileall
import io
import platform
import re
import shutil
import subprocess
import zipfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_WIDE_INSTRUCTIONS = "avx2", "avx512f", "avx512_bf16", "amx_bf16"


def git(*words: str) -> bytes:
    done = subprocess.run(["git", "-C", ROOT, *words], capture_output=True)
    if done.returncode:
        raise SystemExit(f"git {' '.join(words)} failed: {done.stderr.decode().strip()}")
    return done.stdout


def machine(device: str) -> str:
    """The processor and the software, in words. A virtual core's model is only in its numbers."""
    processor = platform.processor() or platform.machine()
    if Path("/proc/cpuinfo").exists():
        facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
        if "model name" in facts:
            wide = [name for name in _WIDE_INSTRUCTIONS if name in facts.get("flags", "").split()]
            model = f"family {facts.get('cpu family')}, model {facts.get('model')}"
            processor = f"{facts['model name']} ({', '.join([model, *wide])})"
    if device != "cpu":
        import torch

        card = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
        processor = f"{card} beside {processor}"
    software = f"Python {platform.python_version()} and PyTorch {version('torch')}"
    return f"{processor}, with {platform.system()}, {software}"


def stamp(device: str, revision: str, scale: float) -> dict[str, object]:
    """What all results of one run share. Commits with one `source` differ only outside src/."""
    commit = git("rev-parse", "--verify", "--short", f"{revision}^{{commit}}").decode().strip()
    source = git("rev-parse", f"{commit}:src").decode().strip()
    return {"machine": machine(device), "commit": commit, "source": source, "scale": scale}


def require_same(earlier: dict[str, object], now: dict[str, object], out: Path) -> None:
    """Refuse to add to results from another machine, of other code, or at another scale."""
    if earlier["machine"] != now["machine"]:
        problem = f"results from {earlier['machine']}, and this is {now['machine']}. Choose"
    elif earlier["source"] != now["source"]:
        problem = (
            f"results of commit {earlier['commit']}, and src/ differs in {now['commit']}. To go on "
            f"with them, add --commit {earlier['commit']}. Or choose"
        )
    elif earlier["scale"] != now["scale"]:
        problem = f"runs of {earlier['scale']} times the full length, not {now['scale']}. Choose"
    else:
        return
    raise SystemExit(f"{out} holds {problem} another --out.")


def checked_out(commit: str, folder: Path) -> Path:
    """A copy of the commit's src/, so that no edit of the checkout can reach a run."""
    if not folder.exists():
        aside = folder.with_suffix(".partial")
        shutil.rmtree(aside, ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(git("archive", "--format=zip", f"{commit}:src"))).extractall(
            aside
        )
        compileall.compile_dir(aside, quiet=1)  # as pip does, or the first timed run would
        aside.rename(folder)
    return folder
