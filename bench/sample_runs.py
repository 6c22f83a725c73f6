"""Measure the repeat guard on recorded agent runs.

Each line of the file (gzipped or not) is a run:
{"outcome": "resolved" or another word, "steps": [{"tool", "input", "output_sha", "is_error"}]}.
The steps are data: nothing is executed.
"""

import argparse
import gzip
import json
from pathlib import Path

from loopguard.core.events import Action
from loopguard.core.repeat import RepeatTracker, fingerprint

RULES = {
    "default": lambda: RepeatTracker(5, 12),
    "default, without the window rule": lambda: RepeatTracker(5, 12, circles=False),
    "limit = 3": lambda: RepeatTracker(3, 12),
    'compare = "action"': lambda: RepeatTracker(5, 12, "action"),
    "the same action 3 times in 12": lambda: RepeatTracker(3, 12, "action", circles=False),
}


def read_runs(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        for run in map(json.loads, lines):
            yield run["outcome"] == "resolved", [fingerprint(as_action(step)) for step in run["steps"]]


def as_action(step):
    args = {"command": step["input"]} if step["tool"] == "bash" else step["input"]
    return Action(step["tool"], args, step["output_sha"] or "", bool(step["is_error"]))


def steps_saved(tracker, steps):
    """The steps after the stop, or None if there is no stop."""
    return next((len(steps) - number for number, step in enumerate(steps, 1) if tracker.add(step)), None)


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    runs = list(read_runs(parser.parse_args().runs))
    resolved = [steps for is_resolved, steps in runs if is_resolved]
    others = [steps for is_resolved, steps in runs if not is_resolved]
    print("| rule | resolved runs stopped | other runs stopped | their steps saved |\n|---|---|---|---|")
    for name, new_tracker in RULES.items():
        false_stops = sum(steps_saved(new_tracker(), steps) is not None for steps in resolved)
        savings = [saved for steps in others if (saved := steps_saved(new_tracker(), steps)) is not None]
        cells = (
            share(false_stops, len(resolved)),
            share(len(savings), len(others)),
            share(sum(savings), sum(map(len, others))),
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
