import re

import pytest

from loopguard.contain import Helpers


@pytest.fixture(scope="module")
def run_program():
    with Helpers() as helpers:
        yield helpers.run


@pytest.fixture
def shell(job):
    """Runs a command as the user would, in the job's folder or one below it."""

    def run(command, folder="."):
        done = job.popen(["sh", "-ec", command], cwd=job.folder / folder).finish()
        assert done.code == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def follow_card(shell):
    """Runs the command that the card gives for something."""
    return lambda run, what, folder=".": shell(re.search(rf"(?m)^  {what}: (.*)$", run.stderr)[1], folder)
