"""A secret that the agent or the check prints is in nothing that leaves the state folder."""

import json
import os
import random
import re

import pytest

from tests.support.cli import result

FROM_SHELL, FROM_FILE = "vK3nQ8wRt5Yp2LmXz7Bc", "blue-Tiger_41!x"


def later_views(job):
    """What another shell shows, which has neither the variable nor the `.env`."""
    (job.folder / ".env").unlink(missing_ok=True)
    views = (["status"], ["status", "--json"], ["status", "--all"], ["report", "--all"], ["report", "--html", "-"])
    outcomes = [job.cli(*view) for view in views]
    assert [outcome.code for outcome in outcomes] == [0] * len(views)
    return "".join(outcome.stdout for outcome in outcomes)


def pieces_in(text):
    pieces = (secret[start : start + 6] for secret in (FROM_SHELL, FROM_FILE) for start in range(len(secret) - 5))
    return [piece for piece in pieces if piece in text.replace("\\", "")]


def test_what_a_check_and_an_agent_print(job):
    job.write(".env", f"\ufeff# the database\r\nexport DB_PASSWORD='{FROM_FILE}'\r\nnot a variable\r\nPORT=5432\r\n")
    job.write("check", '#!/bin/sh\necho "refused $(grep -o blue.*x .env) and $DEPLOY_TOKEN on 5432"; exit 1')
    says = result("done", "used SECRET").replace("SECRET", "'\"$DEPLOY_TOKEN\"'")
    cut_off = "printf '%0190d%s\\n' 0 \"$DEPLOY_TOKEN\" >&2"  # a line is shown up to its 200th character
    agent = f'cat "$LOOPGUARD_CONTEXT" >> handed; {says}; [ $LOOPGUARD_CYCLE = 2 ] || {{ {cut_off}; exit 1; }}'
    flags = ("--quiet", "--turns", "2", "--done", "./check", "--notify", "cat > told")
    run = job.run(*flags, command=agent, env={"DEPLOY_TOKEN": FROM_SHELL})
    assert run.verdict == (2, "turns")
    assert run.summary["result"]["deliverable"] == "used [masked DEPLOY_TOKEN]"
    assert r"refused \[masked DB_PASSWORD\] and \[masked DEPLOY_TOKEN\] on 5432" in job.read("failures.md")
    assert "[masked DB_PASSWORD]" in job.read("handed") and json.loads(job.read("told"))["reason"] == "turns"
    later = later_views(job)
    assert "used [masked DEPLOY_TOKEN]" in later
    assert pieces_in(run.stdout + run.stderr + later + "".join(map(job.read, ("failures.md", "told", "handed")))) == []


def test_a_held_command_is_shown_masked_and_approved_exactly(job):
    job.write("bin/git", '#!/bin/sh\necho "$@" > pushed')
    env = {"DEPLOY_TOKEN": FROM_SHELL, "PATH": f"{job.folder}/bin:{job.env['PATH']}"}
    agent = 'cp "$LOOPGUARD_CONTEXT" handed; loopguard ask -- git push "$DEPLOY_TOKEN"'
    flags = ("--no-checkpoint", "--done", "test -e pushed")
    run = job.run(*flags, command=agent, env=env)
    assert run.summary["question"]["command"] == "git push [masked DEPLOY_TOKEN]"
    shown = run.stderr + job.read("failures.md") + later_views(job) + job.cli("approve").stdout
    assert "Approved: git push [masked DEPLOY_TOKEN]" in shown and pieces_in(shown) == []
    assert job.run(*flags, command=agent, env=env).verdict == (0, "done")
    assert job.read("pushed") == f"push {FROM_SHELL}\n" and f"git push {FROM_SHELL}" in job.read("handed")


def test_an_approval_does_not_serve_another_secret_that_is_shown_alike(job):
    agent = 'loopguard ask -- git push "$DEPLOY_TOKEN"'
    job.run(command=agent, env={"DEPLOY_TOKEN": FROM_SHELL})
    job.cli("approve")
    assert job.run(command=agent, env={"DEPLOY_TOKEN": FROM_SHELL[::-1]}).verdict == (3, "human")


def test_a_secret_that_was_never_printed_is_stored_nowhere(job):
    job.run("--turns", "1", command="true", env={"DEPLOY_TOKEN": FROM_SHELL})
    stored = "".join(path.read_text(errors="replace") for path in job.state.rglob("*") if path.is_file())
    assert job.events("SecretsKnown") and pieces_in(stored) == []


def test_a_secret_on_the_command_line_or_in_an_error_before_the_start(job):
    run = job.run("--turns", "1", command=["true", "--api-key", FROM_FILE])
    refused = job.run("--name", "b", "--done", "$A_TOKEN", command="true", env={"A_TOKEN": FROM_SHELL})
    assert refused.code == 125 and "[masked A_TOKEN]" in refused.stderr
    assert pieces_in(run.stderr + refused.stderr + refused.stdout + later_views(job)) == []


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_bytes(b"\xff\0A_TOKEN='\n" * 9)])
def test_a_dotenv_that_is_no_text_file_stops_nothing(job, make):
    make(job.folder / ".env")
    assert job.run("--done", "test -e made", command="touch made").verdict == (0, "done")


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOOPGUARD_TEST_SEEDS", "3"))))
def test_wherever_a_planted_secret_is_printed_or_cut_it_is_nowhere_new(job, seed):
    rng = random.Random(seed)
    job.write(".gitignore", ".env\n*.local\n")
    job.git_init()
    job.write(".env", f"DATABASE_URL=postgres://app:{FROM_FILE}@db/main\n")

    def line():
        """Words around a secret, which put it across one of the places where loopguard shortens a text."""
        secret = rng.choice(["$DEPLOY_TOKEN", "$(grep -o 'blue.*!x' .env)"])
        before, after = (max(rng.choice([0, 80, 100, 200, 300, 400, 600, 2000]) - rng.randrange(30), 0) for _ in "ab")
        return f"{'.' * before}{secret}{'.' * after}"

    def says(status):
        return f'printf \'{{"status":"{status}","deliverable":"%s"}}\' "{line()}" > "$LOOPGUARD_RESULT"'

    def action(**args):
        row = json.dumps({"type": "action", "tool": "Bash", "args": args, "output": ""})
        return f'printf \'{row}\\n\' "{line()}" >> "$LOOPGUARD_EVENTS"'

    deeds = [
        f'echo "{line()}" >&2; exit 1',
        f'echo "{line()}" > config.local; git add -A; git commit -qm Work --allow-empty',
        says("continue"),
        "; ".join([action(command="echo %s")] * 2),
    ]
    rng.shuffle(deeds)
    last = rng.choice([says("failed"), says("need_input"), f'loopguard ask -- git push "{line()}"', "exit 1"])
    # The file holds the secret only while the agent makes no commit, so only a report's diff could spread it.
    plant = f'echo "{line()}" > code.py'
    cycles = [plant, "echo > code.py", *deeds, f"{plant}; {last}"]
    job.write(
        "../agent",
        "#!/bin/sh\ncase $LOOPGUARD_CYCLE in\n"
        + "".join(f"{n}) {deed};;\n" for n, deed in enumerate(cycles, 1))
        + "esac",
    )
    job.write("../check", f'#!/bin/sh\necho "{line()}"; exit 1')
    flags = ("--quiet", "--turns", "7", "--stagnation", "off", "--done", "../check", "--notify", "cat > ../told")
    run = job.run(*flags, "--set", "breaker.failures=off", command=["../agent"], env={"DEPLOY_TOKEN": FROM_SHELL})
    assert run.summary["cycles"] == 7
    later = later_views(job)
    assert re.search(r"\+\.*\[masked (DEPLOY_TOKEN|DATABASE_URL)\]", later) and "config.local" in later
    objects = job.git("cat-file", "--batch-all-objects", "--batch")
    assert pieces_in(run.stdout + run.stderr + later + objects + job.read("failures.md") + job.read("../told")) == []


def test_the_env_file_of_a_service_in_a_subfolder_is_masked_too(job):
    job.write("services/api/.env", "SESSION_SECRET=planted-below\n")
    run = job.run("--turns", "1", "--done", "cat seen; false", command="cut -d= -f2 services/api/.env > seen")
    told = run.stdout + run.stderr + job.read("failures.md") + job.cli("report", "--html", "-").stdout
    assert ("planted-below" in told, "[masked SESSION_SECRET]" in run.stderr) == (False, True)
