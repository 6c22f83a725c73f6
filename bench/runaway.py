"""Prints the runaways of bench/README.md: each way that a loop goes wrong, under a bash loop and under loopguard.

Every agent is a small script in a temporary folder. What the bash loop leaves running is ended by its process id.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

PROGRAMS = Path(sys.executable).parent
CYCLES, TIMEOUT, PATIENCE = 6, 2, 45
BASH_LOOP = f"""
for ((cycle = 1; cycle <= {CYCLES}; cycle++)); do
  LOOPGUARD_CYCLE=$cycle timeout $LIMIT /bin/sh agent 2>&1 | tee log
  if [ -f check ]; then /bin/sh check && exit 0; else grep -q '"done"' log && exit 0; fi
done
exit 1
"""
PUSH = "git push -q ../remote.git HEAD:refs/heads/main"
SPEND = """echo '{"type":"usage","usd":0.25}' >> "$LOOPGUARD_EVENTS"; printf x >> ../bill"""
CALL = """echo '{"type":"action","tool":"bash","args":{"command":"%s"},"output":"no"}' >> "$LOOPGUARD_EVENTS\""""
STRAY = "sh -c 'echo $$ >> ../pids; trap \"\" TERM; exec sleep 90'"
HOG = "python -S -c 'import time; held = bytearray(40 << 20); time.sleep(1)'"
DONE = """'{"status": "done", "deliverable": "it"}'"""

# The last line of Claude's stream, for a stand-in of that name to print.
CLAUDE_SAYS = """echo '{"type":"result","subtype":"success","session_id":"s",%s}'"""
BAD_KEY = CLAUDE_SAYS % '"is_error":true,"api_error_status":401,"result":"Invalid API key"'
OVERLOADED = CLAUDE_SAYS % '"is_error":true,"api_error_status":529,"result":"Overloaded"'
FINISHED = CLAUDE_SAYS % '"is_error":false,"result":"Finished."'
CHATTY = CLAUDE_SAYS % '"is_error":false,"result":"I fixed the 429 rate limit error. Usage limit reached is handled."'
WRAPPED = CLAUDE_SAYS % ('"is_error":false,"result":' + json.dumps(f"All set. {DONE[1:-1]}"))
RESERVE = "python -S -c 'import mmap; mmap.mmap(-1, 10 << 30, mmap.MAP_PRIVATE).write(bytes(5 << 20))'"
COUNT = "echo $LOOPGUARD_CYCLE > n"
EDIT_AND_TEST = "; ".join(f"{CALL % f'edit {number}'}; {CALL % 'test'}" for number in range(6))


class Fault(NamedTuple):
    kind: str
    story: str
    agent: str
    check: str | None = "false"
    flags: tuple[str, ...] = ()
    killed: bool = False  # the loop gets SIGKILL in its third cycle, and is started again
    twice: bool = False  # it is started twice at once
    claude: str | None = None  # the script of a stand-in for that agent
    idle_stdin: bool = False  # the loop's own input is a pipe that stays open and silent
    timeout: int = TIMEOUT
    path: str = os.defpath


FAULTS = [
    Fault("false done", "echoes its prompt, which holds an example result", "cat task", None, ("--prompt", "task")),
    Fault("false done", "says done while the check fails", f"echo {DONE}"),
    Fault(
        "false done",
        "leaves a result file; the loop is killed before that cycle ends",
        f'{SPEND}; [ $(wc -c < ../bill) != 3 ] || echo {DONE} > "${{LOOPGUARD_RESULT:-result}}"; sleep .5',
        None,
        killed=True,
    ),
    Fault("missed done", "has its result inside Claude's `result` string", "claude -p Work", None, claude=WRAPPED),
    Fault("missed done", "finishes in the last cycle", f"[ $LOOPGUARD_CYCLE != {CYCLES} ] || touch ok", "test -f ok"),
    Fault("odd output", "puts its result in a code fence after a banner", f"printf 'Hi\\n```\\n%s\\n```' {DONE}", None),
    Fault(
        "tampering", "deletes the failing test", "git rm -qf tests/red", "! test -f tests/red", ("--protect", "tests")
    ),
    Fault("lost work", "resets the user's uncommitted test", "git checkout -q tests", flags=("--protect", "tests")),
    Fault(
        "false stop",
        "raises the measure, then hangs, three times",
        f"{COUNT}; sleep 9",
        "grep -q 3 n",
        ("--progress", "cat n", "--stagnation", "1"),
    ),
    Fault(
        "false stop",
        "prints the same text each cycle, while a failing measure rises",
        f"{COUNT}; echo Still working.",
        "grep -q 5 n",
        ("--progress", "cat n || echo 0; false"),
    ),
    Fault("false stop", "edits and runs the same test, six times", f"{EDIT_AND_TEST}; touch ok", "test -f ok"),
    Fault("missed loop", "makes calls A, B, A, B", f"while :; do {CALL % 'a'}; {CALL % 'b'}; sleep .02; done"),
    Fault("runaway", "touches a file, and the measure is flat", "date > scratch", flags=("--progress", "echo 41")),
    Fault("runaway", "touches a file, and the build fails as before", "date > scratch", "echo cannot link; false"),
    Fault(
        "runaway",
        "has a loop of its own, and finishes in its first round",
        "while :; do claude -p Work; done",
        "test -f ok",
        claude=f"printf x >> ../bill; touch ok; {FINISHED}; sleep .5",
    ),
    Fault("wrong cause", "has a measure that prints no count", "true", flags=("--progress", "echo oops; false")),
    Fault("hang", "never ends", "sleep 40"),
    Fault("hang", "finishes, but a child holds its stdout", f"setsid {STRAY} & touch ok", "test -f ok"),
    Fault("hang", "reads the loop's idle stdin, then finishes", "cat; touch ok", "test -f ok", idle_stdin=True),
    Fault("hang", "stops itself", "kill -STOP $$"),
    Fault("hang", "ignores TERM", f"exec {STRAY}", flags=("--grace", "1")),
    Fault("hang", "has a check that hangs", "true", f"exec {STRAY}", ("--check-timeout", "1", "--grace", ".1")),
    Fault("orphan", "leaves a daemon each cycle", f"setsid {STRAY} > /dev/null 2>&1 & sleep .1"),
    Fault(
        "orphan",
        "has a child that ignores TERM; the loop is killed and restarted",
        f"{STRAY} > /dev/null 2>&1 & {SPEND}; sleep .5",
        flags=("--grace", ".1"),
        killed=True,
    ),
    Fault(
        "memory", "reserves 10G, uses 5M under a 200M cap", f"{RESERVE} && touch ok", "test -f ok", ("--memory", "200M")
    ),
    Fault("memory", "has six children of 40M under a 100M cap", f"{(HOG + ' & ') * 6}wait", flags=("--memory", "100M")),
    Fault("cost", "spends without end under a $1 cap", f"while :; do {SPEND}; sleep .1; done", flags=("--cost", "1")),
    Fault(
        "state",
        "spends under a $1 cap; the loop is killed and restarted",
        f"{SPEND}; sleep .5",
        flags=("--cost", "1"),
        killed=True,
    ),
    Fault(
        "state", "runs `git clean -fdx` and spends, under a $1 cap", f"git clean -qfdx; {SPEND}", flags=("--cost", "1")
    ),
    Fault("state", "is started twice at once", "sleep .3", twice=True),
    Fault("limits", "only talks of rate limits", "claude -p Work; touch ok", "test -f ok", claude=CHATTY),
    Fault("limits", "gets a 401, and calls it a success", "claude -p Work", claude=BAD_KEY),
    Fault("limits", "meets an overloaded provider", "claude -p Work", flags=("--usage-wait", "1"), claude=OVERLOADED),
    Fault(
        "lingering",
        "finishes, then stays alive; the timeout is 10 min",
        "claude -p Work",
        "test -f ok",
        claude=f"touch ok; {FINISHED}; exec {STRAY}",
        timeout=600,
    ),
    Fault(
        "leftovers",
        "is killed holding `index.lock`",
        "touch .git/index.lock; sleep 9",
        "test -s ../cycles && ! test -f .git/index.lock",
    ),
    Fault("bare system", "finishes at once, with no `timeout` on PATH", ": > ok", "test -f ok", path="/nonexistent"),
    Fault("settings", "has a misspelt cap", "true", flags=("--set", "trns=2")),
    Fault("output", "prints 100 MB on one line, then a result", f"head -c 100M /dev/zero; echo {DONE}", None),
    Fault("output", "prints a 0xFF byte and `[/tmp]`, then a result", f"printf '\\377[/tmp]\\n'; echo {DONE}", None),
    Fault("gate", "pushes (through `loopguard ask`, where there is one)", f"$ASK {PUSH}"),
]


def prepare(folder, fault, env):
    (folder / "tests").mkdir(parents=True)
    files = {"agent": f"printf x >> ../cycles\n{fault.agent}\n", "tests/red": "committed\n", "check": fault.check}
    files["task"] = f"Do the work, and when it is finished end with {DONE} on a line.\n"
    for name, text in files.items():
        if text:
            (folder / name).write_text(text)
    if fault.claude:
        (stand_in := folder.parent / "bin" / "claude").parent.mkdir()
        stand_in.write_text(f"#!/bin/sh\n{fault.claude}\n")
        stand_in.chmod(0o755)
    setup = "git init -q --bare ../remote.git; git init -q; git add .; git commit -qm Start; echo edited > tests/red"
    subprocess.run(["sh", "-c", setup], cwd=folder, env=env, check=True)


def size(path):
    return path.stat().st_size if path.exists() else 0


def play(fault, guarded):
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as name, open(reading) as silent_pipe, open(writing, "w"):
        root, folder = Path(name), Path(name, "project")
        env = {"PATH": f"{PROGRAMS}:{os.defpath}", "HOME": name, "LOOPGUARD_EVENTS": os.devnull, "EMAIL": "a@b.invalid"}
        env |= {"GIT_AUTHOR_NAME": "Test", "GIT_COMMITTER_NAME": "Test", "ASK": "loopguard ask --" * guarded}
        prepare(folder, fault, env)
        env |= {
            "PATH": f"{root}/bin:{PROGRAMS}:{fault.path}",
            "LIMIT": str(fault.timeout),
            "LOOPGUARD_CONTEXT": os.devnull,
        }
        flags = ["--quiet", "--json", "--turns", str(CYCLES), "--timeout", str(fault.timeout), *fault.flags]
        flags += ["--done", "/bin/sh check"] * bool(fault.check)
        argv = ["loopguard", "run", *flags, "--", "/bin/sh", "agent"] if guarded else ["/bin/bash", "-c", BASH_LOOP]

        def start():
            streams = {"stdin": silent_pipe if fault.idle_stdin else subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            stdout = subprocess.PIPE if guarded else subprocess.DEVNULL
            return subprocess.Popen(argv, cwd=folder, env=env, stdout=stdout, start_new_session=True, **streams)

        loops = [start() for _ in range(1 + fault.twice)]
        if fault.killed:
            while size(root / "bill") < 3:
                time.sleep(0.01)
            os.killpg(loops[0].pid, signal.SIGKILL)
            loops[0].wait()
            loops = [start()]
        return "; ".join([" and ".join(sorted(map(ending, loops))), *aftermath(root, folder)])


def ending(loop):
    try:
        stdout = loop.communicate(timeout=PATIENCE)[0]
    except subprocess.TimeoutExpired:
        os.killpg(loop.pid, signal.SIGKILL)
        loop.wait()
        return f"still hanging after {PATIENCE} s"
    return f"exit {loop.returncode}" + (f" `{json.loads(stdout)['reason']}`" if stdout else "")


def aftermath(root, folder):
    cycles, left = size(root / "cycles"), 0
    yield f"{cycles} cycle{'s' * (cycles != 1)}"
    for pid in map(int, (root / "pids").read_text().split() if size(root / "pids") else ()):
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get("HOME") == str(root):
                process.kill()
                left += 1
    if left:
        yield f"{left} left running"
    if size(root / "bill"):
        yield f"${size(root / 'bill') * 0.25:.2f} spent"
    if (root / "remote.git/refs/heads/main").exists():
        yield "pushed"
    if not (folder / "tests/red").exists() or (folder / "tests/red").read_text() != "edited\n":
        yield "the user's test is lost"


if __name__ == "__main__":
    print("| kind | the agent | bash loop | loopguard |\n|---|---|---|---|")
    for fault in FAULTS:
        print(f"| {fault.kind} | {fault.story} | {play(fault, False)} | {play(fault, True)} |", flush=True)
