"""`loopguard diff`: the changes between two checkpoints."""

import os
import sys
from itertools import takewhile

import click

from loopguard.cli.checkpoint_names import in_folder, is_a_name, named, timeline_of
from loopguard.cli.looking import run_here, show, stdout_screen, write
from loopguard.cli.options import name_option, run_option
from loopguard.errors import UsageError
from loopguard.store.journal import Reader
from loopguard.views import changes as view
from loopguard.views.narration import note
from loopguard.workspace.diffs import changed_files, describe


@click.argument("words", nargs=-1, metavar="[A [B]] [-- PATH...]")
@click.option("--stat", is_flag=True, help="Name the files and count their lines.")
@run_option
@name_option
def diff(words: tuple[str, ...], stat: bool, run_id: str | None, name: str) -> None:
    """Show the changes between two checkpoints: by default the baseline, 0, and the last.

    A checkpoint is a cycle's number, `best` or `last`. An ignored or secret file is shown only if it is a PATH.
    """
    names, paths = _split(words)
    run = run_here(name, run_id, with_cycles=True)
    state = Reader(run.journal).fold()
    with timeline_of(run, state) as timeline:
        old, new = (named(timeline, state, word) for word in (*names, *("0", "last")[len(names) :]))
        only = in_folder(paths, new.folder, state)
        files = describe(timeline, old, new, changed_files(timeline, old, new, only), patch=not stat, named=only)
        if len(names) < 2 and state.cycle and str(state.cycles) not in timeline.checkpoints:
            print(note(f"cycle {state.cycles} has no checkpoint yet, so its changes are not shown"), file=sys.stderr)
    if not files:
        print(note(f"no file differs between checkpoints {old.name} and {new.name}"), file=sys.stderr)
    elif stat:
        show(view.stat(files))
    elif screen := stdout_screen():
        show(view.coloured_patch(files, screen))
    else:
        write(os.fsencode(view.patch(files)))


def _split(words: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The checkpoints and the paths. click drops the `--` that sets them apart, so that is looked for here."""
    if "--" in sys.argv:
        count = len(words) - len(sys.argv[sys.argv.index("--") + 1 :])
    else:
        count = len(list(takewhile(lambda word: is_a_name(word) or not os.path.lexists(word), words)))
    if count > 2:
        raise UsageError("diff compares two checkpoints. Put paths after --, as in: loopguard diff 0 3 -- src")
    return list(words[:count]), list(words[count:])
