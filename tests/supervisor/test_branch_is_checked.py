"""With `--worktree`, the check speaks for the branch: not for the checkout, nor for what only the worktree has."""

import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from loopguard.gate import Gate
from loopguard.project.packages import setup_command
from loopguard.views.branch import message
from tests.support.cli import result
from tests.support.waiting import wait_for

FINDER = """
import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, "{source}/app/__init__.py") if name == "app" else None
sys.meta_path.append(Finder)
"""


def on_branch(job):
    return job.git("diff", "--name-only", "HEAD...loopguard/default").split()


@pytest.mark.parametrize("way", ["{source}", "import finder"], ids=["by a path", "by a finder"])
def test_an_editable_install_of_the_checkout_imports_the_worktree(job, way):
    job.write("src/app/__init__.py", "def f():\n    return 1\n")
    job.write(".gitignore", ".venv\n__pycache__\n")
    job.git_init()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", job.folder / ".venv"], check=True)
    (packages,) = job.folder.glob(".venv/lib/*/site-packages")
    (packages / "finder.py").write_text(FINDER.format(source=job.folder / "src"))
    (packages / "app.pth").write_text(way.format(source=job.folder / "src"))
    (packages / "sitecustomize.py").write_text("import builtins; builtins.users_own = True")
    flags = (
        "--worktree",
        "--until",
        "both",
        "--turns",
        "1",
        "--done",
        "python -c 'import app; users_own' 2>&1 | tail -1 | (! grep .)",
    )
    env = {"PATH": f"{job.folder}/.venv/bin:{job.env['PATH']}"}
    broken = job.run(*flags, command=f"echo 'def f(:' > src/app/__init__.py; {result('done')}", env=env)
    assert broken.verdict == (2, "turns") and "SyntaxError" in broken.stderr
    assert job.run(*flags, command=f"echo 'f = 2' > src/app/__init__.py; {result('done')}", env=env).code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which files are opened")
@pytest.mark.parametrize("python", ["PYTHONPATH=tests python", "python -I"])
def test_a_check_that_still_imports_the_checkout_is_refused_before_any_cycle(job, python):
    job.write("src/app/__init__.py", "")
    job.write(".gitignore", ".venv\n__pycache__\n")
    job.git_init()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", job.folder / ".venv"], check=True)
    (packages,) = job.folder.glob(".venv/lib/*/site-packages")
    (packages / "app.pth").write_text(str(job.folder / "src"))
    env = {"PATH": f"{job.folder}/.venv/bin:{job.env['PATH']}"}
    agent = f"touch {job.folder}/.venv/ran; {result('done')}"
    run = job.run("--worktree", "--until", "both", "--done", f"{python} -c 'import app'", command=agent, env=env)
    assert run.code == 125 and "the check loads src/app/__init__.py" in run.stderr
    assert not (job.folder / ".venv/ran").exists()


def test_a_search_of_the_checkout_during_the_check_is_no_import(job):
    job.write("app.py", "")
    job.git_init()
    env = {"MINE": str(job.folder), "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    assert job.run("--worktree", "--done", 'cat "$MINE/app.py" made', command="touch made", env=env).code == 0


def test_the_branch_has_the_files_that_the_check_needs_and_those_that_it_regenerates(job):
    job.write("source", "1\n")
    job.write("generated", "1\n")
    job.git_init()
    check = "cp source generated; touch output; grep -q 2 source && test -s .npmrc && test -s test.pem"
    key = "-----BEGIN PRIVATE KEY-----\\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\\n-----END PRIVATE KEY-----"
    agent = f"echo 2 > source; echo engine-strict=true > .npmrc; printf -- '{key}' > test.pem"
    run = job.run("--worktree", "--done", check, command=agent)
    assert run.code == 0 and on_branch(job) == [".npmrc", "generated", "source", "test.pem"]


@pytest.mark.parametrize("agent", ["cp {checkout}/.env config", 'echo "token = $API_TOKEN" > config'])
def test_a_needed_file_with_the_users_secret_stays_off_and_a_person_decides(job, agent):
    job.git_init()
    job.write(".env", "DB_PASSWORD=correct-horse-battery\n")
    options = {"command": agent.format(checkout=job.folder), "env": {"API_TOKEN": "a-token-of-the-users-1"}}
    run = job.run("--worktree", "--done", "test -s config", **options)
    assert run.verdict == (3, "human") and "lacks these files or edits: config" in run.summary["message"]
    assert job.cli("approve").code == 0
    assert job.run("--worktree", "--done", "test -s config", **options).code == 0 and on_branch(job) == []
    assert "only it has config" in job.cli("clean", "--yes").stderr and Path(run.summary["worktree"], "config").exists()


def test_a_secret_of_the_users_stays_off_the_branch_in_a_tracked_file_too(job):
    job.write("settings", "debug = 0\n")
    job.git_init()
    agent = 'touch made; echo "token = $API_TOKEN" >> settings'
    run = job.run("--worktree", "--done", "test -e made", command=agent, env={"API_TOKEN": "a-token-of-the-users-1"})
    assert (run.code, on_branch(job), "not committed: settings" in run.stderr) == (0, ["made"], True)
    assert (job.cli("merge").code, job.read("settings")) == (0, "debug = 0\n")  # in a shell without the variable


def test_work_that_rests_on_an_ignored_file_can_be_sent_back(job):
    job.write(".gitignore", "lib/\n")
    job.git_init()
    agent = "mkdir -p lib; touch lib/code; [ $LOOPGUARD_CYCLE = 1 ] || : > .gitignore"
    run = job.run("--worktree", "--done", "cat lib/code", command=agent)
    assert run.verdict == (3, "human") and "lib/code" in run.summary["message"]
    assert job.cli("deny").code == 0 and job.cli("resume").code == 0 and on_branch(job) == [".gitignore", "lib/code"]
    assert len(job.git("worktree", "list").splitlines()) == 2


def test_a_check_that_needs_the_checkouts_environment_is_refused_with_its_setup(job):
    job.write(".gitignore", ".venv\n")
    job.git_init()
    job.write(".venv/pyvenv.cfg", "")
    job.write(".venv/bin/python", "#!/bin/sh\n")
    run = job.run("--worktree", "--done", ".venv/bin/python -m pytest", command="touch ran")
    assert run.code == 125 and re.search("--setup .* -m venv .venv", run.stderr)
    assert "cron" not in run.stderr and "merge" not in run.stderr


@pytest.mark.parametrize("ignored", ["version", "other"])
def test_a_check_that_fails_only_for_lack_of_the_users_files_is_refused_before_any_cycle(job, ignored):
    job.write(".gitignore", ignored)
    job.git_init()
    job.write("version", "1")
    job.write("a note", "")
    run = job.run("--worktree", "--done", "cat vers'ion'", command="touch ran")
    assert (run.code, run.summary["cycles"], "files of yours: version" in run.stderr) == (125, 0, True)
    cured = job.run("--worktree", "--done", "cat vers*", "--setup", "cp $LOOPGUARD_CHECKOUT/vers* .", command="true")
    assert cured.code == 0
    assert job.run("--name", "red", "--worktree", "--done", "cat made", command="touch made").code == 0


def test_an_ignored_folder_is_tried_a_secret_file_is_named_and_a_slow_starter_blames_no_file(job):
    job.write(".gitignore", "data\n.env\n")
    job.git_init()
    job.write("data/rows", "1")
    job.write(".env", "A=1")
    assert "files of yours: data/rows" in job.run("--worktree", "--done", "cat d*/*", command="true").stderr
    warms_up = f"test -f {job.root}/warm || ! touch {job.root}/warm"
    run = job.run("--name", "warm", "--worktree", "--done", warms_up, command="touch made")
    assert (run.code, "in a worktree without .env" in run.stderr) == (0, True)


def test_an_untracked_test_that_the_user_deletes_leaves_the_worktree_too(job):
    job.write("tests/a.sh", "test -f made\n")
    job.git_init()
    job.write("tests/draft.sh", "false\n")
    check = "for test in tests/*; do sh $test || exit; done"
    assert job.run("--worktree", "--turns", "1", "--protect", "tests", "--done", check, command="touch made").code == 2
    (job.folder / "tests/draft.sh").unlink()
    assert job.cli("resume").code == 0


def test_the_card_names_a_change_to_the_checkout_and_a_discarded_edit_has_a_copy(job):
    job.write("notes", "first\n")
    job.git_init()
    job.write("notes", "mine\n")
    agent = f"touch made; cd {job.folder}; git checkout -q -- .; touch stray"
    run = job.run("--worktree", "--done", "test -e made", command=agent)
    gone, changed = (entry["text"] for entry in run.summary["attention"] if entry["kind"] == "branch")
    assert "changed during the run: notes, stray" in changed and changed in run.stderr
    assert Path(gone.rpartition(" ")[2], "notes").read_text() == "mine\n"


def test_a_change_to_the_checkout_is_named_after_a_crash(job):
    job.write("notes", "first\n")
    job.git_init()
    job.write("notes", "mine\n")
    agent = f"cd {job.folder}; git checkout -q -- .; touch stray; sleep 30"
    crashed = job.start("--worktree", "--done", "test -e made", command=agent)
    wait_for((job.folder / "stray").exists)
    crashed.kill()
    crashed.wait()
    run = job.run("--worktree", "--done", "test -e made", command="touch made")
    gone, changed = (entry["text"] for entry in run.summary["attention"] if entry["kind"] == "branch")
    assert "notes, stray" in changed and Path(gone.rpartition(" ")[2], "notes").read_text() == "mine\n"


def test_a_check_that_names_the_checkouts_code_is_refused_before_any_cycle(job):
    job.write("tests/run", "true\n")
    job.git_init()
    run = job.run("--worktree", "--done", f"cd {job.folder}/tests && sh run", command="true")
    assert run.code == 125 and "would test your checkout" in run.stderr


def test_the_gate_holds_a_write_to_the_checkout(tmp_path):
    gate, checkout = Gate(tmp_path / "worktree", checkout=tmp_path / "app"), tmp_path / "app"
    assert "your own checkout" in gate.judge("Edit", {"file_path": f"{checkout}/a.py", "new_string": "1"}).why
    for text in ("echo 1 >> @/a", "sed -i s/a/b/ @/a", "rm @/a", "cd @ && git checkout -- .", "git -C @ stash"):
        assert "your own checkout" in gate.judge("Bash", {"command": text.replace("@", str(checkout))}).why, text
    reads = f"cp {checkout}/a .; git -C {checkout} status; git -C {checkout} stash list; git commit -am x; echo 1 > a"
    assert gate.judge("Bash", {"command": reads}) is None
    assert gate.judge("Bash", {"command": "loopguard merge"}) and gate.judge("Bash", {"command": "loopguard clean"})


def test_a_commits_message_mentions_nobody_and_closes_no_issue():
    said = "Fixes #12, GH-3 and https://example.com/a/b/issues/4 for @name in C#, by a@example.com"
    inert = "Fixes # 12, GH- 3 and https://example.com/a/b/issues/ 4 for @ name in C#, by a@example.com"
    assert " ".join(message("fixes #1", said).split()) == f"fixes # 1 {inert}"


def test_each_commit_is_named_after_its_item_or_the_deliverable(job):
    job.write("PLAN.md", "- [ ] Parse dates\n- [ ] Print them\n")
    job.git_init()
    steps = [
        f"touch half; {result('continue', 'Split the parser')}",
        "touch a; git add a; git commit -qm 'My own'; sed -i '1s/ ]/x]/' PLAN.md",
        "touch b; sed -i 2d PLAN.md",
    ]
    agent = "case $LOOPGUARD_CYCLE in " + " ".join(f"{n}) {step};;" for n, step in enumerate(steps, 1)) + " esac"
    job.run("--worktree", "--plan", "PLAN.md", "--done", "true", command=agent)
    log = job.git("log", "--reverse", "--format=%s", "HEAD..loopguard/default").splitlines()
    assert log == ["Unfinished: Split the parser", "My own", "Parse dates", "Change PLAN.md, b"]
    assert "The check passes." in job.git("log", "-1", "--format=%b", "loopguard/default^")


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"uv.lock": "", "pyproject.toml": "[dependency-groups]\ntest = ['pytest']"}, "uv sync --group=test"),
        (
            {"poetry.lock": "", "pyproject.toml": "[tool.poetry.group.qa.dependencies]\npytest = '*'"},
            "install --with=qa",
        ),
        (
            {"venv/pyvenv.cfg": "", "pyproject.toml": "[project.optional-dependencies]\nqa = ['pytest']"},
            "-m venv venv && venv/bin/python -m pip install -q -e '.[qa]'",
        ),
        ({"package.json": '{"dependencies": {"a": "1"}}', "package-lock.json": ""}, "npm ci"),
        ({"package.json": '{"dependencies": {"a": "1"}}', "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
        ({"Cargo.toml": "", "go.mod": "", "package.json": "{}"}, "cargo fetch && go mod download"),
    ],
)
def test_setup_follows_from_the_manifests(job, monkeypatch, files, command):
    for program in ("uv", "poetry", "npm", "pnpm", "cargo", "go"):
        job.write(f"../bin/{program}", "#!/bin/sh")
    monkeypatch.setenv("PATH", str(job.root / "bin"))
    for name, text in files.items():
        job.write(name, text)
    assert setup_command(job.folder).endswith(command)


# What an agent may do, each with what the check then needs.
MOVES = [
    ("echo 1 > plain", "test -s plain"),
    ("echo 1 > test.pem", "test -s test.pem"),
    ("echo 1 > local.db", "test -s local.db"),
    ("echo 1 > forced.db; git add -f forced.db; git commit -qm Mine", "test -s forced.db"),
    ("mkdir -p node_modules; echo 1 > node_modules/added", "test -s node_modules/added"),
    ('echo "$API_TOKEN" > token', "test -s token"),
    ("git init -q inner; echo 1 > inner/file", "test -s inner/file"),
    ("mkdir -p empty", "test -d empty"),
    ("rm -f old", "test ! -e old"),
    ("echo 2 > source", "cp source generated && grep -q 2 generated"),
    ("echo 1 >> notes", "grep -q mine notes"),
    ("true", "grep -q mine notes"),
    ("true", "test -s node_modules/installed"),
    ("git checkout -qB own; echo 1 > elsewhere", "test -s elsewhere"),
]


@pytest.mark.parametrize("seed", range(12))
def test_whenever_a_run_exits_0_a_fresh_clone_of_its_branch_passes(job, seed):
    for name, text in {
        ".gitignore": "*.db\n",
        "old": "1\n",
        "source": "1\n",
        "generated": "1\n",
        "notes": "\n",
    }.items():
        job.write(name, text)
    job.git_init()
    job.write("notes", "mine\n")
    moves = [("touch work", "test -e work"), *random.Random(seed).sample(MOVES, 2)]
    agent, check = "; ".join(move for move, _ in moves), " && ".join(need for _, need in moves)
    setup = "mkdir -p node_modules; echo 1 > node_modules/installed"
    run = job.run("--worktree", "--setup", setup, "--done", check, command=agent, env={"API_TOKEN": "0123456789abcdef"})
    job.git("clone", "-qb", "loopguard/default", ".", "../clone")
    passes = job.popen(["sh", "-c", f"{setup}; {check}"], cwd=job.root / "clone").finish().code == 0
    assert run.verdict == ((0, "done") if passes else (3, "human")), moves


def add_submodule(job, *options):
    """`lib/code` is 1. Upstream then gets a commit that makes it 2, which the user has not fetched."""
    job.git_init()
    script = f"""
        git init -q ../lib; echo 1 > ../lib/code; git -C ../lib add code; git -C ../lib commit -qm one
        git -c protocol.file.allow=always submodule -q add {" ".join(options)} file://{job.root}/lib lib
        git commit -qm lib; echo 2 > ../lib/code; git -C ../lib commit -qam two
    """
    assert job.popen(["sh", "-ec", script]).finish().code == 0


@pytest.mark.parametrize("change", ["echo 2 > lib/code", "git -C lib pull -q"], ids=["an edit", "another commit"])
def test_a_fresh_copy_lacks_what_the_user_has_not_committed_of_a_submodule(job, change):
    add_submodule(job)
    assert job.popen(["sh", "-c", change]).finish().code == 0
    run = job.run("--worktree", "--done", "test -e made && grep 2 lib/code", command="touch made")
    assert run.verdict == (3, "human") and "lacks these files or edits: lib" in run.summary["message"]
    assert "the check fails" in job.cli("merge", input=b"y\n").stderr


@pytest.mark.parametrize("options", [(), ("--depth", "1")], ids=["whole", "shallow"])
def test_a_fresh_copy_has_the_commit_of_a_submodule_that_the_branch_records(job, options):
    add_submodule(job, *options)
    agent = "git -C lib fetch -q; git -C lib checkout -q origin/HEAD"
    assert job.run("--worktree", "--done", "grep 2 lib/code", command=agent).verdict == (0, "done")
    assert (on_branch(job), job.cli("merge").code, job.read("lib/code")) == (["lib"], 0, "1\n")


def test_a_commit_that_the_agent_made_in_a_submodule_is_in_no_fresh_copy_and_is_not_lost(job):
    add_submodule(job)
    agent = "echo 3 > lib/code; git -C lib commit -qam three; git commit -qam lib"
    assert job.run("--worktree", "--done", "grep 3 lib/code", command=agent).verdict == (3, "human")
    job.git("merge", "loopguard/default")
    assert "only it has lib" in job.cli("clean", "--yes").stderr
