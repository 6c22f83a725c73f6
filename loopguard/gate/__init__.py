"""The human gate's rules: a tool call goes in, and a reason to hold it, or none, comes out."""

from loopguard.gate.calls import Hold, Process
from loopguard.gate.copies import Copies
from loopguard.gate.gate import Gate

__all__ = ["Copies", "Gate", "Hold", "Process"]
