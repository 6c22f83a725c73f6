"""The report tells of the change: all that a merge would bring, and what needs a look in it."""

import html
import json
import re

import pytest
from markdown_it import MarkdownIt

from loopguard.core import events
from loopguard.project.packages import dependencies_in
from loopguard.store.journal import Reader
from loopguard.views import notifications
from loopguard.views.report_text import LONGEST_PULL_REQUEST
from tests.support.cli import result
from tests.views.journals import long_plan, write_run

TICK = r"""awk '!done && sub(/\[ \]/, "[x]") { done = 1 } 1' PLAN.md > .next && mv .next PLAN.md"""
FEATURE = ("--worktree", "--done", "true", "--until", "both")


@pytest.fixture
def repo(job):
    job.write("PLAN.md", "- [ ] Parse the header\n- [ ] Parse the body\n")
    job.write("tests/test_a", "assert 42\n")
    job.git_init()
    return job


def forms(job):
    """The three reports, as the words that a reader sees."""
    text, markdown, page = (job.cli("report", *flags) for flags in ((), ["--markdown"], ["--html", "-"]))
    assert [(each.code, each.stderr) for each in (text, markdown, page)] == [(0, "")] * 3
    pages = (MarkdownIt().enable("table").render(markdown.stdout), page.stdout.partition("<body>")[2])
    return [text.stdout, *(html.unescape(re.sub("<[^>]+>", "", each)) for each in pages)]


def test_a_second_run_shows_the_first_ones_work_until_that_is_merged(repo):
    repo.run(*FEATURE, command=f"echo one > first.py; {result('done', 'A parser')}")
    repo.run(*FEATURE, command=f"echo two > second.py; git add .; git commit -qm Own; {result('done', 'A printer')}")
    for text in forms(repo):
        assert "2 files changed, +2 -0 lines" in text and "the work of 1 earlier run" in text
        assert re.search(r"(?s)A parser.*A first\.py.*A printer.*A second\.py", text)
        assert text.count("first.py") == text.count("A parser") == 1
    repo.git("merge", "-q", "loopguard/default")
    assert not any(re.search("first.py|earlier run|loopguard merge", text) for text in forms(repo))


def test_the_users_branch_has_moved_on(repo):
    repo.run(*FEATURE, command=f"echo one > first.py; {result('done')}")
    before = repo.cli("report").stdout
    assert "moved on" not in before and re.search(r"\n  next +To .*`loopguard merge`\n", before)
    repo.write("mine.py", "mine\n")
    repo.git("add", "mine.py")
    repo.git("commit", "-qm", "Mine")
    for text in forms(repo):
        assert "has moved on by 1 commit" in text and "1 file changed" in text and "mine.py" not in text


@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_each_item_has_its_own_diff_and_no_figures_of_a_measure(repo, flags):
    work = 'echo "line of $LOOPGUARD_CYCLE" > part$LOOPGUARD_CYCLE.py'
    run = repo.run(*flags, "--plan", "PLAN.md", "--done", "true", command=f"{work}; {TICK}")
    assert [entry["kind"] for entry in run.summary["attention"]] == ["untested"] and "  measure " not in run.stderr
    text, _, page = found = forms(repo)
    for each in found:
        assert re.search(r"(?s)no test shows 2 items.*header.*part1\.py.*body.*part2\.py.*The loop", each)
        assert each.count("part1.py") == 1 and "per gain" not in each and "new best" not in each
    assert re.search(r"(?s)part1\.py.*\+line of 1.*part2\.py.*\+line of 2", page)
    command = re.findall(r"diff +`(.*)`", text)[-1].split()
    patch = repo.git(*command[1:]) if command[0] == "git" else repo.cli(*command[1:]).stdout
    assert "+line of 2" in patch and "part1" not in patch


def test_an_item_whose_cycle_changed_a_protected_file_does_not_read_done(repo):
    cheat = f"echo work > part.py; echo 'assert 1' > tests/test_a; {TICK}"
    assert repo.run("--plan", "PLAN.md", "--done", "true", "--protect", "tests", command=cheat).code == 3
    for text in forms(repo):
        assert re.search(r"(?i)tampered:? Parse the header", text) and not re.search(r"(?i)done:? Parse", text)


def test_a_pull_request_mentions_nobody_closes_nothing_and_is_masked(job):
    secret = "ghp_" + "a1B2" * 9
    words = f"@octocat fixes #12, GH-3, o/r#4, https://github.com/o/r/issues/5 &#64;x <b>{secret}</b>\n# Title"
    ended = events.CycleEnded(0, result={"status": "done", "deliverable": words, "notes": f"but {words}"})
    write_run(job, [events.CycleStarted(1), ended, events.Asked("decision", f"and {words}", command=words)])
    body = job.cli("report", "--markdown").stdout
    rendered = MarkdownIt().enable("table").render(body)
    for text in (body, html.unescape(rendered)):
        assert "octocat" in text and not re.search(r"@\w|#\d|GH-\d|://", text) and secret not in text
    assert "<b>" not in rendered and "<h1>" not in rendered and str(job.folder) not in body


def test_a_pull_request_fits_and_keeps_what_comes_first(job):
    held = events.Asked("irreversible", "it pushes " + "&漢" * 900, command="git push")
    replies = [event for _ in range(40) for event in (held, events.Replied("deny"))]
    *plan, ended = long_plan(100)
    write_run(job, [*plan, *replies, ended], plan="PLAN.md", done="true", progress=None)
    body = job.cli("report", "--markdown").stdout
    assert LONGEST_PULL_REQUEST * 0.7 < len(body.encode()) <= LONGEST_PULL_REQUEST
    assert "no test shows 100 items" in body and "lists 60 more items" in body and body.endswith("has it.\n")


def test_the_agents_notes_and_new_dependencies_are_in_every_view(repo):
    repo.write("package.json", '{"dependencies": {"old": "1"}}')
    repo.git("add", ".")
    repo.git("commit", "-qm", "A manifest")
    repo.write("../package.json", '{"dependencies": {"old": "2", "left-pad": "1"}}')
    repo.write("../result", json.dumps({"status": "done", "deliverable": "A parser", "notes": "not handled: IPv6"}))
    run = repo.run(*FEATURE, command=f'cp {repo.root}/package.json .; cp {repo.root}/result "$LOOPGUARD_RESULT"')
    looks = {entry["kind"]: entry["text"] for entry in run.summary["attention"]}
    assert looks == {"caveat": "the agent noted in cycle 1: not handled: IPv6", "deps": "new in package.json: left-pad"}
    for text in (run.stderr, repo.cli("status").stdout, *forms(repo)):
        assert text.count("not handled: IPv6") == text.count("new in package.json: left-pad") == 1
    repo.run(*FEATURE, command=f"touch more; {result('done')}")
    assert all("IPv6" in text and "left-pad" in text for text in forms(repo))


def test_each_item_keeps_its_latest_notes_and_unseen_spending_is_named(job):
    *plan, ended = long_plan(5)
    run = write_run(job, [*plan, events.Undercounted("a request was cut off"), ended], plan="PLAN.md", progress=None)
    phone = notifications.ending(Reader(run.journal).fold()).text
    assert "a doubt, 5" in phone and "cost: not counted: a request was cut off" in phone
    assert "and 2 more, in `loopguard report`" in job.cli("status").stdout
    for text in forms(job):
        assert 'number 0": a doubt, 1' in text and text.count("a doubt") == 5
        assert "not counted: a request was cut off" in text


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("web/package.json", '{"dependencies": {"a-b": "1"}, "devDependencies": {"c": "2"}, "scripts": {"x": "y"}}'),
        ("pyproject.toml", '[project]\ndependencies = ["A_b>=1"]\n[dependency-groups]\ndev = ["c[x]", {z = "y"}]'),
        ("pyproject.toml", '[tool.poetry.dependencies]\na-b = "1"\n[tool.poetry.group.dev.dependencies]\nc = "2"'),
        ("requirements/dev.txt", "\ufeff# x\r\n-r base.txt\r\na.b==1 \\\r\n  --hash=sha256:0\r\nc; os_name == 'x'"),
        ("Cargo.toml", "[dependencies]\na-b = '1'\n[target.'cfg(unix)'.dev-dependencies.c]\nversion = '2'"),
        ("go.mod", "module x\ngo 1.22\nrequire a-b v1.0.0\nrequire (\n\tc v2.0.0\n\td v1.0.0 // indirect\n)\n"),
        ("Gemfile", "source 'x'\ngem 'a-b'\n# gem 'd'\ngroup :test do\n  gem \"c\", '2'\nend"),
    ],
)
def test_a_manifest_gives_its_packages(path, content):
    assert dependencies_in(path, content.encode()) == {"a-b", "c"}


@pytest.mark.parametrize("content", [b"{", b"[1]", b'{"dependencies": 1}'])
def test_a_broken_manifest_gives_none(content):
    assert dependencies_in("package.json", content) is None
