"""Settings from the caps file, flags and --set, from one definition."""
