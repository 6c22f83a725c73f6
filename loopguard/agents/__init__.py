"""Turns an agent's streams, session files and hooks into the core's events."""
