"""The README's commands run, and the manual agrees with the code."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loopguard.cli.app import COMMANDS
from loopguard.core.events import EXIT_CODES
from loopguard.core.state import RunState
from loopguard.settings import flag_names
from loopguard.views.card import summary

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BESIDE_THE_MANUAL = [ROOT / "CHANGELOG.md", ROOT / "bench/README.md"]
INSTALL, FIRST_RUN, SETUP, WITH_FLAGS = (block.splitlines() for block in re.findall(r"```sh\n(.*?)```", README, re.S))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *BESIDE_THE_MANUAL], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README] == []


def test_the_manual_names_every_command_and_only_real_flags():
    manual = "\n".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if not re.search(f"(`|loopguard ){name}", manual)] == []
    before_the_dashes = re.findall(r"loopguard run ([^`\n]*?)-- ", manual)
    typed = {word for line in before_the_dashes for word in shlex.split(line) if re.fullmatch("--[a-z-]+", word)}
    assert typed and typed <= flag_names()


def test_the_users_pages_can_be_read_in_one_sitting():
    pages = [page for page in PAGES[1:] if page.name != "internals.md"]
    assert sum(len(page.read_text().split()) for page in pages) < 16_000


def test_every_source_file_that_the_internals_name_exists():
    page = (ROOT / "docs/internals.md").read_text()
    named = set(re.findall(r"`([\w/]+\.py)`", page)) - {"agents/toy/__init__.py"}  # which the page has its reader write
    files = [path.as_posix() for folder in ("loopguard", "tests") for path in (ROOT / folder).rglob("*.py")]
    assert named and [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_every_reason_and_json_field_is_documented():
    page = (ROOT / "docs/reference.md").read_text()
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", page, re.M)
    assert {reason: int(code) for code, cell in rows for reason in re.findall(r"`(\w+)`", cell)} == EXIT_CODES
    cells = re.findall(r"^\| (`.*?) \|", page.partition("## The JSON object")[2], re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == set(summary(RunState()))


@pytest.mark.tools
@pytest.mark.timeout(900)
def test_the_readme_sets_up_and_installs_from_a_fresh_copy(tmp_path):
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in filter(None, tracked.split("\0")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    demo, test = (shlex.split(line, comments=True) for line in SETUP)
    subprocess.run([*demo, f"PYTHON={sys.executable}"], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    # This test is part of the suite, so `make test` only shows that it would start it.
    assert "pytest" in subprocess.run([*test, "-n"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    script = "\n".join([". .venv/bin/activate", *INSTALL, "cd /", "loopguard run --once -- true"])
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"XDG_STATE_HOME": str(tmp_path)}, check=True)


@pytest.mark.agents
@pytest.mark.parametrize("lines", [FIRST_RUN, WITH_FLAGS], ids=["first run", "with flags"])
def test_the_readmes_loops_fix_a_project(lab, lines):
    files = {
        "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']\n",
        "tests/test_answer.py": "from answer import ANSWER\n\ndef test_answer():\n    assert ANSWER == 42\n",
        "answer.py": "ANSWER = None\n",
        "agent.sh": "#!/bin/sh\n",
    }
    (lab.project / "tests").mkdir()
    for name, text in files.items():
        (lab.project / name).write_text(text)
    (lab.project / "agent.sh").chmod(0o755)
    lab.run(["sh", "-ec", "git add . && git commit -qm 'Add a test'"], check=True)
    done = {"text": json.dumps({"status": "done", "deliverable": "the answer"})}
    lab.script([{"shell": "echo 'ANSWER = 42' > answer.py"}, done, done])  # the second is the reviewer's
    ran = lab.run(["sh", "-ec", "\n".join(lines)])
    assert ran.returncode == 0, ran.stderr
    assert (lab.project / "answer.py").read_text() == "ANSWER = 42\n"
