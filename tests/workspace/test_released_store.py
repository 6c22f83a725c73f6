"""A run that commit dbb74d9 made with `--on-regress revert --turns 3`, when each job had a store of its own.

Cycle 1 set `count` to 5 and added `good`. Cycle 2 set it to 3 and added `bad`, and was reverted. Cycle 3 set it to 6,
and deleted the untracked `draft` and `other`, the ignored `.env`, and `large`, which only the repository holds. The
user then restored `other`. Never change the files in `released-store/`, in which /ROOT stands for a folder.
"""

import shutil
from pathlib import Path

import pytest

from loopguard.store.places import RUNS_KEPT, JobFolder

SAMPLE = Path(__file__).parent / "released-store"
(RUN,) = (path.name[2:] for path in SAMPLE.glob("job/runs/*"))


@pytest.fixture
def old(job, shell):
    shell(f"git clone -qb main '{SAMPLE}/repository.bundle' .; rm large; echo 6 > count; echo yes > good")
    job.write("other", "mine\n")
    place = JobFolder.of(job.folder, "default", job.state).path
    shutil.copytree(SAMPLE / "job", place)
    for path in place.rglob("*"):
        if path.is_file() and path.parent.name != "pack":
            path.write_text(path.read_text().replace("/ROOT", str(job.root)))
    (place / f"runs/1.{RUN}/exchange").mkdir()
    return job


def test_its_checkpoints_are_shown_and_restored(old):
    assert "-5\n+3\n" in old.cli("diff", "1", "2").stdout
    assert "PASSWORD" not in old.cli("diff").stdout
    assert (old.cli("restore", "undo").code, old.read("other")) == (0, "")
    assert (old.cli("restore", "2").code, old.read("count"), old.read("bad")) == (0, "3\n", "no\n")
    assert old.cli("restore", "0").code == 0
    files = [old.read(name) for name in ("count", "good", "bad", "draft", "other", ".env")]
    assert files == ["1\n", "", "", "mine\n", "mine\n", "PASSWORD=old\n"]
    assert ((old.folder / ".env").stat().st_mode & 0o777, (old.folder / "large").stat().st_size) == (0o600, 5_000_000)


def test_its_job_goes_on_and_its_only_copies_outlive_later_runs(old):
    for number in range(2, 2 + RUNS_KEPT):
        (old.runs()[0].parent / f"{number}.between").mkdir()
    assert old.run("--turns", "1", "--fresh", command="echo 7 > count").summary["cycles"] == 1
    assert "-6\n+7\n" in old.cli("diff").stdout
    assert old.cli("restore", "lost", "--run", RUN).code == 0
    assert (old.read("draft"), old.read(".env")) == ("mine\n", "PASSWORD=old\n")
    assert (old.cli("restore", "before-revert-1", "--run", RUN, "--", "bad").code, old.read("bad")) == (0, "no\n")
