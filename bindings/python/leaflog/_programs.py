"""The programs `leaflog`, `agent` and `git-remote-leaflog`, which are built into the native module."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the program that the script's name stands for, and returns its exit code."""
    # Python's handler would only note a Ctrl-C, for code that does not run until the program has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_program(sys.argv)
