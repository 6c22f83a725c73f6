"""Reads shell text the way a shell would, and runs none of it."""
