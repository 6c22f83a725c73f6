"""A plan under the caps that `init` writes, against a bash loop of the same agent and check.

loopguard also runs the check before the first cycle, and at the end with the user's own tests. One yardstick does so
too, and the other does not. The review is off, since it is another run of the agent for each item. A flag with a value
is timed as well, since typer then takes longer to load.

The agent is the real `claude`, on the mock model, which answers at once. It needs root and `with-mock-model install`.

python bench/plan.py [ROUNDS]
"""

import shutil
import statistics
import sys
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.hook import timed
from tests.support.mock_agents import Lab
from tools import mock_sandbox

ITEMS = ("one", "two", "three", "four", "five")
BASH_LOOP = "while grep -q '\\[ ]' PLAN.md; do echo 'Do the next item of PLAN.md.' | {agent}; {check} || exit; done"


def turns_for(number, name):
    """Each item gets its code, a test and a tick."""
    test = f"\\n\\ndef test_{name}():\\n    assert h11.{name.upper()} == {number}\\n"
    work = f"echo '{name.upper()} = {number}' >> h11/__init__.py; printf '{test}' >> tests/test_h11.py"
    return [{"shell": f"{work}; sed -i 's/\\[ \\] Export {name}/[x] Export {name}/' PLAN.md"}, {"text": "Finished."}]


def set_up(lab):
    """Make a project of a copy of h11. Return the agent's command and the check that `init` proposes."""
    package = Path(find_spec("h11").origin).parent
    shutil.copytree(package, lab.project / "h11", ignore=shutil.ignore_patterns("__pycache__", "tests"))
    (lab.project / "tests").mkdir()
    (lab.project / "tests/test_h11.py").write_text("import h11\n\n\ndef test_it_loads():\n    assert h11.CLIENT\n")
    (lab.project / "PLAN.md").write_text("".join(f"- [ ] Export {name}\n" for name in ITEMS))
    (lab.project / ".gitignore").write_text("__pycache__\n")
    lab.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the plugins here are loopguard's, and would slow the check
    lab.run(["loopguard", "init"], check=True)
    caps_file = lab.project / "tetos.toml"
    caps_file.write_text(caps_file.read_text().replace('review = "auto"', 'review = "off"'))
    lab.run(["sh", "-c", "git add -A && git commit -qm Plan"], check=True)
    caps = tomllib.loads(caps_file.read_text())
    return caps["command"], caps["done"]


def work_through(lab, script):
    """The seconds that a first run of the script takes to finish the plan."""
    lab.run(["sh", "-c", "git reset -q --hard && git clean -qfdx"], check=True)
    shutil.rmtree(lab.home / ".local/state/loopguard", ignore_errors=True)
    lab.script([turn for number, name in enumerate(ITEMS, 1) for turn in turns_for(number, name)])
    seconds = timed(lambda: lab.run(["bash", "-c", script], check=True))
    assert (lab.project / "PLAN.md").read_text().count("[x]") == len(ITEMS)
    return seconds


def main(rounds=3):
    if missing := mock_sandbox.what_is_missing():
        print(f"not run ({missing})")
        return
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            agent, check = set_up(lab)
            loop = BASH_LOOP.format(agent=agent, check=check)
            scripts = ("loopguard run", "loopguard run --turns 9", f"{check}; {loop}; {check}", loop)
            samples = [[work_through(lab, script) for script in scripts] for _ in range(rounds + 1)]
        finally:
            lab.close()
    del samples[0]  # the first round warms up
    guarded, with_a_flag, same, fewer = map(statistics.median, zip(*samples, strict=True))
    print(f"a plan of {len(ITEMS)} items with claude and pytest: {guarded:.2f} s")
    print(f"  / a bash loop of the same commands: {guarded / same:.2f}x (target 1.25x; {same:.2f} s)")
    print(f"  the same, with a flag that takes a value: {with_a_flag / same:.2f}x")
    print(f"  / one that checks only after each cycle: {guarded / fewer:.2f}x ({fewer:.2f} s)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
