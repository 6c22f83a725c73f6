"""Questions and replies through the real ntfy server, with a script in the place of the agent."""

import json

import pytest

from loopguard.gate.calls import Call
from tests.support.cli import LOOPGUARD, result
from tests.support.ntfy import TOPIC, Ntfy, token_of
from tests.support.waiting import wait_for
from tests.views.terminals import Pty

pytestmark = pytest.mark.tools

HELD = ["--set", "gate.ask=touch", "--done", "test -f made"]
ASKS = 'echo x >> calls; cp "$LOOPGUARD_CONTEXT" told; loopguard ask -- touch made 2>> refusals'


def served(job, **options):
    ntfy = Ntfy(job.popen, job.root, **options)
    job.env["LOOPGUARD_ASK_VIA"] = ntfy.url
    return ntfy


def test_only_the_open_questions_own_token_answers_it_and_only_once(job):
    ntfy = served(job)
    running = job.start(*HELD, command=f"loopguard ask -- touch first; loopguard ask -- touch first; {ASKS}")
    first = ntfy.question()
    assert (first["title"], first["message"].split("\n\n")[1]) == (
        "loopguard: project needs you (decision)",
        "touch first",
    )
    for text in ("approve", "yes", "aaaaaaaaaaaaaaaa approve", token_of(first), f"{token_of(first)}x approve"):
        ntfy.send(text)
    ntfy.press(first, "Deny")
    second = ntfy.question(2)
    ntfy.press(first, "Approve")
    ntfy.send(f"{token_of(second).capitalize()} not tonight")
    third = ntfy.question(3)
    ntfy.press(third, "Approve")
    ntfy.press(third, "Approve")
    assert running.finish().verdict == (0, "done")
    replies = [(row["reply"], row["text"]) for row in job.events("Replied")]
    assert replies == [("deny", ""), ("answer", "not tonight"), ("approve", "")]
    assert not (job.folder / "first").exists()
    assert ntfy.announcement()["title"] == "loopguard: project is done (exit 0)"


def test_a_question_about_finished_work_is_quiet_and_does_not_wait_for_hours(job):
    ntfy = served(job)
    job.write("tests/a.sh", "false\n")
    running = job.start("--keep-passing", "tests", "--done", "sh tests/a.sh", command="echo true > tests/a.sh")
    question = ntfy.question()
    assert (question["title"], question["priority"]) == ("loopguard: project is finished, with a question", 2)
    assert "With no reply in 5m the run stops" in question["message"]
    ntfy.press(question, "Approve")
    assert running.finish().verdict == (0, "done")


def test_every_option_gets_a_button(job):
    ntfy = served(job)
    asks = result("need_input", "Which?", options=["a", "bee", "sea", "d" * 250, "e"])
    running = job.start("--turns", "1", command=f'[ -e told ] || {asks}; cp "$LOOPGUARD_CONTEXT" told')
    more = ntfy.question(2)
    assert [action["label"] for action in ntfy.question()["actions"]] == ["1. a", "2. bee", "3. sea"]
    ntfy.press(more, "5. e")
    running.finish()
    assert "A person answered: e\n" in job.read("told")


def test_what_is_sent_is_masked_and_a_command_that_does_not_fit_has_no_approve_button(job):
    ntfy = served(job)
    command = "loopguard ask -- touch $MY_API_KEY " + 'é\\" ' * 3000
    running = job.start(*HELD, command=command, env={"MY_API_KEY": "hunter2hunter2"})
    question = ntfy.question()
    assert "[masked MY_API_KEY]" in question["message"] and "attachment" not in question
    assert [action["label"] for action in question["actions"]] == ["Deny"]
    assert "will stop" in job.cli("stop").stdout
    assert running.finish().code == 3
    assert "stopped: human" in ntfy.announcement()["title"] and "hunter2" not in str(ntfy.messages())


def pushed_size(message):
    """The bytes of what ntfy would give Firebase for a stored message, laid out as in its server_firebase.go."""

    def marshal(value):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return text.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")

    names = "id sequence_id time event topic priority tags click icon title message content_type encoding"
    data = {name: str(message.get(name, "")) for name in names.split()} | {"actions": marshal(message["actions"])}
    aps = {"alert": {"title": data["title"], "body": data["message"][:100]}, "mutable-content": 1}
    push = {
        "topic": data["topic"],
        "data": data,
        "android": {"priority": "high"},
        "apns": {"payload": data | {"aps": aps}},
    }
    return len(marshal(push).encode())


def test_approve_is_offered_only_beside_a_command_that_a_push_carries_whole(job):
    ntfy = served(job, access="deny-all")
    fillers = [":&&" * 20, ":&&" * 120, ": abc; " * 100, ": abc; " * 160]  # an `&` counts as six bytes, twice
    scripts = [f"{filler}touch last" for filler in fillers]
    asks = "; ".join(f"loopguard ask -- sh -c '{script}'" for script in scripts)
    running = job.start(*HELD, "--turns", "1", command=asks)
    offers = []
    for number in range(1, len(scripts) + 1):
        question = ntfy.question(number)
        assert pushed_size(question) <= 4000 and question["message"].startswith("it matches")
        offers.append((len(question["actions"]) == 2, scripts[number - 1] in question["message"]))
        ntfy.press(question, "Deny")
    running.finish()
    assert offers == [(True, True), (False, False), (True, True), (False, False)]


def test_a_call_that_the_gate_has_abridged_has_no_approve_button(job):
    ntfy = served(job)
    call = Call("mcp__db__query", {"sql": "select 1; " * 30 + "drop table users"}).name("")
    running = job.start(*HELD, "--turns", "1", command=["loopguard", "ask", "--", "touch", call])
    question = ntfy.question()
    assert [action["label"] for action in question["actions"]] == ["Deny"]
    ntfy.press(question, "Deny")
    running.finish()


def test_routine_ends_leave_messages_for_a_question_and_a_refusal_keeps_its_reason(job):
    ntfy = served(job, daily=5)
    ends = [job.run("--once", command=command).stderr for command in ("true", "true", "true", "true", "false", "false")]
    assert ["kept for what needs you" in each for each in ends] == [False, False, False, True, False, True]
    running = job.start(*HELD, command=ASKS)
    ntfy.question()
    job.cli("approve")
    assert running.finish().verdict == (0, "done")
    assert "daily message quota reached" in job.cli("doctor", "--send").stdout


@pytest.mark.parametrize("stores", [True, False])
def test_a_restart_of_the_server_loses_neither_the_question_nor_the_reply(job, stores):
    ntfy = served(job, stores=stores)
    running = job.start(*HELD, command=ASKS)
    ntfy.question()
    ntfy.stop()
    wait_for(lambda: any("cannot be reached" in row["text"] for row in job.events("Notice")))
    ntfy.start()
    ntfy.press(ntfy.question(), "Approve")
    assert (running.finish().verdict, job.read("calls"), len(ntfy.questions())) == ((0, "done"), "x\n", 1)


def test_the_local_commands_work_while_the_server_is_down(job):
    served(job).stop()
    running = job.start(*HELD, command=ASKS)
    wait_for(lambda: any("cannot be reached" in row["text"] for row in job.events("Notice")))
    job.cli("approve")
    run = running.finish()
    assert run.verdict == (0, "done") and "was not sent" in run.stderr and TOPIC not in run.stderr


@pytest.mark.parametrize("end", ["SIGKILL", "no reply"])
def test_a_reply_that_comes_while_no_loopguard_runs_is_taken_up_by_resume(job, end):
    ntfy = served(job)
    running = job.start(*HELD, "--set", "gate.wait=1h" if end == "SIGKILL" else "gate.wait=6s", command=ASKS)
    question = ntfy.question()
    if end == "SIGKILL":
        running.kill()
    assert running.finish().code == (-9 if end == "SIGKILL" else 3)
    assert not (job.folder / "made").exists()
    ntfy.press(question, "Approve")
    assert (job.cli("resume").verdict, len(ntfy.questions())) == ((0, "done"), 1)


@pytest.mark.linux("/proc")
@pytest.mark.parametrize("given", ["variable", "flag"])
def test_a_protected_topic_works_and_the_cycle_sees_none_of_its_secrets(job, given):
    ntfy = Ntfy(job.popen, job.root, access="deny-all")
    ancestors = "p=$$; for _ in 1 2 3; do cat /proc/$p/environ /proc/$p/cmdline; p=$(cut -d' ' -f4 /proc/$p/stat); done"
    flags, env = (["--ask-via", ntfy.url], {}) if given == "flag" else ([], {"LOOPGUARD_ASK_VIA": ntfy.url})
    running = job.start(*HELD, *flags, command=f"{{ env; {ancestors}; }} > seen; {ASKS}", env=env)
    question = ntfy.question()
    seen = b"".join(path.read_bytes() for path in [job.folder / "seen", *job.runs()[-1].rglob("*")] if path.is_file())
    assert b"loopguard\0run\0" in seen
    assert [secret for secret in (TOPIC, ntfy.token, token_of(question)) if secret.encode() in seen] == []
    assert ntfy.press(question, "Approve") == 200
    assert running.finish().verdict == (0, "done")


def test_the_access_token_is_not_put_where_anybody_can_read_it(job):
    ntfy = served(job, access="read-only")
    running = job.start(*HELD, command=ASKS)
    question = ntfy.question()
    assert ntfy.token not in str(question)
    ntfy.send(f"{token_of(question)} approve")
    assert running.finish().verdict == (0, "done")


def test_doctor_sends_a_trial_on_request(job):
    ntfy = served(job, access="deny-all")
    assert "not tried" in job.cli("doctor").stdout and ntfy.messages() == []
    assert "a trial was sent" in job.cli("doctor", "--send").stdout and len(ntfy.messages()) == 1
    refused = job.cli("doctor", "--send", env={"LOOPGUARD_ASK_VIA": f"{ntfy.origin}/{TOPIC}"})
    assert refused.code == 125 and "403" in refused.stdout and "access token" in refused.stdout


def test_a_command_that_names_the_topic_is_held(job):
    ntfy = Ntfy(job.popen, job.root)
    job.write("tetos.toml", f'ask_via = "{ntfy.url}"\n')
    run = job.run("--set", "gate.wait=1s", command=["loopguard", "ask", "--", "curl", "-s", f"{ntfy.url}/json?poll=1"])
    assert run.code == 3 and "ask_via is in the caps file" in run.stderr
    assert TOPIC not in run.stderr + run.stdout + job.read("failures.md") + job.cli("config").stdout


def test_the_phone_can_answer_a_question_that_is_on_the_terminal(job):
    ntfy = served(job)
    terminal = Pty(job.popen, [LOOPGUARD, "run", *HELD, "--", "sh", "-c", ASKS])
    terminal.expect("With no reply in 8h")
    ntfy.press(ntfy.question(), "Approve")
    assert terminal.finish() == 0
    terminal.close()


def test_a_server_with_a_private_certificate_is_trusted_only_as_the_environment_says(job):
    key, certificate = job.root / "key.pem", job.root / "certificate.pem"
    names = ["-subj", "/CN=ntfy", "-addext", "subjectAltName=IP:127.0.0.1"]
    made = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, "-keyout", key, "-out", certificate]
    assert job.popen(made).finish().code == 0
    ntfy = Ntfy(job.popen, job.root, tls=(key, certificate))

    def trial(**env):
        flags = ["--once", "--ask-via", ntfy.secure_url]
        return job.run(*flags, command="true", env=env).stderr

    assert "CERTIFICATE_VERIFY_FAILED" in trial() and ntfy.messages() == []
    through_a_proxy = {"SSL_CERT_FILE": str(certificate), "HTTPS_PROXY": ntfy.origin}  # which is no proxy
    assert "was not sent" in trial(**through_a_proxy) and ntfy.messages() == []
    assert "was not sent" not in trial(**through_a_proxy, NO_PROXY="127.0.0.1") and len(ntfy.messages()) == 1


def test_deferred_questions_get_their_buttons_in_turn_once_all_else_is_done(job):
    ntfy = served(job)
    job.write("PLAN.md", "- [ ] One\n")
    command = f"loopguard ask -- touch first; {ASKS}; echo '- [x] One' > PLAN.md"
    flags = ("--set", "gate.ask=touch", "--plan", "PLAN.md", "--on-blocked", "next")
    running = job.start(*flags, command=f"if [ -e calls ]; then {ASKS}; else {command}; fi")
    ntfy.press(ntfy.question(), "Deny")
    ntfy.press(ntfy.question(2), "Approve")
    assert running.finish().verdict == (0, "done")
    assert [(job.folder / name).exists() for name in ("first", "made")] == [False, True]
    assert sum("refused for now" in row.get("message", "") for row in ntfy.messages()) == 2
