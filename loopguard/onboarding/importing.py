"""Choosing the reader for a file given to `init --from`."""

from pathlib import Path

from loopguard.errors import UsageError
from loopguard.onboarding import notes, shell_settings
from loopguard.onboarding.imported import Imported
from loopguard.settings.files import read_text, shown


def import_file(path: Path) -> Imported:
    """Read a `tetos.md` or a shell settings file, executing nothing."""
    label = shown(path, 200)
    if path.suffix.lower() == ".toml":
        raise UsageError(f"{label} needs no import. Pass it to `loopguard run` with --config, or name it tetos.toml")
    text = read_text(path, label)
    if path.suffix.lower() not in (".md", ".markdown") and shell_settings.looks_like(text):
        return shell_settings.read(text, label)
    return notes.read(text)
