"""`loopguard doctor`: try what a run needs, and give the cure for each gap."""

import sys
import textwrap
from collections import Counter
from typing import TYPE_CHECKING

import click

from loopguard.cli.flags import SettingsRequest, take_ask_via
from loopguard.core.reasons import EXIT_CODES
from loopguard.core.text.words import plural
from loopguard.store.places import working_folder
from loopguard.views.text import Screen, printable

if TYPE_CHECKING:
    from loopguard.doctor import Finding

EPILOG = """A gap is something that runs do without. A fault stops them. Agents are tried against a stand-in model on \
this machine, with none of your keys.

Exit codes: 0 no fault · 125 a fault
"""

_COLOURS = {"ok": "green", "gap": "yellow", "fault": "red"}
_INDENT = 18


@click.option("--config", metavar="FILE", help="Caps file to try in place of this folder's.")
@click.option("--send", is_flag=True, help="Also send a trial notification to `ask_via`.")
def doctor(config: str | None, send: bool) -> int:
    """Try this machine and its agents, at no cost, and give the cure for each gap."""
    from loopguard.doctor import examine

    screen = Screen.of(sys.stdout.fileno()) if sys.stdout.isatty() else None
    levels: Counter[str] = Counter()
    for finding in examine(working_folder(), SettingsRequest(config, {}, (), take_ask_via()).load, sends=send):
        levels[finding.level] += 1
        print(_line(finding, screen), flush=True)
    if levels["fault"]:
        print(f"\n{plural(levels['fault'], 'fault')} to mend before a run.")
        return EXIT_CODES["error"]
    print("\nReady to run. No gap stops a run." if levels["gap"] else "\nReady to run.")
    return 0


def _line(finding: "Finding", screen: Screen | None) -> str:
    level, text = f"{finding.level:<5}", printable(finding.text)
    if screen:
        lines = textwrap.wrap(text, max(20, screen.columns - _INDENT), break_long_words=False, break_on_hyphens=False)
        text = f"\n{'':<{_INDENT}}".join(lines)
        level = click.style(level, _COLOURS[finding.level]) if screen.colour else level
    return f"{level} {finding.topic:<11} {text}"
