"""`loopguard init`: write a caps file, and say what to run."""

import os
import sys
from pathlib import Path

import click

from loopguard.errors import UsageError
from loopguard.onboarding import Imported, Starter, draft, import_file
from loopguard.settings import FILE_NAMES, KEYS
from loopguard.settings.files import shown
from loopguard.settings.loading import notes_in
from loopguard.store.places import working_folder

MAX_LISTED = 200  # unused lines

EPILOG = """Examples:

  loopguard init
  loopguard init --from loop.env
"""


@click.option(
    "--from", "source", metavar="FILE", help="Import a tetos.md or a shell settings file. Nothing is executed."
)
@click.option("--force", is_flag=True, help="Replace the caps file, if there is one.")
def init(source: str | None, force: bool) -> None:
    """Write a caps file for this project, and print the command to run."""
    folder = working_folder()
    # A new tetos.toml would silently hide a loopguard.toml, or the caps in a tetos.md.
    existing = next((name for name in FILE_NAMES if os.path.lexists(folder / name)), None)
    source = source or notes_in(folder)
    if existing and not force:
        _ask_to_replace(existing)
    imported = _import(source) if source else None
    starter = draft(folder, imported)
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
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"  and {len(lines) - MAX_LISTED} more."]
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
    for index, command in enumerate(starter.commands):
        print("\nor:" if index else "\nStart the loop with:", f"  {command}", sep="\n")
    if starter.if_green:
        print("\nIf the tests already pass, that starts no cycle. Say what you want built, and use:")
        print(f"  {starter.if_green}")
    if starter.advice:
        print("", *starter.advice, sep="\n")
