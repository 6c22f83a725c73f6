"""Finds what a command starts in turn: wrapped commands, scripts, tasks and inline programs."""
