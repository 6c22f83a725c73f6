"""The human gate's rules: a tool call goes in, and a reason to hold it, or none, comes out."""

from loopguard.gate.gate import Gate
from loopguard.gate.losses import Copies
from loopguard.gate.verdict import Hold, Process

__all__ = ["Copies", "Gate", "Hold", "Process"]
