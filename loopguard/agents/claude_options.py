"""The former names, which `doctor` imports until it has moved."""

from loopguard.agents.claude.command import settings_files

__all__ = ["settings_files"]
