"""The commands before a first run: `init` writes a caps file, `config` prints the settings, and `doctor` tries them."""

import os
import sys
import textwrap
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loopguard.cli.common import say, switch
from loopguard.cli.flags import SettingsRequest, take_ask_via
from loopguard.contain import Helpers
from loopguard.core.events import EXIT_CODES
from loopguard.core.words import plural
from loopguard.doctor import Finding, examine
from loopguard.errors import UsageError
from loopguard.onboarding import Imported, Starter, draft, import_file
from loopguard.project.git import Git
from loopguard.settings import FILE_NAMES, KEYS
from loopguard.settings.files import shown
from loopguard.settings.loading import notes_in
from loopguard.store.places import working_folder
from loopguard.views.text import Screen, printable

_UNUSED_LINES_LISTED = 200

INIT_EPILOG = """Examples:

  loopguard init
  loopguard init --from loop.env
"""


def init(
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE", help="Import a tetos.md or a shell settings file. Nothing is executed."),
    ] = None,
    force: Annotated[bool, switch("--force", help="Replace the caps file, if there is one.")] = False,
) -> None:
    """Write a caps file for this project, and print the command to run."""
    folder = working_folder()
    # A new tetos.toml would silently hide a loopguard.toml, or the caps in a tetos.md.
    existing = next((name for name in FILE_NAMES if os.path.lexists(folder / name)), None)
    source = source or notes_in(folder)
    if existing and not force:
        _ask_to_replace(existing)
    imported = _import(source) if source else None
    with Helpers() as helpers:
        starter = draft(folder, Git(helpers.run), imported)
    name = existing or FILE_NAMES[0]
    try:
        (folder / name).write_text(starter.text, encoding="utf-8")
    except OSError as fault:
        raise UsageError(f"cannot write {name}: {fault.strerror}. Check it, and this folder's permissions") from None

    print(f"Wrote {name}" + (f" from {shown(source)}." if source else "."))
    if imported:
        print(f"  {'imported':<10} {shown(', '.join(map(_cap, imported.values.items())), 400)}")
    _show(starter, _unused_lines(imported) if imported else [])


def _ask_to_replace(name: str) -> None:
    if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        try:
            if input(f"{name} exists. Replace it? [y/N] ").strip().lower() in ("y", "yes", "s", "sim"):
                return
        except EOFError:
            print()
    raise UsageError(f"{name} exists, and was left as it is. Pass --force to replace it")


def _import(source: str) -> Imported:
    imported = import_file(Path(os.path.expanduser(source)))
    if not imported.values:
        cause = f"{shown(source)} has no cap that can be used, so nothing was written."
        cure = "Write lines such as `turnos: 10` or `MAX_CICLOS=10` in it, or remove it"
        raise UsageError("\n".join([f"{cause} {cure}", *_unused_lines(imported)]))
    return imported


def _cap(item: tuple[str, object]) -> str:
    """A key with the amount that was understood, so that it can be checked at a glance."""
    name, value = item
    return name if isinstance(value, str | tuple) else f"{name} {KEYS[name].kind.write(value)}"


def _unused_lines(imported: Imported) -> list[str]:
    lines = [f"  line {item.line}: {shown(item.text)}: {shown(item.why, 300)}." for item in imported.unused]
    if len(lines) > _UNUSED_LINES_LISTED:
        lines[_UNUSED_LINES_LISTED:] = [f"  and {len(lines) - _UNUSED_LINES_LISTED} more."]
    missed = dict.fromkeys(item.key for item in imported.unused if item.key and item.key not in imported.values)
    if imported.values:
        lines += [
            f"  {key} was NOT imported. Set it in the new file (default: {KEYS[key].shown_default})." for key in missed
        ]
    return lines


def _show(starter: Starter, unused: list[str]) -> None:
    for topic, finding in starter.found.items():
        print(f"  {topic:<10} {shown(finding, 400)}")
    if unused:
        print("\nNot used:", *unused, sep="\n")
    for purpose, command in starter.commands.items():
        print(f"\n{shown(purpose)}:\n  {command}")
    if starter.advice:
        print("", *starter.advice, sep="\n")


CONFIG_EPILOG = """Examples:

  loopguard config
  loopguard config --config night.toml --cost 5
"""


def config(request: SettingsRequest) -> None:
    """Print the effective settings as a caps file, each with its source."""
    loaded = request.load(*request.place())
    for warning in loaded.warnings:
        say(f"warning: {warning}")
    sys.stdout.buffer.write(loaded.to_toml().encode())  # TOML is UTF-8 in every locale


DOCTOR_EPILOG = """A gap is something that runs do without. A fault stops them. Agents are tried against \
a stand-in model on this machine, with none of your keys.

Exit codes: 0 no fault · 125 a fault
"""

_COLOURS = {"ok": "green", "gap": "yellow", "fault": "red"}
_INDENT = 18


def doctor(
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="Caps file to try in place of this folder's.")
    ] = None,
    send: Annotated[bool, switch("--send", help="Also send a trial notification to `ask_via`.")] = False,
) -> None:
    """Try this machine and its agents, at no cost, and give the cure for each gap."""
    screen = Screen.of(sys.stdout.fileno()) if sys.stdout.isatty() else None
    levels: Counter[str] = Counter()
    request = SettingsRequest(config, {}, (), take_ask_via())
    folder, subfolder = request.place()
    for finding in examine(folder, partial(request.load, subfolder=subfolder), sends=send):
        levels[finding.level] += 1
        print(_finding_line(finding, screen), flush=True)
    if levels["fault"]:
        print(f"\n{plural(levels['fault'], 'fault')} to mend before a run.")
        raise typer.Exit(EXIT_CODES["error"])
    print("\nReady to run. No gap stops a run." if levels["gap"] else "\nReady to run.")


def _finding_line(finding: Finding, screen: Screen | None) -> str:
    level, text = f"{finding.level:<5}", printable(finding.text)
    if screen:
        lines = textwrap.wrap(text, max(20, screen.columns - _INDENT), break_long_words=False, break_on_hyphens=False)
        text = f"\n{'':<{_INDENT}}".join(lines)
        level = typer.style(level, _COLOURS[finding.level]) if screen.colour else level
    return f"{level} {finding.topic:<11} {text}"
