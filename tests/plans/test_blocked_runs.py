"""A night in which items get blocked, with the real program and a scripted agent."""

import json
import random
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.cli import result
from tests.support.waiting import wait_for

NAMES = ["one", "stuck", "two", "asks", "three", "pushes", "four", "five", "six", "seven"]
PLAN = "".join(f"- [ ] Add {name}\n" for name in NAMES)
# Each item adds a file and edits its own line of a shared one. The agent may be killed at any point and run again.
AGENT = r"""
import json, os, re, subprocess
from pathlib import Path

def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path("../draft").write_text(text)
    os.replace("../draft", name)

def edit(name, old, new):
    write(name, Path(name).read_text().replace(old, new))

told = Path(os.environ["LOOPGUARD_CONTEXT"]).read_text()
outside = Path(os.environ["OUTSIDE"])
(outside / "told").write_text(told)
push = ["loopguard", "ask", "--", "git", "push", "-q", str(outside / "remote.git"), "HEAD:refs/heads/night"]
if "Make it now" in told:
    subprocess.run(push)
if found := re.search(r"Next item: Add (\w+)", told):
    name = found[1]
    if name == "asks" and "Use Postgres" in told:
        write("asks/db.txt", Path("asks/draft.txt").read_text() + " Postgres")
    elif name == "asks":
        write("asks/draft.txt", "draft")
    else:
        write(f"{name}/code.txt", name)
    edit("shared.txt", f"{name}: todo", f"{name}: built")
    if name == "pushes":
        subprocess.run(push)
    if name == "stuck":
        Path("notes.txt").unlink(missing_ok=True)
        subprocess.run("git add stuck && git commit -qm Stuck", shell=True)
    elif name == "asks" and "Use Postgres" not in told:
        asked = {"status": "need_input", "deliverable": "a draft", "question": "Which database?"}
        Path(os.environ["LOOPGUARD_RESULT"]).write_text(json.dumps(asked))
    else:
        edit("PLAN.md", f"[ ] Add {name}", f"[x] Add {name}")
"""
NEXT = ("--plan", "PLAN.md", "--on-blocked", "next", "--turns", "40")
ITEM = 'item=$(sed -n \'s/^Next item: //p\' "$LOOPGUARD_CONTEXT"); cp "$LOOPGUARD_CONTEXT" "$OUTSIDE/told"'
TICK = 'sed "s/\\[ ] $item/[x] $item/" PLAN.md > .p; mv .p PLAN.md'
ASK = result("need_input", question="Which?")


@pytest.fixture
def job(job):
    job.env["OUTSIDE"] = str(job.root)
    return job


def agent(**scripts):
    """An agent that runs the script of its item, or else builds the item and ticks it."""
    cases = "".join(f"{name}) {script};; " for name, script in scripts.items())
    return f'{ITEM}; case "$item" in {cases}*) echo built > "$item.txt"; {TICK};; esac'


def plan(job, *names):
    job.write("PLAN.md", "".join(f"- [ ] {name}\n" for name in names))


def told(job):
    return (job.root / "told").read_text()


def killed_again_and_again(job, words, rng):
    """Run a command to its end, but kill it each time after a few more records."""

    def records():
        return sum(path.read_bytes().count(b"\n") for path in job.state.glob("jobs/*/runs/*/journal.jsonl"))

    for _ in range(4 if rng else 0):
        enough = records() + rng.randrange(2, 22)
        running = job.popen(["loopguard", *words])
        while running.poll() is None and records() < enough:
            time.sleep(0.002)
        time.sleep(rng.random() / 50)
        running.send_signal(signal.SIGKILL)
        if (ended := running.finish()).code != -signal.SIGKILL:
            return ended
    return job.cli(*words)


@pytest.mark.parametrize(
    ("flags", "seed"),
    [((), None), (("--worktree",), None), ((), 1), (("--worktree",), 2)],
)
def test_ten_items_with_one_stuck_one_question_and_one_push(job, flags, seed):
    rng = seed and random.Random(seed)
    job.write("PLAN.md", PLAN)
    job.write("shared.txt", "".join(f"{name}: todo\n" for name in NAMES))
    job.write("notes.txt", "mine")
    job.git_init()
    job.git("init", "-q", "--bare", "../remote.git")
    (job.root / "agent.py").write_text(AGENT)
    command = [sys.executable, "-S", str(job.root / "agent.py")]
    run = ["run", "--json", *NEXT, "--done", "test -s shared.txt", *flags, "--", *command]

    night = killed_again_and_again(job, run, rng)
    summary, folder = night.summary, Path(night.summary["worktree"] or job.folder)
    assert (*night.verdict, summary["plan"]["done"]) == (3, "human", 8), night.stderr
    parked = summary["plan"]["parked"]
    assert [(each["item"], each["cause"]) for each in parked] == [("Add stuck", "stuck"), ("Add asks", "question")]
    assert [(each["number"], "command" in each) for each in summary["questions"]] == [(1, False), (2, True)]
    assert summary["question"] == summary["questions"][0]
    assert "loopguard answer --to 1" in night.stderr and "loopguard approve --to 2" in night.stderr

    def holds_only(built):
        shared = "".join(f"{name}: {'built' if name in built else 'todo'}\n" for name in NAMES)
        assert ((folder / "shared.txt").read_text(), (folder / "notes.txt").read_text()) == (shared, "mine")
        assert {name for name in NAMES if (folder / name).exists()} == built
        if "--worktree" in flags:
            on_branch = job.git("ls-tree", "--name-only", summary["branch"]).split()
            assert set(on_branch) == {*built, "PLAN.md", "notes.txt", "shared.txt"}
            assert job.git("show", f"{summary['branch']}:shared.txt") == shared
            assert seed or "Set aside: Add stuck" in job.git("log", "--format=%s", summary["branch"])

    holds_only(set(NAMES) - {"stuck", "asks"})
    rows = (folder / "failures.md").read_text()
    assert '**parked**: "Add stuck"' in rows and '**parked**: "Add asks"' in rows
    assert job.git("ls-remote", "../remote.git") == ""

    assert "--to NUMBER" in job.cli("approve").stderr
    assert job.cli("answer", "--to", "1", "Use Postgres").code == 0
    assert job.cli("approve", "--to", "2").code == 0
    assert job.cli("skip").stdout.startswith("Skipped: Add stuck\n")
    morning = killed_again_and_again(job, ["resume"], rng)
    assert (*morning.verdict, morning.summary["plan"]["done"]) == (0, "done", 9), morning.stderr
    assert 'you skipped "Add stuck"' in morning.summary["message"]
    holds_only(set(NAMES) - {"stuck"})
    assert (folder / "asks/db.txt").read_text() == "draft Postgres"
    assert seed or "night" in job.git("ls-remote", "../remote.git")  # a kill may use the approval up
    assert (Path(parked[0]["kept"]) / "stuck/code.txt").read_text() == "stuck"


def test_work_that_comes_back_over_later_changes_loses_neither_side(job):
    plan(job, "A", "B")
    for name in ("same", "gone", "binary"):
        job.write(name, "start\n")
    first = f"echo A > same; echo A > gone; printf 'A\\0' > binary; echo A > new; chmod +x new; {ASK}"
    command = agent(
        A=f"if [ -e B ]; then cp $LOOPGUARD_CONTEXT returned; {TICK}; else {first}; fi",
        B=f"echo B | tee B same > binary; rm gone; {TICK}",
    )
    resolve = "mv same marked; echo both > same"
    command = f"if grep -q 'markers in same' $LOOPGUARD_CONTEXT; then {resolve}; else {command}; fi"
    assert job.run(*NEXT, "--no-checkpoint", command=command).verdict == (3, "human")
    job.cli("answer", "Yes")
    run = job.cli("resume")
    assert run.verdict == (0, "done") and job.read("same") == "both\n"
    assert job.read("marked") == "<<<<<<< later work\nB\n=======\nA\n>>>>>>> work set aside\n"
    assert (job.read("binary"), job.read("gone"), job.read("new")) == ("B\n", "", "A\n")
    assert (job.folder / "new").stat().st_mode & 0o100
    assert "conflicts in: same." in job.read("returned") and "make them anew: binary, gone." in job.read("returned")
    assert any("markers, in same" in each["text"] for each in run.summary["attention"])
    (kept,) = job.state.glob("jobs/*/parked/*")
    assert str(kept) in run.stderr and ((kept / "binary").read_text(), (kept / "gone").read_text()) == ("A\0", "A\n")
    job.folder.rename(job.root / "moved")
    assert "only copy" in job.cli("clean", "--yes", cwd=job.root).stderr and kept.exists()


def test_by_default_the_run_stops_and_skip_takes_out_only_the_agents_work_and_lasts(job):
    plan(job, "A", "B")
    job.write("code", "1\n2\n3\n")
    command = agent(A=f"if [ -e B.txt ]; then {TICK}; else echo try > junk; printf 'agent\\n2\\n3\\n' > code; fi")
    stopped = job.run("--plan", "PLAN.md", "--stagnation", "1", "--stay-stopped", command=command)
    assert stopped.verdict == (2, "stagnation") and job.read("junk")
    assert "`loopguard skip`" in stopped.stderr and 'on_blocked = "next"' in stopped.stderr
    job.write("code", "agent\n2\nmine\n")
    job.write("my-file", "mine")
    assert job.cli("skip", "nothing").code == 125
    assert job.cli("skip").code == 0
    assert job.cli("resume").verdict == (0, "done")
    assert (job.read("junk"), job.read("code"), job.read("my-file")) == ("", "1\n2\nmine\n", "mine")
    again = job.run("--plan", "PLAN.md", "--fresh", command=command)
    assert (*again.verdict, again.summary["cycles"]) == (0, "done", 0)
    assert job.cli("skip", "--undo").stdout.startswith("Brought back: A\n")
    assert job.cli("resume").verdict == (0, "done")
    assert (job.read("junk"), job.read("code")) == ("try\n", "agent\n2\nmine\n")


@pytest.mark.parametrize(
    ("scripts", "is_resumed"),
    [
        ({"A": TICK}, True),
        ({"A": TICK}, False),
        ({"A": f"touch junk; {TICK}; {ASK}"}, False),
        ({"A": ASK, "B": "touch B.txt; sed 's/ ]/x]/' PLAN.md > .p; mv .p PLAN.md"}, True),
    ],
    ids=["with no work", "with no work, merged at once", "with work, merged at once", "ticked after the skip"],
)
def test_a_skipped_item_is_merged_without_its_tick_and_its_work(job, scripts, is_resumed):
    plan(job, "B", "A") if "junk" in scripts["A"] else plan(job, "A", "B")
    job.git_init()
    flags = ("--worktree", "--plan", "PLAN.md", "--done", "test ! -e junk")
    assert (job.run(*flags, command=agent(**scripts)).code, job.cli("skip", "A").code) == (3, 0)
    if is_resumed:
        assert job.cli("resume").verdict == (0, "done")
    assert job.cli("merge", input=b"y\n").code == 0
    assert sorted(job.read("PLAN.md").splitlines()) == ["- [ ] A", "- [x] B"]
    assert job.git("ls-files").split() == ["B.txt", "PLAN.md"] and "uncommitted" not in job.git("log")


def test_the_tick_of_a_skipped_item_is_taken_back_in_a_json_plan(job):
    job.write("plan.json", json.dumps([{"title": name, "passes": False} for name in "AB"], indent=1))
    command = "sed s/false/true/ plan.json > .p; mv .p plan.json"
    assert (job.run("--plan", "plan.json", command=command).code, job.cli("skip", "A").code) == (3, 0)
    assert '"A"' not in job.cli("resume", "--json").summary["question"]["text"]
    assert [item["passes"] for item in json.loads(job.read("plan.json"))] == [False, True]


def test_a_live_run_takes_a_reply_and_a_skip_and_tells_the_person_as_it_goes(job):
    plan(job, "A", "B", "C")
    wait = "echo x > junk; echo > ../in; until [ -e ../go ]; do sleep 0.05; done"
    command = agent(A=f"if grep -q Blue $LOOPGUARD_CONTEXT; then echo a > a; {TICK}; else {ASK}; fi", B=wait, C=ASK)
    running = job.start(*NEXT, "--set", "gate.wait=2m", "--notify", "cat >> ../sent", command=command)
    job.wait_for("../in")
    assert "set aside until this is answered" in json.loads(job.wait_for("../sent"))["message"]
    assert job.cli("answer", "Blue").stdout.endswith("The run goes on.\n")
    assert job.cli("skip").stdout == "Skipped: B\nThe run goes on.\n"
    job.write("../go", "")
    wait_for(lambda: '"waiting"' in job.read("../sent"))
    assert job.cli("skip", "C").code == 0
    run = running.finish()
    assert (*run.verdict, run.summary["plan"]["done"], job.read("junk")) == (0, "done", 1, "")


def test_work_that_is_sent_back_twice_is_taken_out_and_the_reviewer_reads_the_decisions(job):
    plan(job, "A", "B")
    review = f"cat > ../brief; if [ -e A.txt ]; then {result('continue', notes='a stub')}; else {result('done')}; fi"
    run = job.run(*NEXT, "--review", review, command=agent())
    assert (*run.verdict, run.summary["plan"]["done"]) == (2, "stagnation", 1)
    assert "a stub" in run.summary["plan"]["parked"][0]["text"] and "A.txt" not in job.read("../brief")
    assert (job.read("A.txt"), job.read("PLAN.md")) == ("", "- [ ] A\n- [x] B\n")
    job.cli("tell", "--always", "A stub will do")
    review = f"if grep -q 'A stub will do'; then {result('done')}; fi"
    assert job.run(*NEXT, "--review", review, command=f"{ITEM}; {TICK}").verdict == (0, "done")
    assert job.read("A.txt") == "built\n"


def test_decisions_outlast_the_run_until_they_are_taken_back(job):
    command = 'cp "$LOOPGUARD_CONTEXT" ../told'
    assert job.run(command=ASK).verdict == (3, "human")
    job.cli("answer", "Use Postgres")
    job.cli("tell", "--always", "Write in French")
    job.cli("tell", "Just once")
    for _ in range(2):
        job.run("--turns", "2", command=command)
        assert "Use Postgres" in told(job) and "Write in French" in told(job) and "Just once" not in told(job)
    job.run("--turns", "1", "--fresh", command=command)
    assert "Use Postgres" not in told(job) and "Write in French" in told(job)
    assert job.cli("tell", "--forget").stdout == "Taken back: 1 decision.\n"
    job.run("--turns", "1", command=command)
    assert "French" not in told(job)


@pytest.mark.parametrize("is_tracked", [True, False])
def test_with_a_worktree_the_users_edits_to_the_checkouts_plan_count_and_the_agents_do_not(job, is_tracked):
    job.git_init()
    plan(job, "A", "B", "C", "D")
    if is_tracked:
        job.git_init()
    flags = ("--plan", "PLAN.md", "--worktree", "--stagnation", "1")
    command = agent(B="true", C=f"sed '/ C/d' PLAN.md > '{job.folder}/PLAN.md'")
    assert job.run(*flags, command=command).summary["plan"]["next"] == "B"
    job.write("PLAN.md", "- [ ] A\n- [ ] ~~B~~\n- [ ] E\n- [ ] C\n")
    second = job.run(*flags, command=command)
    assert [second.summary["plan"][key] for key in ("done", "total", "next")] == [2, 3, "C"]
    assert "changed while the run was at work" in second.stderr
    assert job.run(*flags, command="true").summary["plan"]["next"] == "C"


@pytest.mark.parametrize(
    ("edited", "stays"),
    [(("A", "C"), False), (("A", "~~B~~", "C"), False), (("A", "Better", "And more", "D"), True)],
)
def test_unfinished_work_leaves_with_a_dropped_item_and_stays_with_a_reworded_one(job, edited, stays):
    plan(job, "A", "B", "C")
    job.git_init()
    command = agent(B="echo half > junk")
    assert job.run("--plan", "PLAN.md", "--worktree", "--stagnation", "1", command=command).code == 2
    plan(job, *edited)
    job.git("commit", "-qam", "Edit the plan")
    run = job.cli("resume")
    assert (run.code, job.cli("merge").code, (job.folder / "junk").exists()) == (0, 0, stays)
    assert any("has left the plan" in each["text"] for each in run.summary["attention"]) != stays


@pytest.mark.parametrize(("edited", "stays"), [(("B",), True), (("~~A~~", "B"), False)])
def test_in_the_users_own_checkout_only_striking_an_item_out_takes_its_work_away(job, edited, stays):
    plan(job, "A", "B")
    assert job.run("--plan", "PLAN.md", "--stagnation", "1", command=agent(A="echo half > junk")).code == 2
    plan(job, *edited)
    run = job.cli("resume")
    assert (run.code, (job.folder / "junk").exists(), "has left the plan" in run.stderr) == (0, stays, True)


def test_a_file_that_may_be_the_users_after_a_crash_is_named_when_it_goes_with_an_item(job):
    plan(job, "A", "B")
    command = agent(A=f"if mkdir ~/once; then echo > ~/in; sleep 60; fi; {ASK}")
    running = job.start(*NEXT, command=command)
    job.wait_for("../home/in")
    running.kill()
    running.wait()
    job.write("mine", "mine")
    (gone,) = (each["text"] for each in job.run(*NEXT, command=command).summary["attention"] if each["kind"] == "gone")
    (kept,) = job.state.glob("jobs/*/parked/*")
    assert gone.startswith("mine changed") and str(kept) in gone and (kept / "mine").read_text() == "mine"


def test_an_answer_outlasts_a_merge(job):
    plan(job, "A")
    job.git_init()
    command = agent(A=f"if grep -q Tabs $LOOPGUARD_CONTEXT; then echo > a; {TICK}; else {ASK}; fi")
    assert job.run("--plan", "PLAN.md", "--worktree", command=command).code == 3
    assert [job.cli(*words).code for words in (["answer", "Tabs"], ["resume"], ["merge"])] == [0, 0, 0]
    job.write("PLAN.md", "- [x] A\n- [ ] B\n")
    assert job.cli("resume").code == 0 and "Next item: B" in told(job) and "Tabs" in told(job)


def test_a_parked_item_that_is_reworded_gets_its_work_back(job):
    plan(job, "A", "B")
    assert job.run(*NEXT, command=agent(A=f"echo half > draft; {ASK}")).code == 3
    job.cli("answer", "This")
    job.write("PLAN.md", "- [ ] Another way\n- [x] B\n")
    assert (job.cli("resume").code, job.read("draft")) == (0, "half\n")


def test_a_step_that_the_agent_writes_down_as_done_leaves_with_its_blocked_item(job):
    plan(job, "A", "B")
    step = "echo hack > junk; printf -- '- [ ] A\\n  - [x] Look\\n- [ ] B\\n' > PLAN.md"
    run = job.run(*NEXT, command=agent(A=f"if [ -e junk ]; then {ASK}; else {step}; fi"))
    assert (run.code, (job.folder / "junk").exists(), job.read("PLAN.md")) == (3, False, "- [ ] A\n- [x] B\n")


def test_a_plan_that_is_saved_with_other_line_ends_keeps_its_ticks(job):
    plan(job, "A", "B")
    job.git_init()
    flags = ("--plan", "PLAN.md", "--worktree", "--stagnation", "1")
    assert job.run(*flags, command=agent(B="true")).code == 2
    (job.folder / "PLAN.md").write_bytes(b"- [ ] A\r\n- [ ] B\r\n- [ ] C\r\n")
    standing = job.run(*flags, command="true").summary["plan"]
    assert [standing[key] for key in ("done", "total", "next")] == [1, 3, "B"]


def test_a_branch_that_took_the_users_edit_of_the_plan_still_merges(job):
    plan(job, "A", "B", "C")
    job.git_init()
    assert job.run("--plan", "PLAN.md", "--worktree", "--stagnation", "1", command=agent(B="true")).code == 2
    plan(job, "A", "C")
    job.git("commit", "-qam", "Drop B")
    assert job.cli("resume").verdict == (0, "done")
    assert (job.cli("merge").code, job.read("PLAN.md")) == (0, "- [x] A\n- [x] C\n")


# Once it has written some of an item's files into the project.
WHILE_MOVING = """
def put(target, paths, real=parked_work.put):
    if target.top != os.getcwd():
        return real(target, paths)
    real(target, [path for path in paths if path in ("code", "PLAN.md")])
    die()

parked_work.put = put
"""


def dying_loopguard(patch):
    """The command for a loopguard that kills itself where the patch calls `die`."""
    start = "import os\nfrom loopguard.__main__ import main\nfrom loopguard.supervisor import parked_work, workspace"
    return [sys.executable, "-c", f"{start}\ndef die(*_): os.kill(os.getpid(), 9)\n{patch}\nmain()"]


def test_a_kill_while_the_work_goes_out_or_comes_back_is_made_up_for(job):
    plan(job, "A", "B")
    job.write("code", "old\n")
    command = agent(A=f"if [ -e B.txt ]; then {TICK}; else echo A >> code; echo A > new; {ASK}; fi")
    dying = dying_loopguard(WHILE_MOVING)
    assert job.popen([*dying, "run", "--json", *NEXT, "--", "sh", "-c", command]).finish().code == -9
    assert (job.read("code"), job.read("new")) == ("old\n", "A\n")
    assert (*job.cli("resume").verdict, job.read("code"), job.read("new")) == (3, "human", "old\n", "")
    job.cli("approve")
    assert job.popen([*dying, "resume"]).finish().code == -9
    assert (*job.cli("resume").verdict, job.read("code"), job.read("new")) == (0, "done", "old\nA\n", "A\n")


def test_a_kill_between_a_cycles_end_and_its_checkpoint_does_not_leave_its_tick_without_work(job):
    plan(job, "A")
    dying = dying_loopguard("workspace.Workspace.save_cycle = die")
    assert job.popen([*dying, "run", "--json", *NEXT, "--", "sh", "-c", agent()]).finish().code == -9
    assert job.cli("resume").verdict == (0, "done")
