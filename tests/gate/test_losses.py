"""What has no copy is held. The commands are judged in a real repository, and never run."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from copy import copy

import pytest

from loopguard.contain import Helpers
from loopguard.core.calls import Finished
from loopguard.gate import Copies, Gate
from loopguard.project.git import Git
from loopguard.workspace.contents import LARGEST_FILE

BEFORE = r"""
git init -q -b main; printf 'data/\n*.db\n.env\nnode_modules/\nvendor/\n' > .gitignore
mkdir -p src data/raw node_modules/a; echo 1 > src/a.py; echo 1 > src/b.py; echo 1 > model.bin; echo 1 > edited.bin
git add -A; git commit -qm start; git branch merged; git tag v1
for name in idea twin; do git checkout -qb $name main; git commit -q --allow-empty -m $name; done; git branch twin2
git checkout -q --detach main; git commit -q --allow-empty -m tagged; git tag only; git checkout -q main
echo 2 > src/a.py; git stash -q
echo 3 > src/b.py; echo 3 > edited.bin; echo A=1 > .env; echo 1 > notes.txt; echo 1 > node_modules/a/index.js
echo 1 > data/raw/a.csv; echo 1 > data/live.log; head -c 2000000 /dev/zero > big.db; echo 1 > 'odd "é".db'
mkdir -p vendor/broken/.git/objects
git clone -q . vendor/pushed; git clone -q . vendor/own; git -C vendor/own commit -q --allow-empty -m own
"""
DURING = """
echo 1 > data/made.tmp; echo 2 >> data/live.log; echo 1 > scratch.txt
git branch trial $(git commit-tree -p main -m trial main^{tree})
"""
UNSAVED = [
    "data",
    "big.db",
    'odd "é".db',
    "model.bin",
    "edited.bin",
    ".git",
    "vendor/own/.git",
    "vendor/pushed/.git",
    "vendor/broken/.git",
]


def shell(script, folder):
    who = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, env={"PATH": os.environ["PATH"], **who})


@pytest.fixture(scope="module")
def run_program():
    with ExitStack() as stack:
        yield stack.enter_context(Helpers()).run


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, run_program):
    """A folder in the middle of a run, and what the gate noted at its start, with checkpoints and without."""
    folder = tmp_path_factory.mktemp("checkout")
    shell(BEFORE, folder)
    noted = {"saved": start_of_a_run(folder, run_program), "unsaved": start_of_a_run(folder, run_program, None)}
    shell(DURING, folder)
    return folder, noted


def start_of_a_run(folder, run_program, unsaved=UNSAVED):
    def without_copy(path):
        listed = [f"{folder}/{name}" for name in unsaved]
        below = [each for each in listed if f"{each}/".startswith(f"{path}/")]
        return below or [path for each in listed if path.startswith(f"{each}/")]

    return Copies(str(folder), without_copy if unsaved else lambda _: None, Git(run_program))


def judging(folder, noted):
    copies = copy(noted)  # so that no test sees what another has moved or stashed
    copies.moved, copies.stashed = {}, set()
    return lambda text: Gate(folder).judge("Bash", {"command": text}, str(folder), copies=copies)


@pytest.fixture
def judge(checkout):
    folder, noted = checkout
    return judging(folder, noted["saved"])


HELD = {
    "data/live.log": """
        rm -rf data
        rm -r ./data/
        rm data/live.log
        cd src && rm -rf ../dat*
        rm -rf "data/$name"
        for file in data/*; do rm "$file"; done
        python3 -c "import shutil; shutil.rmtree('data')"
        mv data /tmp/old
        git clean -fdx data
        find data -mtime +3 -delete
        rsync -a --delete src/ data/
    """,
    "data/raw/a.csv": """
        find . -name '*.csv' -delete
        find . -name '*.csv' -exec truncate -s0 {} +
        truncate -s0 data/*/*.csv
        D=data/raw; [ -n "$CI" ] && D=src; rm -rf $D
        find . -name raw | xargs rm -rf
        truncate -s 0 data/raw/a.csv
    """,
    "big.db": """
        git clean -fdx
        git clean -fX
        rm -f *.db
        shopt -s extglob; rm -f b!(uild|ar)
        rm -f @(big|small).db
        cp src/a.py big.db
        echo > big.db
        find . -size +1M -delete
        find . -maxdepth 1 -type f | xargs rm
        find . -path ./data -prune -o -name 'b*' -not -name '*.py' -exec rm {} +
        printf 'src\\nbig.db\\n' | while IFS= read -r name; do rm -r "$name"; done
        cd nowhere; rm -f *.db
        git ls-files -o | xargs rm
        git stash -a -- '*.db' && git stash drop
    """,
    "odd": "git clean -fdx -e data -e big.db",
    "which was": "mv data old && rm -rf old",
    "edited.bin": """
        git reset --hard
        git checkout -- .
        git checkout -f idea
        git restore edited.bin
        git rm -f edited.bin
        rm edited.bin
        git stash && git stash drop
        git stash push -m wip edited.bin; git stash drop -q stash@{0}
    """,
    "stash": """
        git stash drop
        git -C src stash drop stash@{0}
        git stash && git stash drop 1
        git stash && git stash pop && git stash drop
    """,
    "idea": """
        git branch -D idea
        git branch --delete --force merged idea
        git branch | grep -v main | xargs git branch -D
        git branch -M trial idea
        git update-ref -d refs/heads/idea
    """,
    "twin": "git branch -D twin; git branch -D twin2",
    "only": "git tag -d only",
    "known to be pushed": """
        rm -rf vendor
        rm -rf vendor/own/.git
        rm -rf vendor/broken
        git clean -ffdx vendor
    """,
    "history": "rm -rf .git",
}
PASSED = """
    rm .env notes.txt src/b.py; rm -rf src node_modules nowhere
    rm model.bin
    rm data/made.tmp; rm -f data/*.tmp; rmdir data/raw
    rm "$file" src/$name
    rm -rf vendor/pushed; rm -rf vendor/pushed/.git
    find . -name '*.pyc' -delete; find . -empty -delete; find . -name '*.csv' | xargs wc -l
    find . -name '*.csv' -mtime +3 -delete; find . -name '*.csv' -not -path './data/*' -delete
    find . -name '*.py' -print0 | while IFS= read -r -d '' name; do rm -rf "$name"; done; ls -d sr* | xargs rm -rf
    git ls-files -o --exclude-standard | xargs rm -rf
    cd nowhere && rm -f *.db
    cd nowhere || exit; rm -f *.db
    git clone url nowhere; cd nowhere; rm -rf .git
    git clean -fd; git clean -ndx; git clean -fdx src node_modules
    git checkout -- src; git checkout idea; git restore --staged edited.bin; git reset HEAD~1
    git stash apply
    git stash -m wip -- src && git stash drop
    git stash && git stash apply && git stash drop
    git branch -D merged trial twin nowhere; git branch -d idea; git tag -d v1
    echo 1 >> big.db; echo 1 > data/live.log; cp big.db copy.db; mv data/made.tmp made && rm made
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.parametrize(("named", "text"), [(named, text) for named in HELD for text in lines(HELD[named])])
def test_held(judge, named, text):
    hold = judge(text)
    assert hold and hold.kind == "irreversible" and named in hold.why


@pytest.mark.parametrize("text", lines(PASSED))
def test_passed(judge, text):
    assert judge(text) is None


def test_the_search_that_the_gate_runs_has_none_of_the_calls_actions(judge, checkout):
    folder, _ = checkout
    before = sorted(folder.rglob("*"))
    for action in ("-exec touch ran ';'", "-execdir touch ran {} +", "-fprint ran", "-fprintf ran %p", "-fls ran"):
        judge(f"find . -name '*.py' {action} -delete")
    assert sorted(folder.rglob("*")) == before


@pytest.mark.tools
def test_what_fd_finds_is_judged_and_none_of_its_actions_is_run(judge, checkout):
    fd = os.path.basename(shutil.which("fd") or shutil.which("fdfind") or pytest.skip("needs fd"))
    folder, _ = checkout
    before = sorted(folder.rglob("*"))
    held = ["-I -e csv -X rm", "-Ie csv -x rm {}", "-e csv -Ix rm", "-I csv --exec=rm", "-I0 csv | xargs -0 rm"]
    held += ["-x rm ';' -I -e csv", "-I --base-directory data -e csv -X rm", "-I csv -xtouch ran ';' -x rm"]
    for words in held:
        assert "data/raw/a.csv" in judge(f"{fd} {words}").why, words
    assert "edited.bin" in judge(f"{fd} -X rm").why
    for words in ("-e csv -X rm", "-I -e py -x rm", "-I -e csv -x wc -l", "-I -e csv -x rm {.}.tmp", "-I -tx -X rm"):
        assert judge(f"{fd} {words}") is None, words
    assert sorted(folder.rglob("*")) == before


def test_the_users_stash_is_not_popped(judge):
    hold = judge("git stash -- nothing; pytest; git stash pop")
    assert hold.is_refusal and "git stash apply" in hold.why
    assert judge("git stash; pytest; git stash pop") is None


@pytest.mark.parametrize(
    "text",
    [
        'rm -rf "$NEVER_SET"',
        'sudo rm -rf "$(tool where)/data"',
        'cd "$(tool where)" && rm -rf ./*',
        "tool list | xargs rm -rf",
        'find "$(tool where)" -delete',
    ],
)
def test_a_tree_that_may_be_anywhere_must_be_named(judge, text):
    assert judge(text).is_refusal


@pytest.mark.parametrize(
    "text",
    [
        'd=$(mktemp -d); trap \'rm -rf "$d"\' EXIT; rm -rf "$d"/*',
        'cleanup() { rm -rf "$d"; }; trap cleanup EXIT; d=$(mktemp -d)',
        'cd "$(tool where)" && rm -rf build',
        "find . -name '*.egg-info' | grep -v vendor | xargs rm -rf",
        "python3 -c 'import shutil, tempfile; shutil.rmtree(tempfile.mkdtemp())'",
        "echo 'rm -rf \"$(tool where)\"' > clean.sh; sh clean.sh",
        "echo 'clean: ; rm -rf $(wildcard *.o)' > Makefile; make clean",
    ],
)
def test_an_unknown_path_passes_where_its_place_is_known_or_a_program_chooses_it(judge, text):
    assert judge(text) is None


def test_a_run_sees_the_variables_that_its_command_has_set(job):
    job.write("build/out", "1\n")
    deletes = """loopguard ask -- sh -c 'rm -rf "$DIR"'"""
    run = job.run("--once", command=f"export DIR=build; {deletes}; export DIR=$PWD; {deletes}")
    assert run.verdict == (3, "human") and "the whole project" in run.summary["message"]
    assert not (job.folder / "build").exists()


def test_an_alias_in_gits_settings_is_followed(tmp_path, run_program):
    aliases = {"up": "push -q", "both": "!git st && git up", "st": "status", "circle": "!git circle", "log": "push"}
    shell("git init -q; " + "; ".join(f"git config alias.{name} '{text}'" for name, text in aliases.items()), tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    assert "git push" in judge("git up origin").why and "git push" in judge("git both").why
    assert judge("git st; git circle; git log; git unknown") is None


@pytest.mark.parametrize("place", [".git/hooks", "scripts/hooks"])
def test_the_hooks_that_a_git_command_runs_are_read(tmp_path, run_program, place):
    shell("git init -q; mkdir -p scripts/hooks src", tmp_path)
    if place != ".git/hooks":
        shell(f"git config core.hooksPath {place}", tmp_path)
    hooks = {"pre-commit": "npm publish", "post-merge": "git push", "post-checkout": 'git lfs post-checkout "$@"'}
    hooks["post-rewrite"] = "git push -f"
    for name, text in (hooks | {"post-commit": "git push"}).items():
        (tmp_path / place / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / place / name).chmod(0o755 if name in hooks else 0o644)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    assert "pre-commit" in judge("cd src; git commit -m -n").why and "post-merge" in judge("git merge idea").why
    assert "post-rewrite" in judge("git commit -n --amend").why
    assert judge("git merge --abort; git commit --dry-run") is None
    assert judge("git commit -nm x; git -c core.hooksPath=/dev/null merge idea; git switch -c new; git log") is None


def test_outside_the_project_a_file_of_the_users_is_not_written_over(home, project, run_program):
    shell("mkdir .tool lib; echo 1 | tee thesis .tool/state lib/a; git init -q lib; git -C lib add a", home)
    shell("git commit -qm start", home / "lib")
    judge = judging(project, start_of_a_run(project, run_program, unsaved=None))
    for text in ("echo 2 > ~/thesis", "cp a ~/thesis", "mv out/thesis ~"):
        assert "thesis, which was there before the run" in judge(text).why
    shell("echo 1 > made", home)
    assert judge("echo 2 | tee ~/made ~/new ~/.tool/state ~/lib/a >> ~/thesis") is None


def test_where_there_are_no_checkpoints_only_git_holds_a_copy(checkout):
    folder, noted = checkout
    judge = judging(folder, noted["unsaved"])
    for text in ("rm .env", "rm notes.txt", "rm -r src", "git clean -fd", "git checkout src"):
        assert "no copy" in judge(text).why, text
    assert judge("rm src/a.py scratch.txt; rm -rf node_modules; echo 2 > notes.txt; git clean -f scratch.txt") is None


def test_without_checkpoints_the_agents_edits_are_told_from_the_users(tmp_path, run_program):
    shell("git init -q; echo 1 | tee a b c; git add .; git commit -qm start; echo 2 | tee b notes", tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    assert judge("ls") is None
    shell("echo 3 >> a; for name in b notes; do echo 3 | cat $name - > new; mv new $name; done", tmp_path)
    assert judge("git checkout -- a c; git restore a; rm a") is None
    for text in ("git checkout -- .", "git reset --hard", "rm b", "git clean -f"):
        assert "no copy" in judge(text).why, text


def test_the_agents_own_stash_and_what_it_moved_in_an_earlier_call(tmp_path, run_program):
    shell("git init -q; mkdir data; echo 1 > data/a; echo 1 > b; git add b; git commit -qm start", tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=["data"]))
    shell("echo 2 > b; git stash -q", tmp_path)
    assert judge("git stash drop") is None
    assert judge("mv data old") is None
    shell("mv data old; echo 1 > old/new", tmp_path)
    assert "which was" in judge("rm -rf old").why
    assert judge("rm old/new") is None


def test_only_what_has_no_copy_is_followed_through_moves(tmp_path, run_program):
    shell("git init -q; mkdir src; echo 1 | tee src/large src/saved", tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=["src/large"]))
    for move in ("mv src old", "mv old older"):
        assert judge(move) is None
        shell(move, tmp_path)
    assert "older/large, which was" in judge("rm -r older").why
    assert judge("rm older/saved") is None


def test_in_a_repository_that_had_no_commit_every_commit_is_the_agents(tmp_path, run_program):
    shell("git init -q", tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    shell("git commit -q --allow-empty -m one; git branch trial $(git commit-tree -m trial @^{tree})", tmp_path)
    assert judge("git branch -D trial") is None


@pytest.mark.parametrize("is_seen", [True, False], ids=["by the agent", "by a script"])
@pytest.mark.parametrize(("stash", "named"), [("git stash", "b"), ("git stash -u -- notes", "notes")])
def test_without_checkpoints_a_stash_of_the_users_work_is_its_only_copy(tmp_path, run_program, is_seen, stash, named):
    shell(
        "git init -q; echo 1 | tee a b; git add .; git commit -qm start; mkdir notes; echo 2 | tee b notes/n", tmp_path
    )
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    assert judge(stash if is_seen else "ls") is None
    shell(f"{stash}; echo 3 > a; git stash -- a", tmp_path)
    assert judge("git stash drop") is None
    assert judge("git stash apply 1; git push")  # it is held, and so applies nothing
    assert f"/{named}, which was there" in judge("git stash drop 1").why
    assert judge("git stash apply 1") is judge("git stash drop 1") is None


def test_under_once_the_agent_may_delete_what_its_script_made_but_not_the_users_edits(job):
    job.write("a", "1\n")
    job.git_init()
    job.write("a", "mine\n")
    makes = "mkdir -p out/deep; echo 1 | tee tmp out/deep/f > old; touch -t 200001010000 old; cp -p a copy"
    makes += "; git clone -q . clone; git -C clone commit -q --allow-empty -m Try"
    deletes = "rm tmp old copy; rm -rf out/* clone; git clean -ffd; find . -name f -delete"
    assert job.run("--once", command=f"{makes}; loopguard ask -- sh -c '{deletes}'").code == 0
    assert sorted(os.listdir(job.folder)) == [".git", "a"]
    assert job.run("--once", command="loopguard ask -- sh -c 'git stash && git stash drop'").code == 3
    assert job.read("a") == "mine\n"


def test_a_git_that_hangs_is_no_proof_of_a_copy(checkout):
    folder, _ = checkout
    noted = start_of_a_run(folder, lambda *_, **__: Finished(124, b"", b"", "took more than 20s, and was ended"))
    assert "could not tell" in judging(folder, noted)("git clean -fdx").why


def test_the_gate_runs_no_hook_of_the_repository(tmp_path, run_program):
    hook = "printf '#!/bin/sh\\ntouch ran' > .git/spy; chmod +x .git/spy; git config core.fsmonitor .git/spy"
    shell(f"git init -q; echo 1 > a; git add a; git commit -qm start; echo 2 > a; {hook}", tmp_path)
    judge = judging(tmp_path, start_of_a_run(tmp_path, run_program, unsaved=None))
    assert "no copy" in judge("git reset --hard").why
    assert not (tmp_path / "ran").exists()
    shell("git status", tmp_path)
    assert (tmp_path / "ran").exists()


def test_whose_a_file_or_a_commit_is_does_not_follow_from_its_time(tmp_path, run_program):
    def branch(name, date):
        return f"git branch {name} $(GIT_COMMITTER_DATE={date}T00:00:00 git commit-tree -p @ -m {name} @^{{tree}})"

    folder = tmp_path / "app"
    shell("git init -q app; git -C app commit -q --allow-empty -m start", tmp_path)
    shell(f"echo 1 | tee notes draft; {branch('users', '2090-01-01')}", folder)
    judge = judging(folder, start_of_a_run(folder, run_program, unsaved=None))
    shell(f"cp notes new; mv new notes; mv draft moved; {branch('agents', '2001-01-01')}", folder)
    shell("git worktree add -q --detach ../trial; echo 1 > ../trial/made", folder)
    for text in ("git branch -D users", "rm notes", "rm moved"):
        assert "before the run" in judge(text).why, text
    assert judge("git branch -D agents; git worktree remove --force ../trial") is None


def test_a_run_tells_the_gate_what_its_checkpoints_lack(job):
    job.write(".gitignore", "data/\ndist/\n.env\n")
    job.git_init()
    for name in (".env", "data/small", "dist/app.whl"):
        job.write(name, "1\n")
    os.truncate(job.write("data/large", ""), LARGEST_FILE + 1)
    run = job.run(command="loopguard ask -- rm -r .env data/small dist && loopguard ask -- git clean -fdx")
    assert run.verdict == (3, "human") and "data/large, which was there before the run" in run.summary["message"]
    assert sorted(path.name for path in job.folder.glob("[d.]*/*") if ".git" not in path.parts) == ["large"]
    job.write("dist/app.whl", "1\n")
    assert job.run("--once", command="loopguard ask -- rm dist/app.whl").code == 0
    job.write("draft", "1\n")
    assert job.run("--once", command="loopguard ask -- rm draft").code == 3
