"""The `loopguard` program."""

import gc
import os
import sys
from collections.abc import Callable


def main(work: Callable[[list[str]], int] | None = None) -> None:
    """Run the command line, or other `work` on the arguments, and exit with its code."""
    # A standard descriptor that is closed would be taken by the next file opened, such as the journal.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    gc.set_threshold(500_000)  # the default has the collector walk the libraries many times while they load
    try:
        from loopguard.cli.app import main as run_command_line  # here, so that Ctrl-C while it loads is no traceback

        code = (work or run_command_line)(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    finally:
        os._exit(code)  # a plain exit would wait for a thread that is writing to a pipe which nobody reads


if __name__ == "__main__":
    main()
