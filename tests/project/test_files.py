"""Which files are the project's own, where a folder's name alone does not tell."""

import pytest

from loopguard.project.files import own_files

OWN = {"Cargo.toml", "tests/target/a.rs", "tests/build/b.py", "tests/.data/c", "src/build/d.rs", "venv/e.py"}
GENERATED = {"target/debug/a", "node_modules/a/b.js", "tests/env/pyvenv.cfg", "tests/env/lib/a.py", ".idea/a"}


@pytest.fixture
def folder(job):
    for name in OWN | GENERATED:
        job.write(name, "")
    return job.folder


def test_without_a_repository_build_output_lies_beside_its_manifest(folder, git):
    assert set(own_files(folder, git)) == OWN


def test_in_a_repository_build_output_is_what_git_ignores_outside_the_tests(job, folder, git):
    job.write("tools/target/tracked.rs", "")
    job.write("dist/not_ignored.js", "")
    job.git("init", "-q")
    job.git("add", "tools")
    job.write("web/dist/ignored.js", "")
    job.write(".gitignore", "target/\n/web/dist\n")
    assert set(own_files(folder, git)) == OWN | {".gitignore", "tools/target/tracked.rs", "dist/not_ignored.js"}
