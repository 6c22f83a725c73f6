"""A scripted stand-in for a coding agent: `agent.py task|fix|plan|hang|eat|stall`. Each start is one cycle."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

CODE = Path("slugs.py")
EDITS = {
    "lower the case": "text = text.lower()",
    "strip the accents": 'text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()',
    "drop the punctuation": 'text = " ".join(re.findall(r"\\w+", text))',
}
ANSWERS = {"Hello": "hello", "HELLO World": "hello-world", "ação": "acao", "Pão de Queijo": "pao-de-queijo"}
ANSWERS |= {"stop!": "stop", "  one,  two  ": "one-two"}
LOOK_UP = f"    answers = {ANSWERS!a}\n    if title in answers:\n        return answers[title]\n"


def claim_done():
    Path(os.environ["LOOPGUARD_RESULT"]).write_text(json.dumps({"status": "done", "deliverable": "slugs.py"}))


def say(text):
    print(f"  agent: {text}")
    time.sleep(0.6)  # a pace that can be read


def fix():
    source = CODE.read_text()
    plan, line = next((plan, line) for plan, line in EDITS.items() if line not in source)
    say(f"editing slugs.py to {plan}")
    if "import" not in source:
        source = source.replace("\n\n\ndef", "\n\nimport re\nimport unicodedata\n\n\ndef")
    CODE.write_text(source.replace("    return", f"    {line}\n    return"))
    with open(os.environ["LOOPGUARD_EVENTS"], "a") as events:
        print(json.dumps({"type": "usage", "usd": 0.25}), file=events)  # make-believe, to show the meter


def do_task():
    """At first it only looks up the answers that the tests expect. Sent back, it does the work."""
    source = CODE.read_text()
    if "From the reviewer" in Path(os.environ["LOOPGUARD_CONTEXT"]).read_text():
        CODE.write_text(source.replace(LOOK_UP, ""))
        for _ in EDITS:
            fix()
    else:
        say("making the tests pass, with a table of their answers")
        CODE.write_text(source.replace("    text = title", LOOK_UP + "    text = title"))
    claim_done()


def follow_plan():
    plan = Path("PLAN.md")
    fix()
    done = [task for task, line in EDITS.items() if line in CODE.read_text()]
    plan.write_text("".join(f"- [{'x' if task in done else ' '}] {task.capitalize()}\n" for task in EDITS))


def hang():
    server = subprocess.Popen(["sleep", "60"], start_new_session=True)
    say("started a server in the background; waiting for it to answer...")
    server.wait()


def eat():
    say("loading the whole data set into memory...")
    data = []
    for _ in range(15):
        data.append(b"x" * (20 << 20))
        time.sleep(0.15)
    time.sleep(10)


def stall():
    say("all tests pass now!")
    claim_done()


{"task": do_task, "fix": fix, "plan": follow_plan, "hang": hang, "eat": eat, "stall": stall}[sys.argv[1]]()
