"""Becomes the `tagwire` command."""

import os
import signal
import sys
from typing import NoReturn

from . import PREFIX


def main() -> NoReturn:
    # Python ignores these two, and the job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PREFIX / "bin/tagwire", ["tagwire", *sys.argv[1:]])


if __name__ == "__main__":
    main()
