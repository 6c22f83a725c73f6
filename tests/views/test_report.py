"""`loopguard report`, as text and as a page."""

import re
from xml.etree import ElementTree

import pytest
from rich.cells import cell_len

from loopguard.core import events
from loopguard.store.journal import Reader
from loopguard.views.history import RunHistory
from loopguard.views.status import SeenRun, overview, status
from loopguard.views.text import Screen
from tests.support.cli import emit
from tests.views.journals import as_page, as_text, long_run, measured, write_run


def told(job, happenings, phase="ended", **caps):
    history = RunHistory(Reader(write_run(job, happenings, **caps).journal).read())
    return history, SeenRun(history.state, phase, history.state.at)


def test_a_real_run_with_its_gains_changes_and_waste(job):
    job.write("count", "10")
    job.git_init()
    script = "set -- 20 15 30 30 29; shift $((LOOPGUARD_CYCLE - 1)); echo $1 > count; touch part$LOOPGUARD_CYCLE; "
    job.run("--progress", "cat count", "--stagnation", "2", command=script + emit(type="usage", usd=0.5))
    ran = job.cli("report")
    assert ran.code == 0 and ran.stdout.startswith("loopguard: stopped: stagnation (exit 2)")
    assert "2 of 5 cycles set a new best; cost per gain $1.25" in ran.stdout
    assert re.search(r"after the last gain: 2 cycles · \S+ · \$1\.00", ran.stdout)
    assert re.search(r"\n +2 +15 +\S+ +\$0\.50 +regression · M count, A part2\n", ran.stdout)
    assert re.search(r"\n +3 +30 +\S+ +\$0\.50 +new best · M count, A part3\n", ran.stdout)
    assert re.search(r"next +Find what the agent lacks", ran.stdout)
    assert job.cli("report", "--html", "morning.html")[:2] == (0, "Wrote morning.html\n")
    html = job.read("morning.html")
    assert html.count('role="img"') == 3 and html.count("$1.25") == 1
    assert not re.search(r"<script|src=|href=|url\(|@import|https?:", html)


def test_a_page_that_cannot_be_written_is_125(job):
    write_run(job, measured(1, [2]))
    refused = job.cli("report", "--html", "no/such/folder.html")
    assert refused.code == 125 and "cannot write no/such/folder.html" in refused.stderr


def test_each_question_has_its_reply(job):
    def held(command):
        return events.Asked("irreversible", "it pushes", command=command)

    happenings = [
        *(events.CycleStarted(1), held("git push a"), events.Replied("approve", live=True)),
        *(events.ApprovalUsed("git push a"), held("git push a"), events.Replied("deny", "once is enough", live=True)),
        events.CycleEnded(0, result={"status": "need_input", "deliverable": "Which?"}),
        *(events.Checked(), events.Replied("answer", "the new one"), events.CycleStarted(2)),
        *(held("git push b"), events.Replied("approve"), held("git push c")),
    ]
    history, seen = told(job, happenings, "crashed")
    assert [(question.cycle, question.asked.command, question.outcome) for question in history.questions] == [
        (1, "git push a", "approved, and it ran"),
        (1, "git push a", "denied: once is enough"),
        (1, None, "answered: the new one"),
        (2, "git push b", "approved, but it has not run"),
        (2, "git push c", "no reply yet"),
    ]
    for text in ("\n".join(as_text(history, seen)), as_page(history, seen)):
        assert all(question.outcome in text for question in history.questions[:-1]) and "not finished" in text
        assert text.count("git push c") == 1


@pytest.mark.parametrize("cut", [{}, {"cut": "refused", "detail": "a usage limit"}])
def test_a_providers_refusal_is_told_once(job, cut):
    refused = [events.CycleStarted(1), events.Refused("usage_limit", "a usage limit"), events.CycleEnded(1, **cut)]
    history, seen = told(job, [*refused, *measured(1, [])])
    assert "\n".join(as_text(history, seen)).count("a usage limit") == 1


def test_unknown_dollars_are_never_free_and_no_gain_has_no_price(job):
    history, seen = told(job, measured(1, [2, 2], usd=None))
    assert "$" not in "".join(line for line in as_text(history, seen) if "git " not in line)
    assert "Tokens by cycle" in as_page(history, seen) and "$0" not in as_page(history, seen)
    history, seen = told(job, measured(5, [5, 4]))
    assert history.gain_rows() == [("gains", ["0 of 2 cycles set a new best"])]


def test_a_long_run_is_abridged_and_still_adds_up(job):
    history, seen = told(job, long_run(10_000))
    entries = list(history.abridged(40))
    assert sum(map(history.usd, entries)) == pytest.approx(2500)
    assert {1, 9000, 10_000} <= {entry[0].number for entry in entries if len(entry) == 1}
    gains = ["4,500 of 10,000 cycles set a new best; cost per gain $0.56"]
    assert history.gain_rows() == [("gains", [*gains, "after the last gain: 1,000 cycles · 1h23m · $250.00"])]
    assert len(as_text(history, seen)) < 200 and len(as_page(history, seen)) < 150_000
    assert len(as_text(history, seen, most=10**6)) > 10_000


@pytest.mark.parametrize(
    "measures",
    [[], [None], [0, 0], [None, 3, None], [-5, -7.5], [1e-320, 2e-320], [-1.7e308, 1.7e308], [1e20, 1e20], [0.1, 0.3]],
    ids=str,
)
def test_every_mark_lies_inside_its_plot(job, measures):
    html = as_page(*told(job, measured(None, measures)))
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r'<svg role="img".*?</svg>(?=</div>)', html)]
    assert len(plots) == 2 * bool(measures) + any(measure is not None for measure in measures)
    places = [value for plot in plots for mark in plot.iter() for value in mark.attrib.values() if value.endswith("%")]
    assert all(0 <= float(place[:-1]) <= 100 for place in places)


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("phase", ["running", "ended"])
def test_the_views_fit_the_screen(job, columns, phase):
    wide = events.Asked("decision", "漢字" * 50, command="x" * 200)
    happenings = [*measured(1, [2, 1, 3]), wide, events.Replied("deny", "word " * 50)]
    history, seen = told(job, happenings if phase == "ended" else happenings[:-3], phase)
    screen = Screen(columns)
    lines = [*as_text(history, seen, screen), *status(seen, screen), *overview([seen], screen)]
    assert [line for line in lines if cell_len(line) > columns and "--run" not in line] == []


def test_a_cycle_costs_what_it_its_review_and_its_checks_spent(job):
    done = events.CycleEnded(0, 1.0, result={"status": "done", "deliverable": "it"})
    work = [events.CycleStarted(1), events.Usage(1.0), done, events.Checked()]
    review = [events.ReviewStarted(1), events.Usage(0.25), done, events.Usage(0.5, aside=True)]
    history, _ = told(job, [*work, *review], review="auto")
    assert (history.usd(history.cycles), history.seconds(history.cycles)) == (1.75, 2)


def test_work_that_is_not_done_is_not_styled_as_done(job):
    classes = re.findall(r'<span class="(state .*?)"', as_page(*told(job, measured(1, [2]))))
    assert classes == ["state not-done"]


def test_a_word_for_always_says_so(job):
    history, seen = told(job, [events.Told("Be brief", "id", always=True), *measured(1, [2])])
    assert "to every later cycle: Be brief" in "\n".join(as_text(history, seen))
