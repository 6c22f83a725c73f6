"""Drives a run: does the I/O, and lets the core decide."""
