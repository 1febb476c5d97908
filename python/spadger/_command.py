"""The `spadger` command, as the package installs it."""

import signal
import sys

from . import _native


def main() -> int:
    # Python has changed these two, and neither the command nor its tasks expect that.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.run_command(sys.executable, sys.argv)
