"""`python -m impasto.cli.queued FOLDER`: the process of a command that the web page has queued."""

import sys
from pathlib import Path

from impasto.cli.main import main
from impasto.web.jobs import carry_out

if __name__ == "__main__":
    carry_out(Path(sys.argv[1]), main)
