"""Judges a tool call: pass, or ask a person."""
