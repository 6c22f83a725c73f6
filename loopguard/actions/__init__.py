"""Reads the tool calls that have run, for the repeat guard: what each one was, and whether it waited."""
