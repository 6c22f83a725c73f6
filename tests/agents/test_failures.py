"""A failed request gets the same class whichever agent reports it."""

import pytest

from loopguard.agents.recognition import adapter_of
from loopguard.core.events import Refused
from loopguard.metering.meter import Meter


def claude(status, said):
    return {"type": "result", "is_error": True, "api_error_status": status, "result": said}


def codex(status, said):
    error = {"message": said, "codex_error_info": {"other": {"http_status_code": status}}}
    return {"type": "event_msg", "payload": {"type": "task_complete", "error": error}}


def gemini(status, said):
    return {"type": "result", "error": {"code": status, "message": said}}


def opencode(status, said):
    return {"type": "error", "error": {"data": {"statusCode": status, "message": said}}}


@pytest.mark.parametrize("row", [claude, codex, gemini, opencode])
@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [
        (400, "API key not valid", "credential"),
        (400, "Your credit balance is too low", "credit"),
        (400, "the prompt about a rate limit is too long", None),
        (401, "", "credential"),
        (402, "", "credit"),
        (403, "", "credential"),
        (404, "no such model", None),
        (408, "Request timeout", "unavailable"),
        (429, "Quota exceeded", "usage_limit"),
        (429, "insufficient_quota", "credit"),
        (503, "", "unavailable"),
        (0, "fetch failed", "unavailable"),
        (0, "aborted", None),
    ],
)
def test_failure_classes(row, status, said, cause):
    reader = adapter_of(row.__name__).reader(Meter({}))
    events = reader.read(row(status, f"Error: {said}"))
    if row is gemini:  # it tries other models, so its failure counts only once it has ended
        events = [reader.failure]
    assert [event.cause for event in events if isinstance(event, Refused)] == ([cause] if cause else [])


def test_a_result_that_is_printed_as_text_still_tells_its_error(job):
    row = '{"type":"result","subtype":"success","session_id":"s","is_error":true,"api_error_status":401,"result":"No"}'
    run = job.run("--done", "false", command=[str(job.write("claude", f"#!/bin/sh\necho '{row}'\n")), "-p", "Work"])
    assert (*run.verdict, run.summary["question"]["kind"]) == (3, "human", "missing")
