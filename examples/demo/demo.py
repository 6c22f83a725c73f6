"""Six real loops around a scripted agent: three finish, and three are stopped. No key, no network.

Each runs in a temporary folder with a state folder of its own. The exit code is 0 only if all six end as they should.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Column, Table

HERE = Path(__file__).parent
# The demo's repository must not depend on who you are, or on your signing key and hooks.
OWN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
OWN_GIT |= {f"GIT_{who}_NAME": "demo" for who in ("AUTHOR", "COMMITTER")}
OWN_GIT |= {f"GIT_{who}_EMAIL": "demo@example.invalid" for who in ("AUTHOR", "COMMITTER")}
console = Console(highlight=False, markup=False)


class Scene(NamedTuple):
    behaviour: str
    story: str
    flags: list[str]
    exit_code: int
    meaning: str
    merges: bool = False  # it works on a branch, which `loopguard merge` then brings in


TASK = ["--task", "Make slugs URL-safe", "--review", "python reviewer.py"]
SCENES = [
    Scene("task", "A task is reviewed, sent back, and merged", TASK, 0, "merged", merges=True),
    Scene("fix", "An agent fixes a failing pytest suite", ["--protect", "check_slugs.py"], 0, "done"),
    Scene("plan", "An agent works through a plan", ["--plan", "PLAN.md"], 0, "done"),
    Scene("hang", "An agent hangs", ["--timeout", "3s", "--on-kill", "stop"], 124, "time cap"),
    Scene("eat", "An agent eats memory", ["--memory", "150M", "--on-kill", "stop"], 137, "memory cap"),
    Scene("stall", "An agent says it is done, and is not", ["--stagnation", "2"], 2, "stagnation cap"),
]


def play(scene: Scene, root: Path) -> int:
    """Run one loop in a fresh copy of the project, and return loopguard's exit code."""
    folder = shutil.copytree(HERE / "project", root / scene.behaviour, ignore=shutil.ignore_patterns("__pycache__"))
    command = ["loopguard", "run", *scene.flags, "--", "python", "agent.py", scene.behaviour]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GIT_"))} | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "XDG_STATE_HOME": str(root / "state"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if not scene.merges:
        return show(command, folder, env)
    env |= OWN_GIT
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=folder, env=env, check=True)
    return show(command, folder, env) or show(["loopguard", "merge"], folder, env)


def show(command: list[str], folder: Path, env: dict[str, str]) -> int:
    """Print a command, run it, and return its exit code."""
    console.print(f"$ {shlex.join(command)}", style="bold cyan", soft_wrap=True)
    with subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL) as loop:
        try:
            return loop.wait()
        except KeyboardInterrupt:  # loopguard got it too, and needs the folder until it has cleaned up
            loop.wait()
            raise


def main() -> int:
    """Play every scene, then sum up."""
    summary = Table("", Column("exit", justify="right"), "", box=None, show_header=False)
    all_well = True
    with tempfile.TemporaryDirectory(prefix="loopguard-demo-") as root:
        for number, scene in enumerate(SCENES, 1):
            console.print()
            console.rule(f"{number}/{len(SCENES)}  {scene.story}", align="left")
            code = play(scene, Path(root))
            is_right = code == scene.exit_code
            all_well &= is_right
            verdict = scene.meaning if is_right else f"WRONG: it should be {scene.exit_code}"
            style = "green" if is_right else "bold red"
            console.print(f"$ echo $?\n{code}", style="bold cyan")
            summary.add_row(scene.story, f"exit {code}", verdict, style=style)
    console.print()
    console.rule("Summary", align="left")
    console.print(summary)
    console.print(f"\nNext, in a project of yours: {Path(sys.executable).with_name('loopguard')} init", soft_wrap=True)
    return 0 if all_well else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
