"""Providers on loopback, and a run whose relay the test itself talks to.

mock                      the scripted mock model: .script(turns), .requests(), .billed(), .env
recorder                  a provider that answers with the bytes in .replies, and keeps the bytes that it .received
relayed(*flags, env=)     a live `loopguard run --once`: .post(variable, path, body), .env, .finish()
"""

import contextlib
import http.client
import json
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest

from tests.support.cli import python
from tests.support.mock_agents import Lab
from tools import mock_model

KEY = "sk-dummy"
SHOWS_ITS_ENVIRONMENT = (
    "import json, os, sys; print(json.dumps(dict(os.environ)), file=open('env', 'w')); sys.stdin.read()"
)


def environment_for(url):
    urls = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "GOOGLE_GEMINI_BASE_URL": url}
    return urls | dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], KEY)


@contextlib.contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    with server:
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


class Mock:
    script, requests, billed = Lab.script, Lab.requests, Lab.billed

    def __init__(self, root):
        self.root = root
        self._log = root / "requests.jsonl"
        self._log.touch()
        self.script([])
        self.server = mock_model.Server(root / "script.json", 0, self._log)


@pytest.fixture
def mock(tmp_path):
    mock = Mock(tmp_path)
    with serving(mock.server) as mock.url:
        mock.env = environment_for(mock.url)
        yield mock


class Recorder(socketserver.ThreadingTCPServer):
    """A reply is bytes, or a list of pieces in which an Event is waited for."""

    request_queue_size = socket.SOMAXCONN  # with the default of 5, a burst of connections may be delayed or reset

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Recording)
        self.received, self.replies = [], []


class _Recording(socketserver.StreamRequestHandler):
    def handle(self):
        line = self.rfile.readline().decode().strip()
        headers = http.client.parse_headers(self.rfile)
        self.server.received.append((line, headers, self.rfile.read(int(headers.get("content-length", 0)))))
        reply = self.server.replies.pop(0)
        for piece in [reply] if isinstance(reply, bytes) else reply:
            if isinstance(piece, bytes):
                self.wfile.write(piece)
            else:
                piece.wait(60)


@pytest.fixture
def recorder():
    recorder = Recorder()
    with serving(recorder) as recorder.url:
        recorder.env = environment_for(recorder.url)
        yield recorder


def send(base_url, path, body, headers=None, method="POST"):
    """The connection of a request that has been sent."""
    url = urlsplit(base_url)
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method, url.path + path, data, {"x-api-key": KEY} if headers is None else headers)
    return connection


class Relayed:
    def __init__(self, job, flags, env):
        (job.folder / "env").unlink(missing_ok=True)
        self.process = job.start("--once", *flags, command=python(SHOWS_ITS_ENVIRONMENT), env=env, stdin=-1)
        self.env = json.loads(job.wait_for("env"))
        self.connections = []

    def send(self, variable, path, body, **options):
        connection = send(self.env[variable], path, body, **options)
        self.connections.append(connection)
        return connection

    def post(self, *request, **options):
        return self.send(*request, **options).getresponse()

    def finish(self):
        """Let the command exit with 0."""
        return self.process.finish(b"")

    def stopped(self):
        """The outcome of a run that loopguard ends."""
        self.process.wait(60)
        return self.finish()


@pytest.fixture
def relayed(job):
    runs = []

    def start(*flags, env):
        runs.append(Relayed(job, flags, env))
        return runs[-1]

    yield start
    for connection in (connection for run in runs for connection in run.connections):
        connection.close()
