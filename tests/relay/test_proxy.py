"""The relay as a proxy. Each host is a stand-in on loopback, which the user's own proxy or its address leads to."""

import functools
import hashlib
import http.server
import json
import os
import plistlib
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
import zipfile
from pathlib import Path

import pytest
import trustme
from cryptography import x509

from loopguard.relay import trust
from tests.relay.conftest import KEY, serving
from tests.relay.test_passing import ASKED, whole
from tests.support.cli import emit
from tests.support.mock_agents import stand_in_for_hosts

MESSAGES = "https://api.anthropic.com/v1/messages"


@pytest.fixture(autouse=True)
def always_by_proxy(monkeypatch):
    """No setting of this machine's may let a request go to the host itself."""
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: False)


@pytest.fixture
def users(mock):
    """The variables of a user who has one key, and whose proxy is the mock."""
    return stand_in_for_hosts(mock.root, mock.url) | {"ANTHROPIC_API_KEY": KEY}


def post(env, url, body=ASKED):
    """The status and the body that a program with this environment gets."""
    proxies = {scheme: env[name] for scheme in ("http", "https") if (name := f"{scheme}_proxy") in env}
    context = ssl.create_default_context(cafile=env.get("SSL_CERT_FILE"))
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=context)
    )
    try:
        response = opener.open(url, json.dumps(body).encode(), timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read()


def test_only_the_host_with_a_key_is_read_and_nothing_is_stored(mock, relayed, users, job):
    run = relayed(env=users)
    assert not {"ANTHROPIC_BASE_URL", "HTTP_PROXY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"} & run.env.keys()
    assert post(run.env, MESSAGES, ASKED | {"system": "a private prompt"})[0] == 200
    assert post(run.env, "https://gateway.test/v1/messages")[0] == 200
    stored = b"".join(path.read_bytes() for path in job.state.rglob("*") if path.is_file())
    assert (b"PRIVATE KEY" in stored, b"private prompt" in stored) == (False, False)
    outcome = run.finish()
    assert [request["host"] for request in mock.requests()] == ["api.anthropic.com", "gateway.test"]
    assert (outcome.summary["tokens"], outcome.summary["lower_bound"]) == (10, False)
    assert "reads TLS to api.anthropic.com on this machine; `--relay off` turns that off" in outcome.stderr


def test_the_ca_is_valid_for_its_hosts_alone():
    authority, _ = trust.issue(["api.anthropic.com", "10.1.2.3"])
    extensions = x509.load_pem_x509_certificate(authority.encode()).extensions
    constraints = extensions.get_extension_for_class(x509.NameConstraints)
    allowed = {str(name.value) for name in constraints.value.permitted_subtrees}
    assert (constraints.critical, allowed) == (True, {"api.anthropic.com", "10.1.2.3/32", "invalid", "0.0.0.0/32"})


def test_a_model_host_needs_the_runs_password_and_a_browser_does_not(mock, relayed, users):
    run = relayed(env=users)
    stranger = run.env | {"https_proxy": "http://" + run.env["https_proxy"].rpartition("@")[2]}
    with pytest.raises(urllib.error.URLError, match="407"):
        post(stranger, MESSAGES)
    assert post(stranger, "https://gateway.test/v1/messages")[0] == 200


def test_a_host_is_trusted_by_the_users_ca_alone(mock, relayed, users):
    del users["SSL_CERT_FILE"], users["NODE_EXTRA_CA_CERTS"]
    status, said = post(relayed(env=users).env, MESSAGES)
    assert (status, b"CERTIFICATE_VERIFY_FAILED" in said, mock.requests()) == (502, True, [])


def test_the_users_proxy_gets_its_login_for_what_is_read_and_what_is_not(recorder, relayed):
    run = relayed(env={"ANTHROPIC_API_KEY": KEY, "https_proxy": recorder.url.replace("//", "//me:pass@")})
    recorder.replies += [whole(b"", b"403 No")] * 2
    status, said = post(run.env, MESSAGES)
    assert (status, b"status 403" in said, b"pass" in said) == (502, True, False)
    with pytest.raises(urllib.error.URLError, match="403 No"):
        post(run.env, "https://gateway.test/")
    asked = [(line.split()[1], headers["Proxy-Authorization"]) for line, headers, _ in recorder.received]
    assert asked == [(f"{host}:443", "Basic bWU6cGFzcw==") for host in ("api.anthropic.com", "gateway.test")]


def test_a_dotenvs_plain_url_is_read_without_entering_the_environment(mock, relayed, job):
    job.write(".env", f'\ufeffHOST={mock.url}\r\nexport OPENAI_BASE_URL="${{HOST}}/api" # mine\r\n')
    run = relayed(env={})
    assert "OPENAI_BASE_URL" not in run.env
    assert post(run.env, f"{mock.url}/api/chat/completions", {"model": "gpt-5.1"})[0] == 200
    assert run.finish().summary["tokens"] == 10


def test_a_cycle_that_edits_the_dotenv_adds_hosts_and_takes_none_away(job, users):
    del users["ANTHROPIC_API_KEY"]
    job.write(".env", "GEMINI_API_KEY=one\n")
    command = "echo $LOOPGUARD_MODEL_HOSTS > hosts; echo GROQ_API_KEY=two > .e''nv"
    job.run("--turns", "2", command=command, env=users)
    read = job.read("hosts").strip().rpartition("):443|")[2].replace("\\", "").split("|")
    assert sorted(read) == ["api.groq.com:443", "generativelanguage.googleapis.com:443"]


def test_a_socks_proxy_keeps_its_place_and_the_card_says_unmetered(job):
    env = {"OPENAI_API_KEY": KEY, "ALL_PROXY": "socks5://127.0.0.1:9"}
    outcome = job.cli("run", "--quiet", "--turns", "1", "--", "sh", "-c", 'echo "$HTTPS_PROXY" > seen', env=env)
    assert (job.read("seen"), "cannot use a socks5 proxy" in outcome.stderr) == ("\n", True)
    assert "unmetered" in outcome.stderr.partition("stopped: turns")[2]


def test_behind_a_socks_proxy_a_project_with_a_model_sdk_has_no_exact_total(job):
    job.write("requirements.txt", "openai\n")
    env = {"OPENAI_API_KEY": KEY, "ALL_PROXY": "socks5://127.0.0.1:9"}
    outcome = job.run("--turns", "1", command=emit(type="usage", usd=0.1), env=env)
    assert (outcome.summary["usd"], outcome.summary["lower_bound"]) == (0.1, True)


def test_a_macs_keychains_are_trusted_as_far_as_their_owner_does(tmp_path, monkeypatch):
    root, distrusted, companys, stray = pems = [trustme.CA().cert_pem.bytes().decode() for _ in range(4)]
    digests = {pem: hashlib.sha1(ssl.PEM_cert_to_DER_cert(pem)).hexdigest().upper() for pem in pems}
    settings = {digests[companys]: {}, digests[distrusted]: {"trustSettings": [{"kSecTrustSettingsResult": 3}]}}
    (tmp_path / "settings").write_bytes(plistlib.dumps({"trustList": settings}))
    (tmp_path / "roots").write_text(root + distrusted)
    (tmp_path / "others").write_text(companys + stray)
    cases = '*-export\\ -d*) cp settings "$3";; *-export*) exit 1;; *SystemRoot*) cat roots;; *) cat others;;'
    (tmp_path / "security").write_text(f'#!/bin/sh\ncd {tmp_path}; case "$*" in {cases} esac')
    (tmp_path / "security").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "platform", "darwin")
    bundle = Path(trust.add_to_trust("", {}, tmp_path)["SSL_CERT_FILE"]).read_text()
    assert [pem.strip() in bundle for pem in pems] == [True, False, True, False]


def test_a_checks_spending_counts_and_its_failures_and_calls_are_its_own(mock, job, users):
    mock.script([{"status": 401}, {"shell": "git push", "repeat": "forever"}])
    body = json.dumps(ASKED | {"tools": [{"name": "bash"}]}).encode()
    job.write("eval.py", f"from urllib.request import urlopen\nurlopen({MESSAGES!r}, {body!r})\nopen('work')\n")
    outcome = job.run("--done", f"{sys.executable} eval.py", command="touch work", env=users)
    assert (outcome.verdict, outcome.summary["cycles"]) == ((0, "done"), 1), outcome.stderr
    assert "relay  reads TLS to api.anthropic.com on this machine" in outcome.stderr
    assert outcome.summary["usd"] == pytest.approx(mock.billed().usd)


@pytest.mark.tools
def test_pip_npm_and_git_reach_a_host_with_a_private_ca(job, tmp_path):
    served, authority, ca_file = tmp_path / "served", trustme.CA(), tmp_path / "private-ca.pem"
    made = "git init -q -b main r && git -C r -c user.name=T -c user.email=t@example.invalid commit -qm M --allow-empty"
    served.mkdir()
    subprocess.run(f"{made} && git -C r update-server-info", shell=True, check=True, cwd=served)
    with zipfile.ZipFile(served / "toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    versions = {"1.0.0": {"name": "toy", "version": "1.0.0"}}
    (served / "toy").write_text(json.dumps({"name": "toy", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file)
    server.socket, url = context.wrap_socket(server.socket, server_side=True), f"https://localhost:{server.server_port}"
    commands = [
        f"{sys.executable} -m pip --isolated download -q --no-index --cert {ca_file} -f {url} toy",
        f"npm view --fetch-retries 0 --no-update-notifier --cafile {ca_file} --registry {url} toy version > version",
        f"GIT_CURL_VERBOSE=1 git -c http.sslCAInfo={ca_file} clone -q {url}/r/.git clone 2> trace",
    ]
    job.write("fetch", " &&\n".join(commands))
    with serving(server):
        # A base URL on localhost has programs ask the relay for that name too.
        env = {"OPENAI_BASE_URL": "https://localhost:9", "PATH": os.environ["PATH"]}
        outcome = job.run("--once", command="sh fetch", env=env)
    assert outcome.verdict == (0, "exited"), outcome.stderr + job.read("trace")
    assert (job.read("version"), "CONNECT localhost" in job.read("trace")) == ("1.0.0\n", True)
    assert (job.folder / "toy-1-py3-none-any.whl").exists()


@pytest.mark.parametrize("where", ["command", "check"])
def test_a_connection_past_the_relay_makes_the_total_a_lower_bound(mock, job, where):
    job.write(".env", f"OPENAI_BASE_URL={mock.url}/v1\n")
    address = ("127.0.0.1", int(mock.url.rpartition(":")[2]))
    said = f"any(b'past the relay' in path.read_bytes() for path in Path({str(job.state)!r}).rglob('*.jsonl'))"
    waits = f"kept = socket.create_connection({address})\nwhile not {said}:\n    time.sleep(0.05)\nopen('work')\n"
    job.write("ask.py", f"import socket, time\nfrom pathlib import Path\nif False:\n    import openai\n{waits}")
    ask = f"{sys.executable} ask.py"
    check, command = (ask, "touch work") if where == "check" else ("test -e work", f"touch work; {ask}")
    outcome = job.run("--timeout", "30s", "--done", check, command=command, env={})
    assert (outcome.verdict, outcome.summary["lower_bound"]) == ((0, "done"), True), outcome.stderr


def test_a_programs_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    preload = Path(trust.__file__).with_name("preload")
    env = {"PYTHONPATH": f"{preload}:{tmp_path}", "HTTPS_PROXY": "http://loopguard:pass@127.0.0.1:9"}
    ran = subprocess.run([sys.executable, "-c", "import certifi"], env=env, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("mine\n", "")


def test_each_setup_and_the_check_of_a_merge_are_metered(mock, job, users):
    mock.script([{"text": "Fine.", "repeat": "forever"}], script_side_requests=True)
    job.write("eval.py", f"from urllib.request import urlopen\nurlopen({MESSAGES!r}, {json.dumps(ASKED).encode()!r})\n")
    job.git_init()
    ask = f"{sys.executable} eval.py"
    flags = ["--worktree", "--setup", ask, "--done", f"test -e work && {ask}"]
    assert job.run(*flags, command="touch work", env=users).verdict == (0, "done")
    merged = job.cli("merge", env=users)
    assert (merged.code, len(mock.requests())) == (0, 6), merged.stderr
    assert sum(usage["usd"] for usage in job.events("Usage")) == pytest.approx(mock.billed().usd)


def test_a_worktrees_first_setup_is_under_the_cap(mock, job, users):
    mock.script([{"text": "Fine.", "usage": {"output": 100}, "repeat": "forever"}], script_side_requests=True)
    ask = f"urlopen({MESSAGES!r}, {json.dumps(ASKED).encode()!r})"
    job.write("seed.py", f"from urllib.request import urlopen\nfor _ in range(30):\n    {ask}\n")
    job.git_init()
    flags = ["--worktree", "--setup", f"{sys.executable} seed.py", "--cost", "0.005"]
    outcome = job.run(*flags, command="touch work", env=users)
    assert (outcome.verdict, "in setup" in outcome.summary["message"]) == ((4, "cost"), True), outcome.stderr
    assert 0 < mock.billed().usd == pytest.approx(outcome.summary["usd"])
    assert mock.billed().usd <= 0.005
    assert "reads TLS to api.anthropic.com" in outcome.stderr
