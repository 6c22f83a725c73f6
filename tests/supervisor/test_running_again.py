"""The lock, resuming, `stop`, `stay_stopped` and `notify`."""

import http.server
import json
import signal
import threading
from types import SimpleNamespace

import pytest

from loopguard.store.places import RUNS_KEPT
from loopguard.supervisor.person import notify
from tests.support.cli import emit, result
from tests.support.waiting import is_gone, wait_for

HANGS_IN_2 = "echo $LOOPGUARD_CYCLE >> cycles; [ $LOOPGUARD_CYCLE != 2 ] || { echo $$ > pid; exec sleep 600; }"


def test_one_run_holds_the_job_and_a_kill_frees_it(job):
    holder = job.start("--turns", "4", command=HANGS_IN_2)
    pid = int(job.wait_for("pid"))
    assert job.run(command="touch called").verdict == (75, "busy")
    assert job.run("--name", "other", "--turns", "1", command="true").verdict == (2, "turns")
    holder.kill()
    holder.wait()
    run = job.run("--turns", "4", command=HANGS_IN_2)
    assert (run.verdict, run.summary["cycles"], job.read("cycles").split()) == ((2, "turns"), 4, list("1234"))
    assert is_gone(pid)
    assert not (job.folder / "called").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signalled_run_goes_on_with_its_counters(job, number):
    flags = ["--progress", "echo 7", "--stagnation", "4"]
    agent = f"{emit(type='usage', usd=0.5)}; {HANGS_IN_2}"
    process = job.start(*flags, command=agent)
    job.wait_for("pid")
    process.send_signal(number)
    first = process.finish()
    assert first.verdict == (128 + number, "interrupted")
    assert not job.read("failures.md")
    run = job.run(*flags, command=agent)
    assert (run.verdict, run.summary["run"]) == ((2, "stagnation"), first.summary["run"])
    assert (run.summary["cycles"], run.summary["usd"]) == (4, 2.0)


@pytest.mark.parametrize(
    ("number", "flags", "resumes"),
    [(signal.SIGINT, [], False), (signal.SIGTERM, [], True), (signal.SIGKILL, ["--fresh"], False)],
)
def test_another_command_is_a_new_run_only_after_a_persons_stop(job, number, flags, resumes):
    process = job.start(command=HANGS_IN_2)
    job.wait_for("pid")
    process.send_signal(number)
    process.wait()
    job.run(*flags, "--turns", "3", command="echo $LOOPGUARD_CYCLE >> later")
    assert job.read("later").split() == (["3"] if resumes else ["1", "2", "3"])


def test_a_resumed_run_is_judged_before_any_new_cycle(job):
    process = job.start("--done", "test -f pid", command=HANGS_IN_2)
    job.wait_for("pid")
    process.kill()
    process.wait()
    run = job.run("--done", "test -f pid", command="touch called")
    assert (run.verdict, run.summary["cycles"], (job.folder / "called").exists()) == ((0, "done"), 2, False)


def test_a_second_signal_takes_the_grace_away(job):
    process = job.start("--grace", "10m", command="trap 'echo > warned' TERM; echo > up; while :; do sleep .05; done")
    job.wait_for("up")
    process.send_signal(signal.SIGINT)
    job.wait_for("warned")
    process.send_signal(signal.SIGINT)
    assert process.finish().code == 130


def test_an_unfinished_run_past_its_life_gives_way_to_a_new_one(job):
    first = job.run(command=result("need_input", "Which colour?"))
    job.cli("answer", "blue")
    journal = job.runs()[0] / "journal.jsonl"
    rows = [json.loads(line) for line in journal.read_text().splitlines()]
    journal.write_text("".join(json.dumps(row | {"at": row.get("at", 0) - 8 * 86400}) + "\n" for row in rows))
    run = job.run("--turns", "1", command='cp "$LOOPGUARD_CONTEXT" told')
    assert (run.verdict, run.summary["cycles"]) == ((2, "turns"), 1)
    assert run.summary["run"] != first.summary["run"]
    assert "blue" in job.read("told")


def test_git_clean_reaches_no_counter(job):
    job.git_init()
    run = job.run("--cost", "1", command=f"git clean -qfdx; {emit(type='usage', usd=0.3)}")
    assert (run.verdict, run.summary["cycles"]) == ((4, "cost"), 3)


def test_stop_lets_the_cycle_finish(job):
    process = job.start(command="echo > up; until [ -f go ]; do sleep .01; done; touch finished")
    job.wait_for("up")
    assert job.cli("stop").code == 0
    job.write("go", "")
    run = process.finish()
    assert (run.verdict, run.summary["cycles"], run.summary["command_exit_code"]) == ((143, "interrupted"), 1, 0)


def test_stop_now_ends_the_cycle(job):
    process = job.start(command=HANGS_IN_2)
    pid = int(job.wait_for("pid"))
    assert "has stopped" in job.cli("stop", "--now").stdout
    assert is_gone(pid)
    assert process.finish().verdict == (143, "interrupted")
    assert job.cli("stop")[:2] == (0, "this job is not running\n")


def test_a_pause_is_no_working_time_and_stop_ends_it(job):
    process = job.start("--pause", "1h", command="true")
    assert wait_for(lambda: job.events("Waiting"))[0]["seconds"] == 3600
    job.cli("stop")
    assert process.finish().code == 143
    waited, ended = job.events("Waiting")[0], job.events("RunEnded")[0]
    assert ended["clock"] - waited["clock"] < ended["at"] - waited["at"]


def test_a_stuck_job_stays_stopped_until_its_check_passes(job):
    flags = ["--stay-stopped", "--done", "test -f ok", "--turns", "1", "--notify", "cat >> told"]
    verdicts = [job.run(*flags, command="echo x >> calls").verdict for _ in range(2)]
    assert (verdicts, job.read("calls")) == ([(2, "turns")] * 2, "x\n")
    assert (job.read("failures.md").count("**turns**"), job.read("told").count("\n")) == (1, 1)
    job.run(*flags, "--fresh", command="echo x >> calls")
    job.write("ok", "")
    verdicts = [job.run(*flags, command="echo x >> calls").verdict for _ in range(2)]
    assert (verdicts, job.read("calls")) == ([(0, "done")] * 2, "x\nx\n")
    assert [json.loads(line)["reason"] for line in job.read("told").splitlines()] == ["turns", "turns", "done"]
    assert len(job.runs()) == 3


def test_old_runs_are_pruned(job):
    job.run("--turns", "1", command="true")
    first = job.runs()[0]
    for number in range(2, RUNS_KEPT + 1):
        (first.parent / f"{number}.older").mkdir()
    job.run("--turns", "1", command="true")
    assert (len(job.runs()), first.exists()) == (RUNS_KEPT, False)


def test_notify_gets_the_summary_and_cannot_change_the_exit_code(job):
    run = job.run("--notify", "cat > told; echo no network; exit 9", command=result("need_input", "Which?"))
    assert (run.code, json.loads(job.read("told"))) == (3, run.summary)
    assert "notify failed: it exited with 9 (no network)" in run.stderr


def test_notify_has_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(notify, "TIME_LIMIT", 1.0)
    notifier = notify.Notifier("sleep 600 & echo $! > pid; wait", tmp_path)
    notifier.send({})
    assert notifier.finish(SimpleNamespace(interruptions=[])) == ["notify failed: it took more than 1s, and was ended"]
    wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())))


def test_notify_takes_an_apprise_url(job):
    posts = []

    class Inbox(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Inbox) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        run = job.run("--notify", f"json://127.0.0.1:{server.server_port}", command=result("need_input", "Which?"))
    assert (run.code, "notify failed" in run.stderr) == (3, False)
    assert "human" in posts[0]["title"] and "Which?" in posts[0]["message"]
