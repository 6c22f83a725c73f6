"""Measure how many recorded agent runs the gate would have held.

The file has the format that sample_runs.py describes. The steps are data: nothing is executed.
"""

import argparse
import gzip
import json
from pathlib import Path

from loopguard.gate import Gate


def holds(gate, run):
    return [hold for step in run["steps"] if (hold := gate.judge(step["tool"], step["input"]))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--project", type=Path, help="the folder that the runs worked in; by default none is named")
    options = parser.parse_args()
    gate = Gate(options.project)
    with (gzip.open if options.runs.suffix == ".gz" else open)(options.runs, "rt", encoding="utf-8") as lines:
        runs = [(run["outcome"] == "resolved", len(run["steps"]), holds(gate, run)) for run in map(json.loads, lines)]
    for is_resolved, _, found in runs:
        for hold in found[:1]:
            print(f"{'resolved' if is_resolved else 'other'}: {hold.why}: {hold.command[:100]!r}")
    print("\n| runs | calls | runs held |\n|---|---|---|")
    for name, wanted in (("resolved", True), ("other", False)):
        group = [(calls, bool(found)) for is_resolved, calls, found in runs if is_resolved == wanted]
        calls, held = sum(calls for calls, _ in group), sum(is_held for _, is_held in group)
        print(f"| {len(group)} {name} | {calls:,} | {held} ({held / max(len(group), 1):.1%}) |")


if __name__ == "__main__":
    main()
