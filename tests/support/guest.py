"""Run a command in the systemd guest, with this checkout installed there.

The guest has no network, so all that it needs is laid out here and copied in:

    venv/        a virtual environment on the guest's Python, with loopguard and its dependencies
    pystemd/     the optional binding, for PYTHONPATH
    tests/       the support modules, and the tests that run inside
"""

import compileall
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TOOL = CHECKOUT / "tools" / "systemd-vm"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "systemd-vm"
PYTHON = "/home/tester/work/venv/bin/python"


def what_is_missing():
    if not (CACHE / "bookworm").is_dir() or not shutil.which("qemu-system-x86_64"):
        return "needs qemu and the guest's image: run tools/systemd-vm build"
    if sys.version_info[:2] != (3, 11):
        return "needs Python 3.11, to build packages for the guest's"
    return None


def run(command, *options, files=()):
    """Boot with `systemd-vm run`'s options, run the command in the copied folder, and return a CompletedProcess."""
    with tempfile.TemporaryDirectory() as folder:
        _lay_out(Path(folder), files)
        argv = [TOOL, "run", *options, folder, "--", *command]
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _lay_out(root, files):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    packages = root / "venv/lib/python3.11/site-packages"
    shutil.copytree(_installed(project["dependencies"]), packages)
    shutil.copytree(_installed(project["optional-dependencies"]["systemd"]), root / "pystemd")
    shutil.copytree(CHECKOUT / "loopguard", packages / "loopguard")
    compileall.compile_dir(packages / "loopguard", quiet=2)  # an emulated processor compiles slowly
    for part in ("tests/support", "tests/contain", "tests/guest", "examples/systemd"):
        shutil.copytree(CHECKOUT / part, root / part, ignore=shutil.ignore_patterns("__pycache__"))
    for file in files:
        shutil.copy(file, root)
    (root / "tests/__init__.py").touch()
    (root / "venv/pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = true\n")
    (root / "venv/bin").mkdir()
    (root / "venv/bin/python").symlink_to("/usr/bin/python3")
    (root / "venv/bin/loopguard").write_text(f"#!{PYTHON}\nfrom loopguard.__main__ import main\nmain()\n")
    (root / "venv/bin/loopguard").chmod(0o755)
    root.chmod(0o755)


def _installed(requirements):
    """A folder that holds these packages, kept from one run to the next."""
    folder = CACHE / f"packages-{hashlib.sha256(repr(requirements).encode()).hexdigest()[:12]}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as draft:
            install = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
            subprocess.run([*install, "--target", f"{draft}/packages", *requirements], check=True)
            os.rename(f"{draft}/packages", folder)
    return folder
