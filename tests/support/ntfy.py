"""The real ntfy server on loopback, and a phone that reads its topic and presses buttons.

Every request is made by a child process, through `popen`, so that the server may be inside a lab's network namespace.
The phone has an address of its own, as a real one has. ntfy keeps one login for each address, so of two requests that
overlap from one address it may refuse a good one with 403.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_for

TOPIC = "night-4f9c2a7be01d"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopguard-ci/ntfy/bin"
_REQUEST = """
import http.client, json, sys
port, method, path, body, headers = json.loads(sys.argv[1])
try:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20, source_address=("127.0.0.2", 0))
    connection.request(method, path, body.encode() or None, headers)
    response = connection.getresponse()
    print(json.dumps([response.status, response.read().decode()]))
except (OSError, http.client.HTTPException):
    print(json.dumps([0, ""]))
"""


class Ntfy:
    """With `access`, the server has one user with a token, and everybody else has that access.

    `tls` is a key and a certificate, for `secure_url`.
    """

    def __init__(self, popen, root, *, stores=True, access=None, tls=None, daily=None):
        self._program = shutil.which("ntfy", path=f"{_CACHE}:{os.environ['PATH']}")
        if self._program is None:
            pytest.skip("needs the ntfy server, which .ci/run installs from conda-forge")
        with socket.create_server(("127.0.0.1", 0)) as free, socket.create_server(("127.0.0.1", 0)) as also_free:
            self.port, secure_port = free.getsockname()[1], also_free.getsockname()[1]
        self._popen, self._config, self._server = popen, root / "ntfy.yml", None
        self.origin = f"http://127.0.0.1:{self.port}"
        self.token = "tk_" + "a1b2c3d4e5" * 2 + "f6g7h8i9j" if access else None
        self.url = f"http://:{self.token}@127.0.0.1:{self.port}/{TOPIC}" if access else f"{self.origin}/{TOPIC}"
        config = {"listen-http": f"127.0.0.1:{self.port}", "visitor-request-limit-exempt-hosts": "127.0.0.0/8"}
        if tls:
            config |= {"listen-https": f"127.0.0.1:{secure_port}", "key-file": str(tls[0]), "cert-file": str(tls[1])}
            self.secure_url = f"https://127.0.0.1:{secure_port}/{TOPIC}"
        if daily:
            config |= {"visitor-message-daily-limit": daily, "visitor-request-limit-exempt-hosts": ""}
            config["visitor-request-limit-burst"] = 10_000
        if stores:
            config["cache-file"] = str(root / "ntfy-cache.db")
        if access:
            config |= {"auth-file": str(root / "ntfy-users.db"), "auth-default-access": access}
            config["auth-users"] = ["me:$2a$10$" + "x" * 53 + ":user"]  # a hash that no password has
            config |= {"auth-access": [f"me:{TOPIC}:rw"], "auth-tokens": [f"me:{self.token}"]}
        self._config.write_text(json.dumps(config))
        self.start()

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._server = self._popen([self._program, "serve", "--config", str(self._config)], **quiet)
        wait_for(lambda: self._request("GET", "/v1/health")[0] == 200, 90)

    def stop(self):
        self._server.kill()
        self._server.wait()

    def messages(self):
        status, text = self._request("GET", f"/{TOPIC}/json?poll=1", headers=self._login)
        assert status == 200, (status, text)
        return [json.loads(line) for line in text.splitlines()]

    def questions(self):
        return [message for message in self.messages() if message.get("actions")]

    def question(self, number=1):
        """The nth message with buttons, once it has come."""
        return wait_for(lambda: self.questions()[number - 1 :], 120)[0]

    def announcement(self):
        """The message on the run's end, once it has come."""
        return wait_for(lambda: [each for each in self.messages() if "(exit " in each.get("title", "")], 120)[-1]

    def press(self, message, label):
        """Make the button's own request, as the app does: with no login of its own. Return the status."""
        [button] = [action for action in message["actions"] if action["label"] == label]
        assert (button["action"], button["url"].startswith(self.origin)) == ("http", True)
        path = button["url"].removeprefix(self.origin)
        return self._request(button["method"], path, button["body"], button.get("headers"))[0]

    def send(self, text):
        """Type a message in the app."""
        assert self._request("POST", f"/{TOPIC}", text, self._login)[0] == 200

    @property
    def _login(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def _request(self, method, path, body="", headers=None):
        request = json.dumps([self.port, method, path, body, headers or {}])
        child = self._popen([sys.executable, "-S", "-c", _REQUEST, request], stdout=subprocess.PIPE)
        return json.loads(child.communicate()[0])


def token_of(message):
    return message["actions"][0]["body"].split()[0]
