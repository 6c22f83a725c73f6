"""What the checks show: whether the work is done, and whether it is getting better."""
