"""What the tests of the real Claude share."""

import json

import pytest

from tests.support.mock_agents import costing

DONE = 'All is finished.\n```json\n{"status": "done", "deliverable": "the work"}\n```'
MODES = {
    "text": (),
    "json": ("--output-format", "json"),
    "stream": ("--output-format", "stream-json", "--verbose"),
    "partial": ("--output-format", "stream-json", "--verbose", "--include-partial-messages"),
    "no transcript": ("--no-session-persistence",),
}
SUBSCRIPTION = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-dummy"}
WAITS_FOR_GO = {"shell": "touch ready; until [ -e go ]; do sleep 0.1; done"}


def spending(*dollars):
    """Turns that each make a new call, at these prices."""
    return [{"shell": "echo step {n}", "usage": costing(usd, "claude"), "past_limit": True} for usd in dollars]


def refusing(status, kind, message, **more):
    return {"status": status, "error": {"type": kind, "message": message}, **more}


def told(request):
    """All the text of a request."""
    return json.dumps([request["body"].get("system"), request["body"]["messages"]], ensure_ascii=False)


def assert_ends(run, code, reason):
    assert (run.returncode, run.summary["reason"]) == (code, reason), run.stderr


def assert_bill_matches(run, lab):
    bill = lab.billed()
    assert (run.summary["usd"], run.summary["tokens"]) == pytest.approx(tuple(bill), rel=0.01), run.stderr


def write_settings(folder, **settings):
    (folder / ".claude").mkdir(exist_ok=True)
    (folder / ".claude" / "settings.json").write_text(json.dumps(settings))
    return folder / ".claude" / "settings.json"


def own_hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}
