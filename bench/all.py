"""Runs every benchmark of bench/README.md, one after the other. One that cannot run here says why."""

import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = ("overhead", "checkpoint", "hook", "plan", "relay", "views", "commands", "gate_speed", "guest_cycles")

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
    codes = []
    for name in BENCHMARKS:
        print(f"\n== {name}", flush=True)
        codes.append(subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode)
    sys.exit(any(codes))
