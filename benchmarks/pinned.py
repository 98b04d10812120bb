"""Runs a script on one core, and ends it with all its children if the runner dies.

    python benchmarks/pinned.py CORE SCRIPT [ARGUMENT ...]

It leads a process group, and its standard input is a pipe from the runner. However the runner ends,
the system closes that pipe. Without this, a timed run would live on beside its own repetition.
"""

import os
import signal
import subprocess
import sys
import threading


def end_with_the_runner() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    core, *command = sys.argv[1:]
    if hasattr(os, "sched_setaffinity"):  # macOS has no way to pin
        os.sched_setaffinity(0, {int(core)})
    threading.Thread(target=end_with_the_runner, daemon=True).start()
    sys.exit(subprocess.call([sys.executable, *command], stdin=subprocess.DEVNULL))
