"""An agent's markup, HTML and escape codes stay text in every view."""

import html
import json

import pytest
from markdown_it import MarkdownIt

from loopguard.core import events
from loopguard.core.events import stop
from loopguard.core.state import RunState
from loopguard.store.journal import Reader
from loopguard.terminal.question import question
from loopguard.views.card import addition, card
from loopguard.views.history import RunHistory
from loopguard.views.live import Now, live_view
from loopguard.views.narration import Narrator, fitted
from loopguard.views.status import SeenRun, status
from loopguard.views.text import Screen
from tests.views.journals import as_page, as_text, write_run

WORDS = "[red]a[/x] :smile: <img src=x> &lt; **b** [c](d) `e` | \x1b[2J\x9b\u202e\ud800"
SPELT_OUT = r"[red]a[/x] :smile: <img src=x> &lt; **b** [c](d) `e` | \x1b[2J\x9b\u202e\ud800"
ASKED = events.Asked("decision", WORDS, command=WORDS, options=(WORDS,), kept=WORDS)
ENDED = stop("human", WORDS, "Reply.")
HAPPENINGS = [
    events.CycleStarted(1),
    events.Calling(WORDS),
    events.Notice(WORDS),
    ASKED,
    events.Replied("deny", WORDS),
    events.CycleEnded(1, debris=(WORDS,), error=WORDS, result={"status": "failed", "deliverable": WORDS}),
    events.Checkpointed(1, "refs/loopguard/run/1", (f"A {WORDS}",)),
    events.Checked(3, tail=WORDS, changed=1),
    ASKED,
    ENDED,
]


@pytest.fixture
def records(job):
    return list(Reader(write_run(job, HAPPENINGS).journal).read())


@pytest.mark.parametrize("screen", [None, Screen(600)], ids=["piped", "terminal"])
def test_in_the_views_for_terminals(records, screen):
    history, state, narration = RunHistory(records), RunState(), []
    for record in records:
        state.apply(record)
        narration += Narrator(state).tell(record.event)[0]
    seen, calling = SeenRun(state, "ended", state.at), RunHistory(records[:3]).state
    views = {
        "card": (card(ENDED, state, screen), 4),
        "status": (status(seen, screen), 4),
        "live status": (status(SeenRun(calling, "running", 0), screen), 1),
        "report": (as_text(history, seen, screen), 10),
        "narration": ([part for line in narration for part in fitted(line, screen)] if screen else narration, 3),
        "live": (live_view(calling, Now(0, 0), Screen(600)), 1),
        "question": (question(ASKED, 60, Screen(600)), 3),
    }
    for name, (lines, times) in views.items():
        assert all(map(str.isprintable, lines)), name
        assert "\n".join(lines).count(SPELT_OUT) == times, name


def test_in_the_page(records):
    history = RunHistory(records)
    text = as_page(history, SeenRun(history.state, "ended", 0))
    assert text.count(html.escape(SPELT_OUT)) == text.count("[red]") == 10
    assert "<img" not in text and text.replace("\n", "").isprintable()


def test_in_failures_md(records):
    state = RunHistory(records).state
    text = addition("", ENDED, state)
    text += addition(text, ENDED, state)
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    assert rendered.count("<tr>") == 3 and rendered.count("<td>") == 10
    assert rendered.count(html.escape(SPELT_OUT)) == 6


def test_from_a_real_agents_result_to_the_files(job):
    words = "<script>alert(1)</script> \x1b[2J"
    job.write("result", json.dumps({"status": "failed", "deliverable": words}))
    run = job.run(command='cp result "$LOOPGUARD_RESULT"')
    assert r"<script>alert(1)</script> \x1b[2J" in run.stderr
    for text in (job.read("failures.md"), job.cli("report", "--html", "-").stdout):
        assert "&lt;script&gt;alert(1)" in text and "<script" not in text and "\x1b" not in text
