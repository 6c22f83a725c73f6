"""One cycle: what the command is given, what it does, and what ends it."""
