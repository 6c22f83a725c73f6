"""Reach the agents inside a cycle, and turn their streams, session files and hooks into events."""
