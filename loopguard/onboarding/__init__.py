"""The first minute: look at a project, import the caps that people already keep, and draft a caps file."""

from pathlib import Path

from loopguard.errors import UsageError
from loopguard.onboarding import notes
from loopguard.onboarding.starter import Imported, Starter, Unused, draft
from loopguard.settings.files import read_text, shown

__all__ = ["Imported", "Starter", "Unused", "draft", "import_file"]


def import_file(path: Path) -> Imported:
    """Read a `tetos.md` or a shell settings file, executing nothing."""
    from loopguard.onboarding import shell_settings  # it loads the shell's parser

    label = shown(path, 200)
    if path.suffix.lower() == ".toml":
        raise UsageError(f"{label} needs no import. Pass it to `loopguard run` with --config, or name it tetos.toml")
    text = read_text(path, label)
    if path.suffix.lower() not in (".md", ".markdown") and shell_settings.looks_like(text):
        return shell_settings.read(text, label)
    return notes.read(text)
