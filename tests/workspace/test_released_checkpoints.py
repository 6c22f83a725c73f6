"""A run that commit 58b1d78 made in `svc` of a repository, and that was killed in its third cycle.

Cycle 1 set `count` to 5 and added `good`. Cycle 2 set it to 3, emptied `.gitignore` and deleted the untracked `draft`.
Cycle 3 had overwritten a protected test. Never change the files in `released/`, in which /ROOT stands for a folder.
"""

import shutil
from pathlib import Path

import pytest

from loopguard.store.places import JobFolder

RELEASED = Path(__file__).parent / "released"
(RUN,) = RELEASED.glob("1.*")
REFS = f"refs/loopguard/{RUN.name[2:]}"
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


@pytest.fixture
def old(job, shell):
    shell(f"git init -qb main; git fast-import --quiet < '{RELEASED}/repository.fast-export'; git reset -q --hard")
    shell(f"git restore --source={REFS}/2 .")
    job.folder /= "svc"
    job.write("tests/test_a.py", "pass\n")
    (job.folder / ".env").chmod(0o600)
    run = JobFolder.of(job.folder, "default", job.state).path / "runs" / RUN.name
    shutil.copytree(RUN, run)
    for path in (run / "journal.jsonl", run / "protected/baseline.json"):
        path.write_text(path.read_text().replace("/ROOT", str(job.root)))
    return job


def test_its_checkpoints_are_shown_and_restored_also_after_the_upgrade_step(old, shell):
    assert "-1\n+5\n" in old.cli("diff", "0", "best").stdout
    assert "PASSWORD" in shell("git log --all -p")
    (step,) = [block for block in CHANGELOG.split("```") if "update-ref" in block]
    shell(step.removeprefix("sh"))
    assert ("PASSWORD" in shell("git cat-file --batch-all-objects --batch | tr -cd '[:print:]'")) is False
    old.write("../other/file", "morning\n")
    assert old.cli("restore", "best").code == 0
    assert [old.read(name) for name in ("count", "draft", "../other/file")] == ["5\n", "mine\n", "morning\n"]
    assert (old.read(".env"), (old.folder / ".env").stat().st_mode & 0o777) == ("PASSWORD=old\n", 0o600)
    assert (old.cli("restore", "undo").code, old.read("count")) == (0, "3\n")


def test_it_is_resumed_with_its_protection_and_its_checkpoints(old):
    refs = old.git("for-each-ref")
    assert (old.run(command="true").verdict, old.read("tests/test_a.py")) == ((3, "human"), "pass\n")
    assert (old.cli("deny").code, old.read("tests/test_a.py")) == (0, "assert 1\n")
    run = old.run("--turns", "3", command="echo 4 > count")
    assert (run.summary["run"], run.summary["best"], old.read("count")) == (RUN.name[2:], 5, "4\n")
    assert (
        old.git(f"--git-dir={run.summary['checkpoint_store']}", "show", f"{run.summary['checkpoint']}:count") == "5\n"
    )
    assert old.cli("restore", "0").code == 0
    assert [old.read(name) for name in ("count", "good", "draft", ".env")] == ["1\n", "", "mine\n", "PASSWORD=old\n"]
    assert old.git("for-each-ref") == refs


def test_a_file_comes_back_as_gits_filters_would_check_it_out(old):
    old.write("../.git/info/attributes", "count text eol=crlf\n")
    old.cli("restore", "1")
    assert (old.folder / "count").read_bytes() == b"5\r\n"
