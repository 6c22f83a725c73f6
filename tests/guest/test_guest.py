"""Boot each kind of machine once, run the tests of `inside/` there, and report each of them here."""

import ast
import json
from pathlib import Path

import pytest

from tests.support import guest

pytestmark = [pytest.mark.guest, pytest.mark.timeout(3000)]

# Each machine's options, and its modules in the order in which they run.
MACHINES = {
    "unified": ([], ["scopes", "isolation", "podman", "timer", "logout", "cron"]),
    "hybrid": (["--hybrid"], ["hybrid"]),
}


def checks():
    for machine, (_, modules) in MACHINES.items():
        for module in modules:
            for node in ast.parse((Path(__file__).parent / "inside" / f"{module}.py").read_text()).body:
                if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                    yield pytest.param(machine, f"{module}.py::{node.name}", id=f"{module}-{node.name}")


@pytest.fixture(scope="session")
def boot(tmp_path_factory):
    if missing := guest.what_is_missing():
        pytest.skip(missing)
    booted = {}

    def boot(machine):
        if machine not in booted:
            options, modules = MACHINES[machine]
            out = tmp_path_factory.mktemp(machine)
            files = [f"tests/guest/inside/{module}.py" for module in modules]
            command = [guest.PYTHON, "-m", "pytest", "-v", "--tb=short", "--import-mode=importlib", "--rootdir=."]
            ran = guest.run([*command, *files], "--timeout", "2700", "--out", out, *options)
            rows = [json.loads(line) for path in out.glob("reports.jsonl") for line in path.read_text().splitlines()]
            booted[machine] = rows, ran.stdout + ran.stderr
        return booted[machine]

    return boot


@pytest.mark.parametrize(("machine", "name"), list(checks()))
def test_in_the_guest(boot, machine, name):
    rows, output = boot(machine)
    cases = [row for row in rows if row["id"].partition("[")[0].endswith(f"/{name}")]
    assert cases, f"it did not run:\n{output}"
    if faults := [f"{case['id']}\n{case['text']}" for case in cases if not case["passed"]]:
        pytest.fail("\n\n".join(faults), pytrace=False)
