"""The entry point: it runs a command, and turns the way it ends into a message and a status."""

import errno
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from impasto.core.errors import ImpastoError, UserError
from impasto.core.notices import printable

_WAYS_OUT = {
    errno.ENOSPC: "Make room, or choose a folder on another disk",
    errno.EDQUOT: "Make room within your quota, or choose a folder on another disk",
    errno.EROFS: "Choose a folder on a disk that can be written to",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and exit with its status."""
    # Until training installs its own handler, so that SIGTERM always gives the same status.
    before = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        from impasto.cli.app import app

        app(args=arguments, prog_name="impasto")
    except ImpastoError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno in _WAYS_OUT:
            place = f" {error.filename}" if error.filename else ""
            message = (
                f"Error: Cannot write{place}: {os.strerror(error.errno)}. What was saved before is "
                f"intact. {_WAYS_OUT[error.errno]} (IMPASTO_CACHE moves the cache), then run the "
                "command again."
            )
            print(printable(message), file=sys.stderr)
            sys.exit(ImpastoError.exit_status)
        if error.errno not in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP):
            raise
        print(printable(f"Error: {error}. Choose another path."), file=sys.stderr)
        sys.exit(UserError.exit_status)
    except RuntimeError as error:
        if "determine home directory" not in str(error):
            raise
        print(
            "Error: A path begins with ~NAME, but there is no such user. Try ~/NAME.",
            file=sys.stderr,
        )
        sys.exit(UserError.exit_status)
    finally:
        signal.signal(signal.SIGTERM, before)
    sys.exit(0)
