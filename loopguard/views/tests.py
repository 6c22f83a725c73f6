"""What "done" rests on: the tests that pass, and what became of the user's own."""

from collections.abc import Iterator

from loopguard.core.state import RunState
from loopguard.core.words import first_few, plural
from loopguard.views.text import printable


def rests_on(state: RunState) -> list[str]:
    """The lines for the card, once the work looks done."""
    tests = state.tests
    if tests is None:
        return []
    lines = [] if not tests.passed else [plural(tests.passed, "test")]
    if tests.fixed:
        lines.append(f"{tests.fixed_count:,} went from failing to passing: {first_few(tests.fixed, tests.fixed_count)}")
    if tests.new:
        lines.append(f"{tests.new_count:,} new: {first_few(tests.new, tests.new_count)}")
    if lines and tests.files_changed and not (tests.changed or tests.gone or tests.unprotected):
        lines[0] += "; none of yours was changed"
    return list(map(printable, lines))


def changed_nothing(state: RunState) -> bool:
    return state.tests is not None and state.tests.files_changed == 0


def concerns(state: RunState) -> Iterator[tuple[str, str]]:
    """The entries for `attention`."""
    tests = state.tests
    if tests is None:
        return
    if tests.changed:
        accepted = ", which was accepted" if tests.accepted else ""
        yield "tests", f"your tests were changed{accepted}: {first_few(tests.changed, tests.changed_count)}"
    if tests.gone:
        names = first_few(tests.gone, tests.gone_count)
        yield "tests", f"renamed, skipped or gone, {plural(tests.gone_count, 'test')} of yours: {names}"
    if tests.unprotected:
        files = first_few(tests.unprotected)
        yield "tests", f"tests inside the code are not protected, and these files with such tests changed: {files}"
    if tests.no_names:
        yield "tests", tests.no_names
