"""Protected paths: which files they are, whether they have changed, and putting them back."""
