"""Run a command on Linux without what a Mac lacks.

usage: python tests/mac/like_a_mac.py COMMAND...       such as: python -m pytest tests/contain

The command gets a mount namespace without Linux's own programs and without /proc, but for /proc/self, which Linux
builds of other programs need. First on its PATH are a `python`, `pytest` and `loopguard` that have this
environment's packages, and that load `stand_in.py`. On a Mac the command is run as it is.
"""

import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

LINUX_PROGRAMS = ("setsid", "timeout", "flock", "nproc", "taskset", "bwrap", "systemd-run")
PROGRAMS = {
    "loopguard": "from loopguard.__main__ import main; main()",
    "pytest": "import pytest; raise SystemExit(pytest.main())",
}


def make_environment(root):
    """Make a virtual environment on top of this one, and return the folder of its packages."""
    venv.create(root, symlinks=True)
    [packages] = root.glob("lib/*/site-packages")
    shutil.copy(Path(__file__).with_name("stand_in.py"), packages / "mac_stand_in.py")
    lines = ["import mac_stand_in", *(f"import site; site.addsitedir({path!r})" for path in site.getsitepackages())]
    (packages / "mac.pth").write_text("\n".join(lines))
    for name, start in PROGRAMS.items():
        (root / "bin" / name).write_text(f"#!{root}/bin/python\n{start}\n")
        (root / "bin" / name).chmod(0o755)
    return packages


def mounts(procfs):
    yield ["mount", "--rbind", "/proc", str(procfs)]
    for path in filter(None, map(shutil.which, LINUX_PROGRAMS)):
        yield ["mount", "--bind", os.devnull, path]
    yield ["mount", "-t", "tmpfs", "none", "/proc"]
    yield ["ln", "-s", str(procfs / "self"), "/proc/self"]


def main(command):
    if sys.platform == "darwin":
        return subprocess.call(command, env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"})
    with tempfile.TemporaryDirectory(prefix="mac-") as scratch:
        procfs = make_environment(Path(scratch)) / "proc"
        procfs.mkdir()
        script = " && ".join([*map(shlex.join, mounts(procfs)), 'exec "$@"'])
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        env = os.environ | {"PATH": f"{scratch}/bin:{os.environ['PATH']}"}
        return subprocess.call([*unshare, "sh", "-c", script, "sh", *command], env=env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
