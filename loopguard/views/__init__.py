"""Everything a person reads, folded from events."""
