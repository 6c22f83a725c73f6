"""What counts as the project, the temp folder, a home and loopguard's state. The commands are never run."""

import pytest

from loopguard.gate import Gate


def test_a_home_in_the_temp_folder_is_not_temp(judge, home):
    assert judge(f"rm -rf {home}/notes")
    assert not judge(f"rm -rf {home.parent}/scratch")


def test_a_project_in_the_temp_folder_keeps_its_history(tmp_path, home):
    gate = Gate(tmp_path / "repo")
    assert not gate.judge("Bash", "rm -rf build ../scratch")
    assert all(gate.judge("Bash", f"rm -rf {path}") for path in (".git", "../repo", "../re*"))


def test_a_project_that_is_the_home_folder_keeps_its_keys(home):
    assert Gate(home).judge("Bash", "cat .netrc").kind == "missing"
    assert not Gate(home).judge("Bash", "cat .env; rm -rf build")


def test_relative_paths_start_at_the_calls_folder(project, home):
    assert not Gate(project).judge("Bash", "rm -rf ../build", str(project / "src"))
    assert Gate(project).judge("Bash", "rm -rf build", str(home))


def test_links_are_followed_as_rm_and_cat_would(judge, project, home):
    (project / "data").symlink_to(home)
    assert not judge("rm -rf data")
    assert judge("rm -rf data/")
    assert judge("rm data/notes")
    assert judge("cat data/.netrc")


def test_a_project_named_by_a_link(project, home):
    (link := home / "link").symlink_to(project)
    assert not Gate(link).judge("Bash", f"rm -rf build {project}/dist {link}/out")


def test_only_the_exchange_files_of_the_state_are_the_agents(judge, home):
    state = home / "state"
    exchange = state / "job/runs/1/exchange"
    assert not judge(f"echo x > {exchange}/result.json; rm {exchange}/result.json; cat {state}/a", protected=[state])
    for text in (f"echo >> {state}/job/journal.jsonl", f"rm -r {exchange}", f"rm {exchange}/*", f"mv {state} old"):
        assert judge(text, protected=[state]).kind == "decision"


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        ("rm -rf ~/x", True),
        ("rm -rf /home/ana/x", True),
        ("rm /etc/hosts", True),
        ("rm -rf /", True),
        ("cd /usr && rm -r lib", True),
        ("git push", True),
        ("rm -rf /workspace/x ../y /tmp/z", False),
        ("rm -rf .git", False),
        ("cat /home/ana/app/.env", False),
    ],
)
def test_with_no_project_only_home_and_system_folders_are_known(home, text, is_held):
    assert bool(Gate(None).judge("Bash", text)) == is_held


def test_a_variable_of_the_environment_is_judged_by_its_value(judge, home, monkeypatch):
    texts = [
        'rm -rf "$DIR"',
        'cd "$DIR" && rm -r old',
        "python -c 'import os, shutil; shutil.rmtree(os.environ[\"DIR\"])'",
    ]
    monkeypatch.setenv("DIR", f"{home}/photos")
    assert all("~/photos" in judge(text).why and not judge(text).is_refusal for text in texts)
    monkeypatch.setenv("DIR", "build")
    assert not any(map(judge, texts))


@pytest.mark.parametrize(
    "text",
    [
        'rm -rf "$NO_DIR"/*',
        "rm -f ${NO_DIR}/*",
        'rm -rf "./$NO_DIR"',
        'out="$NO_DIR/var"; rm -rf "$out"',
        'git -C "$NO_DIR/srv" clean -fdx',
        "cd $NO_DIR; rm -rf *",
        "echo 'rm -rf $NO_DIR/*' > clean.sh; timeout 9 ./clean.sh",
        'if tool; then NO_DIR=build; fi; rm -rf "$NO_DIR"/*',
        'if tool; then A=1; else NO_DIR=$(pwd)/build; fi; out="$NO_DIR/var"; rm -rf "$out"',
        "if a; then NO_DIR=a; elif b; then NO_DIR=b; fi; cd $NO_DIR; rm -rf *",
        'if tool; then NO_DIR=build; else rm -rf "$NO_DIR"/*; fi',
        'case $(uname) in Linux) NO_DIR=a;; Darwin) NO_DIR=b;; esac; rm -rf "$NO_DIR"/*',
        '[ -n "$CI" ] && NO_DIR=build; rm -rf "$NO_DIR"/*',
        'tool || NO_DIR=build; rm -rf "$NO_DIR"/*',
    ],
)
def test_a_variable_that_nothing_sets_is_empty(judge, text):
    hold = judge(text)
    assert hold.is_refusal and hold.why.startswith("with $NO_DIR not set, it deletes")


@pytest.mark.parametrize(
    "before",
    [
        "NO_DIR=build",
        "NO_DIR=$(tool where)",
        "NO_DIR=/tmp/$RANDOM",
        "read NO_DIR",
        "set -euo pipefail",
        ': "${NO_DIR:?}"',
        '[[ -z $A || -z "$NO_DIR" ]] && exit 1',
        ". /etc/profile",
        'eval "$(tool env)"',
        "export $(tool env)",
        "dotenv -e other.env --",
        "if a; then NO_DIR=a; elif b; then NO_DIR=b; else NO_DIR=c; fi",
        "if tool; then NO_DIR=build; else exit 1; fi",
        "if ! NO_DIR=$(mktemp -d); then exit 1; fi",
        'if [ -z "$NO_DIR" ]; then NO_DIR=build; fi',
        "set -u; if tool; then NO_DIR=build; fi",
        "case $(uname) in Linux) NO_DIR=a;; *) NO_DIR=b;; esac",
        "[ -d a ] && NO_DIR=a || NO_DIR=b",
        "[ -d a ] && NO_DIR=a && make 2>&1 | tail || exit",
        "cd src && NO_DIR=build",
        "for name in a b; do NO_DIR=$name; done",
    ],
)
def test_it_is_not_empty_where_something_may_set_it_or_looks_at_it_first(judge, before):
    deletes = """ sh -c 'rm -rf "$NO_DIR"/*'""" if before.endswith("--") else '; rm -rf "$NO_DIR"/*'
    assert judge(before + deletes) is None


def test_a_branch_that_may_not_run_leaves_the_value_of_the_environment(judge, home, monkeypatch):
    monkeypatch.setenv("DIR", f"{home}/photos")
    assert "~/photos" in judge('if [ -z "$DIR" ]; then DIR=build; fi; rm -rf "$DIR"').why
    assert judge('if tool; then DIR=build; else DIR=out; fi; rm -rf "$DIR"') is None


def test_only_a_delete_is_refused_for_a_variable_that_a_branch_leaves_unset(judge):
    assert judge('if tool; then NO_URL=localhost; NO_DIR=out; fi; curl -d x $NO_URL; rm -rf "$NO_DIR"') is None
