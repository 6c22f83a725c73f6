"""What is looked at after a cycle: the measure, protected paths, checkpoints."""
