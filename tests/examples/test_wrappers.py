"""Every branch of the shell wrappers, around a stand-in for loopguard that gives the exit codes in `codes`."""

from pathlib import Path

import pytest

from loopguard.core.events import EXIT_CODES

EXAMPLES = Path(__file__).parents[2] / "examples"
STAND_IN = '#!/bin/sh\necho "$*" >> ../calls\nexit "$(sed -n "$(wc -l < ../calls)p" ../codes)"\n'


def wrap(job, script, *codes):
    job.write("../bin/loopguard", STAND_IN)
    job.write("../codes", "".join(f"{code}\n" for code in codes))
    job.write("../calls", "")
    env = {"PATH": f"{job.root / 'bin'}:/usr/bin:/bin", "WAIT": "0"}
    return job.popen([EXAMPLES / script, "--cost", "5"], env=env).finish()


@pytest.mark.parametrize("script", ["claude-loop.sh", "codex-loop.sh"])
def test_each_exit_code_has_a_branch_and_is_passed_on(job, script):
    job.git_init()
    for code in {*EXIT_CODES.values(), 126, 127, 130}:
        ran = wrap(job, script, code, code, code)
        assert (ran.code, ran.stderr) == (code, "")
        assert ("Done" in ran.stdout, "Interrupted" in ran.stdout) == (code == 0, code == 130)
        assert "--cost 5 -- " in job.read("../calls")


@pytest.mark.parametrize(
    ("codes", "calls", "committed"), [((75, 0), 2, True), ((75, 75, 75, 0), 3, False), ((4, 0), 1, False)]
)
def test_only_try_later_is_tried_again_and_only_done_is_committed(job, codes, calls, committed):
    job.git_init()
    job.write("work", "new")
    assert wrap(job, "codex-loop.sh", *codes).code == codes[calls - 1]
    assert len(job.read("../calls").splitlines()) == calls
    assert ("work" in job.git("ls-files")) == committed
