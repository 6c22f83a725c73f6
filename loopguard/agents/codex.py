"""Codex."""

from loopguard.agents.adapter import Adapter


class Codex(Adapter):
    """Codex during one cycle."""

    name = "codex"
