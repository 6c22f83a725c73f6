"""The keeper's entry point. Its standard input is the socket to the supervisor."""

import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
__package__, __spec__ = "keeper", None

from .serve import serve  # noqa: E402

serve()
os._exit(0)  # the supervisor waits for this exit, and there is nothing to flush
