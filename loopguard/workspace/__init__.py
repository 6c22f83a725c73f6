"""The user's files: checkpoints, the way back to one, and protected paths. Nothing else writes to those files."""
