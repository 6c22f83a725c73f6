"""Which files are the user's to change, what the run has done to them, and putting the user's versions back."""
