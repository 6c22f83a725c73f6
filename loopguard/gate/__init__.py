"""The human gate's rules: a tool call goes in, and a reason to hold it, or none, comes out."""

from loopguard.gate.gate import Gate, Hold

__all__ = ["Gate", "Hold"]
