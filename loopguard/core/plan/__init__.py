"""A plan over a run: its items, and which of their ticks count."""
