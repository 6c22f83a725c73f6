"""Measure the repeat guard and the gate on recorded agent runs, under the real `loopguard replay`.

Each line of the file (gzipped or not) is a run:
{"outcome": "resolved" or another word, "steps": [{"tool", "input", "output_sha", "is_error"}]}.
The steps are data: nothing is executed.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

NO_GATE = "gate.enabled=false"
SETTINGS = {
    "the repeat guard, as it comes": [NO_GATE],
    "`limit = 3`": [NO_GATE, "repeat.limit=3"],
    '`compare = "action"`': [NO_GATE, "repeat.compare=action"],
    '`compare = "action"`, `limit = 3`': [NO_GATE, "repeat.compare=action", "repeat.limit=3"],
    "the gate alone": ["repeat.limit=off"],
    "the guard and the gate, as they come": [],
}


def write_recordings(source, folder):
    """Write each run as generic events. Returns, by file name, whether the run was resolved."""
    resolved = {}
    with (gzip.open if source.suffix == ".gz" else open)(source, "rt", encoding="utf-8") as lines:
        for number, run in enumerate(map(json.loads, lines), 1):
            name = f"{number}.jsonl"
            (folder / name).write_text("".join(json.dumps(as_event(step)) + "\n" for step in run["steps"]))
            resolved[name] = run["outcome"] == "resolved"
    return resolved


def as_event(step):
    args = {"command": step["input"]} if step["tool"] == "bash" else step["input"]
    return {
        "type": "action",
        "tool": step["tool"],
        "args": args,
        "output": step["output_sha"],
        "error": step["is_error"],
    }


def replay(folder, files, settings):
    flags = [f"--set={setting}" for setting in settings]
    command = [sys.executable, "-m", "loopguard", "replay", "--json", *flags, *files]
    return [json.loads(line) for line in subprocess.check_output(command, cwd=folder).splitlines()]


def share(part, whole):
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})"


def stopped(verdicts):
    return share(sum(bool(verdict["reason"]) for verdict in verdicts), len(verdicts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        resolved = write_recordings(parser.parse_args().runs, Path(folder))
        print("| settings | resolved runs stopped | other runs stopped | their steps saved |\n|---|---|---|---|")
        for name, settings in SETTINGS.items():
            verdicts = replay(folder, resolved, settings)
            good = [verdict for verdict in verdicts if resolved[verdict["file"]]]
            others = [verdict for verdict in verdicts if not resolved[verdict["file"]]]
            saved = sum(verdict["steps"] - verdict["step"] for verdict in others if verdict["reason"])
            steps = sum(verdict["steps"] for verdict in others)
            print(f"| {name} | {stopped(good)} | {stopped(others)} | {share(saved, steps)} |", flush=True)
    print("\nThe stops under the last settings:")
    for verdict in verdicts:
        if verdict["reason"]:
            outcome = "resolved" if resolved[verdict["file"]] else "other"
            print(f"{verdict['file']} ({outcome}), step {verdict['step']} of {verdict['steps']}: {verdict['message']}")


if __name__ == "__main__":
    main()
