"""Claude."""

from loopguard.agents.adapter import Adapter


class Claude(Adapter):
    """Claude during one cycle."""

    name = "claude"
