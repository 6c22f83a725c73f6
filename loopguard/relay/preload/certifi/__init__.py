"""Stands before certifi on a relayed program's PYTHONPATH, so that `requests` trusts the run's CA too.

REQUESTS_CA_BUNDLE would do that, but also overrides `session.verify` and `pip --cert`, for every host.
"""

import os
import sys


def where() -> str:
    return os.environ.get("LOOPGUARD_CA_BUNDLE") or str(_real.core.where())


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.dirname(__file__))]
del sys.modules[__name__]
_real = __import__(__name__)  # this is what the program's `import` then gives
vars(_real)["where"] = where
