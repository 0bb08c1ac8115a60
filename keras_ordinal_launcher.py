"""Starts the `keras-ordinal` command without its backend's log noise.

It lives outside the package because importing the package imports the backend, and TensorFlow's
native code writes some notices straight to standard error whatever its log level.
"""

import faulthandler
import os
import sys


def main() -> int:
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0":
        # Python keeps the real standard error, for our messages and for any crash.
        descriptor = sys.stderr.fileno()
        sys.stderr = os.fdopen(os.dup(descriptor), "w", buffering=1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        faulthandler.enable()
    try:
        from keras_ordinal import cli

        return cli.main()
    except KeyboardInterrupt:
        return 130
