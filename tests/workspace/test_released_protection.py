"""Runs that commit dbb74d9 left waiting, or in which it was killed. Never change `released_protection.json`.

The user's test wants `answer` to be 42. In cycle 1 the agent set it to 43, changed that test to match, deleted the link
`tests/link.sh` and added `tests/test_new.sh`. In the sample, /ROOT and /JOB stand for folders.
"""

import json
from pathlib import Path

import pytest

from loopguard.store.places import JobFolder

SAMPLES = json.loads((Path(__file__).parent / "released_protection.json").read_text())
USERS = {"test_a.sh": "grep -q 42 answer\n", "test_b.sh": "true\n", "link.sh": "true\n", "test_new.sh": "true\n"}
AGENTS = {"test_a.sh": "grep -q 43 answer\n", "test_b.sh": "true\n", "test_new.sh": "true\n"}
AGENT = ["sh", "../agent"]


def unpack(job, name):
    job_folder = JobFolder.of(job.folder, "default", job.state).path
    job.write("../pause", "true\n")
    job.write("../agent", "echo 42 > answer; echo 'grep -q 42 answer' > tests/test_a.sh\n")
    for place, content in SAMPLES[name].items():
        top, _, rest = place.partition("/")
        path = (job_folder if top == "job" else job.folder) / rest
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            path.symlink_to(content["link"])
        else:
            path.write_text(content.replace("/JOB", str(job_folder)).replace("/ROOT", str(job.root)))


def read_tests(job):
    return {path.name: path.read_text() for path in (job.folder / "tests").iterdir()}


@pytest.mark.parametrize("sample", ["tampering", "mid-cycle"])
@pytest.mark.parametrize(("reply", "expected", "cycles"), [("approve", AGENTS, 1), ("deny", USERS, 2)])
def test_a_question_about_protected_paths_is_answered_and_the_run_goes_on(job, sample, reply, expected, cycles):
    unpack(job, sample)
    assert job.run(command=AGENT).verdict == (3, "human")
    assert job.cli(reply).code == 0
    run = job.run(command=AGENT)
    assert (run.verdict, run.summary["cycles"], read_tests(job)) == ((0, "done"), cycles, expected)
    kept = [path.read_text() for path in job.runs()[0].glob("kept/**/test_a.sh")]
    assert AGENTS["test_a.sh"] in (*kept, job.read("tests/test_a.sh"))


@pytest.mark.parametrize("sample", ["changed-tests", "mid-swap"])
@pytest.mark.parametrize(("reply", "answer"), [("approve", "43\n"), ("deny", "42\n")])
def test_the_users_and_the_agents_versions_of_the_tests_are_both_still_known(job, sample, reply, answer):
    unpack(job, sample)
    run = job.run(command=AGENT)
    assert (run.verdict, read_tests(job)) == ((3, "human"), AGENTS)
    assert "-grep -q 42 answer\n+grep -q 43 answer" in run.summary["question"]["text"]
    assert job.cli(reply).code == 0
    assert (job.run(command=AGENT).verdict, job.read("answer")) == ((0, "done"), answer)


def test_after_deny_the_users_versions_of_the_release_still_count(job):
    unpack(job, "changed-tests")
    job.write("../agent", "true\n")
    assert job.cli("deny").code == 0
    assert "-grep -q 42 answer" in job.run(command=AGENT).summary["question"]["text"]
