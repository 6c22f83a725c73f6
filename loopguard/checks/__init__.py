"""Reading what a check printed, as evidence."""
