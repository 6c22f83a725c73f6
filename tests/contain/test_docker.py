"""Docker's real client against a stand-in engine. The guest's tests run a real engine, podman."""

import re
import signal
import threading

import pytest

from loopguard.contain.containers import ENGINE_SWITCHES, RUN_SWITCHES, parse_run_line
from tests.contain.docker_engine import Engine
from tests.support.waiting import wait_for

tools = pytest.mark.tools
RUN = ["docker", "run", "--rm", "agent", "work"]


@pytest.fixture
def engine(job):
    with Engine(job.root / "engine") as engine:
        job.env["DOCKER_HOST"] = f"unix://{engine.server_address}"
        threading.Thread(target=engine.serve_forever, args=[0.05], daemon=True).start()
        yield engine
        engine.ended.set()
        engine.shutdown()


@pytest.mark.parametrize(
    ("line", "memory"),
    [
        ("docker run -m 2g image", ["2g"]),
        ("docker run -itm2g image", ["2g"]),
        ("sudo -n /usr/bin/podman --log-level info container run --rm --memory=2g image", ["2g"]),
        ("env A=1 docker --debug run --init -e A=1 image agent --memory 2g", []),
        ("docker run --label --memory image", []),
        ("docker exec box run", None),
        ("docker compose run agent", None),
        ("echo docker run image", None),
    ],
)
def test_the_users_own_options_are_found(line, memory):
    parsed = parse_run_line(line.split())
    assert (parsed and parsed.values("--memory")) == memory


@tools
@pytest.mark.parametrize(("verb", "switches"), [(["run"], RUN_SWITCHES), ([], ENGINE_SWITCHES)])
def test_every_option_in_the_clients_help_is_known_as_a_switch_or_not(job, engine, verb, switches):
    text = job.popen(["docker", *verb, "--help"]).finish().stdout
    options = re.findall(r"^ {2}(?:(-\w), | {4})(--[\w-]+)( \w+)?", text, re.MULTILINE)
    assert len(options) > 8
    assert [name for *names, value in options for name in names if name and (name in switches) == bool(value)] == []


@tools
def test_the_caps_reach_the_engine(job, engine):
    caps = ["--cpus", "1", "--memory", "2g", "--pids", "256", "--read-only", "--tmpfs", "/tmp:rw,size=256m"]
    run = job.run("--once", *caps, "--steps", "30", command=RUN)
    assert (run.verdict, run.summary["enforced"]["memory"]) == ((0, "exited"), "docker")
    expected = {"NanoCpus": 10**9, "Memory": 2 << 30, "MemorySwap": 2 << 30, "PidsLimit": 256}
    expected |= {"ReadonlyRootfs": True, "Tmpfs": {"/tmp": "rw,size=256m"}}
    host, variables = engine.config["HostConfig"], dict(entry.split("=", 1) for entry in engine.config["Env"])
    assert {name: host[name] for name in expected} == expected
    assert (variables["AGENT_MAX_STEPS"], variables["LOOPGUARD_CYCLE"]) == ("30", "1")
    [mounted] = [bind.split(":")[1] for bind in host["Binds"]]
    assert variables["LOOPGUARD_EVENTS"].startswith(mounted) and variables["LOOPGUARD_RESULT"].startswith(mounted)
    assert (engine.config["Cmd"], engine.config["OpenStdin"], engine.removed.is_set()) == (["work"], True, True)


@tools
def test_the_container_is_paused_while_loopguard_is_stopped(job, engine):
    engine.exit_code = None
    running = job.start("--once", command=RUN)
    assert engine.started.wait(60)
    running.send_signal(signal.SIGSTOP)
    wait_for(lambda: engine.is_paused)
    running.send_signal(signal.SIGCONT)
    wait_for(lambda: not engine.is_paused)
    engine.exit_code = 0
    engine.ended.set()
    assert running.finish().verdict == (0, "exited")


@tools
def test_the_users_own_flags_stand(job, engine):
    command = ["docker", "run", "-m", "1g", "--name", "mine", "-e", "AGENT_MAX_STEPS=5", "agent"]
    run = job.run("--once", "--memory", "2g", "--steps", "30", command=command)
    assert (engine.name, engine.config["HostConfig"]["Memory"]) == ("mine", 1 << 30)
    assert [entry for entry in engine.config["Env"] if "MAX_STEPS" in entry][-1] == "AGENT_MAX_STEPS=5"
    assert "own --memory=1g takes the place of memory" in run.stderr


@tools
@pytest.mark.parametrize(("out_of_memory", "reason"), [(True, "memory"), (False, "exited")])
def test_137_is_memory_only_on_the_engines_evidence(job, engine, out_of_memory, reason):
    engine.exit_code, engine.out_of_memory = 137, out_of_memory
    assert job.run("--once", command=RUN).verdict == (137, reason)


@tools
def test_a_timeout_kills_and_removes_the_container(job, engine):
    engine.exit_code = None
    assert job.run("--once", "--timeout", "3s", "--grace", ".1", command=RUN).verdict == (124, "timeout")
    assert engine.ended.is_set() and engine.removed.is_set()


@tools
def test_so_does_sigkill_to_loopguard(job, engine):
    engine.exit_code = None
    running = job.start(command=RUN)
    assert engine.started.wait(60)
    running.kill()
    assert engine.removed.wait(60) and engine.ended.is_set()


@tools
def test_a_cap_that_the_engine_would_ignore_is_refused_or_if_a_default_off(job, engine):
    engine.info["MemoryLimit"] = False
    refused = job.run("--once", "--memory", "1G", command=RUN)
    assert (refused.verdict, engine.config) == ((125, "error"), None)
    run = job.run("--once", command=RUN)
    assert (run.code, run.summary["enforced"]["memory"]) == (0, None)


@tools
def test_a_detached_container_is_refused(job, engine):
    run = job.run(command=["docker", "run", "-d", "agent"])
    assert (run.verdict, engine.config) == ((125, "error"), None)
    assert "Drop -d" in run.summary["message"]
