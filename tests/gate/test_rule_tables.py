"""Every line of the rule tables does what it says: none is malformed, or hidden by a line above it."""

import shlex

from loopguard.gate.rules import databases, listed


def examples(line):
    """A command for each choice of each term."""
    terms = [term.split("|") for term in line.split() if term not in (".", "...") and not term.startswith("!")]
    for index, choices in enumerate(terms):
        for choice in choices:
            words = [choice if place == index else term[0] for place, term in enumerate(terms)]
            yield shlex.join(word.replace("*", "x") for word in words)


def lines_of(table):
    """Each line, and whether its heading says that it is held."""
    for line in filter(None, table.splitlines()):
        if line.startswith("["):
            is_held = line != "[pass]"
        else:
            yield line, is_held


def test_each_line_decides_its_own_examples(judge):
    wrong = {}
    for line, is_held in lines_of(listed.RULES):
        for text in examples(line):
            hold = judge(text)
            if (is_held and not hold) or (hold and "could not judge" in hold.why):
                wrong[text] = hold
    assert list(wrong.items()) == []


def test_each_database_line_holds_on_another_host(judge):
    texts = [text for line, _ in lines_of(databases.RULES) for text in examples(line)]
    assert [text for text in texts if not judge(f"DATABASE_URL=postgres://db.example.com/app {text}")] == []
