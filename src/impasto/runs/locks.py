"""Telling whether a process holds a folder's lock. Nothing here imports PyTorch."""

from pathlib import Path

from filelock import FileLock, Timeout

LOCK = ".lock"


def is_held(folder: Path) -> bool:
    """Whether a process is at work in a folder now, as a command is that trains in a run's."""
    try:
        if (path := folder / LOCK).is_file() and not path.is_symlink():
            with FileLock(path, timeout=0.05, poll_interval=0.01):
                pass
    except Timeout:
        return True
    except OSError:  # someone else's run, of which there is no telling
        pass
    return False
