"""Stagnation applies to any check. Each row is what the check prints and exits with, from the baseline on."""

from pathlib import Path

import pytest

OUTPUTS = Path(__file__).parent / "outputs"
PASS = ("", 0)


def tool(name):
    return (OUTPUTS / f"tools/{name}.txt").read_text(), int(not name.endswith("-0e"))


def fails(text):
    return f"{text}\n", 1


def play(job, rows, *flags):
    for cycle, (text, code) in enumerate(rows):
        job.write(f"../said{cycle}", text), job.write(f"../code{cycle}", str(code))
    job.write("../check", "#!/bin/sh\ncat ../said$LOOPGUARD_CYCLE\nexit $(cat ../code$LOOPGUARD_CYCLE)\n")
    run = job.run(*flags, "--turns", str(len(rows) - 1), "--samples", "1", command="echo $LOOPGUARD_CYCLE > work")
    return run, (run.summary["reason"], run.summary["cycles"])


DONE, PROGRESS = ("--done", "../check"), ("--progress", "../check", "--done", "../check")
SAME = [fails(f"12:00:0{n} the site is down (pid {n}123, took 0.{n}s)") for n in range(6)]
NEW = [fails(f"the {page} page is down") for page in ("home", "cart", "login", "search", "help")]
TRAILER = "\n[ERROR] Re-run with -X to see more" * 100
CAPPED = [(tool("golangci-plain-3e")[0].replace("a.go", f"{name}.go"), 1) for name in "abcde"]


@pytest.mark.parametrize(
    ("rows", "flags", "ending"),
    [
        (SAME, DONE, ("stagnation", 3)),
        (NEW[:2] * 3, DONE, ("stagnation", 4)),
        ([PASS, *SAME], (*DONE, "--until", "both"), ("stagnation", 3)),
        (
            [PASS, *[((OUTPUTS / "cargo-builderror-0p-0f.txt").read_text(), 101)] * 5],
            (*DONE, "--until", "both"),
            ("stagnation", 3),
        ),
        ([*NEW, PASS], DONE, ("done", 5)),
        ([*NEW, PASS], PROGRESS, ("done", 5)),
        ([*((text + TRAILER, 1) for text, _ in NEW), PASS], DONE, ("done", 5)),
        ([*[("", 1)] * 4, PASS], DONE, ("done", 4)),
        ([*[fails("make: *** [Makefile:2: check] Error 1")] * 4, PASS], DONE, ("done", 4)),
        ([*CAPPED, tool("golangci-clean-0e")], PROGRESS, ("done", 5)),
        (CAPPED[:1] * 5, PROGRESS, ("stagnation", 3)),
    ],
)
def test_only_a_failure_that_was_seen_before_is_stagnant(job, rows, flags, ending):
    assert play(job, rows, *flags)[1] == ending


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (["pylint-plain-3e", "pylint-colour-1e", "pylint-clean-0e"], [3, 1, 0]),
        (["golangci-plain-3e", "golangci-nostats-1e", "golangci-clean-0e"], [3, 1, 0]),
        (["biome-lint-2e", "biome-lint-1e", "biome-clean-0e"], [2, 1, 0]),
    ],
)
def test_a_linters_problems_go_down_to_its_target(job, names, counts):
    _, ending = play(job, list(map(tool, names)), "--progress", "../check", "--target", "0", "--stagnation", "1")
    assert (ending, [row["measure"] for row in job.events("Checked")]) == (("done", 2), counts)


@pytest.mark.parametrize(
    ("before", "broken"),
    [
        ("ruff-full-3e", "ruff-syntax-full-broken"),
        ("eslint-plain-2e-1w", "eslint-syntax-broken"),
        ("tsc-plain-3e", "tsc-conflict-broken"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_no_new_best(job, before, broken):
    job.write("work", "mine")
    run, _ = play(job, [tool(before), tool(broken)], "--progress", "../check", "--on-regress", "revert")
    assert (job.events("Checked")[1].get("measure"), run.summary["best"], job.read("work")) == (None, 3, "mine")
